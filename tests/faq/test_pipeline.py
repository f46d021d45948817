"""`qgkit.make_faq` and `qgkit faq`, with the real models."""

import json

import pytest

import qgkit
from qgkit import QgkitError
from qgkit.faq.questions.standard import load_standard_questions
from qgkit.faq.questions.user_supplied import read_questions

pytestmark = pytest.mark.hub


def map_questions_to_answers(faq):
    return {entry.question: entry.answer for entry in faq.entries}


def write_file(path, text):
    path.write_text(text)
    return path


@pytest.mark.slow
def test_sample_faq_has_twenty_verbatim_entries(sample_faq):
    assert len(map_questions_to_answers(sample_faq)) == 20
    for entry in sample_faq.entries:
        assert all(
            quotation.text in sample_faq.passages[quotation.passage].text for quotation in entry.quotations
        )
        assert 1 <= len(sample_faq.answer_candidates[entry.question]) <= 3
        assert 0 <= entry.score <= 1
    assert sum(entry.origin == "particular" for entry in sample_faq.entries) >= 2


@pytest.mark.parametrize(
    ("question", "expected_text"),
    [
        ("Do you sell my information?", "We do not sell"),
        ("Who do you share my information with?", "only with:\n• service providers"),
        ("Is my information used to train AI models?", "train AI models. However,"),
        ("Can I delete my information?", "except for invoices"),
        ("Is my information transferred to other countries?", "United States"),
    ],
)
def test_sample_answers_contain_expected_text(sample_faq, question, expected_text):
    assert expected_text in map_questions_to_answers(sample_faq)[question]


def test_small_count_selects_first_essential_questions(sample_policy):
    faq = qgkit.make_faq(sample_policy, count=4)
    assert list(map_questions_to_answers(faq)) == [
        standard.question for standard in load_standard_questions()[:4]
    ]


def test_short_policy_reports_entry_shortfall_and_unanswered_topics(tmp_path, cli):
    policy = write_file(
        tmp_path / "policy.txt", "We keep your data for 30 days, and strip <script> tags from it."
    )
    result = cli("faq", policy, "--count", 12, "--format", "json")
    faq = json.loads(result.stdout)
    assert [entry["question"] for entry in faq["entries"]] == ["How long do you keep my information?"]
    assert "1 of the 12 requested entries" in result.stderr
    assert "Children" in faq["unanswered_topics"]
    assert "How long it is kept" not in faq["unanswered_topics"]


def test_policy_without_candidates_returns_empty_faq(tmp_path):
    faq = qgkit.make_faq(
        write_file(tmp_path / "policy.txt", "The things that you and the cat may like are these:")
    )
    assert faq.entries == ()
    assert "0 of the 20" in faq.notes[0]


def test_make_faq_selects_last_sentence_of_long_passage(tmp_path):
    filler = " ".join(f"Bike number {number} is green and has a bell." for number in range(120))
    faq = qgkit.make_faq(
        write_file(tmp_path / "policy.txt", f"{filler} We never sell your personal information.")
    )
    assert map_questions_to_answers(faq)["Do you sell my information?"].endswith(
        "We never sell your personal information."
    )


def test_terms_of_use_on_same_page_are_excluded(tmp_path):
    text = "# Legal\n\n## Terms of Use\n\nDo not sell the data.\n\n## Privacy Policy\n\nWe log you."
    faq = qgkit.make_faq(write_file(tmp_path / "legal.md", text))
    assert "Do you sell my information?" in faq.unanswered_questions
    assert "Terms of Use" in faq.notes[0]


def test_team_questions_are_answered_or_listed_as_unanswered(sample_policy):
    questions = ["How long are my routes stored?", "Do you run credit checks?", "how do i close my account"]
    faq = qgkit.make_faq(sample_policy, questions=questions)
    assert list(map_questions_to_answers(faq)) == [questions[0], questions[2]]
    assert "90 days" in map_questions_to_answers(faq)[questions[0]]
    assert faq.unanswered_questions == (questions[1],)
    assert len(faq.answer_candidates[questions[1]]) == 3
    assert len(qgkit.make_faq(sample_policy, questions=questions, count=6).entries) == 6


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", "\ufeffQuestions:\r\n\r\n1. Is it sold?\r\n- Is it kept, and why?  \r\n"),
        ("q.csv", "Owner;Question\nAl;Is it sold?\n;\nBo;Is it kept, and why?\n"),
    ],
)
def test_read_questions_parses_text_and_csv(tmp_path, name, text):
    assert read_questions(write_file(tmp_path / name, text)) == ["Is it sold?", "Is it kept, and why?"]


def test_hard_rules_filter_questions_of_every_origin(sample_policy, sample_faq, tmp_path):
    rules = write_file(tmp_path / "house.rules", 'hard rule plain: not question has {"sell", "location"}')
    faq = qgkit.make_faq(sample_policy, rules=rules, questions=["Do you sell my data?"], count=20)
    assert len(faq.entries) == 20
    assert not [
        question for question in map_questions_to_answers(faq) if "sell" in question or "location" in question
    ]
    assert "violates a hard rule" in faq.notes[0]
    sample_faq.save(tmp_path / "faq.json")
    with pytest.raises(QgkitError, match="violates the hard rule plain"):
        qgkit.make_faq(tmp_path / "faq.json", rules=rules)


@pytest.mark.slow
def test_run_adds_generated_questions(sample_policy, quickstart):
    run = qgkit.load(quickstart)
    faq = qgkit.make_faq(sample_policy, run)
    assert len(faq.entries) == 20
    assert any(entry.origin == "run" for entry in faq.entries)
    for entry in faq.entries:
        assert all(run.rules.hard.check(entry.question, faq.passages[entry.passage].text).values())


def test_json_round_trip_renders_same_html_without_warnings(sample_faq, tmp_path, cli):
    assert any(len(entry.quotations) > 1 for entry in sample_faq.entries)
    sample_faq.save(tmp_path / "faq.json")
    result = cli("faq", tmp_path / "faq.json", "--out", tmp_path / "faq.HTML")
    assert "Warning" not in result.stderr
    assert (tmp_path / "faq.HTML").read_text() == sample_faq.render("html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "policy.md"], "also an input"),
        (["--out", "faq.pdf"], "unknown output extension"),
        (["--out", "nowhere/faq.md"], "existing directory"),
        (["--count", "0"], "integer from 1 to"),
        (["--questions", "q.xlsx"], "one question per line"),
        (["--run", "nowhere"], "nowhere"),
    ],
)
def test_invalid_arguments_exit_with_error_and_keep_input(tmp_path, monkeypatch, cli, arguments, message):
    monkeypatch.chdir(tmp_path)
    policy = write_file(tmp_path / "policy.md", "We keep your data for a year.")
    result = cli("faq", policy, *arguments)
    assert (result.exit_code, policy.read_text()) == (2, "We keep your data for a year.")
    assert message in result.stderr


def test_scope_quotes_coverage_and_exclusion(tmp_path):
    coverage, exclusion = "This policy applies to our app.", "This policy does not cover business accounts."
    policy = write_file(
        tmp_path / "policy.md", f"We are glad that you came.\n\n{coverage}\n\n## Limits\n\n{exclusion}"
    )
    faq = qgkit.make_faq(policy, questions=["Do you sell my information?"])
    assert [quotation.text for quotation in faq.scope] == [coverage, exclusion]
