"""Groups PDF lines into paragraphs, and renders those as HTML."""

import html
import re
from itertools import groupby, pairwise
from typing import NamedTuple

from qgkit.documents.blocks import BULLET_CHARACTERS, ENUMERATOR, has_list_marker, is_heading_candidate
from qgkit.documents.pdf.geometry import PdfLine, TextSpan
from qgkit.text.sentences import continues_sentence, ends_clause

type Paragraph = list[PdfLine]

WORD = re.compile(r"[^\W\d]+(?:[-‐][^\W\d]+)*")
_SUFFIX = re.compile(
    r"\w{0,2}[ts]ions?|ings?|ments?|[dt]?ed|ers?|ly|i?ty|i?ties|[ae]nces?|ous|t?ive|al|ness|able"
)
_MAX_INTERRUPTION_PARAGRAPHS = 6


class Typography(NamedTuple):
    """Statistics of a whole document."""

    body_size: float
    line_spacing: float  # as a multiple of the font size
    heading_sizes: list[float]  # descending
    words: frozenset[str]  # lowercase, without the fragments around line-end hyphens
    is_hyphenated: bool  # whether the producer breaks words at line ends


def group_paragraphs(lines: list[PdfLine], typography: Typography) -> list[Paragraph]:
    _narrow_right_margins(lines)
    paragraphs: list[Paragraph] = []
    current: Paragraph = []
    for line in lines:
        # At a page break, a caption or footer can lie between the two halves of a sentence.
        is_new_page = current and current[-1].page_index != line.page_index
        is_resized = current and abs(current[-1].size - line.size) > 0.5
        candidates = [
            paragraph
            for paragraph in paragraphs[-_MAX_INTERRUPTION_PARAGRAPHS:]
            if (is_new_page or is_resized)
            and _continues_across_page_break(paragraph, line, paragraphs, typography)
        ]
        if candidates:
            current = candidates[-1]
        elif not (current and _continues_paragraph(current, line, typography)):
            paragraphs.append(current := [])
        current.append(line)
    return paragraphs


def _narrow_right_margins(lines: list[PdfLine]) -> None:
    """Where nearby lines visibly wrap before the column's margin, as in an indented block, use their edge."""
    wrap_edges = [
        line.right
        if len(line.text) > 30
        and line.text[-1].isalpha()
        and following.text[0].islower()
        and not following.has_hanging_marker
        else 0
        for line, following in pairwise(lines)
    ]
    for index, line in enumerate(lines):
        if len(edges := list(filter(None, wrap_edges[max(index - 5, 0) : index + 6]))) > 1:
            line.right_margin = min(line.right_margin, max(edges))


def _continues_across_page_break(
    paragraph: Paragraph, line: PdfLine, paragraphs: list[Paragraph], typography: Typography
) -> bool:
    last = paragraph[-1]
    if not (
        line.page_index == last.page_index + 1
        and abs(last.size - line.size) <= 0.5
        and not _starts_item(paragraph, line)
    ):
        return False
    later = paragraphs[paragraphs.index(paragraph) + 1 :]
    is_marginal = all(
        other[0].size < line.size - 0.5
        or (
            other is later[0]
            and len(other) == 1
            and other[0].baseline - last.baseline > 3 * typography.line_spacing * last.size
            and not _fills_column_width(other[0], line)
        )
        for other in later
    )
    return (
        is_marginal
        and len(last.text.split()) > 2
        and _fills_column_width(last, line)
        and not ends_clause(last.text)
        and (continues_sentence(last.text, line.text) or not line.is_bold)
    )


def _fills_column_width(previous: PdfLine, line: PdfLine) -> bool:
    """Return whether the first word of `line` would not have fitted after `previous`."""
    word_width = (line.right - line.left) * (len(line.text.split()[0]) + 1) / len(line.text)
    return previous.right + 1.2 * word_width + line.size / 2 > previous.right_margin


def _starts_item(paragraph: Paragraph, line: PdfLine) -> bool:
    previous = paragraph[-1]
    if line.text[0] in BULLET_CHARACTERS or (line.has_hanging_marker and has_list_marker(line.text)):
        return True
    if line.has_hanging_marker:
        # Chromium can draw an item's bullet again where the item continues on a new page.
        is_continued = (
            line.page_index > previous.page_index
            and len(paragraph) > 1
            and _fills_column_width(previous, line)
        )
        return not (is_continued and continues_sentence(previous.text, line.text))
    # A line of prose can also start with "(ii)" or a dash.
    first = paragraph[0]
    is_sibling = has_list_marker(first.text) and abs(first.left - line.left) < line.size
    is_sibling &= re.sub(r"\w", "a", first.text[0]) == re.sub(r"\w", "a", line.text[0])
    is_inline = line.text[0] == "(" and abs(previous.left - line.left) < 1 and not is_sibling
    is_first = previous.text.endswith((".", ":")) and not is_inline
    return has_list_marker(line.text) and (is_sibling or is_first or not _fills_column_width(previous, line))


def _continues_paragraph(paragraph: Paragraph, line: PdfLine, typography: Typography) -> bool:
    previous = paragraph[-1]
    step = (line.baseline - previous.baseline) / (typography.line_spacing * line.size)
    is_new_column = line.page_index != previous.page_index or step < -0.5
    if _starts_item(paragraph, line) or abs(line.size - previous.size) > 0.12 * line.size:
        return False
    if not is_new_column and step > 1.22:
        # A superscript or an icon makes a line taller.
        is_taller = any(span.style.is_superscript for span in line.spans[1:])
        return (
            step < 1.7
            and _fills_column_width(previous, line)
            and (is_taller or continues_sentence(previous.text, line.text))
        )
    if not is_new_column and step < 0.5:
        return True
    if (
        previous.is_bold != line.is_bold
        and not _fills_column_width(previous, line)
        and not line.text[0].islower()
    ):
        return False
    if continues_sentence(previous.text, line.text):
        return (
            _fills_column_width(previous, line)
            or not previous.text[0].islower()
            or len(previous.text.split()) > 3
        )
    if ends_clause(previous.text):
        is_indented = line.left > previous.left + line.size / 2 and len(paragraph) > 1 and not is_new_column
        is_heading = line.is_bold and not previous.is_bold and is_heading_candidate(line.text)
        return _fills_column_width(previous, line) and not (
            is_indented or is_heading or (is_new_column and len(paragraph) == 1)
        )
    # An indented block has its own right margin.
    is_long = len(previous.text.split()) >= 7 and previous.right - previous.left > 0.6 * (
        previous.right_margin - previous.left
    )
    return _fills_column_width(previous, line) or is_long


def render_paragraphs(paragraphs: list[Paragraph], typography: Typography) -> list[str]:
    """Return one HTML element for each paragraph."""
    elements = []
    indents: list[float] = []  # of the open list levels
    for paragraph in paragraphs:
        first, text = paragraph[0], " ".join(line.text for line in paragraph)
        content, is_bold = (
            _render_spans(_join_lines(paragraph, typography)),
            all(line.is_bold for line in paragraph),
        )
        is_title = len(text.split()) <= 30 and (is_bold or is_heading_candidate(text))
        is_numbered_heading = (
            is_bold
            and is_heading_candidate(text)
            and text[0].isalnum()
            and (ENUMERATOR.match(text) or text[0].isdigit() or text.split()[0].endswith("."))
        )
        if first.size in typography.heading_sizes and is_title:
            level = min(typography.heading_sizes.index(first.size) + 1, 6)
            elements.append(f"<h{level}>{content}</h{level}>")
            indents = []
        elif (first.has_hanging_marker or has_list_marker(text)) and not is_numbered_heading:
            indents = [*(left for left in indents if left < first.left - first.size), first.left]
            elements.append(f'<li aria-level="{len(indents)}">{content}</li>')
        else:
            elements.append(f"<p>{content}</p>")
            indents = [left for left in indents if left < first.left - first.size / 2]
    return elements


def _join_lines(paragraph: Paragraph, typography: Typography) -> list[TextSpan]:
    spans = list(paragraph[0].spans)
    for previous, line in pairwise(paragraph):
        while not spans[-1].text.strip():
            spans.pop()
        text, style = spans.pop()
        before, after = previous.text.split()[-1], line.text.split()[0]
        if re.search(r"\w[-‐]$", before) and after not in ("and", "or", "and/or"):
            text = text.rstrip()[:-1] + "-" * (not _is_soft_hyphen(before[:-1], after, typography))
        elif re.search(r"\w[\xad/–—]$", before) and not (
            before.endswith("/") and "//" in before and after.isalpha()
        ):
            text = text.rstrip()
        elif not (before + after.rstrip(".,;)") in style.url and after[0].isalnum()):
            text += " "
        spans += [TextSpan(text, style), *line.spans]
    return spans


def _is_soft_hyphen(before: str, after: str, typography: Typography) -> bool:
    """Return whether the line-end hyphen between two fragments is absent from the unbroken word."""
    if re.search(r"@|/|\d|\w\.\w", before + after) or not after[0].islower():
        return False
    head, tail = re.split(r"\W", before)[-1].lower(), re.split(r"\W", after)[0]
    if f"{head}-{tail}" in typography.words:
        return False
    is_compound = head in typography.words and tail in typography.words
    return (
        head + tail in typography.words
        or bool(_SUFFIX.fullmatch(tail))
        or (typography.is_hyphenated and not is_compound)
    )


def _render_spans(spans: list[TextSpan]) -> str:
    parts = []
    for style, group in groupby(spans, key=lambda span: span.style):
        markup = html.escape("".join(span.text for span in group))
        for tag, applies in (("b", style.is_bold), ("del", style.is_struck), ("sup", style.is_superscript)):
            markup = f"<{tag}>{markup}</{tag}>" if applies else markup
        parts.append(f'<a href="{html.escape(style.url)}">{markup}</a>' if style.url else markup)
    return "".join(parts)
