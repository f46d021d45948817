"""Recovers the rows and cells of a PDF table from its rules, its drawing order or its line spacing."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import groupby, pairwise
from typing import NamedTuple

import attrs

from qgkit.documents.pdf.geometry import Band, Interval, PageContent, PdfLine, find_columns, merge_intervals
from qgkit.text.sentences import continues_sentence, ends_clause

type ColumnSpans = dict[PdfLine, range]


@attrs.define
class PdfCell:
    lines: list[PdfLine]
    columns: range
    row_span: int = 1


class PdfTable(NamedTuple):
    rows: list[list[PdfCell]]
    column_centers: list[float]
    is_ruled: bool


def find_borders(line: PdfLine, pages: list[PageContent]) -> list[float]:
    """Return the x coordinates of the vertical rules at the height of `line`."""
    return [
        rule.left for rule in pages[line.page_index].vertical_rules if rule.top < line.baseline < rule.bottom
    ]


def _find_row_rules(line: PdfLine, pages: list[PageContent]) -> list[float]:
    """Return the y coordinates of the horizontal rules above and below `line`."""
    rules = pages[line.page_index].horizontal_rules
    return [rule.top for rule in rules if rule.left < (line.left + line.right) / 2 < rule.right]


def assign_columns(bands: list[Band], pages: list[PageContent]) -> ColumnSpans:
    """Return the columns that each line occupies."""
    extents = {}
    for band in bands:
        for line in band:
            borders, center = find_borders(line, pages), (line.left + line.right) / 2
            left = max((x + 2 for x in borders if x < center), default=line.left)
            right = min((x - 2 for x in borders if x > center), default=line.right)
            # A frame around several columns is not a cell's border.
            is_frame = any(
                (left < other.left > line.right and other.right < right + 2)
                or (left - 2 < other.left and other.right < line.left)
                for other in band
            )
            extents[line] = (line.left, line.right) if is_frame else (left, right)
    gaps = Counter(
        (round(left[1]), round(right[0]))
        for band in bands
        for _, lines in groupby(band, key=lambda line: round(line.baseline))
        for group in (band, list(lines))
        for left, right in pairwise(merge_intervals(extents[line] for line in group))
    )
    # A wide space in one line of justified text is a gap that most other lines cross.
    gutters = [
        (start, end)
        for (start, end), count in gaps.items()
        if sum(left < start - 1 and right > end + 1 for left, right in extents.values())
        <= max(4 * count, len(extents) / 8)
    ]
    columns = merge_intervals(
        (left, right)
        for left, right in set(extents.values())
        if not any(left < start - 1 and right > end + 1 for start, end in gutters)
    ) or merge_intervals(extents.values())
    if len(bands) > 1:
        columns = _merge_header_columns(
            columns,
            [extents[line] for line in bands[0]],
            [extents[line] for band in bands[1:] for line in band],
        )
    starts, ends = zip(*columns, strict=True)
    spans = {}
    for line, (left, right) in extents.items():
        first = min(bisect_right(ends, left), len(columns) - 1)
        spans[line] = range(first, max(bisect_left(starts, right), first + 1))
    return spans


def _merge_header_columns(
    columns: list[Interval], headers: list[Interval], cells: list[Interval]
) -> list[Interval]:
    """Join a centered header that overlaps no cell with the headerless column to its left."""

    def is_occupied(column: Interval, extents: list[Interval]) -> bool:
        return any(left < column[1] and right > column[0] for left, right in extents)

    bridges = [
        (left[0], right[1])
        for left, right in pairwise(columns)
        if not is_occupied(left, headers) and not is_occupied(right, cells)
    ]
    return merge_intervals([*columns, *bridges])


def build_table(
    bands: list[Band], spans: ColumnSpans, pages: list[PageContent], line_spacing: float
) -> PdfTable:
    rules = {line: _find_row_rules(line, pages) for line in spans}
    # Each line's row is identified by the rule above it.
    keys = {
        line: (line.page_index, max((y for y in rules[line] if y < line.baseline), default=-1e6))
        for line in spans
    }
    rule_counts = Counter(page_index for page_index, _ in set(keys.values()))
    has_borders = any(find_borders(line, pages) for line in bands[0])
    is_ruled = max(rule_counts.values()) >= (2 if has_borders else 4)
    groups = _split_by_rules(keys) if is_ruled else _split_by_stream(spans, keys, line_spacing)
    groups = groups or _split_by_spacing(bands, spans, keys, line_spacing)
    rows: list[list[PdfCell]] = []
    open_cells: dict[int, tuple[PdfCell, float]] = {}  # by column: the last cell, and its bottom edge
    page_index = -1
    for group in groups:
        group.sort(key=lambda line: (spans[line].start, line.baseline, line.left))
        row = [
            PdfCell(lines := list(cell), spans[max(lines, key=lambda line: len(spans[line]))])
            for _, cell in groupby(group, key=lambda line: spans[line].start)
        ]
        top = min(line.baseline for line in group)
        if rows and group[0].page_index != page_index:
            page_index = group[0].page_index
            if _merge_continued_row(rows, row):
                open_cells = {
                    column: (
                        cell,
                        cell.lines[-1].baseline
                        if cell.lines[-1].page_index == page_index
                        else 1e6
                        if cell.row_span > 1
                        else -1e6,
                    )
                    for column, (cell, _) in open_cells.items()
                }
                continue
            open_cells = {
                column: (cell, 1e6)
                for column, (cell, _) in open_cells.items()
                if cell.row_span > 1 and not is_ruled
            }
        page_index = group[0].page_index
        occupied = {column for cell in row for column in cell.columns}
        open_cells = {
            column: entry
            for column, entry in open_cells.items()
            if occupied.isdisjoint(entry[0].columns) and top < entry[1]
        }
        for cell, _ in open_cells.values():
            cell.row_span += 1
        for cell in row:
            first, last = cell.lines[0], cell.lines[-1]
            # An unruled cell that is centered vertically extends as far below its text as above it.
            bottom = first.baseline + last.baseline - top + last.size / 2
            open_cells[cell.columns.start] = (
                cell,
                min((y for y in rules[last] if y > last.baseline), default=1e6) if is_ruled else bottom,
            )
        rows.append(row)
    centers = [
        sum(find_columns(lines)[0]) / 2
        if (lines := [line for line in spans if spans[line] == range(column, column + 1)])
        else -1e6
        for column in range(max(span.stop for span in spans.values()))
    ]
    return PdfTable(rows, centers, is_ruled)


def _split_by_rules(keys: dict[PdfLine, tuple[int, float]]) -> list[list[PdfLine]]:
    rows: list[list[PdfLine]] = []
    for line in sorted(keys, key=keys.__getitem__):
        page_index, y = keys[line]
        if not rows or page_index != rows[-1][-1].page_index or y - keys[rows[-1][-1]][1] > 3:
            rows.append([])
        rows[-1].append(line)
    return rows


def _split_by_stream(
    spans: ColumnSpans, keys: dict[PdfLine, tuple[int, float]], line_spacing: float
) -> list[list[PdfLine]]:
    """Start a row where the drawing order returns to the left. Return [] unless it goes cell by cell."""
    lines = sorted(spans, key=lambda line: line.stream_position)
    pairs = [(previous, line) for previous, line in pairwise(lines) if previous.page_index == line.page_index]
    row_starts = {line for previous, line in pairs if spans[line].start < spans[previous].start}
    if not row_starts or not any(
        line.baseline < previous.baseline - 0.3 * line.size for previous, line in pairs
    ):
        return []
    rows = [[lines[0]]]
    for previous, line in pairwise(lines):
        if line in row_starts or line.page_index != previous.page_index:
            rows.append([])
        rows[-1].append(line)
    steps = [
        min(line.baseline for line in lower) - max(line.baseline for line in upper)
        for upper, lower in pairwise(rows)
    ]
    row_step = min((step for step in steps if step > 1.05 * line_spacing * lines[0].size), default=0)
    # Rows that have only a first cell are consecutive in the stream, and are found by their spacing.
    split_rows: list[list[PdfLine]] = []
    for row in rows:
        split_rows.append([row[0]])
        others = [line.baseline for line in row if spans[line].start > 0] or [1e6]
        first_cell_bottom = max((line.baseline for line in row if spans[line].start == 0), default=0)
        for previous, line in pairwise(row):
            step = line.baseline - previous.baseline
            is_row_step = (
                abs(step - row_step) < 0.1 * line.size
                and step < 1.5 * line_spacing * line.size
                and ends_clause(previous.text)
            )
            # Alternatively, the lines from here on align with the other cells, at the top or the center.
            is_top_aligned = abs(line.baseline - min(others)) < 0.5 and line.is_bold > previous.is_bold
            is_centered = (
                abs(line.baseline + first_cell_bottom - min(others) - max(others)) < 0.25 * line.size
            )
            is_aligned = (is_top_aligned or is_centered) and step > 1.15 * line_spacing * line.size
            is_next_row = spans[line].start == 0 and (
                is_row_step or is_aligned or keys[line][1] > previous.baseline
            )
            if spans[line].start == spans[previous].start and (is_next_row or spans[line] != spans[previous]):
                split_rows.append([])
            split_rows[-1].append(line)
    return split_rows


def _split_by_spacing(
    bands: list[Band], spans: ColumnSpans, keys: dict[PdfLine, tuple[int, float]], line_spacing: float
) -> list[list[PdfLine]]:
    """Start a row at each band, unless it holds the wrapped lines of the cells above it."""
    rows: list[list[PdfLine]] = []
    last_lines: dict[int, PdfLine] = {}  # by column, in the current row
    for band in bands:
        tops = {spans[line].start: line for line in reversed(band)}
        pairs = [(last_lines[column], line) for column, line in tops.items() if column in last_lines]
        is_separated = (
            not rows
            or keys[band[0]][0] != keys[rows[-1][0]][0]
            or any(keys[line][1] > above.baseline for above, line in pairs)
        )
        is_tight = all(
            line.baseline - above.baseline < 1.1 * line_spacing * line.size for above, line in pairs
        )
        is_wrapped = len(tops) < len(last_lines) or any(
            " " in above.text
            and continues_sentence(above.text, line.text)
            and above.is_bold == line.is_bold
            and ((above.text[0].isupper() and line.text[0].islower()) or len(above.text.split()) > 3)
            for above, line in pairs
        )
        if is_separated or (0 in tops and not (is_tight and is_wrapped)):
            rows.append([])
            last_lines = {}
        rows[-1] += band
        last_lines |= {spans[line].start: line for line in band}
    return rows


def _merge_continued_row(rows: list[list[PdfCell]], row: list[PdfCell]) -> bool:
    """Merge `row` into the last of `rows` if a page break split them, and return whether it did."""
    last_cells = {cell.columns.start: cell for earlier in rows[-9:] for cell in earlier}

    def is_continuation(cell: PdfCell) -> bool:
        if (above := last_cells.get(cell.columns.start)) is None or above.columns != cell.columns:
            return False
        before, after = above.lines[-1].text, cell.lines[0].text
        is_long = len(above.lines) > 1 or len(before.split()) > 3 or above.lines[0].text[0].isupper()
        text = " ".join(line.text for line in above.lines)
        is_prose = len(text.split()) > 5 and (
            len(row) < len(rows[-1]) or bool(re.search(r"\w{3}\. [A-Z]", text))
        )
        return is_long and (continues_sentence(before, after) or (not ends_clause(before) and is_prose))

    if len(rows) < 2 or not (
        any(map(is_continuation, row)) or row[0].columns.start > rows[-1][0].columns.start
    ):
        return False
    previous_columns = {cell.columns.start for cell in rows[-1]}
    for cell in row:
        if cell.columns.start in previous_columns or is_continuation(cell):
            last_cells[cell.columns.start].lines += cell.lines
        else:
            rows[-1] = sorted([*rows[-1], cell], key=lambda cell: cell.columns.start)
    return True
