"""Compares runs: means and spreads over seeds, and a paired bootstrap over passages."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from statistics import fmean, stdev, variance
from typing import NamedTuple

import attrs
import numpy as np

from qgkit.api.metrics import Array
from qgkit.errors import QgkitError, suggest_name
from qgkit.evaluation.bootstrap import compute_interval, compute_p_value, resample_scores
from qgkit.evaluation.cases import Protocol
from qgkit.evaluation.differences import QuestionDifference, find_differences
from qgkit.evaluation.run_scorer import RunScorer, ScoredRun
from qgkit.evaluation.runs import FinishedRun, group_runs

logger = logging.getLogger(__name__)

_DEFAULT_EXAMPLE_COUNT = 6


@attrs.frozen
class ComparisonResult:
    """One score of one group of runs. Fields that do not apply are `None`."""

    run: str
    seeds: int
    score: str
    mean: float
    spread: float | None  # the standard deviation over seeds
    low: float | None = None  # the 95% interval of the mean, over passages
    high: float | None = None
    difference: float | None = None  # from the baseline
    difference_low: float | None = None
    difference_high: float | None = None
    p: float | None = None
    seed_error: float | None = None  # the standard error of `difference` over seeds


class _ScoreEstimate(NamedTuple):
    values: list[float]  # one for each seed
    samples: Array | None = None  # their mean, on each resample


class Comparison(NamedTuple):
    results: list[ComparisonResult]
    differences: list[QuestionDifference]


def compare(
    paths: Iterable[str | PathLike[str]],
    *,
    baseline: str | None = None,
    protocol: Protocol = "row",
    metrics: Sequence[str] = (),
    all_scores: bool = False,
    paired: bool = True,
    group_by: Sequence[str] = (),
) -> list[ComparisonResult]:
    """Compare run or sweep directories with the group named `baseline` (by default the first)."""
    return build_comparison(paths, baseline, protocol, metrics, all_scores, paired, group_by, 0).results


def build_comparison(
    paths: Iterable[str | PathLike[str]],
    baseline: str | None,
    protocol: Protocol,
    metrics: Sequence[str],
    all_scores: bool,
    paired: bool,
    group_by: Sequence[str],
    example_count: int | None,
) -> Comparison:
    """Also find `example_count` examples for each group. None means a few, if there are just two groups."""
    groups = group_runs([Path(path) for path in paths])
    if not groups:
        raise QgkitError("there are no runs to compare. Name at least one run directory.")
    baseline = baseline or next(iter(groups))
    if baseline not in groups:
        raise QgkitError(f"--baseline: no run is named '{baseline}'. {suggest_name(baseline, groups)}")
    runs = [run for group in groups.values() for run in group]
    metrics = metrics or _find_shared_metrics(runs)
    for run in runs:
        for warning in run.metrics["warnings"]:
            logger.warning("%s: %s", run.directory, warning)
    if example_count is None:
        example_count = _DEFAULT_EXAMPLE_COUNT if len(groups) == 2 else 0

    # Paired runs need the same normalization, and version 0.1.0 fixed the spelling of all data.
    allows_fixes = not paired or all(run.manifest.fix_spelling for run in runs)
    estimates, first_seeds = {}, {}
    with RunScorer(metrics, protocol, paired, allows_fixes) as run_scorer:
        for name, group in groups.items():
            scored_runs = list(map(run_scorer.score_run, group))
            estimates[name] = _estimate_scores(scored_runs, not all_scores)
            estimates[name] |= _collect_recorded_scores(group, group_by)
            first_seeds[name] = scored_runs[0]
        differences = [
            difference
            for name in groups
            if example_count and name != baseline
            for difference in find_differences(
                {key: first_seeds[key] for key in (baseline, name)}, example_count
            )
        ]
    results = [
        _build_result(
            name,
            score,
            scores[score],
            estimates[baseline].get(score) if paired and name != baseline else None,
        )
        for score in dict.fromkeys(score for scores in estimates.values() for score in scores)
        for name, scores in estimates.items()
        if score in scores
    ]
    return Comparison(results, differences)


def _find_shared_metrics(runs: Sequence[FinishedRun]) -> list[str]:
    """Return an empty list only if no run has scores, as when their test data has no references."""
    metric_lists = [[name for name in run.metrics["signatures"] if name != "types"] for run in runs]
    shared = [name for name in metric_lists[0] if all(name in names for names in metric_lists)]
    if any(metric_lists) and not shared:
        raise QgkitError(
            "these runs have no metric in common. Choose one with --metric, as in --metric bleu."
        )
    return shared


def _estimate_scores(group: Sequence[ScoredRun], main_only: bool) -> dict[str, _ScoreEstimate]:
    scores = [run.statistics.compute_scores(main_only) for run in group]
    samples = [resample_scores(run.statistics, main_only) for run in group]
    return {
        name: _ScoreEstimate(
            [seed[name] for seed in scores], np.mean([seed[name] for seed in samples], axis=0)
        )
        for name in scores[0]
    }


def _collect_recorded_scores(
    group: Sequence[FinishedRun], group_by: Sequence[str]
) -> dict[str, _ScoreEstimate]:
    """Return the scores that cannot be recomputed from predictions, as each run recorded them."""

    def iterate_scores(run: FinishedRun) -> Iterator[tuple[str, float]]:
        test = run.metrics["test"]
        yield "distinct", test["distinct"]
        yield from ((f"type {name}", score) for name, score in test.get("types", {}).items())
        yield from ((f"rule {name}", rate) for name, rate in test.get("rules", {}).items())
        for field in group_by:
            if field not in test.get("groups", {}):
                raise QgkitError(
                    f"{run.directory}: it has no scores by '{field}'. Add that to evaluate.group_by, and "
                    "pass --overwrite to `qgkit run`, which keeps the model."
                )
            for value, subset in test["groups"][field].items():
                yield from ((f"{name} [{field} = {value}]", x) for name, x in subset["scores"].items())

    seeds = [dict(iterate_scores(run)) for run in group]
    return {name: _ScoreEstimate([seed[name] for seed in seeds if name in seed]) for name in seeds[0]}


def _compute_seed_error(*groups: Sequence[float]) -> float | None:
    """Return Welch's standard error of the difference of means, or `None` if a group has one seed."""
    if min(map(len, groups)) < 2:
        return None
    return math.sqrt(sum(variance(scores) / len(scores) for scores in groups))


def _build_result(
    run: str, score: str, estimate: _ScoreEstimate, baseline: _ScoreEstimate | None
) -> ComparisonResult:
    mean, spread = fmean(estimate.values), stdev(estimate.values) if len(estimate.values) > 1 else None
    result = ComparisonResult(run, len(estimate.values), score, mean, spread)
    if baseline:
        seed_error = _compute_seed_error(estimate.values, baseline.values)
        result = attrs.evolve(result, difference=mean - fmean(baseline.values), seed_error=seed_error)
    if estimate.samples is None:
        return result
    low, high = compute_interval(estimate.samples)
    result = attrs.evolve(result, low=low, high=high)
    if not baseline or baseline.samples is None:
        return result
    differences = estimate.samples - baseline.samples
    low, high = compute_interval(differences)
    return attrs.evolve(result, difference_low=low, difference_high=high, p=compute_p_value(differences))
