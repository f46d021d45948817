"""CSV and TSV parsing, with detection of the header row and the delimiter."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
lazy import csv

from qgkit.errors import QgkitError, suggest_name
from qgkit.files import read_lines

logger = logging.getLogger(__name__)

FieldAliases = Mapping[str, Sequence[str]]
"""For each field, the names that its column may have, the preferred one first."""

SEPARATORS = ",;\t|"
MAX_HEADER_LINE = 50
MAX_CELL_CHARACTERS = 10_000_000
_METADATA_COLUMN = re.compile(r"(id|type|number|no|index|count|category|score)s?\d*$")


class MissingQuestionsError(QgkitError):
    """Questions are required, and the file has none."""


class TableHeader(NamedTuple):
    line: int
    separator: str
    cells: list[str]
    columns: list[dict[str, int]]


def normalize_column_name(name: str) -> str:
    """Map `Passage Text`, `passage_text` and `passageText` to the same name."""
    return "".join(filter(str.isalnum, name.casefold()))


def find_columns(cells: Iterable[str], names: FieldAliases) -> list[dict[str, int]]:
    """Return the index in `cells` of each field, in one mapping for each numbered question column.

    `question 2` is paired with `type 2` if that exists, and otherwise with `type`.
    """
    headers = [normalize_column_name(cell) for cell in cells]

    def find_indices(suffix: str) -> dict[str, int]:
        # The aliases are reversed, so that the preferred one is written last.
        return {
            field: headers.index(name)
            for field, aliases in names.items()
            for alias in reversed(aliases)
            if (name := normalize_column_name(alias) + suffix) in headers
        }

    for alias in map(normalize_column_name, names.get("question", ())):
        suffixes = {header.removeprefix(alias) for header in headers if header.startswith(alias)}
        numbers = {suffix for suffix in suffixes if suffix.isdecimal() and not alias[-1:].isdecimal()}
        if suffixes := numbers | (suffixes & {""}):
            return [
                find_indices("") | find_indices(suffix) | {"question": headers.index(alias + suffix)}
                for suffix in sorted(suffixes, key=lambda suffix: (len(suffix), suffix))
            ]
    return [find_indices("")]


def select_fields(cells: Sequence[Any], columns: Sequence[Mapping[str, int]]) -> list[dict[str, Any]]:
    """Return a row's cells by field: once for each question that it has, and at least once."""
    rows = [{field: cells[index] for field, index in group.items()} for group in columns]
    return [row for row in rows if str(row.get("question") or "").strip()] or rows[:1]


def warn_about_unread_columns(
    source: object, cells: Sequence[str], columns: Sequence[Mapping[str, int]]
) -> None:
    """Warn about a column such as `second question` when the questions are read from `question`."""
    headers = [normalize_column_name(cell) for cell in cells]
    read_indices = {index for group in columns for index in group.values()}
    if "question" in columns[0] and headers[columns[0]["question"]].startswith("question"):
        for index, header in enumerate(headers):
            if index not in read_indices and "question" in header and not _METADATA_COLUMN.search(header):
                logger.warning(
                    "%s: the column '%s' is not read. If it holds more questions, name it 'question 2'.",
                    *(source, cells[index]),
                )


def read_table(
    path: Path, names: FieldAliases, required: Collection[str], hint: str = ""
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells, by field, of each non-blank row.

    A row is yielded once for each numbered question column, such as `question 2`, that it fills.
    `hint` is appended to the error for a `required` field that has no column.
    """
    for line, header, cells in read_table_cells(path, names, required, hint):
        yield from ((line, fields) for fields in select_fields(cells, header.columns))


def read_table_cells(
    path: Path, names: FieldAliases, required: Collection[str], hint: str = ""
) -> Iterator[tuple[int, TableHeader, list[str]]]:
    """As `read_table`, but yield each row once, with the header and all of its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    with closing(read_lines(path)) as file:
        leading_lines = list(islice(file, MAX_HEADER_LINE))
        header = _find_header(path, leading_lines, names)
        for field in required:
            if field not in header.columns[0]:
                excerpt = ", ".join(repr(cell[:30]) for cell in header.cells[:12]) or "nothing"
                raise (MissingQuestionsError if field == "question" else QgkitError)(
                    f"{path}: no column is named '{names[field][0]}'; line {header.line} has {excerpt}. "
                    f"{suggest_name(names[field][0], header.cells) if len(header.cells) > 1 else ''} "
                    f"The table needs a header row with that name. {hint}".replace("  ", " ").strip()
                )
        _reject_duplicate_columns(path, header)
        warn_about_unread_columns(path, header.cells, header.columns)
        if preamble_line_count := sum(
            any(map(str.isalnum, line)) for line in leading_lines[: header.line - 1]
        ):
            logger.info("%s: skipped %d line(s) above the header.", path, preamble_line_count)
        for line, cells in _parse_records(path, chain(leading_lines[header.line :], file), header):
            if any(cell.strip() for cell in cells[len(header.cells) :]):
                raise QgkitError(
                    f"{path}, line {line}: {len(cells)} cells, but the header has {len(header.cells)}. "
                    f"Put double quotes around each cell that contains {header.separator!r}."
                )
            # Concatenated files repeat the header.
            if any(map(str.strip, cells)) and [cells[0].lstrip("\ufeff"), *cells[1:]] != header.cells:
                cells += [""] * (len(header.cells) - len(cells))
                yield line, header, cells


def _find_header(path: Path, leading_lines: list[str], names: FieldAliases) -> TableHeader:
    """Return the earliest line, with its delimiter, that matches the most fields."""
    default_separator = "\t" if path.suffix.lower() in (".tsv", ".tab", ".txt") else ","
    candidates = []
    for number, line in enumerate(leading_lines, 1):
        for separator in dict.fromkeys(default_separator + SEPARATORS):
            cells = next(csv.reader([line[:100_000]], delimiter=separator), [])
            if any(cells):
                candidates.append(TableHeader(number, separator, cells, find_columns(cells, names)))
    if not candidates:
        raise QgkitError(f"{path}: the file is empty. It needs a header row, then the data.")
    return max(candidates, key=lambda header: (len(header.columns[0]), -header.line, len(header.cells)))


def _reject_duplicate_columns(path: Path, header: TableHeader) -> None:
    normalized_names = [normalize_column_name(cell) for cell in header.cells]
    for index in (index for group in header.columns for index in group.values()):
        if normalized_names.count(normalized_names[index]) > 1:
            raise QgkitError(
                f"{path}, line {header.line}: two columns are named '{header.cells[index]}'. Rename one."
            )


def _parse_records(path: Path, lines: Iterable[str], header: TableHeader) -> Iterator[tuple[int, list[str]]]:
    record_source: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in lines:
            record_source.append(line)
            yield line

    has_padding = any(cell.startswith(" ") for cell in header.cells[1:])
    reader = csv.reader(record_lines(), delimiter=header.separator, skipinitialspace=has_padding, strict=True)
    while True:
        line = header.line + reader.line_num + 1
        record_source.clear()
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise QgkitError(
                    f"{path}, line {line}: a cell is over {MAX_CELL_CHARACTERS:,} characters. "
                    "Close its quotation mark, or split it."
                ) from None
            if header.separator != "\t" or len(record_source) > 1:
                raise QgkitError(
                    f"{path}, line {line}: a quotation mark is not closed at the end of its cell. "
                    'Put the whole cell in quotes, and write each " inside it as "".'
                ) from None
            # Scripts write TSV with no quoting, and then a cell may begin with a "quoted" word.
            yield line, record_source[0].removesuffix("\n").split("\t")
