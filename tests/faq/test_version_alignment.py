"""Which quotations are flagged when a policy is edited. No model is involved."""

import runpy
from pathlib import Path

import pytest

from qgkit.documents.policy import Footnote, PolicyPassage
from qgkit.faq.entries import Quotation, TextChange
from qgkit.faq.version_alignment import VersionAlignment

BENCHMARK = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "faq_updates.py")


def track_first_quotation(old, new, text=None):
    old, new = (
        [PolicyPassage(item) if isinstance(item, str) else item for item in items] for items in (old, new)
    )
    return VersionAlignment(("", ""), old, new).track_quotation(Quotation(0, text or old[0].text))


@pytest.mark.parametrize(
    ("old", "new", "quoted_text"),
    [
        (["We keep logs for 1.5 years."], ["We keep logs for 15 years."], None),
        (["The fee is 5%."], ["The fee is $5."], None),
        (["We sell data."], ["It is false that we sell data."], None),
        (["We keep logs. However, some go."], ["We keep logs."], "We keep logs."),
        (["We keep logs. Staff differ."], ["We keep logs.", "Other text.", "Staff differ."], "We keep logs."),
        (["We collect:\n• names"], ["We collect:\n• names\n• faces"], None),
        (["• names\n• ages"], ["• names\n• ages\n• faces"], None),
        (["We use:\n• Names.\nWe never use:\n• Ages."], ["We use:\n• Ages.\nWe never use:\n• Names."], None),
        ([PolicyPassage("• Names", "We collect")], [PolicyPassage("• Names", "We do not collect")], None),
        (
            [PolicyPassage(text, row=True) for text in ("Data: Names\nSold: ✗", "Data: Ages\nSold: ✓")],
            [PolicyPassage(text, row=True) for text in ("Data: Names\nSold: ✓", "Data: Ages\nSold: ✗")],
            None,
        ),
        (
            [PolicyPassage("We keep it 30 days.", "Logs"), PolicyPassage("We keep it 30 days.", "Photos")],
            [PolicyPassage("We keep it 30 days.", "Photos"), PolicyPassage("We keep it 90 days.", "Logs")],
            None,
        ),
        (
            [PolicyPassage("You must be 13.", footnotes=(Footnote(15, "1", "It is 16 in the EU."),))],
            [PolicyPassage("You must be 13.", footnotes=(Footnote(15, "1", "It is 18 in the EU."),))],
            None,
        ),
    ],
)
def test_change_of_meaning_is_flagged_and_quotation_is_updated(old, new, quoted_text):
    tracked = track_first_quotation(old, new, quoted_text)
    assert tracked.changes
    assert tracked.quotations


@pytest.mark.parametrize(
    ("old", "new", "expected_texts"),
    [
        (["We don’t sell third-party data."], ["Hello.", "We don't sell third- party data."], None),
        (["We use:\n• (a) Names\n• (b) Ages"], ["Hello.", "We use:\n• 1. Ages\n• 2. Names"], None),
        (
            ["We keep logs. They are small."],
            ["We keep logs.", "They are small."],
            ["We keep logs.", "They are small."],
        ),
        (["• Data: Notes; Kept: 30 days"], [PolicyPassage("Data: Notes\nKept: 30 days", row=True)], None),
        (
            [PolicyPassage("See section 2.", "1. Logs"), PolicyPassage("We keep it.", "2. Photos")],
            [PolicyPassage("We keep it.", "1. Photos"), PolicyPassage("See section 1.", "2. Logs")],
            None,
        ),
    ],
)
def test_change_of_presentation_is_not_flagged(old, new, expected_texts):
    tracked = track_first_quotation(old, new)
    assert tracked.changes == []
    expected_texts = expected_texts or [getattr(new[-1], "text", new[-1])]
    assert [quotation.text for quotation in tracked.quotations] == expected_texts


def test_deleted_quotation_has_no_replacement():
    tracked = track_first_quotation(["We do not sell data.", "Hello."], ["Hello.", "Write to us by post."])
    assert tracked == ([], [TextChange("We do not sell data.", "")])


@pytest.fixture(params=["sample", "other/37signals.md", "versions/deepseek-2026-02-10.md"])
def policy_path(request, sample_policy):
    if request.param == "sample":
        return sample_policy
    return request.getfixturevalue("shared_data") / "policies" / request.param


def test_seeded_edits_flag_every_quotation_and_reformatting_flags_none(policy_path, tmp_path):
    results = dict(BENCHMARK["measure_policy"](policy_path, tmp_path))
    actual = {kind: set(map(bool, changes)) for kind, changes in results.items() if changes}
    assert actual == {kind: {kind in BENCHMARK["SENTENCE_EDITS"]} for kind in actual}
    assert len(actual) >= 8
