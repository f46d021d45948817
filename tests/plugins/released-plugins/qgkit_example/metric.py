"""A metric. Protocols, controls and confidence intervals come with it."""

from qgkit.api.metrics import MeanMetric


class Jaccard(MeanMetric):
    name = "jaccard"
    signature = "words:spaces"

    def __init__(self, options: object) -> None:
        pass

    def similarity(self, hypothesis: str, reference: str) -> float:
        said, wanted = set(hypothesis.split()), set(reference.split())
        return len(said & wanted) / len(said | wanted)
