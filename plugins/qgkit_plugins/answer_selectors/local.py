"""The default answer selector: a ranking cascade of pretrained models, run on this machine."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qgkit.api import QgkitError
from qgkit.api.answer_selectors import AnswerCandidate, AnswerQuery
from qgkit_plugins.answer_selectors import LocalSelectorOptions
from qgkit_plugins.answer_selectors.cascade import (
    RERANKING_STAGES,
    Shortlist,
    add_stage_feature,
    compute_retrieval_features,
    find_distinct_rows,
    load_weights,
)

# The softmax probability of a second candidate, relative to the best, at which both are quoted.
_MIN_LIKELIHOOD_RATIOS = {"standard": 0.5, "team": 0.2, "other": 0.2}

logger = logging.getLogger("qgkit.answer_selectors")


class LocalSelector:
    def __init__(self, options: LocalSelectorOptions, weights: Mapping[str, Any] | None = None) -> None:
        stage_names = list(RERANKING_STAGES)
        self._stage_names = stage_names[: stage_names.index(options.size) + 1]
        self._weights = weights or load_weights()

    def select_answers(
        self, queries: Sequence[AnswerQuery], candidates: Sequence[AnswerCandidate]
    ) -> list[dict[int, float]]:
        return [self._score_candidates(query, candidates) for query in queries]

    def get_threshold(self, query: AnswerQuery) -> float:
        return self._get_weights(query, self._list_stage_names(query)[-1])["threshold"]

    def _list_stage_names(self, query: AnswerQuery) -> list[str]:
        """The slow judge runs only for the team's questions, whose candidates nothing else has filtered."""
        return [name for name in self._stage_names if name != "large" or query.kind == "team"]

    def _get_weights(self, query: AnswerQuery, stage_name: str) -> Mapping[str, Any]:
        return self._weights["standard" if query.kind == "standard" else "free_form"][stage_name]

    def _score_candidates(
        self, query: AnswerQuery, candidates: Sequence[AnswerCandidate]
    ) -> dict[int, float]:
        weights = self._get_weights(query, "retrieval")
        shortlist = compute_retrieval_features(query, candidates).sort_by_score(weights["ranking"])
        runners_up: list[int] = []
        for position, name in enumerate(self._list_stage_names(query)):
            try:
                shortlist = add_stage_feature(RERANKING_STAGES[name], query.question, candidates, shortlist)
            except QgkitError as error:
                # Each stage has its own calibration, so an offline machine can stop at the last cached model.
                if not position:
                    raise
                self._stage_names = self._stage_names[:position]
                logger.warning("%s\nUsing size=%s, which is less accurate.", error, self._stage_names[-1])
                break
            weights = self._get_weights(query, name)
            shortlist = shortlist.sort_by_score(weights["ranking"])
            runners_up = [*shortlist.indices.tolist(), *runners_up]
        *coefficients, intercept = weights["calibration"]
        probabilities = 1 / (1 + np.exp(-(shortlist.features @ coefficients + intercept)))
        rows = select_rows_within_margin(query, candidates, shortlist, weights["ranking"])
        scored = {
            int(shortlist.indices[row]): float(min(probabilities[row], probabilities[0])) for row in rows
        }
        return scored | {index: 0.0 for index in runners_up if index not in scored}


def select_rows_within_margin(
    query: AnswerQuery,
    candidates: Sequence[AnswerCandidate],
    shortlist: Shortlist,
    ranking_weights: Sequence[float],
) -> list[int]:
    """Return the best row, and the next one with a distinct quotation if its ranking score is close."""
    scores = shortlist.features @ ranking_weights
    distinct_rows = find_distinct_rows(candidates, shortlist)[:2]
    return [
        row for row in distinct_rows if np.exp(scores[row] - scores[0]) >= _MIN_LIKELIHOOD_RATIOS[query.kind]
    ]
