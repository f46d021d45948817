"""The loss on the model's own samples: which steps draw them, and each sample's coefficients."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy

import attrs
import numpy as np

from qgkit.errors import QgkitError
from qgkit.rules.loss.estimator import (
    compute_reward_coefficients,
    compute_rule_coefficients,
    normalize_log_weights,
)
from qgkit.rules.ruleset import RuleSet
from qgkit.training.checkpoints import TrainerState
from qgkit.training.examples import Example, Target
from qgkit.training.loss import SampledTarget, TrainingLoss
from qgkit.training.processes import ProcessGroup
from qgkit.training.sampler import ModelSampler, Sample
from qgkit.training.satisfaction import SatisfactionMeter, check_samples

# With references, a step samples for a rule with this probability, times its weight and violation rate.
_SAMPLING_RATE = 2.0
_MAX_SAMPLES_PER_REFERENCE = 2
# Without references: the weight of -log P(rule), relative to the regularization loss.
_RULE_STRENGTH = 4.0
_MIN_VIOLATION_RATE = 0.02
_PROBE_SAMPLES = 64
_MAX_PROBE_INTERVAL = 100  # steps


class RuleTeacher:
    """Each step samples under the mask of at most one rule, and divides by the probability of that choice.

    The references keep the model from collapsing onto a few safe questions. Without them, a regularization
    loss does: the cross-entropy from the initial model, conditioned on the rules.
    """

    def __init__(
        self,
        loss: TrainingLoss,
        sampler: ModelSampler,
        processes: ProcessGroup,
        has_references: bool,
        own_samples: int,
        adaptive_samples: int,
    ) -> None:
        self.sampler, self.has_references = sampler, has_references
        self.sample_count, self._samples_every_step = own_samples or adaptive_samples, own_samples > 0
        self.rules = RuleSet(loss.objective.rules, loss.rules.sets)
        self._loss, self._processes = loss, processes
        if not has_references:
            if self.sample_count < 2:
                raise QgkitError(
                    "rules.adaptive_samples: the training data has no questions, so the rules need at least "
                    f"2 samples for each passage, not {self.sample_count}."
                )
            frozen = {id(each): each for each in loss.model.parameters() if not each.requires_grad}
            self._initial_model = deepcopy(
                loss.model, frozen | {id(loss.model.vocabulary): loss.model.vocabulary}
            )
            self._initial_model.eval().requires_grad_(False)

    def update_violation_rates(
        self, state: TrainerState, batches: Sequence[Sequence[Example]], seed: str
    ) -> None:
        """Probe the model on passages of `batches`, if a probe is due and can affect the choice of rule."""
        min_rule_count = 2 if self._samples_every_step or not self.has_references else 1
        if (
            state.step < state.next_probe_step
            or not self.sample_count
            or len(self.rules.rules) < min_rule_count
        ):
            return
        rates = SatisfactionMeter(self.sampler, self._processes).measure_satisfaction(
            self.rules, [batch[0] for batch in batches], _PROBE_SAMPLES, seed
        )
        for name, rate in rates.items():
            violation_rate = 1 - rate["satisfaction"]
            average = (state.violation_rates.get(name, violation_rate) + violation_rate) / 2
            state.violation_rates[name] = average * (average > 0.1 / _PROBE_SAMPLES)
        urgency = sum(rule.weight * state.violation_rates[rule.name] for rule in self.rules.rules)
        state.next_probe_step = state.step + min(round(1 / max(urgency, 1e-9)), _MAX_PROBE_INTERVAL)

    def add_samples(
        self, batch: Sequence[Example], violation_rates: Mapping[str, float], seed: str
    ) -> Sequence[Example]:
        """Return `batch`, with samples appended to the targets of this process's passages."""
        rng = random.Random(seed)
        rule_index, scale = self._select_rule(violation_rates, rng)
        if rule_index is None and self.has_references:
            return batch
        indices: Sequence[int] = range(len(batch))
        if self.has_references and not self._samples_every_step:
            budget = _MAX_SAMPLES_PER_REFERENCE * sum(len(each.targets) for each in batch) / self.sample_count
            indices = rng.sample(indices, min(max(round(budget), 1), len(batch)))
            scale *= len(batch) / len(indices)
        indices = [index for index in self._processes.get_local_shard(range(len(batch))) if index in indices]
        if not (examples := [batch[index] for index in indices]):
            return batch
        mask = None if rule_index is None else self._loss.objective.masks[rule_index]
        groups = self.sampler.draw_samples(
            examples, self.sample_count, [f"{seed} {i}" for i in indices], mask
        )
        result = list(batch)
        for index, example, targets in zip(
            indices, examples, self._create_targets(examples, groups, rule_index, scale), strict=True
        ):
            result[index] = attrs.evolve(example, targets=[*example.targets, *targets])
        return result

    def _select_rule(
        self, violation_rates: Mapping[str, float], rng: random.Random
    ) -> tuple[int | None, float]:
        """Return a rule's index or None, and its weight divided by the probability of selecting it."""
        is_required = self._samples_every_step or not self.has_references
        rules = self.rules.rules
        shares = [
            rule.weight
            * _SAMPLING_RATE
            * (violation_rates.get(rule.name, 0.0) + is_required * _MIN_VIOLATION_RATE)
            for rule in rules
        ]
        total = sum(shares) if is_required else max(sum(shares), 1.0)
        [index] = rng.choices(range(len(rules) + 1), [*shares, total - sum(shares) if rules else 1.0])
        return (index, rules[index].weight * total / shares[index]) if index < len(rules) else (None, 0.0)

    def _create_targets(
        self,
        examples: Sequence[Example],
        groups: Sequence[Sequence[Sample]],
        rule_index: int | None,
        scale: float,
    ) -> list[list[SampledTarget]]:
        log_weights = np.array([[sample.log_weight for sample in samples] for samples in groups])
        is_violated = ~check_samples(self.rules, examples, groups)
        if rule_index is not None:
            # The mask allows more than a word equality or a Python predicate does.
            log_weights[is_violated[..., rule_index]] = -np.inf
        regularization = np.zeros_like(log_weights)
        if not self.has_references:
            violated_weights = is_violated @ np.array([rule.weight for rule in self.rules.rules])
            regularization = self._compute_regularization_weights(
                examples, groups, log_weights, violated_weights
            )

        targets = []
        for example, samples, *rows in zip(examples, groups, log_weights, regularization, strict=True):
            strength = scale * (sum(each.weight for each in example.targets) or _RULE_STRENGTH)
            score_weights, log_mass_weights = strength * np.array(compute_rule_coefficients(rows[0]))
            if not self.has_references and (scorer := self._loss.reward_scorer):
                rewards = np.array(
                    scorer.compute_rewards([each.text for each in samples], [example.passage] * len(samples))
                )
                score_weights += _RULE_STRENGTH * compute_reward_coefficients(rows[0], rewards)
            coefficients = np.stack([rows[1], score_weights, log_mass_weights], 1)
            targets.append(self._merge_samples(samples, coefficients, rule_index))
        return targets

    def _compute_regularization_weights(
        self,
        examples: Sequence[Example],
        groups: Sequence[Sequence[Sample]],
        log_weights: np.ndarray,
        violated_weights: np.ndarray,
    ) -> np.ndarray:
        """Weight each passage's least violating samples by p₀ / q, where p₀ is the initial model."""
        violated_weights = np.where(np.isfinite(log_weights), violated_weights, np.inf)
        is_kept = np.isfinite(log_weights) & (violated_weights == violated_weights.min(1, keepdims=True))
        kept = [
            [each for each, keep in zip(*pair, strict=True) if keep]
            for pair in zip(groups, is_kept, strict=True)
        ]
        scored = [
            attrs.evolve(example, targets=[Target(sample.ids, sample.text, None) for sample in samples])
            for example, samples in zip(examples, kept, strict=True)
            if samples
        ]
        log_ratios = np.full_like(log_weights, -np.inf)
        if scored:
            log_proposals = [sample.log_proposal for samples in kept for sample in samples]
            log_ratios[is_kept] = (
                self._loss.compute_log_probabilities(self._initial_model, scored) - log_proposals
            )
        return np.array([normalize_log_weights(row) for row in log_ratios])

    def _merge_samples(
        self, samples: Sequence[Sample], coefficients: np.ndarray, rule_index: int | None
    ) -> list[SampledTarget]:
        """Return one target for each distinct sample, with the sum of its coefficients."""
        totals: dict[tuple[tuple[int, ...], bool], np.ndarray] = defaultdict(lambda: np.zeros(3))
        for sample, row in zip(samples, coefficients, strict=True):
            totals[sample.ids, sample.log_weight > -np.inf] += row
        return [
            SampledTarget(
                ids,
                "",
                None,
                weight,
                score_weight=score_weight,
                rule_index=rule_index,
                log_mass_weight=log_mass_weight,
                is_complete=is_complete,
                max_tokens=self.sampler.max_tokens,
            )
            for (ids, is_complete), (weight, score_weight, log_mass_weight) in totals.items()
            if weight or score_weight or log_mass_weight
        ]
