"""The controls, which ignore the passage or the row's fields, and the warnings based on them."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from statistics import fmean

import numpy as np

from qgkit.api.metrics import enumerate_ngrams
from qgkit.evaluation.bootstrap import compute_p_value, resample_scores
from qgkit.evaluation.cases import ScoringCase
from qgkit.evaluation.scorer import MetricScorer
from qgkit.evaluation.system_statistics import SystemStatistics

# The metrics score at most this many candidates per n-gram order, against this many references.
CANDIDATES_PER_ORDER, MAX_REFERENCES = 4, 600
_SIGNIFICANCE_LEVEL = 0.05


def select_constant_question(scorer: MetricScorer, train: Sequence[str], valid: Sequence[str]) -> str:
    """Return the training question with the best mean main score on the validation questions.

    Metrics that read passages are too slow to take part. If there is no other, n-gram overlap decides.
    """
    normalized_train, normalized_valid = (list(map(scorer.normalize, texts)) for texts in (train, valid))
    candidates = _prefilter_candidates(normalized_train, normalized_valid)
    originals = dict(zip(normalized_train[::-1], train[::-1], strict=True))
    if len(set(normalized_valid)) > MAX_REFERENCES:
        valid = random.Random(0).sample(valid, MAX_REFERENCES)
    metric_names = [name for name in scorer.signatures if name not in scorer.row_metrics]

    def compute_mean_score(candidate: str) -> float:
        if not metric_names:
            return sum(candidates[candidate])
        case = ScoringCase("", (originals[candidate],), tuple(valid))
        statistics = scorer.compute_statistics([case], "row", metric_names)
        scores = statistics.compute_scores(main_only=True)
        return fmean(statistics.signs[name] * score for name, score in scores.items())

    return originals[max(candidates, key=compute_mean_score)]


def _prefilter_candidates(train: Sequence[str], valid: Sequence[str]) -> dict[str, list[float]]:
    """Return the questions with the highest n-gram overlap with `valid`, and each order's overlap."""
    row_counts: Counter[tuple[tuple[str, ...], int]] = Counter()
    for reference, row_count in Counter(valid).items():
        row_counts.update(dict.fromkeys(enumerate_ngrams(reference), row_count))
    mean_length = fmean(len(reference.split()) for reference in valid)
    overlaps = {}
    for question in dict.fromkeys(train):
        matches = [0] * 4
        for ngram in enumerate_ngrams(question) & row_counts.keys():
            matches[len(ngram[0]) - 1] += row_counts[ngram]
        overlaps[question] = [count / (len(question.split()) + mean_length + 1) for count in matches]
    best = (
        heapq.nlargest(CANDIDATES_PER_ORDER, overlaps, key=lambda text: overlaps[text][order])
        for order in range(4)
    )
    return {question: overlaps[question] for question in sorted(set().union(*best))}


def shuffle_questions(cases: Sequence[ScoringCase]) -> list[ScoringCase]:
    """Give each case the questions of a case that has another passage."""
    groups = _group_by_passage(cases)
    order = [index for group in random.Random(0).sample(groups, len(groups)) for index in group]
    # Rotating by the size of the largest group moves every question out of its group.
    shift = max(map(len, groups))
    donors = dict(zip(order, order[shift:] + order[:shift], strict=True))
    if len(order) > shift > len(order) / 2:
        # No permutation can, since one passage has most of the cases. It reuses the others' questions.
        largest = max(groups, key=len)
        donors.update(zip(largest, cycle(sorted({*order} - {*largest}))))
    return _assign_questions(cases, donors)


def swap_questions(cases: Sequence[ScoringCase]) -> list[ScoringCase] | None:
    """Give each case the questions of another with the same passage.

    Return None if most cases have no such other case, since the control would then repeat the run.
    """
    groups = _group_by_passage(cases)
    if sum(len(group) == 1 for group in groups) > len(cases) / 2:
        return None
    generator = random.Random(0)
    donors: dict[int, int] = {}
    for group in groups:
        order = generator.sample(group, len(group))
        donors |= dict(zip(order, order[1:] + order[:1], strict=True))
    return _assign_questions(cases, donors)


def _group_by_passage(cases: Sequence[ScoringCase]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[case.passage].append(index)
    return list(groups.values())


def _assign_questions(cases: Sequence[ScoringCase], donors: Mapping[int, int]) -> list[ScoringCase]:
    return [case._replace(questions=cases[donors[index]].questions) for index, case in enumerate(cases)]


def compare_with_controls(
    statistics: SystemStatistics, controls: Mapping[str, SystemStatistics], distinct_count: int
) -> Iterator[str]:
    """Yield a warning for each way in which the run fails to outperform its controls."""
    passage_count = statistics.passage_count
    if passage_count == 1:
        yield "One passage cannot show whether the model reads its input. Score more passages."
    elif distinct_count == 1:
        yield "The model ignores its input: every passage got the same output."
    elif not _is_significantly_better(statistics, controls["shuffled"]):
        yield (
            f"As far as these {passage_count:,} passages show, the model ignores its input: its questions "
            "fit their own passages no better, beyond chance, than they fit the wrong ones."
        )
    elif "swapped" in controls and not _is_significantly_better(statistics, controls["swapped"]):
        yield (
            f"As far as these {passage_count:,} passages show, the model ignores the rows' fields: its "
            "questions fit their own rows no better, beyond chance, than other rows of the same passage."
        )
    scores = statistics.compute_scores(main_only=True)
    for name, control in controls.items():
        unbeaten_scores = [
            f"{score} ({scores[score]:.2f} against {control_score:.2f})"
            for score, control_score in control.compute_scores(main_only=True).items()
            if not beats_control(scores[score], control_score, statistics.signs[score])
        ]
        if unbeaten_scores:
            yield f"The run does not beat the {name} control on {', '.join(unbeaten_scores)}."


def beats_control(score: float, control_score: float, sign: int) -> bool:
    return round(sign * (score - control_score), 9) > 0


def _is_significantly_better(statistics: SystemStatistics, control: SystemStatistics) -> bool:
    """Test the mean of the main scores. Without a metric, there is no evidence against the run."""
    samples, control_samples = (resample_scores(system, main_only=True) for system in (statistics, control))
    if not samples:
        return True
    signed = [statistics.signs[name] * (samples[name] - control_samples[name]) for name in samples]
    differences = np.mean(signed, axis=0)
    return bool(np.nanmean(differences) > 0) and compute_p_value(differences) < _SIGNIFICANCE_LEVEL
