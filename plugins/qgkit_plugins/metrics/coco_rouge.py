"""ROUGE-L as coco-caption defines it: punctuation counts, and recall counts for more than precision."""

from collections.abc import Mapping, Sequence

from rapidfuzz.distance import LCSseq

from qgkit.api.metrics import Array, Item

BETA = 1.2


class CocoRougeL:
    description = "ROUGE-L as in published figures: shared words in order, with punctuation counted."
    signature = f"words:spaces|f:{BETA}"

    def __init__(self, options: object) -> None:
        pass

    def statistics(self, items: Sequence[Item]) -> list[tuple[float, int]]:
        return [(_compute_f_measure(item), 1) for item in items]

    def aggregate(self, totals: Array) -> Mapping[str, Array]:
        return {"coco-rouge-l": 100 * totals[..., 0] / totals[..., 1]}


def _compute_f_measure(item: Item) -> float:
    """The best precision and the best recall may come from different references."""
    hypothesis = item.hypothesis.split()
    precision = recall = 0.0
    for reference in map(str.split, item.references):
        if lcs_length := LCSseq.similarity(hypothesis, reference):
            precision = max(precision, lcs_length / len(hypothesis))
            recall = max(recall, lcs_length / len(reference))
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision) if precision else 0.0
