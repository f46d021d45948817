"""Expected overlap with an unknown reference, for minimum Bayes risk (MBR) decoding."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cdist

from qgkit.api.metrics import Array, enumerate_ngrams
from qgkit.data.preprocessing import normalize_question
from qgkit.decoding.options import DecodeOptions

_ORDERS = np.arange(4)  # n - 1, for each n-gram length
_NGRAM_WEIGHT = {"rouge-l": 0.0, "overlap": 0.5, "ngrams": 1.0}


class _TokenizedTexts(NamedTuple):
    words: Sequence[list[int]]
    lengths: np.ndarray
    ngram_texts: np.ndarray  # for each n-gram: the index of its text, n - 1, and its hash
    ngram_orders: np.ndarray
    ngram_hashes: np.ndarray

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        words, ngrams = zip(*map(_tokenize_question, texts), strict=True)
        indices = np.repeat(np.arange(len(words)), list(map(len, ngrams)))
        return cls(words, np.array(list(map(len, words))), indices, *np.concatenate(ngrams).T)


class ReferenceDistribution:
    """A distribution over what the reference might be."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._probabilities = np.array(list(weights.values())) / sum(weights.values())
        self._references = references = _TokenizedTexts.from_texts(weights)
        # The last hash is a sentinel with no mass, at which a search for a larger one stops.
        self._hashes, indices = np.unique(
            np.append(references.ngram_hashes, sys.maxsize), return_inverse=True
        )
        self._masses = np.bincount(indices, np.append(self._probabilities[references.ngram_texts], 0))

    def compute_expected_utility(self, texts: Sequence[str], options: DecodeOptions) -> Array:
        """Return each text's expected utility, from 0 to 1."""
        weight, beta = _NGRAM_WEIGHT[options.utility], options.recall_weight
        candidates, references = _TokenizedTexts.from_texts(texts), self._references
        lengths = candidates.lengths[:, None]
        common_lengths = cdist(candidates.words, references.words, scorer=LCSseq.similarity)
        rouge_l = _compute_f_measure(beta, common_lengths, lengths, references.lengths)

        indices = self._hashes.searchsorted(candidates.ngram_hashes)
        masses = self._masses[indices] * (self._hashes[indices] == candidates.ngram_hashes)
        cells = candidates.ngram_texts * len(_ORDERS) + candidates.ngram_orders
        matches = np.bincount(cells, masses, len(texts) * len(_ORDERS)).reshape(len(texts), -1)
        reference_count = self._probabilities @ (references.lengths[:, None] - _ORDERS).clip(0)
        ngram_f = _compute_f_measure(beta, matches, (lengths - _ORDERS).clip(0), reference_count)
        return (1 - weight) * rouge_l @ self._probabilities + weight * ngram_f.mean(axis=1)


def _compute_f_measure(
    beta: float, match_count: np.ndarray, hypothesis_count: np.ndarray, reference_count: np.ndarray
) -> Array:
    return (1 + beta**2) * match_count / (hypothesis_count + beta**2 * reference_count).clip(1)


@lru_cache(maxsize=32_768)
def _tokenize_question(text: str) -> tuple[list[int], np.ndarray]:
    """Return the hash of each word, and each n-gram's order and hash (N, 2)."""
    text = normalize_question(text)
    # Sorted, so that sums of floats do not depend on the order of a set.
    ngrams = [(len(ngram[0]) - 1, hash(ngram)) for ngram in sorted(enumerate_ngrams(text))]
    return [hash(word) for word in text.split()], np.array(ngrams, np.int64).reshape(-1, 2)
