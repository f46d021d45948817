"""Minimal DFAs: construction, products and counting quantifiers, within a size limit."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import attrs

MAX_STATES = 20_000
MAX_STEPS = 6_000_000


class AutomatonTooLargeError(Exception):
    """An automaton exceeds `MAX_STATES`, or its construction exceeds the step budget."""


class StepBudget:
    """Bounds the time of one compilation, which a state limit does not. Steps also count in `parent`."""

    def __init__(self, max_steps: int = MAX_STEPS, parent: StepBudget | None = None) -> None:
        self._remaining_steps, self._parent = max_steps, parent

    @property
    def is_exhausted(self) -> bool:
        return self._remaining_steps < 0

    def consume_steps(self, steps: int) -> None:
        if self._parent:
            self._parent.consume_steps(steps)
        self._remaining_steps -= steps
        if self.is_exhausted:
            raise AutomatonTooLargeError


@attrs.frozen(slots=False, eq=False)
class Dfa:
    """A DFA with initial state 0. Equivalent letters share a column of the transition table."""

    columns: list[int]  # by letter
    transitions: list[list[int]]  # by state, then column
    accepting: list[bool]

    @cached_property
    def sinks(self) -> dict[bool, int]:
        """The absorbing states, keyed by whether they accept."""
        return {
            self.accepting[state]: state for state, row in enumerate(self.transitions) if set(row) == {state}
        }

    def build_complement(self) -> Dfa:
        return Dfa(self.columns, self.transitions, [not is_accepting for is_accepting in self.accepting])

    def remap_alphabet(self, letters: Iterable[int]) -> Dfa:
        """Return this DFA over a new alphabet, in which letter i behaves as `letters[i]`."""
        return Dfa([self.columns[letter] for letter in letters], self.transitions, self.accepting)


def build_dfa[State: Hashable](
    start: State,
    get_next_state: Callable[[State, Any], State],
    is_accepting: Callable[[State], bool],
    inputs: Iterable[Hashable],
    budget: StepBudget,
) -> Dfa:
    """Return the minimal DFA reachable from `start`. `inputs[i]` is the input symbol for letter i."""
    symbols = list(inputs)
    column_indices = {symbol: index for index, symbol in enumerate(dict.fromkeys(symbols))}
    columns = list(map(column_indices.__getitem__, symbols))
    budget.consume_steps(len(columns))
    states, state_indices, transitions = [start], {start: 0}, []
    for state in states:
        budget.consume_steps(3 * len(column_indices))
        row = []
        for symbol in column_indices:
            next_state = get_next_state(state, symbol)
            if (state_index := state_indices.setdefault(next_state, len(states))) == len(states):
                states.append(next_state)
            row.append(state_index)
        transitions.append(row)
        if len(states) > MAX_STATES:
            raise AutomatonTooLargeError
    return _minimize_dfa(columns, transitions, [is_accepting(state) for state in states])


def build_product_dfa(
    left: Dfa, right: Dfa, operator: Callable[[bool, bool], bool], budget: StepBudget
) -> Dfa:
    return build_dfa(
        (0, 0),
        lambda state, column: (left.transitions[state[0]][column[0]], right.transitions[state[1]][column[1]]),
        lambda state: operator(left.accepting[state[0]], right.accepting[state[1]]),
        zip(left.columns, right.columns, strict=True),
        budget,
    )


CountingState = tuple[int, frozenset[tuple[int, int]]]


def build_counting_dfa(body: Dfa, predicate: Callable[[int], bool], cap: int, budget: StepBudget) -> Dfa:
    """Return a DFA for `predicate(n)`, where n counts the marked positions that `body` accepts, up to `cap`.

    The second half of the body's alphabet is the first half with the mark. This is the subset construction,
    with multiplicities: one run has seen no mark yet, and each other run saw it at an earlier position.
    """
    rejecting_sink, accepting_sink = body.sinks.get(False, -1), body.sinks.get(True, -1)
    saturated_state: CountingState = (accepting_sink, frozenset({(accepting_sink, cap)}))

    def get_next_state(state: CountingState, column: tuple[int, int]) -> CountingState:
        unmarked, runs = state
        unmarked_column, marked_column = column
        budget.consume_steps(len(runs))
        next_runs = {body.transitions[unmarked][marked_column]: 1}
        for run, multiplicity in runs:
            target = body.transitions[run][unmarked_column]
            next_runs[target] = min(cap, next_runs.get(target, 0) + multiplicity)
        next_runs.pop(rejecting_sink, None)
        return (
            saturated_state
            if next_runs.get(accepting_sink) == cap
            else (body.transitions[unmarked][unmarked_column], frozenset(next_runs.items()))
        )

    letter_count = len(body.columns) // 2
    start: CountingState = (0, frozenset())
    return build_dfa(
        start,
        get_next_state,
        lambda state: predicate(sum(multiplicity for run, multiplicity in state[1] if body.accepting[run])),
        zip(body.columns[:letter_count], body.columns[letter_count:], strict=True),
        budget,
    )


def _minimize_dfa(columns: list[int], transitions: list[list[int]], accepting: list[bool]) -> Dfa:
    block_of = _partition_states(transitions, accepting)
    representatives: dict[int, int] = {}
    for state, block in enumerate(block_of):
        representatives.setdefault(block, state)
    block_indices = {block: index for index, block in enumerate(representatives)}
    merged = [
        [block_indices[block_of[target]] for target in transitions[state]]
        for state in representatives.values()
    ]
    column_indices: dict[tuple[int, ...], int] = {}
    column_map = [
        column_indices.setdefault(column, len(column_indices)) for column in zip(*merged, strict=True)
    ]
    return Dfa(
        [column_map[column] for column in columns],
        [list(row) for row in zip(*column_indices, strict=True)],
        [accepting[state] for state in representatives.values()],
    )


def _partition_states(transitions: Sequence[Sequence[int]], accepting: list[bool]) -> list[int]:
    """Return each state's equivalence class, by Hopcroft's algorithm."""
    predecessors: list[dict[int, list[int]]] = [defaultdict(list) for _ in transitions[0]]
    for state, row in enumerate(transitions):
        for column, target in enumerate(row):
            predecessors[column][target].append(state)
    block_of = [int(is_accepting) for is_accepting in accepting]
    blocks = [{state for state, block in enumerate(block_of) if block == side} for side in (0, 1)]
    worklist = [int(len(blocks[1]) < len(blocks[0]))]
    while worklist:
        splitter = list(blocks[worklist.pop()])
        for column_predecessors in predecessors:
            touched = defaultdict(set)
            for target in splitter:
                for state in column_predecessors.get(target, ()):
                    touched[block_of[state]].add(state)
            for block, members in touched.items():
                if len(members) < len(blocks[block]):
                    smaller = members if 2 * len(members) <= len(blocks[block]) else blocks[block] - members
                    blocks[block] -= smaller
                    for state in smaller:
                        block_of[state] = len(blocks)
                    worklist.append(len(blocks))
                    blocks.append(smaller)
    return block_of
