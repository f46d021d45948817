"""Expands a selected sentence to the paragraph, list, table or section that it must be read with."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from qgkit.api.text_models import compute_similarities
from qgkit.documents.policy import PolicyPassage
from qgkit.faq.candidates import QuotationCandidate
from qgkit.faq.entries import Quotation
from qgkit.faq.questions.standard import StandardQuestion, contains_term
from qgkit.text.sentences import Span

_MAX_SECTION_WORDS = 250

type Passages = Sequence[PolicyPassage]
type IndexedSpan = tuple[int, Span]


def expand_candidate(
    passages: Passages, candidate: QuotationCandidate, standard: StandardQuestion | None
) -> list[IndexedSpan]:
    """For a standard question, return the paragraph; for a broad one, the whole list or table."""
    index = candidate.passage_index
    if not standard:
        return [(index, candidate.span)]
    if candidate.passage.row and (standard.broad or standard.high_risk):
        texts = {row: passages[row].text for row in _find_table_rows(passages, index)}
        rows = [row for row, text in texts.items() if standard.broad or standard.matches_topic(text, text)]
        return _get_full_passage_spans(passages, rows or [index])
    span = candidate.list_span if standard.broad else candidate.paragraph_span
    introduces_next = candidate.passage.text.endswith(":") and span[1] == len(candidate.passage.text)
    if introduces_next and index + 1 < len(passages):
        return [
            (index, span),
            *_get_full_passage_spans(passages, _find_table_rows(passages, index + 1) or [index + 1]),
        ]
    return [(index, span)]


def list_short_section_spans(
    passages: Passages, headings: list[str], standard: StandardQuestion
) -> list[IndexedSpan]:
    """Return the whole section under `headings`, if it is short and its heading names `standard`'s topic."""
    indices = _find_section_passages(passages, headings)
    is_short = sum(len(passages[index].text.split()) for index in indices) <= _MAX_SECTION_WORDS
    is_on_topic = contains_term(headings[-1], standard.required_terms[0])
    return _get_full_passage_spans(passages, indices) if is_short and is_on_topic else []


def merge_spans(passages: Passages, spans: Iterable[IndexedSpan]) -> tuple[Quotation, ...]:
    """Join overlapping and adjacent spans. Passages keep the order in which they first occur."""
    spans_by_passage: dict[int, list[Span]] = {}
    for index, span in spans:
        spans_by_passage.setdefault(index, []).append(span)
    quotations = []
    for index, passage_spans in spans_by_passage.items():
        text, merged = passages[index].text, [min(passage_spans)]
        for start, end in sorted(passage_spans):
            if any(character.isalnum() for character in text[merged[-1][1] : start]):
                merged.append((start, end))
            else:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
        quotations += [Quotation(index, text[start:end]) for start, end in merged]
    return tuple(quotations)


def omits_table_row(
    passages: Passages, quotations: Sequence[Quotation], runners_up: Sequence[QuotationCandidate]
) -> bool:
    """Return whether a runner-up is an unquoted row of a table that is quoted."""
    quoted_indices = {quotation.passage for quotation in quotations}
    rows = {row for index in quoted_indices for row in _find_table_rows(passages, index)}
    return any(candidate.passage_index in rows - quoted_indices for candidate in runners_up)


def omits_section_text(
    passages: Passages, quotations: Sequence[Quotation], standard: StandardQuestion
) -> bool:
    """Return whether `quotations` are under two thirds of the enclosing section on `standard`'s topic."""
    headings = passages[quotations[0].passage].headings
    depth = compute_similarities([standard.heading], headings).argmax() + 1
    section_length = sum(
        len(passages[index].text) for index in _find_section_passages(passages, headings[:depth])
    )
    return sum(len(quotation.text) for quotation in quotations) < 2 / 3 * section_length


def _get_full_passage_spans(passages: Passages, indices: Iterable[int]) -> list[IndexedSpan]:
    return [(index, (0, len(passages[index].text))) for index in indices]


def _find_section_passages(passages: Passages, headings: list[str]) -> list[int]:
    """Return the indices of the passages under the path `headings`, including its subsections."""
    return [index for index, passage in enumerate(passages) if passage.headings[: len(headings)] == headings]


def _find_table_rows(passages: Passages, row_index: int) -> list[int]:
    """Return the indices of the rows in the table of passage `row_index`, or [] if it is not a row."""

    def is_same_table(index: int) -> bool:
        return (
            passages[index].row
            and passages[row_index].row
            and passages[index].heading == passages[row_index].heading
        )

    directions = reversed(range(row_index)), range(row_index, len(passages))
    return sorted(index for indices in directions for index in takewhile(is_same_table, indices))
