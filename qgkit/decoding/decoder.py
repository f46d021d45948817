"""The tensor-only decoding step that beam search and sampling share, and the loop that runs it.

Each of P passages has K slots, B = P × K in all. A slot holds one partial question, and is dead when its
log-probability is -inf. The model computes R rows. With static shapes, a row is a slot, and a GPU replays
the step as a CUDA graph. Otherwise dead slots have no row, and slots with equal prefixes share one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import attrs
import torch
from torch import Tensor

from qgkit.api.models import Seq2Seq
from qgkit.api.vocabulary import TokenTable
from qgkit.cuda_graphs import GraphRunner
from qgkit.decoding.constraints import Constraints, RowScores
from qgkit.decoding.graph_cache import get_step_graph
from qgkit.decoding.token_selection import compute_blocked_log_softmax
from qgkit.devices import copy_to_device

# Testing for completion waits for the device.
_GRAPH_STEPS_PER_CHECK = 4


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...]  # without the end token; -1 - n stands for a copy of source word n
    log_probability: float  # of the tokens and the end token, under the model alone


class DecodingState(NamedTuple):
    model_state: Any
    parent_rows: Tensor  # (B,): the model row that each slot continues
    last_tokens: Tensor  # (B,): not yet fed to the model
    history: Tensor  # (B, max_tokens): as `Hypothesis.tokens`, padded with the end token
    log_probabilities: Tensor  # (B,)
    rule_state: Any  # (B, ...): before the last token; None without hard rules
    rule_tokens: Tensor  # (B,): `last_tokens`, with each copied word resolved
    position: Tensor  # (1,): the number of tokens generated
    finished: Any  # the subclass's buffers for finished hypotheses


class TokenSelection(NamedTuple):
    parent_slots: Tensor | None  # (B,), or None if every slot continues itself
    tokens: Tensor  # (B,)
    log_probabilities: Tensor  # (B,): -inf for a slot that has finished
    finished: Any


@attrs.frozen
class DecodingTask:
    """One batch of passages to decode."""

    model: Seq2Seq
    encoded: Any  # the model's state, with one row for each passage
    passage_count: int
    max_tokens: int
    constraints: Constraints | None = None
    graph_runner: GraphRunner | None = None  # None for dynamic shapes
    padding_count: int = 0  # how many of the last passages only fill a shape, and are not decoded


class Decoder(ABC):
    random_numbers: Any = None  # the step's only input that differs between batches, beside the rules

    def __init__(self, task: DecodingTask, slots_per_passage: int, reorders_slots: bool) -> None:
        self.task, self.slots_per_passage, self._reorders_slots = task, slots_per_passage, reorders_slots
        # A cached graph's decoder has no runner, so that it does not keep its own cache alive.
        self._has_static_shapes = task.graph_runner is not None
        self._codec = task.model.vocabulary.questions
        self.device, self.end_id = next(task.model.parameters()).device, self._codec.table.end_id
        self.slots = torch.arange(task.passage_count * slots_per_passage, device=self.device)
        self._slot_passages = self.slots // slots_per_passage
        end_ids = self._codec.table.end_ids
        self._end_ids = copy_to_device(end_ids, self.device) if len(end_ids) > 1 else None

    @abstractmethod
    def get_settings(self) -> Hashable:
        """Return the Python values that `select_tokens` reads, and that a CUDA graph therefore freezes."""

    @abstractmethod
    def create_buffers(self) -> tuple[Tensor, Any]:
        """Return the initial `log_probabilities` and `finished` of the state."""

    @abstractmethod
    def select_tokens(self, state: DecodingState, rows: RowScores) -> TokenSelection: ...

    @abstractmethod
    def get_finished_hypotheses(self, state: DecodingState) -> tuple[Tensor, Tensor]:
        """Return the histories (P, N, max_tokens) and log-probabilities (P, N) of the finished hypotheses."""

    def decode(self) -> list[list[Hypothesis]]:
        """Return each passage's hypotheses."""
        state = self.run_steps()
        histories, log_probabilities = self.get_finished_hypotheses(state)
        return [
            [hypothesis for hypothesis in passage if hypothesis.log_probability > -torch.inf]
            for passage in self.list_hypotheses(histories, log_probabilities)
        ]

    def list_hypotheses(self, histories: Tensor, log_probabilities: Tensor) -> list[list[Hypothesis]]:
        """Copy `histories` (P, N, max_tokens) and `log_probabilities` (P, N) to the host."""
        lengths = (histories != self.end_id).sum(-1)
        columns = histories[..., : int(lengths.max())].tolist(), lengths.tolist(), log_probabilities.tolist()
        return [
            [Hypothesis(tuple(tokens[:length]), total) for tokens, length, total in zip(*row, strict=True)]
            for row in zip(*columns, strict=True)
        ]

    def run_steps(self) -> DecodingState:
        """Return the state in which every slot has finished."""
        # The first step also initializes the CUDA libraries, which cannot happen during a capture.
        state, replay = self._capture_step(self.step(self.create_state()))
        for length in range(1, self.task.max_tokens):
            if not (replay and length % _GRAPH_STEPS_PER_CHECK) and state.log_probabilities.isneginf().all():
                break
            if replay:
                replay()
            else:
                state = self.step(state)
        return state

    def _capture_step(self, state: DecodingState) -> tuple[DecodingState, Callable[[], None] | None]:
        task, constraints = self.task, self.task.constraints
        if task.graph_runner is None:
            return state, None

        def create_step(inputs: tuple[Constraints | None, Any]) -> Callable[[DecodingState], DecodingState]:
            decoder = copy(self)
            decoder.task = attrs.evolve(task, encoded=None, constraints=inputs[0], graph_runner=None)
            decoder.random_numbers = inputs[1]
            return decoder.step

        addresses = tuple(parameter.data_ptr() for parameter in task.model.parameters())
        key = (
            type(self),
            self.get_settings(),
            id(task.model),
            addresses,
            torch.is_autocast_enabled(self.device.type),
        )
        inputs = constraints and attrs.evolve(constraints, reasons=[]), self.random_numbers
        return get_step_graph(task.graph_runner, key, create_step, inputs, state)

    def create_state(self) -> DecodingState:
        task, (*forced_ids, last_start_id) = self.task, self._codec.start_ids
        model_state, rows, parent_rows = task.encoded, self.slots[: task.passage_count], self._slot_passages
        if task.graph_runner:
            capacity = len(forced_ids) + task.max_tokens
            model_state = task.model.allocate_state(model_state, self.slots_per_passage, capacity)
            rows = parent_rows = self.slots
        for token in forced_ids:
            model_state = task.model.step(model_state, torch.full_like(rows, token))[1]
        log_probabilities, finished = self.create_buffers()
        log_probabilities[(task.passage_count - task.padding_count) * self.slots_per_passage :] = -torch.inf
        return DecodingState(
            model_state,
            parent_rows,
            torch.full_like(self.slots, last_start_id),
            self.slots.new_full((len(self.slots), task.max_tokens), self.end_id),
            log_probabilities,
            task.constraints.tables.create_state(self._slot_passages) if task.constraints else None,
            torch.zeros_like(self.slots),
            self.slots.new_zeros(1),
            finished,
        )

    def step(self, state: DecodingState) -> DecodingState:
        """Generate one token in every slot."""
        model, constraints = self.task.model, self.task.constraints
        model_state, slot_rows, row_slots, live_slots = self._select_rows(state)
        logits, model_state = model.step(model_state, state.last_tokens[row_slots])
        attended = model.attended(model_state)

        scores = compute_blocked_log_softmax(logits)
        if self._end_ids is not None:
            scores[:, self.end_id] = scores.index_select(1, self._end_ids).logsumexp(1)
        copy_token: Any = None if attended is None else self._codec.unknown_id
        # An attribute, because a cached graph can outlive the entry in the function's cache.
        self._biases = _build_position_biases(self._codec.table, copy_token, scores.shape[1], self.device)
        remaining_tokens = self.task.max_tokens - 1 - state.position
        scores += self._biases.index_select(0, (state.position > 0).long() + (remaining_tokens == 0))
        passages, rule_state, previous, copy_ids = self._slot_passages[row_slots], None, None, None
        if constraints:
            # As the model does, the rules read a token at the start of the next step, once for each row.
            previous = state.rule_state[row_slots]
            advanced = constraints.tables.advance_state(previous, state.rule_tokens[row_slots])
            rule_state = torch.where(state.position > 0, advanced, previous)
            copy_ids = constraints.get_copy_ids(passages, attended)
        rows = RowScores(
            scores, slot_rows, live_slots, passages, rule_state, previous, copy_ids, remaining_tokens[0]
        )

        parent_slots, tokens, log_probabilities, finished = self.select_tokens(state, rows)
        parent_rows = slot_rows.clone() if parent_slots is None else slot_rows[parent_slots]
        tokens = recorded = tokens.masked_fill(log_probabilities.isneginf(), self.end_id)
        if attended is not None:
            recorded = torch.where(tokens.eq(copy_token), -1 - attended[parent_rows], tokens)
        history = state.history if parent_slots is None else state.history[parent_slots]
        history.index_copy_(1, state.position, recorded[:, None])
        return DecodingState(
            model_state,
            parent_rows,
            tokens,
            history,
            log_probabilities,
            None if rule_state is None else rule_state[parent_rows],
            constraints.resolve_copies(rows, parent_rows, tokens) if constraints else state.rule_tokens,
            state.position + 1,
            finished,
        )

    def _select_rows(self, state: DecodingState) -> tuple[Any, Tensor, Any, Any]:
        """Return the model state to continue, each slot's row, a slot for each row, and the live slots."""
        model, model_state = self.task.model, state.model_state
        if self._has_static_shapes:
            if self._reorders_slots:
                model_state = model.select(model_state, state.parent_rows)
            return model_state, self.slots, slice(None), slice(None)
        live_slots = (state.log_probabilities > -torch.inf).nonzero()[:, 0]
        keys = state.parent_rows << 32 | state.last_tokens
        distinct_keys, live_rows = keys[live_slots].unique(return_inverse=True)
        slot_rows = torch.zeros_like(self.slots).index_copy_(0, live_slots, live_rows)
        row_slots = torch.empty_like(distinct_keys).index_copy_(0, live_rows, live_slots)
        return model.select(model_state, distinct_keys >> 32), slot_rows, row_slots, live_slots


@lru_cache(maxsize=8)
def _build_position_biases(
    table: TokenTable, copy_token: int | None, width: int, device: torch.device
) -> Tensor:
    """Return score offsets (3, width) for the first position, a middle one and the last.

    Tokens with no text are suppressed. The end token cannot come first, and must come last.
    """
    biases = torch.full((3, width), -torch.inf, device="cpu")
    biases[:2, [token for token, text in enumerate(table.texts) if text or token == copy_token]] = 0
    biases[1:, table.end_id] = 0
    return biases.to(device)
