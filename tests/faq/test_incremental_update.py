import json
import shutil
from pathlib import Path

import attrs
import pytest

import qgkit
from qgkit.faq.entries import ReviewDecision

STORED_FAQS = Path(__file__).parent / "stored-faqs"
POLICY_TEXT = (STORED_FAQS / "released-policy.md").read_text()
SMALL_SELECTOR = ("--answer-selector-option", "size=small")
APPROVAL = ReviewDecision("approved", "Ada", "2027-01-01T00:00:00+00:00")


@pytest.fixture
def update_faq(tmp_path, cli):
    """Return a function that updates an approved copy of the released FAQ in place, with `--check`."""
    faq = qgkit.make_faq(STORED_FAQS / "released.json")
    entries = tuple(attrs.evolve(entry, decision=APPROVAL, reviewer_summary="Ours.") for entry in faq.entries)
    faq_path = tmp_path / "faq.json"
    attrs.evolve(faq, entries=entries, confirmed_unanswered=faq.unanswered_questions).save(faq_path)

    def run_update(policy_text):
        (policy_path := tmp_path / "policy.md").write_text(policy_text)
        result = cli(
            "faq", policy_path, "--previous-faq", faq_path, "--out", faq_path, "--check", *SMALL_SELECTOR
        )
        return result, qgkit.make_faq(faq_path)

    return run_update


def test_reordered_policy_keeps_every_approval(update_faq):
    preamble, *sections = POLICY_TEXT.split("\n## ")
    result, faq = update_faq("\n\n## ".join([preamble, *reversed(sections)]))
    assert (result.exit_code, result.stdout) == (
        0,
        "6 unchanged, 0 modified, 0 removed, 0 added. 0 to review.\n",
    )
    assert {(entry.status, entry.decision, entry.reviewer_summary) for entry in faq.entries} == {
        ("unchanged", APPROVAL, "Ours.")
    }
    expected_entries = qgkit.make_faq(STORED_FAQS / "released.json").entries
    assert [entry.id for entry in faq.entries] == [entry.id for entry in expected_entries]


def test_deleted_text_stays_flagged_until_reviewed(update_faq):
    policy_text = POLICY_TEXT.partition("## Contact")[0].replace(
        " However, we share it with our hosting provider.", ""
    )
    for _ in range(2):
        result, faq = update_faq(policy_text)
        assert result.exit_code == 1
        assert "[-However, we share it with our hosting provider.-]" in result.stdout
        flagged = {entry.question: entry.status for entry in faq.entries if entry.decision is None}
        assert flagged == {
            "Is my information ever sold?": "modified",
            "How can I contact you about privacy?": "removed",
        }
    assert "privacy@larkspur" not in faq.render("html")


@pytest.mark.hub
@pytest.mark.slow
def test_new_text_modifies_related_entry_and_answers_unanswered_question(update_faq):
    addition = (
        "\n## Partners\n\nWe sell your personal information to advertisers in some countries.\n"
        "\n## Research\n\nWe use your notes to train our AI models.\n"
    )
    result, faq = update_faq(POLICY_TEXT.replace("under 16", "under 13") + addition)
    statuses = {entry.question: entry.status for entry in faq.entries}
    assert statuses["Is my information ever sold?"] == "modified"
    assert statuses["Do you collect information from children?"] == "modified"
    assert statuses["Is my information used to train AI models?"] == "added"
    assert statuses["How long do you keep my information?"] == "unchanged"
    assert all((entry.decision is not None) == (entry.status == "unchanged") for entry in faq.entries)
    assert faq.confirmed_unanswered == ("Do you use cookies?",)
    assert (result.exit_code, "[-16.-] {+13.+}" in result.stdout) == (1, True)


def test_previous_faq_is_not_replaced_by_other_format(tmp_path, cli):
    path = Path(shutil.copy(STORED_FAQS / "released.json", tmp_path))
    arguments = ["--previous-faq", path, "--out", path, "--format", "html", "--overwrite"]
    assert cli("faq", STORED_FAQS / "released-policy.md", *arguments).exit_code == 2
    assert len(json.loads(path.read_text())["entries"]) == 6


@pytest.mark.hub
@pytest.mark.slow
def test_addendum_quotations_name_their_document_and_all_question_files_are_used(tmp_path, cli):
    files = {
        "addendum.md": "# Cookie notice\n\n## Kinds\n\nWe use cookies to keep you signed in.",
        "first.txt": "Do you sell my information?",
        "second.txt": "Do you use cookies?",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    question_flags = ["--questions", tmp_path / "first.txt", "--questions", tmp_path / "second.txt"]
    result = cli(
        "faq", STORED_FAQS / "released-policy.md", tmp_path / "addendum.md", *question_flags, *SMALL_SELECTOR
    )
    assert "From: Larkspur Notes privacy policy › Selling" in result.stdout
    assert "From: Cookie notice › Kinds" in result.stdout
