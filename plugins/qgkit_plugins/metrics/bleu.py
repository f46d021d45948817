"""Corpus BLEU (Papineni et al., 2002), with coco-caption's conventions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from qgkit.api.metrics import Array, Item, enumerate_ngrams

ORDERS = range(1, 5)
# coco-caption adds these to each numerator and denominator, instead of testing for zero.
NUMERATOR_EPSILON, DENOMINATOR_EPSILON = 1e-15, 1e-9


class Bleu:
    description = "The share of a question's runs of 1 to n words that occur in a reference."
    signature = "words:spaces|length:closest|smoothing:none"

    def __init__(self, options: object) -> None:
        pass

    def statistics(self, items: Sequence[Item]) -> list[list[int]]:
        """Return per item the reference length, then matched and total n-gram counts for each order."""
        get_ngrams = lru_cache(maxsize=4096)(enumerate_ngrams)
        rows = []
        for hypothesis, references in items:
            length = len(hypothesis.split())
            lengths = sorted(len(reference.split()) for reference in references)
            matching_ngrams = set().union(
                *(get_ngrams(hypothesis) & get_ngrams(reference) for reference in references)
            )
            matched = Counter(len(words) for words, _ in matching_ngrams)
            rows.append(
                [
                    min(lengths, key=lambda reference_length: abs(reference_length - length)),
                    *(matched[order] for order in ORDERS),
                    *(max(0, length - order + 1) for order in ORDERS),
                ]
            )
        return rows

    def aggregate(self, totals: Array) -> Mapping[str, Array]:
        matched, proposed = np.split(totals[..., 1:], 2, axis=-1)
        products = np.cumprod((matched + NUMERATOR_EPSILON) / (proposed + DENOMINATOR_EPSILON), axis=-1)
        brevity_penalty = np.exp(
            np.minimum(0, 1 - (totals[..., 0] + DENOMINATOR_EPSILON) / (proposed[..., 0] + NUMERATOR_EPSILON))
        )
        return {
            f"bleu-{order}": 100 * brevity_penalty * products[..., order - 1] ** (1 / order)
            for order in ORDERS
        }
