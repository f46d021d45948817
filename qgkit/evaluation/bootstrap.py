"""The bootstrap over passages (Koehn, 2004). Rows that share a passage are resampled together."""

import numpy as np

from qgkit.api.metrics import Array
from qgkit.evaluation.system_statistics import SystemStatistics

RESAMPLE_COUNT = 1000
_BATCH_SIZE = 50


def resample_scores(statistics: SystemStatistics, main_only: bool = False) -> dict[str, Array]:
    """Return each score on each of `RESAMPLE_COUNT` resamples.

    The resamples depend only on the passage count, so two systems' resamples are paired. A score is
    NaN on a resample that has none of the references that it needs.
    """
    generator, passage_count = np.random.default_rng(0), statistics.passage_count
    batches = []
    for _ in range(RESAMPLE_COUNT // _BATCH_SIZE):
        draws = generator.integers(passage_count, size=(_BATCH_SIZE, passage_count))
        weights = np.array([np.bincount(indices, minlength=passage_count) for indices in draws], dtype=float)
        batches.append(statistics.compute_weighted_scores(weights, main_only))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def compute_interval(samples: Array) -> tuple[float, float]:
    """Return the 95% percentile interval."""
    low, high = np.nanpercentile(samples, [2.5, 97.5])
    return float(low), float(high)


def compute_p_value(differences: Array) -> float:
    """Return twice the fraction of resamples in which the difference is zero or changes sign."""
    differences = differences[~np.isnan(differences)].round(9)  # ignores floating-point summation order
    tail_count = min(np.sum(differences <= 0), np.sum(differences >= 0))
    return min(1.0, float(2 * (tail_count + 1) / (len(differences) + 1)))
