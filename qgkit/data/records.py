"""Converts one record, such as a table's row or a JSON object, to passages with references and fields."""

import ast
import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import attrs

from qgkit.data.passages import Fields, Passage, Reference
from qgkit.data.tables import normalize_column_name, select_fields
from qgkit.errors import QgkitError, prefix_errors, suggest_name
from qgkit.fields import FieldValue

logger = logging.getLogger(__name__)

_DEFAULT_NAMES = {
    "passage": ("passage", "context", "passages", "contexts"),
    "question": ("question", "references"),
    "document": ("document", "title"),
    "type": ("type", "types"),
    "answer": ("answer", "answers"),
}
_LIST_LITERAL = re.compile(r"""\[\s*(['"{].*['"}],?\s*)?\]""", re.DOTALL)
_NUMBER_LIST = re.compile(r"\[\s*-?[\d.]+(\s*,\s*-?[\d.]+)+\s*\]")  # "[1]" is more often a citation
_NUMPY_ITEM_GAP = re.compile(r"""(?<=['"])\s+(?=['"])""")
_NUMPY_ARRAY = re.compile(r"(?<=: )array\((\[.*?\])(?:,\s+dtype=\w+)?\)", re.DOTALL)
_SQUAD_ANSWERS_LITERAL = re.compile(r"""\{\s*['"](text|answer_start)['"]:.*\}""", re.DOTALL)
_QUESTION_SEPARATOR = re.compile(r"(?<=[?？])[^\S\n]*[\n;|]+")
_POSSIBLE_QUESTION_START = re.compile(r"\S\s*\n\s*[A-Z]")
_LITERAL_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class JsonInteger(str):
    """The digits of a JSON integer. They are not converted, since `int` limits their count."""


@attrs.frozen
class ColumnNames:
    """Names of columns or JSON keys. `None` selects the default names."""

    passage: str | None = None
    question: str | None = None
    document: str | None = None
    type: str | None = None
    fall_back_to_defaults: bool = False  # whether the default names apply where these are absent
    fields: tuple[str, ...] = ()  # the fields that every row must have, for `Passage.fields`

    @property
    def overrides(self) -> dict[str, str]:
        return {role: name for role in _DEFAULT_NAMES if (name := getattr(self, role, None))}

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        overrides = {
            role: (name, *_DEFAULT_NAMES[role] * self.fall_back_to_defaults)
            for role, name in self.overrides.items()
        }
        return {field: (field,) for field in self.fields} | _DEFAULT_NAMES | overrides


@attrs.frozen
class RecordParser:
    columns: ColumnNames
    questions_required: bool  # if so, a row with no question will be skipped, so it needs no fields

    def parse_cells(
        self,
        headers: Sequence[str],
        cells: Sequence[Any],
        indices: Sequence[Mapping[str, int]],
        location: str,
    ) -> list[Passage]:
        """`indices` is the result of `find_columns` for `headers`."""
        read_indices = {index for group in indices for index in group.values()}
        others = {header: cells[index] for index, header in enumerate(headers) if index not in read_indices}
        return [
            row
            for values in select_fields(cells, indices)
            for row in self.parse_values(values, others, location)
        ]

    def parse_values(
        self, values: Mapping[str, Any], others: Mapping[str, Any], location: str
    ) -> list[Passage]:
        """Return one row, or one for each question if the questions differ in a required field.

        `values` has the keys of `ColumnNames.names`, and `others` has the remaining columns by header.
        """
        raw_fields = {_convert_header(header): value for header, value in others.items()} | dict(values)
        del raw_fields["passage"]
        raw_fields.pop("question", None)
        row_id = _convert_id(
            raw_fields.get("id") if "id" in self.columns.fields else raw_fields.pop("id", None)
        )
        fields = frozendict(
            (name, value)
            for name, raw in raw_fields.items()
            if name and (value := _convert_field(raw)) is not None
        )
        ids = () if row_id is None else (row_id,)
        with prefix_errors(location):
            text = _require_text(values["passage"], "passage")
            document = _collapse_whitespace(_require_text(values.get("document"), "document")) or None
            references = _parse_references(values, fields, location)
            is_skipped = not text.strip() or (self.questions_required and not references)
            names = () if is_skipped else self.columns.fields
            if not references:
                return [
                    Passage(
                        text, (), document, select_required_fields(fields, names, raw_fields), ids, fields
                    )
                ]
            groups: dict[Fields, list[Reference]] = {}
            for reference in references:
                groups.setdefault(select_required_fields(reference.fields, names, raw_fields), []).append(
                    reference
                )
        return [
            Passage(
                text, tuple(group), document, required, ids, intersect_fields([item.fields for item in group])
            )
            for required, group in groups.items()
        ]


def select_required_fields(
    fields: Fields, names: Sequence[str], raw_fields: Mapping[str, Any] = frozendict()
) -> Fields:
    """Return the values of `names`. `raw_fields`, the unconverted cells, explain why one is missing."""
    selected = {}
    for name in names:
        if (key := _find_key(name, fields)) is not None:
            selected[name] = fields[key]
        elif (key := _find_key(name, raw_fields)) is not None:
            is_blank = not any(_extract_items(raw := raw_fields[key])) or (
                not isinstance(_parse_literal(raw), dict | list)
            )
            raise QgkitError(
                f"the field '{name}' is empty, and the prompt template or a rule uses it. "
                "Fill it in, remove the row, or write [] for an empty list."
                if is_blank
                else f"the field '{name}' must be text, or a list of texts (for `answer`, one for each "
                f"question), not {str(raw)[:40]}."
            )
        else:
            suggestion = suggest_name(name, fields) if fields else "It has only a passage."
            raise QgkitError(
                f"the row has no field '{name}', which the prompt template or a rule uses. {suggestion}"
            )
    return frozendict(selected)


def intersect_fields(field_maps: Sequence[Fields]) -> Fields:
    """Return the items that all of `field_maps` have."""
    first, *rest = field_maps
    if not rest:
        return first
    return frozendict(item for item in first.items() if all(item in other.items() for other in rest))


def _find_key(name: str, fields: Mapping[str, Any]) -> str | None:
    if name in fields:
        return name
    normalized = normalize_column_name(name)
    role = next((role for role, aliases in _DEFAULT_NAMES.items() if normalized in aliases), normalized)
    return next((key for key in fields if normalize_column_name(key) in (normalized, role)), None)


@lru_cache(maxsize=1024)
def _convert_header(header: str) -> str:
    """Map `Reading Level` to `reading_level`."""
    return re.sub(r"\W+", "_", header.lower()).strip("_")


def _convert_id(value: Any) -> str | int | None:
    if type(value) is int or (isinstance(value, JsonInteger) and len(value) < 20):
        return int(value)
    return text if isinstance(text := _convert_field(value), str) else None


def _convert_field(value: Any) -> FieldValue | None:
    """Return a cell's text or list of texts, or None if it is blank or has another structure."""
    value = _parse_literal(value)
    # SQuAD's answers are alternative annotations of one answer, so the first is used.
    if isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], dict)):
        return next(filter(None, map(_convert_scalar, _extract_items(value))), None)
    if isinstance(value, list | tuple):
        if any(isinstance(item, list | dict) for item in value):
            return None
        return tuple(dict.fromkeys(filter(None, map(_convert_scalar, value))))
    return _convert_scalar(value)


def _convert_scalar(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    try:
        return _require_text(value, "field").strip() or None
    except QgkitError:
        return None


def _parse_literal(value: Any) -> Any:
    """Return the list, or SQuAD's answers, that a table's cell spells. Any other value is unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(*_LITERAL_ERRORS):
            if _LIST_LITERAL.fullmatch(cell := value.strip()) or _NUMBER_LIST.fullmatch(cell):
                return _parse_list(cell)
            if _SQUAD_ANSWERS_LITERAL.fullmatch(cell):
                return ast.literal_eval(_NUMPY_ARRAY.sub(r"\1", cell))
    return value


def _parse_list(cell: str) -> list[Any]:
    with suppress(json.JSONDecodeError):  # its escapes differ from Python's
        return list(json.loads(cell))
    # NumPy prints no commas, and Python would concatenate adjacent strings.
    return list(ast.literal_eval(_NUMPY_ITEM_GAP.sub(", ", cell.strip())))


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _require_text(value: Any, role: str) -> str:
    if isinstance(value, list | dict | bool):
        raise QgkitError(f"the {role} must be text, not {str(value)[:40]}.")
    # NaN is how pandas and `json.dumps` write an empty cell.
    text = "" if value is None or (isinstance(value, float) and value != value) else str(value)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise QgkitError(f"the {role} contains an unpaired \\u surrogate. Remove it.") from None
    return text


def _extract_items(value: Any) -> list[Any]:
    """SQuAD writes answers as [{"text": ...}], and Hugging Face as {"text": [...]}."""
    value = value.get("text", value) if isinstance(value, dict) else value
    items = value if isinstance(value, list | tuple) else [value]
    return [item.get("text", item) if isinstance(item, dict) else item for item in items]


def _split_cell(cell: str, location: str) -> list[Any]:
    """Return the items of a question or type cell: a list literal, or questions on separate lines."""
    if _LIST_LITERAL.fullmatch(cell.strip()):
        try:
            return _parse_list(cell)
        except _LITERAL_ERRORS:
            raise QgkitError(f"{cell[:40]!r} is not a valid list. Write one question per row.") from None
    items = [item for item in _QUESTION_SEPARATOR.split(cell) if item.strip()]
    if any(map(_POSSIBLE_QUESTION_START.search, items)):
        logger.warning("%s: lines were joined into one question. End each question with '?'.", location)
    return items or [""]


def _parse_references(values: Mapping[str, Any], fields: Fields, location: str) -> tuple[Reference, ...]:
    def get_texts(role: str) -> list[str]:
        value = values.get(role)
        if isinstance(value, str) and role != "answer":
            value = _split_cell(value, location)
        items = _extract_items(value)
        if role == "answer":  # yes-or-no data sets have boolean answers
            items = [_convert_scalar(item) if isinstance(item, bool) else item for item in items]
        return [_require_text(item, role) for item in items]

    questions = [_collapse_whitespace(question) for question in get_texts("question")]
    types = [_collapse_whitespace(question_type) for question_type in get_texts("type")] or [""]
    if len(types) not in (1, len(questions)):
        raise QgkitError(
            f"{len(questions)} question(s) but {len(types)} types. Provide one type per question."
        )
    answers = tuple(filter(str.strip, get_texts("answer"))) if len(questions) == 1 else ()
    answer_items = _extract_items(_parse_literal(values.get("answer"))) if len(questions) > 1 else []
    references = []
    for index, (question, question_type) in enumerate(
        zip_longest(questions, types[: len(questions)], fillvalue=types[0])
    ):
        own_fields: dict[str, FieldValue | None] = {"type": question_type or None}
        if len(answer_items) > 1:
            is_aligned = len(answer_items) == len(questions)
            own_fields["answer"] = _convert_field(answer_items[index]) if is_aligned else None
        if question:
            merged = {name: value for name, value in {**fields, **own_fields}.items() if value is not None}
            references.append(Reference(question, question_type or None, answers, frozendict(merged)))
    return tuple(references)
