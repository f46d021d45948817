import pytest
from hypothesis import given
from hypothesis import strategies as st

from qgkit.documents.policy import PolicyPassage
from qgkit.faq.quoting import (
    expand_to_required_context,
    expand_to_sentences,
    find_lead_in,
    list_quotable_spans,
)

FILLER = "Our staff " + "work very hard and " * 35 + "go home."  # too long to be added as optional context


def get_quotation(text, substring):
    """Return the quotation for the sentence that contains `substring`."""
    return next(
        text[slice(*quotable.span)]
        for quotable in list_quotable_spans(PolicyPassage(text))
        if substring in quotable.sentence
    )


@pytest.mark.parametrize(
    "exception",
    [
        "However, {}",
        "But {}",
        "The only exception is that {}",
        "This does not apply where {}",
        "We must say, however, that {}",
        "Please note that we still keep some, as {}",
    ],
)
def test_span_includes_following_exception_of_any_length(exception):
    text = f"We delete logs daily. {exception.format(FILLER)}"
    assert get_quotation(f"{FILLER} {text} {FILLER}", "delete logs") == text


def test_short_denial_includes_next_sentence():
    text = f"We do not share your data. {FILLER}"
    assert get_quotation(text, "do not share") == text


def test_denial_includes_preceding_concession():
    text = f"Ad tools may be considered a sale. {FILLER} We do not sell data that identifies you."
    assert get_quotation(text, "do not sell") == text


def test_lead_in_ignores_sentence_that_only_precedes_list():
    text = "We were founded in Leeds.\n• We keep logs.\n• We use cookies."
    assert find_lead_in(PolicyPassage(text), text.index("We use")) == ""


def test_span_includes_antecedent():
    text = f"{FILLER} This information is kept for a year."
    assert get_quotation(text, "a year") == text


@pytest.mark.parametrize("items", ["• sell your data\n• read your mail", f"• Sell your data.\n• {FILLER}"])
def test_list_item_includes_negated_lead_in(items):
    text = f"We will never:\n{items}"
    assert get_quotation(text, "ell your data") == text


def test_list_item_with_own_subject_excludes_lead_in():
    text = "In California you have these rights:\n• Access: You can ask for a copy.\n• Erasure: We delete it."
    assert get_quotation(text, "a copy") == "Access: You can ask for a copy."
    assert find_lead_in(PolicyPassage(text), text.index("Access")) == "In California you have these rights:"
    assert get_quotation(text, "California") == text


def test_table_row_has_single_span():
    row = PolicyPassage("Data: Location. Precise.\nWe sell it: No", row=True)
    assert [quotable.span for quotable in list_quotable_spans(row)] == [(0, len(row.text))]


SENTENCES = st.sampled_from(
    [
        "We keep logs.",
        "However, some go.",
        "We never:",
        "They are small.",
        "Logs.",
        "We use e.g. these:",
        "a cat",
    ]
)
LINES = st.tuples(st.sampled_from(["", "• ", "  • "]), st.lists(SENTENCES, min_size=1, max_size=3))


@given(st.lists(LINES, min_size=1, max_size=5))
def test_quotable_spans_are_fixed_points_of_expansion(lines):
    passage = PolicyPassage("\n".join(bullet + " ".join(sentences) for bullet, sentences in lines))
    for quotable in list_quotable_spans(passage):
        assert quotable.sentence in passage.text[slice(*quotable.span)]
        for start, end in (
            expand_to_sentences(passage, quotable.span),
            expand_to_required_context(passage, quotable.span),
        ):
            assert quotable.span[0] <= start < end <= quotable.span[1]
