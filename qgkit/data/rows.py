"""Row readers for each file format. A row is a `Passage` that has not been grouped with others yet."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import attrs

from qgkit.data.passages import Passage
from qgkit.data.records import ColumnNames, JsonInteger, RecordParser
from qgkit.data.tables import MissingQuestionsError, find_columns, read_table_cells, warn_about_unread_columns
from qgkit.errors import QgkitError, suggest_name
from qgkit.files import STDIN, parse_json, read_lines, read_text, translate_read_errors

__all__ = ["ColumnNames", "ParallelFiles", "parse_record", "read_rows"]

_COLUMN_HINT = "In an experiment, data.passage_column and data.question_column select other columns."


@attrs.frozen
class ParallelFiles:
    """Line n of `questions` is a question about line n of `passages`."""

    passages: Path
    questions: Path

    def __str__(self) -> str:
        return f"{self.passages} and {self.questions}"


def read_rows(
    source: Path | ParallelFiles, columns: ColumnNames, questions_required: bool
) -> Iterator[Passage]:
    parser = RecordParser(columns, questions_required)
    if isinstance(source, ParallelFiles):
        return _read_parallel_files(source, parser)
    suffix = source.suffix.lower()
    if source == STDIN:
        return _read_stdin(parser)
    if suffix in (".csv", ".tsv", ".tab"):
        return _read_table_rows(source, parser)
    if suffix in (".jsonl", ".ndjson"):
        return _parse_json_lines(source, _read_stripped_lines(source), parser)
    if suffix == ".json":
        return _read_json_rows(source, parser)
    if suffix == ".txt" and not questions_required:
        return _parse_plain_lines(source, _read_stripped_lines(source), parser)
    with translate_read_errors(source):
        source.open().close()
    raise (MissingQuestionsError if suffix == ".txt" else QgkitError)(
        f"{source}: the name must end in .json, .jsonl, .csv or .tsv. Save a spreadsheet as CSV. Pass "
        'line-parallel text as {passages = "src.txt", questions = "tgt.txt"}, and passages alone as .txt.'
    )


def _read_stripped_lines(path: Path) -> Iterator[str]:
    return (line.removesuffix("\n") for line in read_lines(path))


def _parse_plain_lines(path: Path, lines: Iterable[str], parser: RecordParser) -> Iterator[Passage]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield from parser.parse_values({"passage": line}, {}, f"{path}, line {number}")


def _read_stdin(parser: RecordParser) -> Iterator[Passage]:
    """Parse stdin as JSON Lines if it starts with a JSON object, and otherwise as plain text."""
    lines = _read_stripped_lines(STDIN)
    for number, first_line in enumerate(lines):
        if first_line.strip():
            all_lines = chain([""] * number, [first_line], lines)
            is_json = "".join(first_line[:100].split()).startswith('{"')
            yield from (_parse_json_lines if is_json else _parse_plain_lines)(STDIN, all_lines, parser)


def _read_parallel_files(files: ParallelFiles, parser: RecordParser) -> Iterator[Passage]:
    passages, questions = (
        list(_read_stripped_lines(files.passages)),
        list(_read_stripped_lines(files.questions)),
    )
    if any(line.strip() for line in passages[len(questions) :] + questions[len(passages) :]):
        raise QgkitError(
            f"{files.passages} has {len(passages):,} lines, but {files.questions} has {len(questions):,}. "
            "Parallel files must have the same line count."
        )
    for number, (passage, question) in enumerate(zip(passages, questions, strict=False), 1):
        if passage.strip() or question.strip():
            values = {"passage": passage, "question": [question]}
            yield from parser.parse_values(values, {}, f"{files.passages}, line {number}")


def _read_table_rows(path: Path, parser: RecordParser) -> Iterator[Passage]:
    required = ["passage", "question"] if parser.questions_required else ["passage"]
    names = parser.columns.names
    if not parser.columns.question:
        # In a table, `references` would be citations rather than a list of questions.
        names["question"] = ("question", "questions")
    for line, header, cells in read_table_cells(path, names, required, _COLUMN_HINT):
        yield from parser.parse_cells(header.cells, cells, header.columns, f"{path}, line {line}")


def _parse_data_json(text: str, path: Path, line: int = 1) -> Any:
    return parse_json(text, path, line, strict=False, parse_int=JsonInteger)


def _parse_json_lines(path: Path, lines: Iterable[str], parser: RecordParser) -> Iterator[Passage]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            record = _parse_data_json(line.lstrip("\ufeff"), path, number)
            yield from parse_record(record, parser, path, f"{path}, line {number}")


def _read_json_rows(path: Path, parser: RecordParser) -> Iterator[Passage]:
    content = _parse_data_json(read_text(path), path)
    items = content.get("data", [content]) if isinstance(content, dict) else content
    for number, item in enumerate(_require_objects(items, str(path)), 1):
        if "paragraphs" in item:
            yield from _parse_squad_document(item, parser, f"{path}, document {number}")
        else:
            yield from parse_record(item, parser, path, f"{path}, item {number}")


def _parse_squad_document(document: dict[str, Any], parser: RecordParser, location: str) -> Iterator[Passage]:
    for number, paragraph in enumerate(_require_objects(document["paragraphs"], location), 1):
        paragraph_location = f"{location}, paragraph {number}"
        if "context" not in paragraph:
            raise QgkitError(
                f"{paragraph_location}: there is no 'context'. {suggest_name('context', paragraph)}"
            )
        for entry in _require_objects(paragraph.get("qas") or [{}], paragraph_location):
            # SQuAD 2.0's impossible questions are ones that the passage does not answer.
            question = None if entry.get("is_impossible") is True else entry.get("question")
            values = {
                "passage": paragraph["context"],
                "document": document.get("title"),
                "question": question,
                "type": entry.get("type"),
                "answer": entry.get("answers") or None,
            }
            others = {
                key: value
                for key, value in (paragraph | entry).items()
                if key not in ("context", "qas", "answers", "is_impossible")
            }
            if question or parser.questions_required or values["answer"] or not parser.columns.fields:
                yield from parser.parse_values(values, others, paragraph_location)


def _require_objects(value: Any, location: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise QgkitError(f"{location}: expected a list of JSON objects, not {str(value)[:40]!r}.")
    return value


@lru_cache(maxsize=64)
def _find_record_columns(keys: tuple[str, ...], columns: ColumnNames, source: object) -> list[dict[str, int]]:
    indices = find_columns(keys, columns.names)
    warn_about_unread_columns(source, keys, indices)
    return indices


def parse_record(record: Any, parser: RecordParser, source: object, location: str) -> list[Passage]:
    """Parse a JSON object. `source` names its file in warnings, and `location` names it in errors."""
    if not isinstance(record, dict):
        raise QgkitError(f'{location}: expected an object such as {{"passage": "...", "question": "..."}}.')
    keys = tuple(map(str, record))
    indices = _find_record_columns(keys, parser.columns, source)
    if "passage" not in indices[0]:
        name = parser.columns.names["passage"][0]
        raise QgkitError(f"{location}: there is no '{name}'. {suggest_name(name, keys)} {_COLUMN_HINT}")
    return parser.parse_cells(keys, list(record.values()), indices, location)
