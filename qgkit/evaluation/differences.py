"""Finds the examples on which two runs' questions differ most."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from statistics import fmean
from typing import NamedTuple

from rapidfuzz.distance import Indel

from qgkit.data.passages import Passage
from qgkit.evaluation.run_scorer import ScoredRun


class ScoredQuestion(NamedTuple):
    question: str  # empty if the run generated none
    scores: dict[str, float]


class QuestionDifference(NamedTuple):
    passage: Passage
    outputs: dict[str, ScoredQuestion]  # by run name, the baseline first


def find_differences(runs: Mapping[str, ScoredRun], count: int) -> list[QuestionDifference]:
    """Alternate between the largest gains of the second of two `runs` and its largest losses.

    The gain is the mean difference of the main scores. Ties go to the questions that share fewest words.
    """
    first_run, second_run = runs.values()
    signs, pairs = first_run.statistics.signs, []
    for passage, first, second in _iterate_pairs(first_run, second_run):
        if first.question != second.question:
            names = first.scores.keys() & second.scores.keys()
            gain = fmean(
                [signs[name] * (second.scores[name] - first.scores[name]) for name in sorted(names)] or [0]
            )
            distance = Indel.normalized_distance(first.question.split(), second.question.split())
            difference = QuestionDifference(passage, dict(zip(runs, (first, second), strict=True)))
            pairs.append(((abs(gain), distance), gain >= 0, difference))
    gains: list[QuestionDifference] = []
    losses: list[QuestionDifference] = []
    seen: set[object] = set()
    for _, is_gain, difference in sorted(pairs, key=lambda item: item[0], reverse=True):
        # Each passage and each pair of questions is shown once.
        keys = {difference.passage.text, tuple(output.question for output in difference.outputs.values())}
        if seen.isdisjoint(keys):
            seen |= keys
            (gains if is_gain else losses).append(difference)
    return list(filter(None, chain.from_iterable(zip_longest(gains, losses))))[:count]


def _iterate_pairs(
    first_run: ScoredRun, second_run: ScoredRun
) -> Iterator[tuple[Passage, ScoredQuestion, ScoredQuestion]]:
    """Pair the examples that have the same passage, and agree on the fields that both runs use."""
    first_outputs = defaultdict(list)
    for passage, output in _iterate_outputs(first_run):
        first_outputs[passage.text].append((passage, output))
    for passage, second in _iterate_outputs(second_run):
        for other, first in first_outputs[passage.text]:
            if all(other.fields.get(name, value) == value for name, value in passage.fields.items()):
                yield max(passage, other, key=lambda item: len(item.fields)), first, second


def _iterate_outputs(run: ScoredRun) -> Iterator[tuple[Passage, ScoredQuestion]]:
    for prediction, scores in zip(run.predictions, run.statistics.compute_case_scores(), strict=True):
        question = prediction.questions[0].text if prediction.questions else ""
        yield prediction.passage, ScoredQuestion(question, scores)
