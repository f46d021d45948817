"""A passage with its row's other fields, such as an answer: the input of a model and of a rule."""

from collections.abc import Mapping
from typing import Any

import attrs

from qgkit.errors import QgkitError

type FieldValue = str | tuple[str, ...]


@attrs.frozen(cache_hash=True)
class Row:
    passage: str
    fields: frozendict[str, FieldValue] = frozendict()


type RowLike = Row | str | Mapping[str, Any]


def create_row(value: RowLike) -> Row:
    """Convert a passage, or a mapping with the key `passage`. A field whose value is None is omitted."""
    if isinstance(value, Row):
        return value
    if isinstance(value, str):
        return Row(value)
    if not isinstance(value, Mapping):
        raise QgkitError(f"a passage must be a str or a mapping of fields, not {type(value).__name__}.")
    if not isinstance(passage := value.get("passage"), str):
        raise QgkitError(f"a row needs a str under the key 'passage', and its keys are {list(value)}.")
    fields = {
        name: tuple(map(str, item)) if isinstance(item, list | tuple) else str(item)
        for name, item in value.items()
        if name != "passage" and item is not None
    }
    return Row(passage, frozendict(fields))
