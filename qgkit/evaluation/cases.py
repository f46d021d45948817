"""Predictions in the form that metrics read, under the `row` and `passage` protocols."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import Literal, NamedTuple, get_args

from qgkit.api.metrics import RowItem
from qgkit.data.passages import Fields, Passage, Prediction

Protocol = Literal["row", "passage"]
PROTOCOLS: tuple[Protocol, ...] = get_args(Protocol)
ALL_ROWS = -1


class ScoringCase(NamedTuple):
    """One example: a passage with the fields in use. Several cases can have the same passage."""

    passage: str
    questions: tuple[str, ...]  # its best question, or one for each row; no question is an empty one
    references: tuple[str, ...]  # one for each row
    fields: tuple[Fields, ...] = (frozendict(),)  # the example's, or each row's if each has a question

    def iterate_items(
        self, protocol: Protocol, needs_references: bool, normalize: Callable[[str], str]
    ) -> Iterator[tuple[int, RowItem]]:
        """Yield each item with the index of the row that it scores, or `ALL_ROWS`."""
        references = tuple(map(normalize, self.references)) if needs_references else ()
        if needs_references and not references:
            return
        groups: dict[int, tuple[str, ...]] = {ALL_ROWS: tuple(dict.fromkeys(references))}
        if protocol == "row" and needs_references:
            groups = dict(enumerate(zip(references)))
        elif protocol == "row" and len(self.fields) > 1:
            groups = dict.fromkeys(range(len(self.fields)), ())
        for (index, group), question, fields in zip(
            groups.items(), cycle(self.questions), cycle(self.fields)
        ):
            yield index, RowItem(normalize(question), group, question, self.passage, fields)


def build_cases(predictions: Sequence[Prediction], per_row: bool = False) -> list[ScoringCase]:
    """`per_row` means that each question is aligned with one reference, instead of being ranked."""
    varying_names = {name for item in predictions for name in _find_varying_fields(item.passage)}
    cases = []
    for prediction in predictions:
        passage = prediction.passage
        questions = tuple(question.text for question in prediction.questions[: None if per_row else 1])
        # One question cannot be about all of a passage's answers, so such a field is dropped everywhere.
        shared_fields = frozendict(item for item in passage.metadata.items() if item[0] not in varying_names)
        row_fields = [reference.fields for reference in passage.references if per_row] or [shared_fields]
        references = tuple(reference.text for reference in passage.references)
        fields = tuple(item | passage.fields for item in row_fields)
        cases.append(ScoringCase(passage.text, questions or ("",), references, fields))
    return cases


def _find_varying_fields(passage: Passage) -> set[str]:
    return {name for reference in passage.references for name in reference.fields} - passage.metadata.keys()
