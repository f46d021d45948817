"""Reads any system's output and aligns it with the reference data."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import attrs

from qgkit.data.passages import Passage, Prediction, Question, Reference
from qgkit.data.reading import group_rows
from qgkit.data.rows import ColumnNames, ParallelFiles, read_rows
from qgkit.errors import QgkitError
from qgkit.fields import Row
from qgkit.files import STDIN, read_text
from qgkit.text.words import split_words

logger = logging.getLogger(__name__)

_STRUCTURED_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab")
_MAX_REFERENCE_MATCH_RATE = 0.9


class SystemOutputs(NamedTuple):
    predictions: list[Prediction]
    per_row: bool  # whether questions align one-to-one with references, instead of being ranked


@attrs.frozen
class _OutputColumns(ColumnNames):
    """Excludes `references` and `types`, which must never be read as output."""

    question: str = "prediction"
    # Where a table has one of the others too, `question` is the reference.
    alternatives: tuple[str, ...] = (
        *("predictions", "predicted", "predicted question", "hypothesis", "generated", "generated question"),
        *(
            "generated questions",
            "generated text",
            "output",
            "outputs",
            "model output",
            "questions",
            "question",
        ),
    )

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        return {"passage": ColumnNames().names["passage"], "question": (self.question, *self.alternatives)}


def read_outputs(
    path: Path,
    sources: Sequence[Path | ParallelFiles],
    column: str | None = None,
    field_names: Collection[str] = (),
) -> SystemOutputs:
    """Return one prediction for each example of `sources`, in their order.

    An example is a distinct passage with its values of `field_names` and of the fields that the output has.
    """
    rows, data = _read_data_rows(sources, field_names), " and ".join(map(str, sources))
    shared_names: list[str] = []
    if path == STDIN or path.suffix.lower() in _STRUCTURED_SUFFIXES:
        outputs = _read_structured_outputs(path, column, rows, data)
        if shared_names := _find_shared_fields(outputs, rows):
            rows = _read_data_rows(sources, {*field_names, *shared_names})
    else:
        outputs = _align_by_line(path, rows, data)
    if not any(reference.text for output in outputs for reference in output.references):
        expected = f"'{column}'" if column else "'question' or 'prediction'"
        raise QgkitError(f"{path}: it has no questions under {expected}. Name the column with --column.")

    def get_key(row: Passage) -> Row:
        return Row(row.text, frozendict((name, row.all_fields[name]) for name in shared_names))

    if missing_count := len({*map(get_key, rows)} - {*map(get_key, outputs)}):
        unit = "rows" if shared_names else "passages"
        logger.warning(
            "%s lacks %s of the %s in %s. They score as empty.", path, f"{missing_count:,}", unit, data
        )
    is_row_aligned = _is_row_aligned(outputs, rows) and [*map(get_key, outputs)] == [*map(get_key, rows)]
    referenced_rows = {row.row for row in rows if row.references}
    texts_by_key: dict[Row, list[str]] = defaultdict(list)
    for index, output in enumerate(outputs):
        texts = [reference.text for reference in output.references]
        if not is_row_aligned:
            texts_by_key[get_key(output)] += texts
        elif rows[index].references or rows[index].row not in referenced_rows:
            texts_by_key[rows[index].row] += texts or [""]
    per_row = is_row_aligned and any(len(set(texts_by_key[row])) > 1 for row in referenced_rows)
    if per_row:
        logger.info(
            "%s has a question for each row: `row` scores each, and `passage` a passage's first.", path
        )
    predictions = []
    for passage in group_rows(rows):
        texts = texts_by_key[passage.row if is_row_aligned else get_key(passage)]
        kept_texts = texts if per_row else dict.fromkeys(filter(None, texts))
        predictions.append(Prediction(passage, tuple(Question(text, 1.0) for text in kept_texts)))
    matches = [_matches_reference(prediction) for prediction in predictions if prediction.questions]
    if matches and fmean(matches) >= _MAX_REFERENCE_MATCH_RATE:
        logger.warning(
            "%s contains the references themselves, for %d of %d passages. If the output is in another "
            "column, name it with --column.",
            *(path, sum(matches), len(matches)),
        )
    return SystemOutputs(predictions, per_row)


def _matches_reference(prediction: Prediction) -> bool:
    references = (split_words(reference.text) for reference in prediction.passage.references)
    return split_words(prediction.questions[0].text) in references


def _read_data_rows(sources: Sequence[Path | ParallelFiles], field_names: Collection[str]) -> list[Passage]:
    columns = ColumnNames(fields=tuple(sorted(field_names)))
    rows = [row for source in sources for row in read_rows(source, columns, False) if row.text.strip()]
    if not rows:
        raise QgkitError(f"{' and '.join(map(str, sources))}: it has no rows. Each row needs a 'passage'.")
    return rows


def _is_row_aligned(outputs: Sequence[Passage], rows: Sequence[Passage]) -> bool:
    has_same_passages = [output.text for output in outputs] == [row.text for row in rows]
    return has_same_passages and all(len(row.references) <= 1 for row in [*outputs, *rows])


def _find_shared_fields(outputs: Sequence[Passage], rows: Sequence[Passage]) -> list[str]:
    """Return the data's fields that the output repeats, which show the row that each question is for."""
    if not outputs:
        return []
    names = list(outputs[0].metadata)
    if "references" not in names:  # not written by qgkit, which stores exactly the fields in use
        names = [] if _is_row_aligned(outputs, rows) else [n for n in names if n not in ("document", "type")]
    data_fields = [
        (row.text, fields)
        for row in rows
        for fields in [reference.fields for reference in row.references] or [row.metadata]
    ]

    def is_shared(name: str) -> bool:
        values = {(text, fields.get(name)) for text, fields in data_fields}
        return all(value is not None for _, value in values) and all(
            (output.text, output.metadata.get(name)) in values for output in outputs
        )

    return list(filter(is_shared, names))


def _read_structured_outputs(
    path: Path, column: str | None, rows: Sequence[Passage], data: str
) -> list[Passage]:
    """Return the output's rows, with each passage as the data spells it and the questions as `references`."""
    data_passages = {row.text for row in rows}
    columns = _OutputColumns(question=column, alternatives=()) if column else _OutputColumns()
    outputs = [
        row for row in read_rows(path, columns, questions_required=False) if row.text or row.references
    ]
    if all(output.text in data_passages for output in outputs):
        return outputs
    # Other tools change a passage's case, spacing and apostrophes.
    passages_by_words = defaultdict(list)
    for text in data_passages:
        passages_by_words[tuple(split_words(text))].append(text)
    for index, output in enumerate(outputs):
        if output.text not in data_passages:
            if len(matches := passages_by_words[tuple(split_words(output.text))]) != 1:
                raise QgkitError(
                    f"{path}: the passage {output.text[:70]!r} is not in {data}. Pass the --data from which "
                    "this output was generated, with identical passages."
                )
            outputs[index] = attrs.evolve(output, text=matches[0])
    return outputs


def _align_by_line(path: Path, rows: Sequence[Passage], data: str) -> list[Passage]:
    """Align plain lines with passages by line count. An empty line means no question."""
    lines = [line.strip() for line in read_text(path).removesuffix("\n").split("\n")]
    if lines[0].startswith('{"') or all("\t" in line for line in lines):
        raise QgkitError(f"{path}: the lines are JSON or TSV. Use the extension .jsonl or .tsv.")
    last_nonblank_line = max((number for number, line in enumerate(lines, 1) if line), default=0)
    texts = [row.text for row in rows]
    # A passage that recurs later in the data may or may not have another output line.
    layouts = {
        len(item): item for item in (texts, [text for text, _ in groupby(texts)], [*dict.fromkeys(texts)])
    }
    matching_layouts = [
        layout for count, layout in layouts.items() if last_nonblank_line <= count <= len(lines)
    ]
    if len(matching_layouts) != 1:
        blank_note = (
            f" ({len(lines) - last_nonblank_line:,} empty at the end)"
            if last_nonblank_line < len(lines)
            else ""
        )
        raise QgkitError(
            f"{path} has {len(lines):,} lines{blank_note}, but {data} has {len(set(texts)):,} distinct "
            f"passages in {len(texts):,} rows. Provide exactly one line per passage or per row, or a CSV "
            "with 'passage' and 'question' columns."
        )
    return [Passage(text, (Reference(line),)) for text, line in zip(matching_layouts[0], lines, strict=False)]


def read_predictions(path: Path) -> list[Prediction]:
    """Read a run's `predictions.jsonl`, which includes the references."""
    predictions = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            predictions.append(Prediction.from_json(json.loads(line)))
        except ValueError, KeyError, TypeError, AttributeError, RecursionError:
            raise QgkitError(
                f"{path}, line {number}: this line is corrupt. Restore it, or repeat the run."
            ) from None
    return predictions
