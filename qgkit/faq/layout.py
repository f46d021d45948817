"""Splits a passage into lines and styled segments, for every page and for Markdown."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from qgkit.documents.policy import ALLOWED_URL, INDENT, LINE, Footnote, PolicyPassage
from qgkit.faq.quoting import expand_to_sentences, find_governing_heading, find_lead_in, parse_sentences
from qgkit.text.sentences import Span

_ROW_LABEL = re.compile(r"^(.{1,200}?:) ")
_INLINE_LABEL = re.compile(r"(?:^|; )([^:;.]{1,60}:) ")


class TextSegment(NamedTuple):
    """A substring of a passage with uniform formatting."""

    text: str
    url: str | None
    is_label: bool  # a table's column name
    highlights: list[str]  # the keys of the highlights that cover it
    anchors: list[str]  # the keys of those that start at it
    footnotes: list[Footnote]  # cited at its end


class TextLine(NamedTuple):
    depth: int  # list nesting level, 0 outside a list
    segments: list[TextSegment]

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments)


def find_quotation_span(passage: PolicyPassage, text: str) -> Span:
    """Return the span of `text` in `passage`, preferring an occurrence that cuts no sentence."""
    start = passage.text.index(text)
    spans = [match.span() for match in re.finditer(re.escape(text), passage.text)]
    whole_spans = (span for span in spans if len(spans) > 1 and expand_to_sentences(passage, span) == span)
    return next(whole_spans, (start, start + len(text)))


def list_sentence_spans(passage: PolicyPassage) -> list[Span]:
    """Return the smallest quotable spans: a whole table row, or each sentence without its bullet."""
    if passage.row:
        return [(0, len(passage.text))]
    return [(sentence.start, sentence.end) for sentence in parse_sentences(passage.text)]


def find_lead_in_span(passage: PolicyPassage, offset: int) -> Span | None:
    """Return the span of the sentence that introduces the list item at `offset`, if there is one."""
    text = find_lead_in(passage, offset)
    start = passage.text.rfind(text, 0, offset)
    return (start, start + len(text)) if text else None


def lay_out_passage(
    passage: PolicyPassage, highlights: Mapping[str, Span] = frozendict(), span: Span | None = None
) -> list[TextLine]:
    """Return the lines of `passage`, or of its `span`. Links with a forbidden scheme become plain text."""
    span_start, span_end = span or (0, len(passage.text))
    links = {(link.start, link.end): link.url for link in passage.links if ALLOWED_URL.fullmatch(link.url)}
    lines, unanchored = [], dict(highlights)
    for line in LINE.finditer(passage.text):
        start, end = max(line.start(2), span_start), min(line.end(2), span_end)
        if start >= end:
            continue
        labels = _find_label_spans(passage, line)
        offsets = {offset for pair in (*links, *labels, *highlights.values()) for offset in pair}
        offsets |= {footnote.offset for footnote in passage.footnotes}
        segments = []
        for left, right in pairwise(sorted({start, end, *filter(range(start, end).__contains__, offsets)})):
            keys = [key for key, pair in highlights.items() if left in range(*pair)]
            segments.append(
                TextSegment(
                    passage.text[left:right],
                    next((url for pair, url in links.items() if left in range(*pair)), None),
                    any(left in range(*pair) for pair in labels),
                    keys,
                    [key for key in keys if unanchored.pop(key, None)],
                    # A footnote that is cited before a line's first character follows its first segment.
                    [
                        footnote
                        for footnote in passage.footnotes
                        if left < footnote.offset <= right or footnote.offset == left == line.start(2)
                    ],
                )
            )
        lines.append(TextLine(len(line[1] or "") // len(INDENT), segments))
    return lines


def lay_out_quotation(passage: PolicyPassage, span: Span) -> list[TextLine]:
    """Return the lines of a quotation. Its list lead-in and a governing heading precede it."""
    lines = lay_out_passage(passage, span=span)
    if lead_in_span := find_lead_in_span(passage, span[0]):
        [lead_in_line] = lay_out_passage(passage, span=lead_in_span)
        ellipsis = TextSegment(" […]", None, False, [], [], [])
        lines.insert(0, TextLine(lead_in_line.depth, [*lead_in_line.segments, ellipsis]))
    lines = [line._replace(depth=max(line.depth - max(lines[0].depth - 1, 0), 0)) for line in lines]
    if heading := find_governing_heading(passage, span):
        lines.insert(0, TextLine(0, [TextSegment(heading, None, True, [], [], [])]))
    return lines


def list_footnotes(lines: list[TextLine]) -> list[tuple[str, TextLine]]:
    """Return the label and the line of each distinct footnote that `lines` cite."""
    footnotes = (footnote for line in lines for segment in line.segments for footnote in segment.footnotes)
    notes = dict.fromkeys(
        (note.label, PolicyPassage(note.text.replace("\n", " "), links=note.links)) for note in footnotes
    )
    return [(label, line) for label, note in notes for line in lay_out_passage(note)]


def _find_label_spans(passage: PolicyPassage, line: re.Match[str]) -> list[Span]:
    """A row has one `label: value` cell per line. A small table is a list with one row per item."""
    matches = list((_ROW_LABEL if passage.row else _INLINE_LABEL).finditer(line[2]))
    is_inline_row = line[1] and len(matches) > 1 and matches[0].start() == 0
    if not (passage.row or is_inline_row):
        return []
    return [(line.start(2) + match.start(1), line.start(2) + match.end(1)) for match in matches]
