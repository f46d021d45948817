"""Scores for each value of a field, such as a question's type."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from qgkit.data.passages import Fields, Passage
from qgkit.errors import QgkitError, suggest_name
from qgkit.evaluation.system_statistics import SystemStatistics

_MAX_CATEGORY_COUNT = 30  # a field in use with more values is free text, such as an answer

type RowsByValue = dict[str, list[tuple[int, int]]]  # each row is a passage index and a row index


def validate_group_fields(passages: Sequence[Passage], names: Sequence[str]) -> None:
    known_names = {name for passage in passages for fields in _iterate_row_fields(passage) for name in fields}
    for name in names:
        if name not in known_names:
            hint = suggest_name(name, sorted(known_names)) if known_names else "They have no other columns."
            raise QgkitError(f"no test row has a field '{name}' to group by. {hint}")


def group_rows_by_field(passages: Sequence[Passage], names: Sequence[str]) -> dict[str, RowsByValue]:
    """Group by `names`, by type and by each categorical field in use. Other columns may be private."""
    groups = {name: _group_rows(passages, name) for name in names}
    for name in dict.fromkeys(["type", *(name for passage in passages for name in passage.fields)]):
        rows = _group_rows(passages, name)
        row_count = sum(map(len, rows.values()))
        max_count = row_count / 2 if name == "type" else min(_MAX_CATEGORY_COUNT, row_count / 2)
        if 1 < len(rows) <= max_count:
            groups.setdefault(name, rows)
    return groups


def score_groups(groups: dict[str, RowsByValue], statistics: SystemStatistics) -> dict[str, dict[str, Any]]:
    return {
        name: {
            value: {"rows": len(rows), "scores": statistics.compute_subset_scores(rows)}
            for value, rows in rows_by_value.items()
        }
        for name, rows_by_value in groups.items()
    }


def _group_rows(passages: Sequence[Passage], name: str) -> RowsByValue:
    """Return the largest group first. A row with a list belongs to the group of each item."""
    rows = defaultdict(list)
    for passage_index, passage in enumerate(passages):
        for row_index, fields in enumerate(_iterate_row_fields(passage)):
            value = fields.get(name, ())
            for item in [value] if isinstance(value, str) else value:
                rows[item].append((passage_index, row_index))
    return dict(sorted(rows.items(), key=lambda group: (-len(group[1]), group[0])))


def _iterate_row_fields(passage: Passage) -> Iterator[Fields]:
    if not passage.references:
        yield passage.all_fields
    for reference in passage.references:
        yield reference.fields | passage.fields | ({"type": reference.type} if reference.type else {})
