"""A metric. qgkit adds the scoring protocols, controls and confidence intervals."""

from qgkit.api.metrics import MeanMetric


class Jaccard(MeanMetric):
    name = "jaccard"
    signature = "words:spaces"

    def __init__(self, options: object) -> None:
        pass

    def similarity(self, hypothesis: str, reference: str) -> float:
        hypothesis_words, reference_words = set(hypothesis.split()), set(reference.split())
        return len(hypothesis_words & reference_words) / len(hypothesis_words | reference_words)
