"""Converts a grid of cells from any format to blocks, with each cell labelled by its column name."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

import attrs

from qgkit.documents.annotated_text import join_text, slice_text
from qgkit.documents.blocks import Block, is_heading_candidate, strip_bullet

_MAX_LIST_TABLE_WORDS = 80  # a table up to this size becomes one list, and a larger one a passage per row
_BOOLEAN = re.compile(r"(yes|no|y|n|x|n/?a|\[image\]|[^\w\s]{1,2})\W?", re.I)
_COLUMN_NAME = re.compile(
    r"((what|why|how|who|whom|where|when|long|we|you|your|our|it|its|is|do|can|the|a|of|for|to|with|and|or|by"
    r"|personal|data|information|categor(y|ies)|type|kind|name|purpose|reason|use|used|legal|lawful|bas[ie]s"
    r"|source|recipient|third|part(y|ies)|provider|vendor|(sub)?processor|company|service|description|detail"
    r"|example|retention|retained|keep|kept|period|duration|expir\w+|collect(ed)?|shared?|disclosed?|sold|sell|sent"
    r"|processing|activity|cookie|country|location|right|item|term|definition|version|date|change)s?\b\W*)+",
    re.I,
)


@attrs.frozen(eq=False)
class TableCell:
    """A merged cell is one object at every grid position that it covers."""

    text: str = ""
    is_header: bool = False  # marked as a header, or entirely bold


type TableRow = Sequence[TableCell]


def convert_table(grid: Sequence[TableRow]) -> Iterator[Block]:
    width = max(map(len, grid), default=0)
    rows = [[*row, *(TableCell() for _ in range(width - len(row)))] for row in grid if _list_cells(row)]
    header_indices = _find_header_rows(rows)
    body = [row for index, row in enumerate(rows) if index not in header_indices]
    is_small = (
        sum(len(cell.text.split()) for row in body for cell in _list_cells(row)) <= _MAX_LIST_TABLE_WORDS
    )
    # Without its label, a blank cell among check marks would read like a checked one.
    blank_texts = ["[blank]" * _is_boolean_column(body, column) for column in range(width)]
    names: list[str] = [""] * width
    group_label: list[str] = []
    for index, row in enumerate(rows):
        if index in header_indices:
            if index - 1 not in header_indices:
                header_start = index
            names = [_build_column_name(rows[header_start : index + 1], column) for column in range(width)]
        elif _is_full_width(row):
            has_rows = index + 1 < len(rows) and not _is_full_width(rows[index + 1])
            is_label = has_rows and not is_small and any(names) and is_heading_candidate(row[0].text)
            group_label = [row[0].text] * is_label
            if not is_label:
                yield Block("paragraph", row[0].text)
        else:
            lines = list(_label_cells(row, names, blank_texts))
            if len(lines) == width == 2 and not any(names) and not lines[0].endswith("."):
                yield Block("item", join_text([_strip_colon(lines[0]), lines[1]], ": "), is_tabular=True)
            elif is_small:
                yield Block("item", join_cell_lines(lines), is_tabular=True)
            else:
                yield Block("row", join_text([*group_label, *lines], "\n"))


def join_cell_lines(lines: Sequence[str]) -> str:
    """Join the paragraphs or items of a cell into one line, with semicolons where punctuation is missing."""
    parts: list[str] = []
    for line in filter(None, lines):
        if parts:
            parts.append(" " if re.search(r"[.:;,!?]$|\b(and|or)$", parts[-1]) else "; ")
        parts.append(strip_bullet(line))
    return join_text(parts)


def _list_cells(row: TableRow) -> list[TableCell]:
    """Return the distinct nonblank cells of `row`."""
    return [cell for cell in dict.fromkeys(row) if cell.text]


def _is_full_width(row: TableRow) -> bool:
    return row[0] is row[-1]


def _is_boolean_column(rows: Sequence[TableRow], column: int) -> bool:
    texts = [row[column].text for row in rows if row[column].text and not _is_full_width(row)]
    return bool(texts) and all(map(_BOOLEAN.fullmatch, texts))


def _find_header_rows(rows: Sequence[TableRow]) -> set[int]:
    """Return the indices of the rows that name columns. An unmarked first row needs positive evidence."""
    indices = [index for index, row in enumerate(rows) if not _is_full_width(row)]
    is_marked = [all(cell.is_header for cell in _list_cells(row)) for row in rows]
    has_unmarked_rows = not all(is_marked[index] for index in indices)
    headers: set[int] = set()
    for index in indices[:-1]:
        row, texts = rows[index], [cell.text for cell in _list_cells(rows[index])]
        has_values = any(map(_BOOLEAN.fullmatch, texts))
        if index == indices[0]:
            is_subdivided = len(set(row)) < len(row) and rows[index + 1][0] is row[0]
            is_header = (
                is_marked[index]
                or is_subdivided
                or (not has_values and _is_header_candidate(texts, rows[index + 1 :]))
            )
        elif index - 1 in headers and len(set(above := rows[index - 1])) < len(row):
            # A header cell that spans columns is subdivided by the next row.
            is_header = is_marked[index] or row[0] is above[0] or not row[0].text
        else:
            is_header = is_marked[index] and has_unmarked_rows and not has_values and len(texts) > 1
            is_header &= index - 1 in headers or _is_header_candidate(texts, [])
        if is_header:
            headers.add(index)
    return headers


def _is_header_candidate(texts: list[str], body: Sequence[TableRow]) -> bool:
    if any(len(text.split()) > 8 or re.search(r"^\d|\.$", text) for text in texts):
        return False
    name_count = sum(bool(_COLUMN_NAME.fullmatch(text)) for text in texts)
    has_boolean_column = bool(body) and any(_is_boolean_column(body, index) for index in range(len(body[0])))
    return has_boolean_column or name_count >= max(2, len(texts) / 2)


def _build_column_name(header_rows: Sequence[TableRow], column: int) -> str:
    cells = _list_cells([row[column] for row in header_rows])
    return join_text([_strip_colon(cell.text) for cell in cells], " / ")


def _strip_colon(text: str) -> str:
    return slice_text(text, 0, len(text.rstrip(": ")))


def _label_cells(row: TableRow, names: list[str], blank_texts: list[str]) -> Iterator[str]:
    for cell, columns in groupby(range(len(row)), key=row.__getitem__):
        indices = list(columns)
        labels = [name for name in dict.fromkeys(names[index] for index in indices) if name]
        text = cell.text or (blank_texts[indices[0]] if labels else "")
        if not text:
            continue
        if not labels:
            yield text
        elif len(text.split()) <= 3:
            yield from (join_text([label, text], ": ") for label in labels)
        else:
            yield join_text([join_text(labels, ", "), text], ": ")
