"""Puts the lines of a PDF in reading order, by finding the regions that are columns or tables."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import mean

from qgkit.documents.pdf.geometry import (
    Band,
    Interval,
    PageContent,
    PdfLine,
    find_columns,
    group_bands,
    merge_intervals,
)
from qgkit.documents.pdf.tables import PdfTable, assign_columns, build_table, find_borders


def arrange_lines(
    pages: list[PageContent], page_indices: list[int], line_spacing: float
) -> Iterator[PdfLine | PdfTable]:
    """Yield the given pages' lines and tables in order. `line_spacing` is a multiple of the font size."""
    rights = sorted(max(line.right for line in page.lines) for page in pages if page.lines)
    bands = [band for index in page_indices for band in group_bands(pages[index].lines)]
    for line in (line for band in bands for line in band):
        line.right_margin = rights[len(rights) // 2]
    position = index = 0
    while index < len(bands):
        if len(find_columns(bands[index])) < 2:
            index += 1
            continue
        start, index = _expand_region(bands, index, position, pages, line_spacing)
        yield from (line for band in bands[position:start] for line in band)
        yield from _arrange_region(bands[start:index], pages, line_spacing)
        position = index
    yield from (line for band in bands[position:] for line in band)


def _crosses_gutter(band: Band, columns: list[Interval]) -> bool:
    return any(
        line.left < left[1] and line.right > right[0] for line in band for left, right in pairwise(columns)
    )


def _expand_region(
    bands: list[Band], seed: int, min_start: int, pages: list[PageContent], line_spacing: float
) -> tuple[int, int]:
    """Return the range of bands that share the gutters of the side-by-side lines in `bands[seed]`."""
    columns, first = find_columns(bands[seed]), min(bands[seed], key=lambda line: line.left)
    borders = find_borders(first, pages)
    has_inner_rule = any(columns[0][1] - 1 < x < columns[-1][0] + 1 for x in borders)
    outer_border = max((x for x in borders if x < first.left + 1), default=None) if has_inner_rule else None

    def is_enclosed(band: Band) -> bool:
        return outer_border is not None and any(
            abs(x - outer_border) < 2 for x in find_borders(band[0], pages)
        )

    def is_contiguous(upper: Band, lower: Band) -> bool:
        step = lower[0].baseline - upper[-1].baseline
        return upper[0].page_index == lower[0].page_index and step < 1.3 * line_spacing * lower[0].size

    def extends_region_upward(band: Band, below: Band) -> bool:
        if outer_border is not None or _crosses_gutter(band, columns):
            return is_enclosed(band)
        if band[0].page_index == first.page_index and band[0].order > first.order:
            return band[0].left > columns[0][1]  # the top of a later column
        has_same_font = any((line.is_bold, line.size) == (band[-1].is_bold, band[-1].size) for line in below)
        return has_same_font and is_contiguous(band, below) and not band[-1].text.endswith(":")

    start, end = seed, seed + 1
    while start > min_start and extends_region_upward(bands[start - 1], bands[start]):
        start -= 1
    seed_columns = columns
    last_position = max(line.stream_position for line in bands[seed])
    for index in range(seed + 1, len(bands)):
        band, following = bands[index], bands[index + 1] if index + 1 < len(bands) else []
        if outer_border is not None:
            if not is_enclosed(band):
                break
            end = index + 1
            continue
        is_single = len(find_columns(band)) == 1
        is_drawn_earlier = band[0].stream_position < last_position
        if (
            is_single
            and band[0].size > 1.1 * first.size
            and band[0].left < columns[0][1]
            and not is_drawn_earlier
        ):
            break  # a heading after the region
        merged = merge_intervals([*columns, *find_columns(band)])
        if len(merged) < 2 or _crosses_gutter(band, seed_columns):
            # One row that spans columns does not end a table that continues below it.
            resumes = len(find_columns(following)) > 1 and not _crosses_gutter(following, seed_columns)
            if is_single and not (resumes and not all(line.is_bold for line in following)):
                break
            if not is_single and len(merged) < 2:
                break
            continue
        columns = merged
        continues_cell = end == index and (is_contiguous(bands[index - 1], band) or band[0].text[0].islower())
        if is_drawn_earlier or continues_cell or any(line.left > columns[0][1] for line in band):
            end, last_position = index + 1, max(last_position, *(line.stream_position for line in band))
    return start, end


def _skip_repeated_headers(bands: list[Band], line_spacing: float) -> Iterator[Band]:
    """Yield `bands` without those at the top of a later page that repeat the first ones."""
    texts = [sorted(word for line in band for word in line.text.split()) for band in bands]
    for page_index, group in groupby(range(len(bands)), key=lambda index: bands[index][0].page_index):
        is_header = page_index > bands[0][0].page_index
        for header_index, index in enumerate(group):
            # Data can repeat too, so a later band must be bold or be a wrapped line of the header.
            line = bands[index][0]
            is_wrapped = line.baseline - bands[index - 1][-1].baseline < 1.1 * line_spacing * line.size
            is_marked = header_index == 0 or is_wrapped or all(other.is_bold for other in bands[index])
            is_header &= is_marked and texts[index] == texts[header_index]
            if not is_header:
                yield bands[index]


def _arrange_region(
    bands: list[Band], pages: list[PageContent], line_spacing: float
) -> Iterator[PdfLine | PdfTable]:
    bands = list(_skip_repeated_headers(bands, line_spacing))
    spans = assign_columns(bands, pages)
    columns: dict[range, list[PdfLine]] = {}
    for line, span in spans.items():
        columns.setdefault(span, []).append(line)
    for lines in columns.values():
        right_margin = max(line.right for line in lines)
        for line in lines:
            line.right_margin = right_margin
    table = build_table(bands, spans, pages, line_spacing)
    stream = sorted(spans, key=lambda line: line.stream_position)
    is_drawn_by_row = any(
        line.page_index == previous.page_index and spans[line].start < spans[previous].start
        for previous, line in pairwise(stream)
    )
    is_prose = all(
        mean(len(line.text.split()) for line in lines) >= 4
        for span, lines in columns.items()
        if len(span) == 1
    )
    has_header = all(
        len(cell.lines) <= 3 and len(" ".join(line.text for line in cell.lines).split()) <= 8
        for cell in table.rows[0]
    )
    if len(table.rows) > 1 and (table.is_ruled or not is_prose or (has_header and is_drawn_by_row)):
        yield table
        return
    # Text columns are read one after another, on each page and between the lines that span them.
    keys, section = {}, 0
    for line, span in spans.items():
        section += len(span) > 1
        keys[line] = (line.page_index, section, span.start - (len(span) > 1), line.baseline)
    yield from sorted(keys, key=keys.__getitem__)
