"""Beam search, with a look-ahead for the hard rules. Greedy search is the case of one beam."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from qgkit.decoding.constraints import Constraints, RowScores
from qgkit.decoding.decoder import Decoder, DecodingState, DecodingTask, Hypothesis, TokenSelection
from qgkit.decoding.token_selection import select_top_k
from qgkit.rules.constrained_decoding.lookahead import Lookahead

# A passage with a pending constraint has at least this many beams, to share among the distances.
LOOKAHEAD_BEAM_COUNT = 8
_PROGRESS_CANDIDATES = 3  # of each row
_TRUNCATION_PENALTY = 1.0  # see `_merge_finished`
_DEFICIT_DISCOUNT = 0.98  # see `_correct_estimates`


def compute_beam_score(hypothesis: Hypothesis, length_penalty: float) -> float:
    return hypothesis.log_probability / (len(hypothesis.tokens) + 1) ** length_penalty


class _FinishedBeams(NamedTuple):
    """Each passage's N best hypotheses so far, best first."""

    histories: Tensor  # (P, N, max_tokens)
    log_probabilities: Tensor  # (P, N)
    scores: Tensor  # (P, N), as `compute_beam_score`


class _Candidates(NamedTuple):
    """Each row's C best continuations."""

    scores: Tensor  # (R, C)
    tokens: Tensor
    penalties: Tensor | None = None  # the look-ahead's costs for the token itself
    stages: Tensor | None = None  # see `Lookahead.compute_stages`


class BeamDecoder(Decoder):
    """Finds each passage's `num_return_sequences` best hypotheses. A beam lives while it could still win.

    With a look-ahead, a candidate's priority is its log-probability minus the estimated cost of satisfying
    the rules. Finished hypotheses are ranked by the model alone. `is_pruning` discards beams that seldom lead
    to the best result: those that trail under a look-ahead, and those that stall without one.
    `list_penalty` lowers the priority of a comma between required words.
    """

    def __init__(
        self,
        task: DecodingTask,
        beam_count: int,
        num_return_sequences: int = 1,
        length_penalty: float = 0.0,
        is_pruning: bool = True,
        list_penalty: float = 0.0,
    ) -> None:
        lookahead = task.constraints.lookahead if task.constraints else None
        has_costs = lookahead is not None and lookahead.costs is not None
        slot_count = max(beam_count, LOOKAHEAD_BEAM_COUNT) if has_costs else beam_count
        super().__init__(task, slot_count, reorders_slots=slot_count > 1)
        self._beam_count, self._is_pruning, self._list_penalty = beam_count, is_pruning, list_penalty
        self._num_return_sequences, self._length_penalty = num_return_sequences, length_penalty
        # In nats. Under a length penalty, a beam that trails now is likelier to win in the end.
        self._pruning_margin = math.log(slot_count) * (1.0 if length_penalty else 0.6)
        self._first_slots = self.slots[::slot_count, None]  # (P, 1)

    def get_settings(self) -> Hashable:
        return self._beam_count, self._length_penalty, self._is_pruning, self._list_penalty

    def create_buffers(self) -> tuple[Tensor, _FinishedBeams]:
        shape = (self.task.passage_count, self._num_return_sequences)
        histories = self.slots.new_full((*shape, self.task.max_tokens), self.end_id)
        finished = _FinishedBeams(histories, *torch.full((2, *shape), -torch.inf, device=self.device))
        return torch.where(self.slots % self.slots_per_passage == 0, 0.0, -torch.inf), finished

    def get_finished_hypotheses(self, state: DecodingState) -> tuple[Tensor, Tensor]:
        return state.finished.histories, state.finished.log_probabilities

    def select_tokens(self, state: DecodingState, rows: RowScores) -> TokenSelection:
        candidates, slot_count = self._compute_candidates(state, rows), self.slots_per_passage
        shape, candidates_per_slot = (self.task.passage_count, -1), candidates.scores.shape[1]

        def gather_slots(row_values: Tensor) -> Tensor:
            return row_values.index_select(0, rows.slot_rows).view(shape)

        totals = (state.log_probabilities[:, None] + candidates.scores[rows.slot_rows]).view(shape)
        tokens, estimates, is_pending = gather_slots(candidates.tokens), totals, None
        priorities = totals if candidates.penalties is None else totals - gather_slots(candidates.penalties)
        if candidates.stages is not None:
            stage_costs = self._lookahead.get_stage_costs(rows.remaining_tokens)
            stages, is_pending = gather_slots(candidates.stages), self._lookahead.is_pending[:, None]
            costs = stage_costs.gather(1, stages)
            priorities = _correct_estimates(priorities - costs, stages, stage_costs)
            if self._is_pruning:
                estimates = totals - costs
            if self._is_pruning and self._num_return_sequences == 1:
                is_trailing = priorities < priorities.amax(1, keepdim=True) - self._pruning_margin
                priorities = priorities.masked_fill(is_trailing & is_pending, -torch.inf)

        def select_beams(priorities: Tensor) -> tuple[Tensor, Tensor]:
            priorities, indices = priorities.topk(slot_count)
            is_live = priorities > -torch.inf
            if is_pending is not None:
                is_live &= is_pending | (self.slots[:slot_count] < self._beam_count)
            return totals.gather(1, indices).where(is_live, -torch.inf), indices

        # As in transformers, an ending must rank among the beams.
        is_end, (top_totals, top_indices) = tokens == self.end_id, select_beams(priorities)
        ending_totals = top_totals.where(is_end.gather(1, top_indices), -torch.inf)
        finished = self._merge_finished(state, ending_totals, top_indices // candidates_per_slot, is_pending)

        # At or below this log-probability, no continuation of any length can enter `finished`.
        floor = finished.scores[:, -1:] * self.task.max_tokens**self._length_penalty
        top_totals, indices = select_beams(priorities.masked_fill(is_end | (estimates <= floor), -torch.inf))
        parents = (self._first_slots + indices // candidates_per_slot).flatten() if slot_count > 1 else None
        return TokenSelection(parents, tokens.gather(1, indices).flatten(), top_totals.flatten(), finished)

    @property
    def _lookahead(self) -> Lookahead:
        assert self.task.constraints and self.task.constraints.lookahead
        return self.task.constraints.lookahead

    def _compute_candidates(self, state: DecodingState, rows: RowScores) -> _Candidates:
        constraints, k = self.task.constraints, self._beam_count + 1
        if constraints is None:
            return _Candidates(*select_top_k(rows.scores, k))
        lookahead, tables, best_scores = constraints.lookahead, constraints.tables, rows.scores.amax(1)
        has_costs = lookahead is not None and lookahead.costs is not None
        constraints.mask_scores(rows)
        scores, tokens = select_top_k(rows.scores, k)
        if self._is_pruning:
            is_stalled = constraints.find_stalled_rows(rows, best_scores, scores[:, 0]) & (state.position > 0)
            if has_costs:
                is_stalled &= ~self._lookahead.is_pending[rows.passages]
            scores = scores.masked_fill(is_stalled[:, None], -torch.inf)
        if lookahead is None or not has_costs:
            return _Candidates(scores, tokens)

        progress_scores, progress_tokens = self._select_progress_tokens(constraints, rows, tokens)
        scores, tokens = torch.cat([scores, progress_scores], 1), torch.cat([tokens, progress_tokens], 1)
        distances = constraints.compute_next_distances(rows, tokens).masked_fill(tokens == self.end_id, 0)
        costs = lookahead.get_costs(rows.passages[:, None], distances, rows.remaining_tokens)
        penalties = lookahead.compute_sentence_end_costs(tokens, costs)
        if self._list_penalty:
            penalties += self._list_penalty * lookahead.find_list_separators(
                tables, rows.previous_rule_state, rows.rule_state, tokens, costs
            )
        return _Candidates(scores, tokens, penalties, lookahead.compute_stages(tokens, distances))

    def _select_progress_tokens(
        self, constraints: Constraints, rows: RowScores, selected: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each row's best tokens, beside `selected`, that reach a later stage, however improbable."""
        is_progress = constraints.compute_mask(rows, progress_only=True)
        is_accepted = constraints.tables.get_distance(rows.rule_state) == 0
        ids = self._lookahead.proxy_model.sentence_end_ids
        is_progress[:, ids] |= is_accepted[:, None]
        is_progress.scatter_(1, selected, False)
        scores, tokens = select_top_k(
            rows.scores.masked_fill_(~is_progress, -torch.inf), _PROGRESS_CANDIDATES
        )
        return scores.where(self._lookahead.is_pending[rows.passages, None], -torch.inf), tokens

    def _merge_finished(
        self, state: DecodingState, totals: Tensor, beams: Tensor, is_pending: Tensor | None
    ) -> _FinishedBeams:
        """Merge `beams` (P, slots), ended with log-probabilities `totals`, into `state.finished`."""
        scores = totals / (state.position + 1) ** self._length_penalty if self._length_penalty else totals
        if is_pending is not None and self._length_penalty:
            # A length penalty spreads the cost of a forced end over every token, so it would often win.
            scores = scores - _TRUNCATION_PENALTY * (
                is_pending & (state.position + 1 == self.task.max_tokens)
            )
        ended = _FinishedBeams(state.history[self._first_slots + beams], totals, scores)
        merged = _FinishedBeams(*(torch.cat(pair, 1) for pair in zip(state.finished, ended, strict=True)))
        best = merged.scores.topk(self._num_return_sequences).indices
        passages = self.slots[: len(best), None]
        return _FinishedBeams(*(buffer[passages, best] for buffer in merged))


def _correct_estimates(priorities: Tensor, stages: Tensor, stage_costs: Tensor) -> Tensor:
    """Return `priorities` (P, C) with the costs (P, stages) adjusted to what the model itself has charged.

    The proxy model does not know the context, and a required word can cost 1 nat or 20. The best evidence is
    how far the best candidate of a stage trails the best of all, so most of that deficit is forgiven. No cost
    becomes negative: a stage that is further from acceptance gets back at most the estimate.
    """
    leaders = torch.full_like(stage_costs, -torch.inf).scatter_reduce_(1, stages, priorities, "amax")
    best, best_stage = leaders.max(1, keepdim=True)
    savings = stage_costs.gather(1, best_stage) - stage_costs
    limits = (-savings).masked_fill(savings > 0, torch.inf)
    # A stage with no live candidate has an infinite deficit. -inf plus that is NaN, which `topk` prefers.
    corrections = torch.fmin((best - leaders) * _DEFICIT_DISCOUNT, limits).masked_fill(leaders.isneginf(), 0)
    return priorities + corrections.gather(1, stages)
