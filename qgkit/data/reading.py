"""Groups a file's rows into examples: one for each distinct passage and values of the fields in use."""

import hashlib
import json
import logging
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

from qgkit.data.passages import Passage
from qgkit.data.records import intersect_fields
from qgkit.data.rows import ColumnNames, ParallelFiles, read_rows
from qgkit.data.tables import MissingQuestionsError
from qgkit.errors import QgkitError
from qgkit.fields import Row
from qgkit.files import STDIN

logger = logging.getLogger(__name__)

_DEFAULT_COLUMNS = ColumnNames()


def read_passages(
    source: Path | ParallelFiles, columns: ColumnNames = _DEFAULT_COLUMNS, *, questions_required: bool = True
) -> list[Passage]:
    """Return the distinct passages in input order. Incomplete rows are skipped with a warning."""
    return group_rows(_read_complete_rows(source, columns, questions_required))


def stream_passages(path: Path, columns: ColumnNames = _DEFAULT_COLUMNS) -> Iterator[Passage]:
    """Yield what `read_passages` returns, in constant memory and without requiring questions.

    Passages on stdin are yielded as they arrive, until a row has a question. Any later row may then add a
    question to an earlier passage, so the remaining input is read first. Until then, a repeated passage is
    yielded again if it has a new id.
    """
    # An unnamed database spills to a private temporary file, which only this function writes.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE passages (digest BLOB UNIQUE)")
        database.execute("CREATE TABLE rows (digest BLOB, content BLOB)")
        is_unbuffered = path == STDIN
        for row in _read_complete_rows(path, columns, False):
            is_unbuffered = is_unbuffered and not row.references
            key = json.dumps([row.text, *row.fields.values(), *(row.ids if is_unbuffered else ())])
            digest = hashlib.blake2b(key.encode(), digest_size=16).digest()
            is_new = database.execute("INSERT OR IGNORE INTO passages VALUES (?)", [digest]).rowcount
            if not is_unbuffered:
                database.execute("INSERT INTO rows VALUES (?, ?)", [digest, pickle.dumps(row)])
            elif is_new:
                yield row
        query = "SELECT content FROM rows JOIN passages USING (digest) ORDER BY passages.rowid, rows.rowid"
        buffered_rows = (pickle.loads(content) for (content,) in database.execute(query))
        for _, rows in groupby(buffered_rows, key=lambda row: row.row):
            yield _merge_rows(list(rows))


def group_rows(rows: Iterable[Passage]) -> list[Passage]:
    """Merge the rows that have the same text and fields. They belong to the first document among them."""
    groups: dict[Row, list[Passage]] = {}
    for row in rows:
        groups.setdefault(row.row, []).append(row)
    return [_merge_rows(group) for group in groups.values()]


def _merge_rows(rows: list[Passage]) -> Passage:
    if len(rows) == 1:
        return rows[0]
    return Passage(
        rows[0].text,
        tuple(reference for row in rows for reference in row.references),
        next((row.document for row in rows if row.document), None),
        rows[0].fields,
        tuple(dict.fromkeys(row_id for row in rows for row_id in row.ids)),
        intersect_fields([row.metadata for row in rows]),
    )


def report_unused_answers(passages: Iterable[Passage], instruction: str) -> Iterator[Passage]:
    """Yield `passages`, and log one line if they have answers that are not among the fields in use."""
    is_reported = False
    for passage in passages:
        has_answer = "answer" in passage.metadata or any("answer" in r.fields for r in passage.references)
        if (
            not is_reported
            and has_answer
            and not any(name.lower().startswith("answer") for name in passage.fields)
        ):
            is_reported = True
            logger.info(
                "The data has answers, and the model is not given them. To use them, %s "
                'model.prompt_template = "answer: {answer} passage: {passage}".',
                instruction,
            )
        yield passage


def _read_complete_rows(
    source: Path | ParallelFiles, columns: ColumnNames, questions_required: bool
) -> Iterator[Passage]:
    skipped_counts: Counter[str] = Counter()
    row_count = 0
    for row in read_rows(source, columns, questions_required):
        if not row.text.strip():
            skipped_counts["passage"] += 1
        elif questions_required and not row.references:
            skipped_counts["question"] += 1
        else:
            row_count += 1
            yield row
    skipped_summary = " and ".join(
        f"{count:,} row(s) with no {field}" for field, count in skipped_counts.items()
    )
    if not row_count:
        required_columns = [
            f"a '{columns.names[field][0]}'" for field in ("passage", "question")[: 1 + questions_required]
        ]
        raise (MissingQuestionsError if skipped_counts["question"] else QgkitError)(
            f"{source}: it has {skipped_summary or 'no rows'}. "
            f"Each row needs {' and '.join(required_columns)}."
        )
    if skipped_counts:
        logger.warning("%s: skipped %s; kept %s.", source, skipped_summary, f"{row_count:,}")
