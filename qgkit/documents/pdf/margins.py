"""Separates running headers and footers, watermarks and footnotes from the main text of PDF pages."""

import re
from collections import Counter, defaultdict

from qgkit.documents.pdf.geometry import Band, PageContent, PdfLine, TextSpan, find_columns, group_bands
from qgkit.documents.policy import Omission
from qgkit.text.sentences import ends_clause

_PAGE_NUMBER = re.compile(r"(page )?[-–—(\[ ]*(\d{1,3}|[ivx]{1,4})( ?(of|/) ?\d+)?[-–—)\] ]*", re.I)
_NOTE_LABEL = re.compile(r"\d{1,2}(?=[.)]? ?[A-Z“\"])|[*†‡]+|\[\d+\]|[⁰¹²³⁴-⁹]+")
_MAX_MARGIN_BANDS = 4  # at each edge of a page
_MAX_OVERLAY_LINES = 8
_SMALL_PRINT_RATIO = 0.93


def remove_watermarks(pages: list[PageContent], body_size: float) -> list[Omission]:
    """Remove large or rotated text that repeats or overprints. Other rotated text becomes an aside."""
    counts = Counter(
        line.text
        for page in pages
        for line in page.lines + page.rotated_lines
        if line.size > 2 * body_size or line in page.rotated_lines
    )
    omitted = []
    for page in pages:
        for line in [line for line in page.lines if line.size > 2 * body_size]:
            is_overprinted = any(
                line.baseline - 0.7 * line.size < other.baseline - other.size / 2 < line.baseline
                and line.left + line.size < other.right
                and other.left < line.right - line.size
                and other.size < line.size / 2
                for other in page.lines
            )
            if is_overprinted or counts[line.text] >= max(len(pages), 2):
                page.lines.remove(line)
                omitted.append(line.text)
        is_watermark = {
            line: line.size > 2 * body_size or counts[line.text] >= max(len(pages) / 2, 2)
            for line in page.rotated_lines
        }
        omitted += [line.text for line in page.rotated_lines if is_watermark[line]]
        page.asides.append([line for line in page.rotated_lines if not is_watermark[line]])
    return [Omission(text, "watermark") for text in dict.fromkeys(omitted)]


def remove_running_margins(pages: list[PageContent], body_size: float) -> list[Omission]:
    """Remove page numbers, and the text that pages repeat at one position outside their body."""
    bands = [group_bands(page.lines) for page in pages]
    omitted: dict[str, None] = {}
    for edge in (0, -1) * _MAX_MARGIN_BANDS:
        groups: dict[str, list[Band]] = defaultdict(list)
        for page_bands in filter(None, bands):
            groups[re.sub(r"\d+", "0", _join_band(page_bands[edge]))].append(page_bands[edge])
        for band in [
            band for group in groups.values() for band in _select_running_bands(group, bands, edge, body_size)
        ]:
            page = pages[page_index := band[0].page_index]
            bands[page_index].pop(edge)
            page.lines = [line for line in page.lines if line not in band]
            # A repeated sentence in the body's size may be a statement, so it is moved and not removed.
            if band[0].size >= _SMALL_PRINT_RATIO * body_size and _join_band(band).endswith("."):
                page.asides.append(band)
            else:
                omitted[_join_band(band)] = None
    return [Omission(text, "page header or footer") for text in omitted]


def _join_band(band: Band) -> str:
    return " ".join(line.text for line in band)


def _select_running_bands(
    group: list[Band], bands: list[list[Band]], edge: int, body_size: float
) -> list[Band]:
    """Return the running headers or footers among bands at one `edge` that differ only in digits."""

    def measure_gap(band: Band) -> float:
        page_bands = bands[band[0].page_index]
        neighbor = page_bands[1 if edge == 0 else -2] if len(page_bands) > 1 else None
        return abs(neighbor[0].baseline - band[0].baseline) / body_size if neighbor else 99

    first, text = group[0][0], _join_band(group[0])
    is_small = first.size < _SMALL_PRINT_RATIO * body_size
    numbers = [[int(number) for number in re.findall(r"\d{1,9}", _join_band(band))] for band in group]
    series = list(zip(*numbers, strict=False))
    # Each number must be constant, or increase with the page index.
    offsets = [
        {number - band[0].page_index for number, band in zip(values, group, strict=True)} for values in series
    ]
    is_numbered = len(group) > 1 and any(len(offset) == 1 for offset in offsets)
    is_consistent = all(
        len(set(values)) == 1 or len(offset) == 1 for values, offset in zip(series, offsets, strict=True)
    )
    if any(_PAGE_NUMBER.fullmatch(line.text) for line in group[0]) and (
        len(group[0]) == 1 or is_small or is_numbered
    ):
        is_plausible = len(group[0]) == 1 or is_numbered or re.search(r"\b1 ?(/|of) ?1$", text)
        if is_plausible and (selected := [band for band in group if measure_gap(band) > 2 or is_numbered]):
            return selected
    is_frequent = len(group) >= max(2, 0.4 * len(bands))
    is_column_header = len(group[0]) > 1 and all(line.is_bold for line in group[0]) and not is_numbered
    is_aligned = Counter(round(band[0].baseline / 3) for band in group).most_common(1)[0][1] > len(group) / 2
    if text.endswith(".") and _NOTE_LABEL.match(text):
        return []
    if not (is_consistent and is_aligned and (is_frequent or is_numbered)) or is_column_header:
        return []
    if all(measure_gap(band) > 3 for band in group) and (is_small or is_numbered or not ends_clause(text)):
        return group
    page_indices = {band[0].page_index for band in group}
    is_in_body_area = any(
        abs(line.baseline - first.baseline) < first.size
        for index, page_bands in enumerate(bands)
        if index not in page_indices and page_bands
        for line in page_bands[edge]
    )
    is_body_text = text[0].islower() or text.endswith((".", ",", ";", ":"))
    if is_body_text and not (is_small and len(group) >= len(bands) - 1):
        return group if all(measure_gap(band) > 3 for band in group) and not text[0].islower() else []
    return group if is_small or is_numbered or not is_in_body_area else []


def separate_overlay(page: PageContent) -> None:
    """Move a short text that is drawn last, over or beside earlier lines, to the asides of `page`."""
    lines = sorted(page.lines, key=lambda line: line.order)
    for index in range(max(len(lines) - _MAX_OVERLAY_LINES, 1), len(lines)):
        previous, first = lines[index - 1], lines[index]
        rise = (previous.baseline - first.baseline) / first.size
        neighbors = (
            [
                (line, other)
                for line in lines[index:]
                for other in lines[:index]
                if abs(line.baseline - other.baseline) < 0.6 * line.size
            ]
            if rise > 1
            else []
        )
        is_overprinted = any(
            line.left + line.size < other.right and other.left + line.size < line.right
            for line, other in neighbors
        )
        # The next column or cell would start further right.
        if is_overprinted or (neighbors and rise > 25 and first.left < previous.left + first.size):
            page.lines = lines[:index]
            page.asides.append(lines[index:])
            return


def separate_footnotes(page: PageContent, body_size: float) -> None:
    """Move the labelled small print at the bottom of `page` to its asides, one aside per note."""
    bands = group_bands(page.lines)
    start = index = len(bands)
    while index > 1 and len(find_columns(bands[index - 1])) == 1:
        line = bands[(index := index - 1)][0]
        is_small = line.size < _SMALL_PRINT_RATIO * body_size
        if line.spans[0].style.is_superscript or (is_small and _NOTE_LABEL.match(line.text)):
            is_separated = line.baseline - bands[index - 1][0].baseline > 1.6 * line.size
            start = index if is_separated or line.size < bands[index - 1][0].size else start
        elif not is_small:
            break
    for line in (line for band in bands[start:] for line in band):
        page.lines.remove(line)
        if _mark_note_label(line):
            page.asides.append([])
        page.asides[-1].append(line)


def _mark_note_label(line: PdfLine) -> bool:
    """Raise the label that `line` starts with to a superscript. Return whether it has one."""
    text, style = line.spans[0]
    if not style.is_superscript and (label := re.match(r"\s*\d{1,2}", text)) and _NOTE_LABEL.match(line.text):
        line.spans[:1] = [
            TextSpan(label[0], style._replace(is_superscript=True)),
            TextSpan(text[label.end() :], style),
        ]
    return line.spans[0].style.is_superscript or bool(_NOTE_LABEL.match(line.text))
