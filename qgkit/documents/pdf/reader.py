"""Reads the text layer of a PDF by converting it to HTML."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median_low

import pypdfium2 as pdfium

from qgkit.documents.blocks import ParsedDocument
from qgkit.documents.html.reader import parse_html
from qgkit.documents.pdf.extraction import extract_page
from qgkit.documents.pdf.geometry import PageContent, PdfLine
from qgkit.documents.pdf.layout import arrange_lines
from qgkit.documents.pdf.margins import (
    remove_running_margins,
    remove_watermarks,
    separate_footnotes,
    separate_overlay,
)
from qgkit.documents.pdf.paragraphs import WORD, Typography, group_paragraphs, render_paragraphs
from qgkit.documents.pdf.tables import PdfCell, PdfTable
from qgkit.documents.policy import Omission
from qgkit.errors import QgkitError

MAX_PAGES = 300
_UNMAPPED_GLYPH = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_MAX_STAMP_WORDS = 20  # on a scanned page, added by the scanner or a signing service

logger = logging.getLogger(__name__)


def read_pdf(path: Path, skip_unreadable_pages: bool) -> ParsedDocument:
    pages = _extract_pages(path)
    typography = _measure_typography(pages)
    omissions = remove_watermarks(pages, typography.body_size) + remove_running_margins(
        pages, typography.body_size
    )
    omissions += _skip_unreadable_pages(path, pages, skip_unreadable_pages)
    for page in pages:
        separate_footnotes(page, typography.body_size)
        separate_overlay(page)
    document = parse_html("".join(_render_pages(pages, typography)))
    return document._replace(omissions=[*omissions, *document.omissions])


def _extract_pages(path: Path) -> list[PageContent]:
    pages = []
    try:
        with pdfium.PdfDocument(path) as document:
            if len(document) > MAX_PAGES:
                raise QgkitError(
                    f"{path}: page count {len(document)} exceeds the limit of {MAX_PAGES}. "
                    f"Save only the policy's pages."
                )
            for index, page in enumerate(document):
                with closing(page):
                    pages.append(extract_page(page, index))
    except pdfium.PdfiumError:
        raise QgkitError(f"{path}: the PDF is corrupt or encrypted. Export it again.") from None
    return pages


def _measure_typography(pages: list[PageContent]) -> Typography:
    lines = [line for page in pages for line in sorted(page.lines, key=lambda line: line.order)]
    sizes: Counter[float] = Counter()
    for line in lines:
        sizes[line.size] += len(line.text)
    # Tables and small print can outweigh the body text, which is the largest common size.
    body_size = max(
        (size for size, count in sizes.items() if count > 0.6 * max(sizes.values())), default=12.0
    )
    steps = [
        step
        for page in pages
        for previous, line in pairwise(sorted(page.lines, key=lambda line: (round(line.left), line.baseline)))
        if line.text[0].islower()
        and 0.9 < (step := (line.baseline - previous.baseline) / line.size) < 2.6
        and len(previous.text) > 20
        and previous.text[-1].isalpha()
    ]
    text = "\n".join(line.text for line in lines).lower().replace("‐", "-")
    line_end_hyphen = re.compile(r"\b(\w+)-\n(\w+)")
    words = frozenset(WORD.findall(line_end_hyphen.sub(" ", text)))
    broken_words = [head + tail in words for head, tail in line_end_hyphen.findall(text)]
    return Typography(
        body_size,
        median_low(steps or [1.25]),
        sorted((size for size in sizes if size > 1.1 * body_size), reverse=True),
        words,
        sum(broken_words) >= max(2, len(broken_words) / 4),
    )


def _skip_unreadable_pages(path: Path, pages: list[PageContent], is_allowed: bool) -> list[Omission]:
    numbers = []
    for number, page in enumerate(pages, 1):
        text = " ".join(line.text for line in page.lines)
        is_garbled = len(_UNMAPPED_GLYPH.findall(text)) > max(10, len(text) / 5)
        min_graphics_area_ratio = 0.5 if text else 0.01
        if is_garbled or (
            len(text.split()) <= _MAX_STAMP_WORDS and page.graphics_area_ratio > min_graphics_area_ratio
        ):
            page.is_skipped, page.lines = True, [] if is_garbled else page.lines
            numbers.append(number)
    advice = "Run it through OCR (ocrmypdf, for example), or use the document that it was printed from"
    if not any(page.lines for page in pages):
        raise QgkitError(f"{path}: this PDF has no readable text, so it is probably a scan. {advice}.")
    description = f"no readable text on page{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
    if numbers and not is_allowed:
        raise QgkitError(
            f"{path}: {description}, which is probably a scan. {advice}. "
            "To continue without it, pass --skip-unreadable-pages (skip_unreadable_pages=True)."
        )
    if numbers:
        logger.warning("%s: skipped: %s.", path, description)
    return [Omission(f"page {number}", "unreadable page") for number in numbers]


def _render_pages(pages: list[PageContent], typography: Typography) -> Iterator[str]:
    """Yield HTML elements in reading order. A page's asides follow the last element that starts on it."""
    elements: list[tuple[int, bool, str]] = []
    # No sentence continues across a skipped page.
    for _, group in groupby(enumerate(pages), key=lambda entry: entry[1].is_skipped):
        indices = [index for index, _ in group]
        for is_text, parts in groupby(
            arrange_lines(pages, indices, typography.line_spacing), key=lambda part: isinstance(part, PdfLine)
        ):
            if is_text:
                paragraphs = group_paragraphs(
                    [part for part in parts if isinstance(part, PdfLine)], typography
                )
                rendered = render_paragraphs(paragraphs, typography)
                elements += [
                    (lines[0].page_index, False, markup)
                    for lines, markup in zip(paragraphs, rendered, strict=True)
                ]
            else:
                elements += [
                    (part.rows[0][0].lines[0].page_index, False, _render_table(part, pages, typography))
                    for part in parts
                    if isinstance(part, PdfTable)
                ]
        elements.append((indices[-1], False, "<hr>"))
    for index, page in enumerate(pages):
        elements += [
            (index, True, markup) for markup in render_paragraphs(list(filter(None, page.asides)), typography)
        ]
    return (markup for _, _, markup in sorted(elements, key=lambda element: element[:2]))


def _render_table(table: PdfTable, pages: list[PageContent], typography: Typography) -> str:
    markup, covered_until = ["<table>"], Counter[int]()
    for row_index, row in enumerate(table.rows):
        markup.append("<tr>")
        cells = {cell.columns.start: cell for cell in row}
        for column in range(len(table.column_centers)):
            if cell := cells.get(column):
                content = "".join(render_paragraphs(group_paragraphs(cell.lines, typography), typography))
                markup.append(f'<td colspan="{len(cell.columns)}" rowspan="{cell.row_span}">{content}</td>')
                for index in cell.columns:
                    covered_until[index] = row_index + cell.row_span
            elif covered_until[column] <= row_index:
                markup.append(f"<td>{'<img>' * _has_icon(row, column, table, pages)}</td>")
    return "".join([*markup, "</table>"])


def _has_icon(row: list[PdfCell], column: int, table: PdfTable, pages: list[PageContent]) -> bool:
    """Return whether an image or a shape is at the height of `row`, and nearest to `column`."""
    lines = [line for cell in row for line in cell.lines]
    top, bottom = min(line.baseline - line.size for line in lines), max(line.baseline for line in lines)
    centers = [
        (icon.left + icon.right) / 2
        for icon in pages[lines[0].page_index].icons
        if top < (icon.top + icon.bottom) / 2 < bottom and icon.right - icon.left > 0.5 * lines[0].size
    ]
    return any(
        min(table.column_centers, key=lambda center: abs(center - x)) == table.column_centers[column]
        for x in centers
    )
