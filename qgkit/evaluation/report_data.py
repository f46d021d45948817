"""The JSON from which the report's script renders, searches and sorts the passages."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from qgkit.evaluation.evaluator import Evaluation
from qgkit.evaluation.tables import format_field, get_score_signs
from qgkit.tagging import Mention


def build_report_data(
    evaluation: Evaluation, find_mentions: Callable[[str], Sequence[Mention]]
) -> dict[str, Any]:
    """Passages, rules and groups are stored once, and examples refer to them by index."""
    metrics, items = evaluation.metrics, evaluation.predictions
    passages = _index_values([item.prediction.passage.text for item in items])
    rules = _index_values([rule for item in items for verdicts in item.verdicts for rule in verdicts])
    groups = _index_values(
        [(name, value) for name, table in metrics["test"]["groups"].items() for value in table]
    )
    score_names = list(dict.fromkeys(name for item in items for name in item.scores))
    signs = get_score_signs(metrics)
    examples = []
    for prediction, scores, verdicts, memberships in items:
        passage = prediction.passage
        references = Counter((reference.text, reference.type) for reference in passage.references)
        examples.append(
            {
                "passage": passages[passage.text],
                "id": None if passage.id is None else str(passage.id),
                "fields": [(name, format_field(value)) for name, value in passage.fields.items()],
                "questions": [
                    (
                        question.text,
                        _round_score(question.score),
                        [rules[rule] for rule in results if not results[rule]],
                    )
                    for question, results in zip(prediction.questions, verdicts, strict=True)
                    if question.text
                ],
                "reason": prediction.reason,
                "references": [(*reference, count) for reference, count in references.items()],
                "scores": [_round_score(scores.get(name)) for name in score_names],
                "groups": [groups[group] for group in memberships],
            }
        )
    return {
        "scores": [{"name": name, "sign": signs[name]} for name in score_names],
        "rules": list(rules),
        "groups": list(groups),
        "passages": [list(_segment_by_mentions(text, find_mentions(text))) for text in passages],
        "examples": examples,
    }


def _index_values[Value](values: Sequence[Value]) -> dict[Value, int]:
    return {value: index for index, value in enumerate(dict.fromkeys(values))}


def _round_score(score: float | None) -> float | None:
    """JSON has no NaN."""
    return float(f"{score:.4g}") if score is not None and math.isfinite(score) else None


def _segment_by_mentions(text: str, mentions: Sequence[Mention]) -> Iterator[tuple[str, str | None]]:
    """Yield consecutive segments of `text`, each with its entity label or `None`."""
    offset = 0
    for start, end, label in mentions:
        yield text[offset:start], None
        yield text[start:end], label
        offset = end
    yield text[offset:], None
