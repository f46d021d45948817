"""The core records: passages with their references, and predictions for them."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any, Self

import attrs

from qgkit.fields import FieldValue, Row, create_row

type Fields = frozendict[str, FieldValue]

_PREDICTION_KEYS = ("id", "ids", "passage", "fields", "questions", "references", "types", "reason")


@attrs.frozen
class Reference:
    """A question from a data set."""

    text: str
    type: str | None = None
    answers: tuple[str, ...] = ()
    fields: Fields = attrs.field(default=frozendict(), eq=False, repr=False)  # all of its row's, used or not


@attrs.frozen
class Passage:
    """One example: the rows that have the same text and the same `fields`."""

    text: str
    references: tuple[Reference, ...] = ()  # one for each row, so a wording can repeat
    document: str | None = None
    fields: Fields = frozendict()  # those that the prompt template or a rule uses
    ids: tuple[str | int, ...] = attrs.field(default=(), eq=False)  # of the rows that have one
    # Every field, used or not, that has one value in all of the rows.
    metadata: Fields = attrs.field(default=frozendict(), eq=False, repr=False)

    @property
    def id(self) -> str | int | None:
        return self.ids[0] if self.ids else None

    @property
    def row(self) -> Row:
        return Row(self.text, self.fields)

    @property
    def all_fields(self) -> Fields:
        return self.metadata | self.fields


@attrs.frozen
class Question:
    """A generated question, formatted for display."""

    text: str
    score: float  # from 0 to 1


@attrs.frozen
class Prediction:
    passage: Passage
    questions: tuple[Question, ...]  # best first
    reason: str | None = None  # why there are fewer questions than requested, or why they are unreliable

    def to_json(self) -> dict[str, Any]:
        """Return one line of `predictions.jsonl`. Unused columns are omitted, since they may be private."""
        passage, references = self.passage, self.passage.references
        line: dict[str, Any] = {"id": passage.id} if passage.ids else {}
        if len(passage.ids) > 1:
            line["ids"] = list(passage.ids)
        line["passage"] = passage.text
        for name, value in passage.fields.items():
            target = line.setdefault("fields", {}) if name in _PREDICTION_KEYS else line
            target[name] = value if isinstance(value, str) else list(value)
        line["questions"] = [attrs.asdict(question) for question in self.questions]
        line["references"] = [reference.text for reference in references]
        if any(reference.type for reference in references):
            line["types"] = [reference.type for reference in references]
        if self.reason:
            line["reason"] = self.reason
        return line

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> Self:
        """Invert `to_json`. A malformed `line` raises `KeyError`, `TypeError` or `ValueError`."""
        text = str(line["passage"])
        values = {name: value for name, value in line.items() if name not in _PREDICTION_KEYS}
        fields = create_row({**values, **line.get("fields", {}), "passage": text}).fields
        references = tuple(
            Reference(str(question), question_type, fields=fields)
            for question, question_type in zip(
                line["references"], line.get("types") or repeat(None), strict=False
            )
        )
        ids = tuple(line.get("ids") or ([line["id"]] if "id" in line else ()))
        questions = tuple(Question(str(item["text"]), item["score"]) for item in line["questions"])
        return cls(Passage(text, references, None, fields, ids), questions, line.get("reason"))
