"""How often the model's own unmasked samples satisfy each rule, by the checker."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from qgkit.rules.ruleset import RuleSet
from qgkit.training.examples import Example
from qgkit.training.processes import ProcessGroup
from qgkit.training.sampler import ModelSampler, Sample

_Z_SCORE = 1.959964  # for a 95% interval
_MIN_SAMPLES_PER_PASSAGE = 4  # encoding a passage costs as much as several samples

type SatisfactionRates = dict[str, dict[str, float]]  # by rule: satisfaction, low, high and samples


@attrs.frozen
class SatisfactionMeter:
    sampler: ModelSampler
    processes: ProcessGroup

    def measure_satisfaction(
        self, rules: RuleSet, examples: Sequence[Example], sample_count: int, seed: str
    ) -> SatisfactionRates:
        """Draw about `sample_count` samples, for passages spread evenly over `examples`."""
        if not (rules and examples):
            return {}
        passage_count = min(len(examples), math.ceil(sample_count / _MIN_SAMPLES_PER_PASSAGE))
        indices = [index * len(examples) // passage_count for index in range(passage_count)]
        indices = list(self.processes.get_local_shard(indices))
        groups = self.sampler.draw_samples(
            [examples[index] for index in indices],
            math.ceil(sample_count / passage_count),
            [f"{seed} {index}" for index in indices],
        )
        local_outcomes = check_samples(rules, [examples[index] for index in indices], groups)
        outcomes = np.array(self.processes.gather_lists(list(local_outcomes)), float)
        return {name: summarize_outcomes(outcomes[..., index]) for index, name in enumerate(rules.names)}


def check_samples(
    rules: RuleSet, examples: Sequence[Example], groups: Sequence[Sequence[Sample]]
) -> np.ndarray:
    """Return whether each sample satisfies each rule, as (passages, samples, rules)."""
    keys = [
        [(each.text, example.passage) for each in samples]
        for example, samples in zip(examples, groups, strict=True)
    ]
    distinct = list(dict.fromkeys(key for group in keys for key in group))
    checked = rules.check_batch([text for text, _ in distinct], [passage for _, passage in distinct])
    results = dict(zip(distinct, checked, strict=True))
    return np.array([[list(results[key].values()) for key in group] for group in keys], bool)


def summarize_outcomes(outcomes: np.ndarray) -> dict[str, float]:
    """Return the mean of `outcomes` (passages, samples) with its Wilson interval.

    Samples of one passage are correlated, so the interval uses their effective number (Korn and Graubard).
    """
    rate, count = float(outcomes.mean()), float(outcomes.size)
    if len(outcomes) > 1 and (variance := float(outcomes.mean(1).var(ddof=1)) / len(outcomes)) > 1e-15:
        count = min(count, rate * (1 - rate) / variance)
    shrinkage = _Z_SCORE**2 / count
    center = (rate + shrinkage / 2) / (1 + shrinkage)
    radius = math.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = max(min(center - radius, rate), 0.0), min(max(center + radius, rate), 1.0)
    return {"satisfaction": rate, "low": low, "high": high, "samples": outcomes.size}


def format_rate(rate: dict[str, float]) -> str:
    return f"{rate['satisfaction']:.1%} ({100 * rate['low']:.1f} to {100 * rate['high']:.1f})"
