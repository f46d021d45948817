"""Ancestral sampling, with importance weights for the hard rules."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qgkit.decoding.constraints import Constraints, RowScores
from qgkit.decoding.decoder import Decoder, DecodingState, DecodingTask, TokenSelection
from qgkit.decoding.token_selection import sample_tokens, select_top_k, truncate_to_nucleus
from qgkit.devices import copy_to_device
from qgkit.rules.constrained_decoding.lookahead import OPEN_WORD_CANDIDATES


class Samples(NamedTuple):
    """K samples for each of P passages. A sample that failed has a log-probability and log-weight of -inf."""

    tokens: Tensor  # (P, K, max_tokens): as `Hypothesis.tokens`, padded with the end token
    log_probabilities: Tensor  # (P, K): log p, under the model alone
    log_proposals: Tensor  # (P, K): log q, the probability of drawing the sample
    log_weights: Tensor  # (P, K): log p - log q, which is Σ log Zₜ without a look-ahead


class _SampleTotals(NamedTuple):
    log_probabilities: Tensor  # (B,): -inf until the sample ends
    log_proposals: Tensor
    log_weights: Tensor


class SamplingDecoder(Decoder):
    """Draws `sample_count` samples for each passage, under the token mask.

    The mean weight is an unbiased estimate of the probability that the model satisfies the rules and ends
    within `max_tokens`. The weighted samples converge to the distribution that rejection sampling gives.
    `temperature` and `top_p` change that distribution, and the weights do not undo them.

    A passage's random numbers come from its own seed, so they do not depend on the rest of the batch.
    """

    def __init__(
        self,
        task: DecodingTask,
        sample_count: int,
        seeds: Sequence[int],
        temperature: float = 1.0,
        top_p: float = 1.0,
        drops_stalled: bool = False,
    ) -> None:
        super().__init__(task, sample_count, reorders_slots=False)
        self._temperature, self._top_p, self._drops_stalled = temperature, top_p, drops_stalled
        shape = (sample_count, task.max_tokens, 2)
        uniform = np.concatenate([np.random.default_rng(seed).random(shape, np.float32) for seed in seeds])
        self.random_numbers = copy_to_device(uniform, self.device)

    def get_settings(self) -> Hashable:
        return self._temperature, self._top_p, self._drops_stalled

    def draw_samples(self) -> Samples:
        state, shape = self.run_steps(), (self.task.passage_count, self.slots_per_passage)
        log_probabilities, *totals = (total.view(shape) for total in state.finished)
        totals = [total.masked_fill(log_probabilities.isneginf(), -torch.inf) for total in totals]
        # A later batch may overwrite the state.
        return Samples(state.history.unflatten(0, shape).clone(), log_probabilities.clone(), *totals)

    def create_buffers(self) -> tuple[Tensor, _SampleTotals]:
        log_probabilities, *totals = (torch.zeros(len(self.slots), device=self.device) for _ in range(3))
        return log_probabilities, _SampleTotals(log_probabilities - torch.inf, *totals)

    def get_finished_hypotheses(self, state: DecodingState) -> tuple[Tensor, Tensor]:
        shape = (self.task.passage_count, self.slots_per_passage)
        return state.history.unflatten(0, shape), state.finished.log_probabilities.view(shape)

    def select_tokens(self, state: DecodingState, rows: RowScores) -> TokenSelection:
        totals, scores, slot_rows = state.log_probabilities, rows.scores, rows.slot_rows
        target = scores
        if self._temperature != 1:
            target = (scores / self._temperature).log_softmax(-1) + scores.logsumexp(-1, keepdim=True)
        biased = target
        if constraints := self.task.constraints:
            best_scores = target.amax(1) if self._drops_stalled else None
            constraints.mask_scores(rows := rows._replace(scores=target))
            if best_scores is not None:
                is_stalled = constraints.find_stalled_rows(rows, best_scores, target.amax(1))
                totals = totals.masked_fill(is_stalled[slot_rows] & (state.position > 0), -torch.inf)
            biased = _apply_lookahead(constraints, rows)
        proposal = biased.softmax(-1)
        nucleus = truncate_to_nucleus(proposal, self._top_p) if self._top_p < 1 else proposal

        uniform = self.random_numbers.index_select(1, state.position)[:, 0]
        tokens = torch.zeros_like(self.slots)
        tokens[rows.live_slots] = sample_tokens(nucleus, slot_rows[rows.live_slots], uniform[rows.live_slots])
        # A row with no allowed token has NaN probabilities.
        log_proposal = nucleus[slot_rows, tokens].log()
        is_live = (totals > -torch.inf) & (log_proposal > -torch.inf)
        log_weight = target[slot_rows, tokens] - proposal[slot_rows, tokens].log()
        totals = torch.where(is_live, totals + scores[slot_rows, tokens], -torch.inf)
        is_end, previous = tokens == self.end_id, state.finished
        finished = _SampleTotals(
            torch.where(is_end & is_live, totals, previous.log_probabilities),
            previous.log_proposals + log_proposal.where(is_live, 0.0),
            previous.log_weights + log_weight.where(is_live, 0.0),
        )
        return TokenSelection(None, tokens, totals.masked_fill(is_end, -torch.inf), finished)


def _apply_lookahead(constraints: Constraints, rows: RowScores) -> Tensor:
    """Return the masked `rows.scores` minus the estimated cost of satisfying the rules after each token."""
    if (lookahead := constraints.lookahead) is None:
        return rows.scores
    scores, tables = rows.scores, constraints.tables
    if lookahead.costs is not None:
        is_progress = constraints.compute_mask(rows, progress_only=True)
        scores = lookahead.add_progress_biases(
            scores, is_progress, rows.passages, tables.get_distance(rows.rule_state), rows.remaining_tokens
        )
    if lookahead.proxy_model.space_id is None:
        return scores
    tokens = select_top_k(scores, OPEN_WORD_CANDIDATES)[1]
    return scores.scatter_add(1, tokens, -lookahead.compute_open_word_costs(tables, rows.rule_state, tokens))
