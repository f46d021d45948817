"""The metric protocol: statistics for each item, then scores from their sums.

Statistics are additive, so a bootstrap resamples them without rescoring any question.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qgkit.fields import FieldValue
lazy from qgkit.progress import show_progress

__all__ = [
    "Array",
    "Item",
    "MeanMetric",
    "Metric",
    "RowItem",
    "RowMetric",
    "enumerate_ngrams",
    "show_progress",
]

Array = NDArray[np.float64]


class Item(NamedTuple):
    """A hypothesis and its references, lowercased, with single spaces between words."""

    hypothesis: str  # empty if no question was generated for the passage
    references: tuple[str, ...]  # without duplicates; empty only if the metric needs no references


class RowItem(NamedTuple):
    """What a metric that sets `reads_rows` receives in place of an `Item`."""

    hypothesis: str
    references: tuple[str, ...]
    question: str  # `hypothesis` as it was generated
    passage: str
    fields: Mapping[str, FieldValue]  # such as "answer"


class Metric(Protocol):
    """Constructed as `Implementation(options)`, before training starts.

    The constructor raises `QgkitError` if a data file or an executable is missing. A metric that owns a
    subprocess or an open file also defines `close()`. These attributes are optional:

    - `reads_rows = True`: `statistics` receives `RowItem`s, all of one system's in one call.
    - `needs_references = False`: each question is one item, whether or not its passage has references.
    - `lower_is_better = True`: reverses the comparison with the controls.
    - `description`: what the scores mean, for the report. The default is the summary of its `Spec`.
    """

    @property
    def signature(self) -> str:
        """Every setting that affects the scores, as `key:value|key:value`."""

    def statistics(self, items: Sequence[Item]) -> ArrayLike:
        """Return K additive statistics for each item, with shape (len(items), K)."""

    def aggregate(self, totals: Array) -> Mapping[str, Array]:
        """Return named percentages (...) from the summed statistics `totals` (..., K).

        The last entry is the metric's main score, which is used to compare a run with its controls.
        """


class MeanMetric(ABC):
    """The mean, over items, of a hypothesis's similarity to its closest reference."""

    name: str
    signature: str
    lower_is_better = False  # if so, `similarity` is a distance

    @abstractmethod
    def similarity(self, hypothesis: str, reference: str) -> float:
        """Return the similarity of `hypothesis` to `reference`, in [0, 1]."""

    def statistics(self, items: Sequence[Item]) -> ArrayLike:
        similarity = lru_cache(maxsize=None)(self.similarity)
        select = min if self.lower_is_better else max
        return [(select(similarity(item.hypothesis, text) for text in item.references), 1) for item in items]

    def aggregate(self, totals: Array) -> Mapping[str, Array]:
        return {self.name: 100 * totals[..., 0] / totals[..., 1]}


class RowMetric(ABC):
    """The mean of a score that is computed from a question, its passage and its row's fields."""

    name: str
    signature: str
    reads_rows = True
    needs_references = False

    @abstractmethod
    def score_items(self, items: Sequence[RowItem]) -> Sequence[float]:
        """Return a score in [0, 1] for each item."""

    def statistics(self, items: Sequence[RowItem]) -> ArrayLike:
        return [(score, 1) for score in self.score_items(items)]

    aggregate = MeanMetric.aggregate


def enumerate_ngrams(text: str) -> set[tuple[tuple[str, ...], int]]:
    """Return (n-gram, occurrence number) for every word n-gram of order 1 to 4 in `text`.

    The intersection of two such sets is the n-gram matches, clipped as in BLEU.
    """
    words = tuple(text.split())
    counts: dict[tuple[str, ...], int] = {}
    numbered_ngrams = set()
    for order in range(1, 5):
        for start in range(len(words) - order + 1):
            ngram = words[start : start + order]
            counts[ngram] = occurrence = counts.get(ngram, 0) + 1
            numbered_ngrams.add((ngram, occurrence))
    return numbered_ngrams
