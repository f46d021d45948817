import pytest

from qgkit.faq.questions.rewording import (
    convert_heading_to_question,
    convert_statement_to_questions,
    find_proper_nouns,
)

PROPER_NOUNS = find_proper_nouns(
    "Thanks for using Acme and its Vault. Write to acme.example about any vault or Acme app."
)


@pytest.mark.parametrize(
    ("statement", "question"),
    [
        ("We use CAPTCHA to prevent spam.", "Why do you use CAPTCHA?"),
        ("Acme never stores your voice recordings.", "Does Acme store my voice recordings?"),
        ("We keep your ride routes for 90 days.", "How long do you keep my ride routes?"),
        ("Parking photos are kept for 14 days.", "How long are parking photos kept?"),
        ("You can hide your nickname in your settings.", "How can I hide my nickname?"),
        ("When you join our forum, we collect a nickname.", "What do you collect when I join your forum?"),
        ("We may send you surveys to help us plan.", "Why might you send me surveys?"),
        ("Voice Data: We record what you say.", "What voice data do you collect?"),
    ],
)
def test_convert_statement_to_questions_swaps_grammatical_person(statement, question):
    assert [text for text, _ in convert_statement_to_questions(statement, "", PROPER_NOUNS)] == [question]


@pytest.mark.parametrize(
    "statement",
    [
        "We use this nickname to identify you.",
        "We use your information to provide the service.",
        "Please allow up to 10 days to process your request.",
        "You may be asked for a nickname through our forum.",
        "Voice Data: We do not, as a rule, record you.",
    ],
)
def test_convert_statement_to_questions_skips_vague_or_negated_statements(statement):
    assert list(convert_statement_to_questions(statement, "", PROPER_NOUNS)) == []


@pytest.mark.parametrize(
    ("heading", "question"),
    [
        ("4. Do We Scan Your Acme Photos?", "Do you scan my Acme photos?"),
        ("Can I export my playlists?", "Can I export my playlists?"),
        ("To offer you spelling hints", "How is my data used to offer me spelling hints?"),
        ("Private Repositories", "What does the policy say about private repositories?"),
    ],
)
def test_convert_heading_to_question_matches_expected_wording(heading, question):
    assert convert_heading_to_question(heading, PROPER_NOUNS)[0] == question
