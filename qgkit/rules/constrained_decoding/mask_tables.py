"""Hard rules as tensors. No method copies a value to or from the host, or has a data-dependent shape.

A token takes the token graph to a new state and emits letters, which advance the DFA. The graph's transition
function is a dense table over token classes, plus sparse signed entries that correct it for single tokens.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from qgkit.rules.automata.product_automaton import UNREACHABLE
from qgkit.rules.constrained_decoding.no_repeat_tables import NoRepeatTables

AUTOMATON_COLUMNS = 8  # the fields of `_AutomatonState`. A no-repeat rule's state follows them.
PENDING_SHIFT = 32  # a DFA state has the bitmask of its pending requirements above this bit
_MAX_TOKEN_ENTRIES = 4  # of one token in one row: a passage's exception and its parent's, new and replaced
_DFA_STATE_BITS = (1 << PENDING_SHIFT) - 1


class _AutomatonState(NamedTuple):
    """The first columns of a state, each (R, 1). The last six locate the tables of the row's passage."""

    graph_state: Tensor  # 0 in a dead row
    dfa_state: Tensor
    distance_offset: Tensor
    distance_stride: Tensor
    link_offset: Tensor
    key_offset: Tensor
    option_offset: Tensor
    subset_offset: Tensor

    @classmethod
    def from_state(cls, state: Tensor) -> _AutomatonState:
        return cls(*state[:, :AUTOMATON_COLUMNS].split(1, dim=1))

    def compute_distance_index(self, graph_state: Tensor, dfa_state: Tensor) -> Tensor:
        return torch.addcmul(dfa_state + self.distance_offset, graph_state, self.distance_stride)


class RequirementTables(NamedTuple):
    """See `RequirementPlan`. A distance is the minimum over the options of a graph state."""

    options: Tensor  # (graph states, options, 5): requirements met, emission, state reached, 2 token counts
    subsets: Tensor  # (bitmasks, 2): the offset of the layer of distances, and the pending phrases' tokens


class TokenClassTables(NamedTuple):
    """C classes of the V tokens, largest first. The graph's root rows treat the tokens of a class alike."""

    token_classes: Tensor  # (V + 1,): the last entry is for ids outside the vocabulary
    root_links: Tensor  # (C,): 0 if the class starts with a word boundary, else 1
    emissions: Tensor  # (root rows, C)
    targets: Tensor  # (root rows, C)
    patterns: Tensor  # (patterns, V) int8: every assignment of flags to the n largest classes
    pattern_weights: Tensor  # (n,)
    rare_tokens: Tensor  # the tokens of the other classes
    rare_classes: Tensor
    end_ids: Tensor
    fixed_state_count: Tensor  # 0-d: graph states from this index on belong to a passage

    def expand_to_tokens(self, class_values: Tensor, width: int) -> Tensor:
        """Map int8 values (R, C) to (R, `width`). Copying a pattern is much faster than a gather on a CPU."""
        row_count, token_count = len(class_values), self.patterns.shape[1]
        pattern_index = (class_values[:, : len(self.pattern_weights)] * self.pattern_weights).sum(1)
        values = pad(self.patterns, (0, width - token_count)).index_select(0, pattern_index)
        rare_values = class_values.gather(1, self.rare_classes.expand(row_count, -1))
        return values.scatter_(1, self.rare_tokens.expand(row_count, -1), rare_values)


class MaskTables(NamedTuple):
    """The hard rules of one batch. Leaves are cached and shared between batches: clone before writing."""

    initial_states: Tensor  # (passages, K)
    classes: TokenClassTables
    links: Tensor  # (graph states, L, 2): emission and transition row. Links 0 and 1 are the root rows.
    entry_keys: Tensor  # (N,), sorted: (a graph's key offset + a transition row) * (V + 1) + a token
    entries: Tensor  # (N, 4): token, sign, emission and target. Entry 0 has no effect.
    entry_positions: Tensor  # arange(W), where no graph state has more than W entries
    dfa_transitions: (
        Tensor  # (DFA states, emissions): the next state, with the requirements that stay pending
    )
    distances: Tensor  # (1 or 2, M) int16: tokens until acceptance; and the same if the word must continue
    no_repeat: NoRepeatTables | None
    requirements: RequirementTables | None

    def create_state(self, passage_index: Tensor) -> Tensor:
        """Return the state (R, K) before the first token, for passage indices (R,)."""
        return self.initial_states[passage_index]

    def advance_state(self, state: Tensor, tokens: Tensor) -> Tensor:
        """Return the state after `tokens` (R,). A row is dead after an end token or a special token."""
        automaton, classes = _AutomatonState.from_state(state), self.classes
        tokens = tokens[:, None].clamp(max=len(classes.token_classes) - 1)
        rows, link_states = self._follow_links(automaton)
        root, token_class = rows[:, 1:2], classes.token_classes[tokens]
        graph_state = classes.targets[root, token_class]
        dfa_state = self._run_dfa(
            link_states.gather(1, classes.root_links[token_class]), classes.emissions[root, token_class]
        )
        signs, targets, dfa_states = self._gather_token_entries(automaton, rows, link_states, tokens)
        dfa_state = dfa_state * (graph_state > 0) + (signs * dfa_states).sum(1, keepdim=True)
        graph_state = graph_state + (signs * targets).sum(1, keepdim=True)
        is_alive, other_columns = graph_state > 0, [state[:, 2:AUTOMATON_COLUMNS]]
        if self.no_repeat is not None:
            word_state, is_repeat = self.no_repeat.advance_word_state(state[:, AUTOMATON_COLUMNS:], tokens)
            is_alive = is_alive & ~is_repeat
            other_columns.append(word_state)
        dfa_state = torch.where(is_alive, dfa_state, automaton.dfa_state)
        return torch.cat([graph_state * is_alive, dfa_state, *other_columns], 1)

    def get_distance(self, state: Tensor) -> Tensor:
        """Return the fewest tokens (R,) that must precede the end token. A dead row has `UNREACHABLE`."""
        automaton = _AutomatonState.from_state(state)
        distances = self._gather_distances(automaton, automaton.graph_state, automaton.dfa_state)
        if self.no_repeat is None:
            return distances[0][:, 0].long()
        must_continue = self.no_repeat.must_continue_word(state[:, AUTOMATON_COLUMNS:])
        return torch.where(must_continue, distances[1][:, 0], distances[0][:, 0]).long()

    def compute_token_mask(self, state: Tensor, remaining_tokens: Tensor, width: int) -> Tensor:
        """Return the tokens (R, `width`) after which every rule can still be satisfied.

        `remaining_tokens`, 0-d or (R,), is the number of tokens that may still precede the end token.
        """
        return self._compute_mask(state, remaining_tokens, width, require_progress=False)

    def compute_progress_mask(self, state: Tensor, remaining_tokens: Tensor, width: int) -> Tensor:
        """Return the subset of `compute_token_mask` that reduces the distance or ends an accepted text."""
        return self._compute_mask(state, remaining_tokens, width, require_progress=True)

    def _compute_mask(self, state: Tensor, remaining: Tensor, width: int, require_progress: bool) -> Tensor:
        automaton, classes = _AutomatonState.from_state(state), self.classes
        distance, remaining = (
            self.get_distance(state)[:, None],
            remaining.clamp(-1, UNREACHABLE).reshape(-1, 1),
        )
        budget = remaining.to(torch.int16)
        bound = torch.minimum(remaining, distance).to(torch.int16) if require_progress else budget

        def evaluate_targets(graph_states: Tensor, dfa_states: Tensor) -> Tensor:
            """Set bit 0 if the target is within `bound`, and bit 1 if its word can also continue."""
            distances = self._gather_distances(automaton, graph_states, dfa_states)
            flags = (distances[0] < bound).view(torch.int8)
            if self.no_repeat is None:
                return flags
            return flags.add((distances[1] < budget).view(torch.int8), alpha=2)

        rows, link_states = self._follow_links(automaton)
        class_states = self._run_dfa(
            link_states.gather(1, classes.root_links.expand(len(state), -1)),
            classes.emissions.index_select(0, rows[:, 1]),
        )
        class_flags = evaluate_targets(classes.targets.index_select(0, rows[:, 1]), class_states)
        flags = classes.expand_to_tokens(class_flags, max(width, classes.patterns.shape[1]))
        tokens, signs, targets, dfa_states = self._gather_entries(automaton, rows, link_states)
        flags.scatter_add_(1, tokens, evaluate_targets(targets, dfa_states) * signs.to(torch.int8))
        flags[:, classes.end_ids] = ((distance == 0) & (remaining >= 0)).view(torch.int8)
        if self.no_repeat is not None:
            self.no_repeat.clear_repeats(flags, state[:, AUTOMATON_COLUMNS:])
        return flags[:, :width].view(torch.bool)

    def _gather_distances(
        self, automaton: _AutomatonState, graph_states: Tensor, dfa_states: Tensor
    ) -> list[Tensor]:
        """Return the value (R, N) in each table of `distances`, for states (R, N)."""
        if self.requirements is None:
            index = automaton.compute_distance_index(graph_states, dfa_states)
            return [table.take(index) for table in self.distances]
        options = self.requirements.options[graph_states + automaton.option_offset]
        met, emissions, targets, *token_counts = options.flatten(1, 2).unbind(2)
        states = self._run_dfa(dfa_states.repeat_interleave(options.shape[2], 1), emissions)
        pending = (states >> PENDING_SHIFT) & ~met
        layers, pending_tokens = self.requirements.subsets[pending + automaton.subset_offset].unbind(2)
        index = automaton.compute_distance_index(targets, states & _DFA_STATE_BITS) + layers
        return [
            (table.take(index) + pending_tokens + counts)
            .unflatten(1, options.shape[1:3])
            .amin(2)
            .clamp(max=UNREACHABLE)
            for table, counts in zip(self.distances, token_counts, strict=False)
        ]

    def _run_dfa(self, dfa_states: Tensor, emissions: Tensor) -> Tensor:
        emission_count = self.dfa_transitions.shape[1]
        if self.requirements is None:
            return self.dfa_transitions.take(emissions.add(dfa_states, alpha=emission_count))
        index = emissions.add(dfa_states & _DFA_STATE_BITS, alpha=emission_count)
        return self.dfa_transitions.take(index) & (dfa_states | _DFA_STATE_BITS)

    def _follow_links(self, automaton: _AutomatonState) -> tuple[Tensor, Tensor]:
        """Return each link's transition row (R, L), and the DFA state in which that row is entered."""
        is_passage_state = automaton.graph_state >= self.classes.fixed_state_count
        index = automaton.graph_state + is_passage_state * automaton.link_offset
        emissions, rows = self.links.index_select(0, index[:, 0]).unbind(2)
        return rows, self._run_dfa(automaton.dfa_state, emissions)

    def _compute_row_keys(self, automaton: _AutomatonState, rows: Tensor) -> Tensor:
        """Return the key (R, 2 L) of token 0 in each of `rows`: the fixed graph's, then the passage's."""
        return torch.cat([rows, rows + automaton.key_offset], 1) * len(self.classes.token_classes)

    def _gather_token_entries(
        self, automaton: _AutomatonState, rows: Tensor, link_states: Tensor, tokens: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sign, graph state and DFA state of the entries of `tokens` (R, 1) in `rows`."""
        keys = self._compute_row_keys(automaton, rows) + tokens
        starts, ends = (
            torch.searchsorted(self.entry_keys, keys, right=right)[..., None] for right in (False, True)
        )
        index = starts + torch.arange(_MAX_TOKEN_ENTRIES, device=rows.device)
        entry_states = link_states.repeat(1, 2)[..., None].expand_as(index)
        return self._read_entries((index * (index < ends)).flatten(1), entry_states.flatten(1))[1:]

    def _gather_entries(
        self, automaton: _AutomatonState, rows: Tensor, link_states: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the token, sign, graph state and DFA state, each (R, W), of the entries of `rows`."""
        keys, positions = self._compute_row_keys(automaton, rows), self.entry_positions
        ends = torch.searchsorted(self.entry_keys, keys + len(self.classes.token_classes))
        totals = (ends - torch.searchsorted(self.entry_keys, keys)).cumsum(1)
        # The number of boundaries up to a position is the index of its key.
        boundaries, counts = totals[:, :-1], rows.new_zeros(len(rows), len(positions) + 1)
        segments = counts.scatter_add_(1, boundaries, torch.ones_like(boundaries)).cumsum_(1)[:, :-1]
        index = (ends - totals).gather(1, segments).add_(positions).mul_(positions < totals[:, -1:])
        return self._read_entries(index, link_states.repeat(1, 2).gather(1, segments))

    def _read_entries(self, index: Tensor, dfa_states: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        entries = self.entries.index_select(0, index.flatten()).unflatten(0, index.shape)
        tokens, signs, emissions, targets = entries.unbind(2)
        return tokens, signs, targets, self._run_dfa(dfa_states, emissions)
