"""From each passage's candidates to its questions: best first, and one for each meaning."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import batched

import attrs
import numpy as np

from qgkit.data.passages import Question
from qgkit.decoding.mbr import ReferenceDistribution
from qgkit.decoding.meanings import MeaningIndex
from qgkit.decoding.options import DecodeOptions
from qgkit.fields import RowLike
lazy from qgkit.api.answerability import AnswerabilityScorer

# MBR discounts a candidate whose probability is below this fraction of the highest.
_PLAUSIBILITY_THRESHOLD = 0.1
_BLOCK_SIZE = 256  # texts that are compared with the training set at once
_MIN_JUDGED_CANDIDATES = 16  # the answerability judge is slow, so it sees only the most probable ones


@attrs.frozen
class Candidates:
    """Distinct questions, scored by their probability. Samples are in the order drawn."""

    questions: list[Question] = attrs.field(factory=list)
    reason: str | None = None  # why the hard rules cannot be satisfied
    truncated: set[str] = attrs.field(factory=set)  # the texts that reached `max_tokens`
    is_source_unknown: bool = False


@attrs.frozen(slots=False)
class Ranker:
    meanings: MeaningIndex
    question_counts: Mapping[str, float]  # the most frequent training questions

    def rank_candidates(
        self,
        batch: Sequence[Sequence[Question]],
        options: DecodeOptions,
        rows: Sequence[RowLike] = (),
        is_valid: Callable[[str, RowLike], bool] | None = None,
    ) -> list[list[Question]]:
        """Return at most `options.count` questions for each list of candidates in `batch`, one list a row."""
        is_mbr = options.strategy == "mbr"
        texts = list(dict.fromkeys(candidate.text for candidates in batch for candidate in candidates))
        # What does not depend on the passage is computed once for each distinct text.
        meanings: dict[str, str] = {}
        if options.count > 1 or (is_mbr and options.utility == "meaning"):
            meanings = dict(zip(texts, self.meanings.classify(texts), strict=True))
        is_by_overlap = is_mbr and options.utility not in ("meaning", "answerability")
        specificities = self._compute_specificities(texts, options) if is_by_overlap else {}
        results = []
        for index, candidates in enumerate(batch):
            ranked = candidates if options.strategy == "sample" else _sort_by_score(candidates)
            if is_mbr and ranked:
                # The sorts are stable, so a tie in utility goes to the more probable wording.
                weights = {candidate.text: max(candidate.score, 1e-300) for candidate in ranked}
                if options.utility == "meaning":
                    ranked = _sort_by_score(_score_meanings(weights, meanings))
                elif options.utility == "answerability":
                    ranked = _sort_by_score(self._score_answerability(weights, rows[index], options))
                else:
                    ranked = _sort_by_score(_score_overlap(weights, specificities, options))
            distinct: dict[str, Question] = {}
            for question in ranked:
                meaning = meanings.get(question.text, question.text)
                if meaning not in distinct and (is_valid is None or is_valid(question.text, rows[index])):
                    distinct[meaning] = question
                    if len(distinct) == options.count:
                        break
            results.append(_sort_by_score(distinct.values()))
        return results

    def _compute_specificities(self, texts: Sequence[str], options: DecodeOptions) -> dict[str, float]:
        """Overlap alone favours a generic question, so low overlap with the training set is rewarded."""
        specificities: dict[str, float] = {}
        for block in (
            batched(texts, _BLOCK_SIZE, strict=False) if options.specificity and self.question_counts else ()
        ):
            specificities.update(
                zip(block, 1 - self._prior.compute_expected_utility(block, options), strict=True)
            )
        return specificities

    def _score_answerability(
        self, weights: Mapping[str, float], row: RowLike, options: DecodeOptions
    ) -> Iterable[Question]:
        texts = list(weights)[: max(_MIN_JUDGED_CANDIDATES, 4 * options.count)]
        # The judge does not see grammar, and the model does.
        plausibility = _compute_plausibility(np.array([weights[text] for text in texts]))
        return map(
            Question, texts, (plausibility * self._judge.score_questions(row, texts)).tolist(), strict=True
        )

    @cached_property
    def _judge(self) -> AnswerabilityScorer:
        return AnswerabilityScorer()

    @cached_property
    def _prior(self) -> ReferenceDistribution:
        return ReferenceDistribution(self.question_counts)


def _score_overlap(
    weights: Mapping[str, float], specificities: Mapping[str, float], options: DecodeOptions
) -> Iterable[Question]:
    texts, probabilities = list(weights), np.array(list(weights.values()))
    utility = ReferenceDistribution(weights).compute_expected_utility(texts, options)
    if specificities:
        specificity = np.array([specificities[text] for text in texts])
        utility = (utility + options.specificity * specificity) / (1 + options.specificity)
    # A garbled mixture of two good questions overlaps with both, but the model finds it improbable.
    utility *= _compute_plausibility(probabilities)
    return map(Question, texts, utility.clip(0, 1).tolist(), strict=True)


def _compute_plausibility(probabilities: np.ndarray) -> np.ndarray:
    return (probabilities / (_PLAUSIBILITY_THRESHOLD * probabilities.max())).clip(max=1)


def _score_meanings(weights: Mapping[str, float], meanings: Mapping[str, str]) -> Iterable[Question]:
    mass: dict[str, float] = defaultdict(float)
    total = sum(weights.values())
    for text, weight in weights.items():
        mass[meanings[text]] += weight / total
    return (Question(text, min(mass[meanings[text]], 1.0)) for text in weights)


def _sort_by_score(questions: Iterable[Question]) -> list[Question]:
    return sorted(questions, key=lambda question: -question.score)
