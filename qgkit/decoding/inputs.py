"""Converts the `passages` argument of `Generator.generate` to passages with the fields in use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from qgkit.data.passages import Passage
from qgkit.data.reading import report_unused_answers
from qgkit.data.records import ColumnNames, RecordParser, select_required_fields
from qgkit.data.rows import parse_record
from qgkit.errors import QgkitError, prefix_errors
from qgkit.fields import Row


def convert_passages(passages: Any, columns: ColumnNames) -> Iterator[Passage]:
    """Yield one passage for each item, in order. A mapping is read as a line of JSON Lines is."""
    # A mapping of lists is a batch in columns, and iterating over it or a data frame would give its keys.
    is_single_row = isinstance(passages, Mapping) and any(
        isinstance(passages.get(name), str) for name in columns.names["passage"]
    )
    if is_single_row or isinstance(passages, str | Passage | Row):
        passages = [passages]
    if (
        isinstance(passages, Mapping | bytes)
        or hasattr(passages, "columns")
        or not isinstance(passages, Iterable)
    ):
        raise QgkitError(
            f"passages: expected a string or a list of strings or rows, not {type(passages).__name__}. "
            'A row is a mapping such as {"passage": "...", "answer": "..."}.'
        )
    rows = (_convert_item(item, columns, f"passages[{index}]") for index, item in enumerate(passages))
    return report_unused_answers(rows, "train a run with")


def _convert_item(item: Any, columns: ColumnNames, location: str) -> Passage:
    if isinstance(item, Mapping):
        # A NumPy array, as in a data frame's cell, is a list.
        record = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in item.items()}
        passage, *others = parse_record(record, RecordParser(columns, False), "passages", location)
        if any(other.fields != passage.fields for other in others):
            raise QgkitError(f"{location}: its questions differ in a field. Pass one row for each question.")
        references = tuple(reference for row in (passage, *others) for reference in row.references)
        return attrs.evolve(passage, references=references)
    if isinstance(item, Row):
        item = Passage(item.passage, metadata=item.fields)
    passage = item if isinstance(item, Passage) else Passage(item)
    if not isinstance(passage.text, str):
        raise QgkitError(f"{location}: expected a string, a mapping or a Passage, not {passage.text!r:.80}.")
    with prefix_errors(location):
        return select_input_fields(passage, columns.fields)


def select_input_fields(passage: Passage, field_names: Sequence[str]) -> Passage:
    """Return `passage` with exactly `field_names` in use. An empty passage needs none."""
    fields = select_required_fields(passage.all_fields, field_names if passage.text.strip() else ())
    return attrs.evolve(passage, fields=fields, metadata=passage.all_fields)
