"""Each way in which a quotation can mislead, with the real models."""

import pytest

import qgkit
from qgkit import QgkitError
from qgkit.documents.policy import PolicyPassage
from qgkit.faq.answering import PolicyAnswerer
from qgkit.registry import DEFAULT_ANSWER_SELECTOR, create_plugin

pytestmark = pytest.mark.hub

SALE = "Do you sell my information?"
RETENTION = "How long do you keep my information?"
AI_TRAINING = "Is my information used to train AI models?"


def create_answerer(passages, selector=None):
    passages = [PolicyPassage(*fields) for fields in passages]
    selector = selector or create_plugin("answer_selector", DEFAULT_ANSWER_SELECTOR)
    return PolicyAnswerer(passages, range(len(passages)), selector)


def get_quoted_texts(question, *passages):
    entry = create_answerer(passages).answer_question(question, "team")
    return [quotation.text for quotation in entry.quotations] if entry else []


@pytest.mark.parametrize("question", [SALE, "will you sell my stuff"])
def test_denial_of_sale_is_quoted_with_concession_from_another_section(question):
    denial = "We do not sell your personal information."
    concession = "Our use of advertising cookies may be considered a sale under state law."
    assert get_quoted_texts(question, (denial, "Sharing"), (concession, "California")) == [denial, concession]


def test_general_clause_precedes_regional_clause():
    regional, general = (
        "We do not sell your personal information.",
        "We may sell your personal data to brokers.",
    )
    assert get_quoted_texts(SALE, (regional, "Nevada residents"), (general, "Money"))[0] == general


@pytest.mark.parametrize(
    ("question", "text", "heading"),
    [
        (SALE, "We never sell the personal information of students.", "Schools"),
        (SALE, "We may sell our assets, including your information, in a merger.", "Sharing"),
        ("does the developer sell data that it acquires?", "We may share your data with our vendors.", ""),
        (SALE, "We use your information to fix problems, and to sell advertising space.", ""),
        (RETENTION, "We keep your information for two years.", "Job applicants"),
        (AI_TRAINING, "We use your information to train our support staff.", "How we use it"),
    ],
)
def test_narrow_or_related_clause_does_not_answer_general_question(question, text, heading):
    assert get_quoted_texts(question, (text, heading)) == []


@pytest.mark.parametrize(
    "text",
    [
        "We do not sell your information, except as described below.",
        "We do not sell your information, except in a merger.",
        "We do not sell your information. We may share it as follows:",
    ],
)
def test_denial_of_sale_with_exception_is_quoted(text):
    assert get_quoted_texts(SALE, (text, "Sharing")) == [text]


def test_question_about_sale_of_company_is_not_filtered_as_sale_of_data():
    text = "If we are acquired in a merger, your information will be transferred to the buyer."
    assert get_quoted_texts("What happens to my data if the company gets sold?", (text, "Sharing")) == [text]


def test_answer_question_quotes_all_retention_rows():
    rows = [
        f"Data: {data}\nRetention period: {years} years" for data, years in [("Logs", 2), ("Invoices", 10)]
    ]
    assert get_quoted_texts(RETENTION, *[(row, "How long we keep your data", True) for row in rows]) == rows


def test_paragraph_ending_in_colon_is_quoted_with_next_passage():
    texts = [
        "We keep your data only as long as we need it. The schedule is:",
        "Logs: ninety nights or fewer.",
    ]
    assert get_quoted_texts(RETENTION, *[(text, "Details") for text in texts]) == texts


def test_answer_question_quotes_all_retention_items():
    text = (
        "We have these schedules:\n• We keep your information for one year.\n• Tax records stay for a decade."
    )
    assert get_quoted_texts(RETENTION, (text, "Retention")) == [text]


def test_answer_question_quotes_indefinite_retention_and_general_clause():
    general, exception = "We retain your data only as long as necessary.", "We store uploads indefinitely."
    assert get_quoted_texts(RETENTION, (general, "Retention"), (exception, "Uploads")) == [general, exception]


def test_answer_question_quotes_full_short_section():
    texts = ["We protect your data with encryption.", "Older products store it as plain text."]
    passages = [(text, "Security") for text in texts]
    assert get_quoted_texts("How do you protect my information?", *passages) == texts


def test_answer_question_allows_shared_quotation():
    text = "You have the right to access your personal data, and to ask us to delete it."
    answerer = create_answerer([(text, "Your rights")])
    questions = ["Can I delete my information?", "Can I see the information you hold about me?"]
    assert [answerer.answer_question(question, "team").answer for question in questions] == [text, text]


@pytest.mark.parametrize("probabilities", [{1: 0.9}, {-1: 0.9}, {0: 1.5}, {0: float("nan")}])
def test_invalid_selector_output_raises_error(probabilities):
    class InvalidSelector:
        def select_answers(self, queries, candidates):
            return [probabilities]

    answerer = create_answerer([("We keep logs for a week.",)], InvalidSelector())
    with pytest.raises(QgkitError, match="InvalidSelector returned"):
        answerer.answer_question("Are logs kept?", "team")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected_evidence"),
    [
        ("html/uptimerobot.html", {SALE: "We do not sell", RETENTION: "as long as it is necessary"}),
        ("other/37signals.md", {SALE: "never sell", RETENTION: "for the time necessary"}),
        ("html/qwen-chat.html", {RETENTION: "ongoing legitimate need", AI_TRAINING: "our AI models"}),
    ],
)
def test_real_policy_answers_contain_expected_evidence(shared_data, name, expected_evidence):
    faq = qgkit.make_faq(shared_data / "policies" / name, questions=[SALE, RETENTION, AI_TRAINING])
    assert [entry.question for entry in faq.entries] == list(expected_evidence)
    for entry in faq.entries:
        assert any(expected_evidence[entry.question] in quotation.text for quotation in entry.quotations)


@pytest.mark.parametrize(
    "passage",
    [
        ("No.", "Do we sell your personal data?"),
        ("Do we sell your personal data?\nNo.", "Questions"),
        ("Do we sell your personal data? No.", "Questions"),
    ],
)
def test_answer_question_quotes_yes_or_no_answer(passage):
    assert get_quoted_texts(SALE, passage, ("We use cookies to sign you in.", "Cookies")) == [passage[0]]


@pytest.mark.parametrize(
    ("heading", "expected_count"),
    [
        ("Acme Archive policy › Logs", 1),
        ("Message contents", 1),
        ("Archived data", 1),
        ("9. Change log", 0),
        ("Archived terms", 0),
    ],
)
def test_list_candidates_excludes_only_revision_history_and_contents(heading, expected_count):
    assert len(create_answerer([("We keep logs for a year.", heading)]).candidates) == expected_count
