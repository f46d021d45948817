"""The fewest tokens from each pair of a graph state and a DFA state to acceptance.

A minimum cannot be taken over signed entries, so this is a breadth-first search by counting: a state is
reached when a positive number of spellings lead to states that are already reached.

Most DFA states have equal values, such as those that differ only in a length far from its limits. So arrays
have one column for each class of DFA states. A step splits the classes by their successors, and merges the
ones whose results are equal.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from qgkit.rules.automata.token_graph import TokenGraph

UNREACHABLE = 1024  # the distance of a state that cannot reach acceptance in fewer tokens than this
_CACHED_PARTITIONS = 64


def _group_equal_columns(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first column of each group, and the group of each column, on the last axis."""
    columns = np.ascontiguousarray(array.reshape(-1, array.shape[-1]).T)
    keys = columns.view(f"V{columns[0].nbytes}")[:, 0]
    order = keys.argsort(kind="stable")
    sorted_columns = columns[order]
    is_first = np.r_[True, (sorted_columns[1:] != sorted_columns[:-1]).any(1)]
    # Groups are numbered by their first column, so that equal partitions are equal arrays.
    first_columns, groups = order[is_first], np.empty_like(order)
    groups[order] = first_columns.argsort().argsort()[is_first.cumsum() - 1]
    return np.sort(first_columns), groups


def _merge_classes(values: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Remove the duplicate columns of `values`. `classes` is the column of each DFA state."""
    first_columns, groups = _group_equal_columns(values)
    return values.take(first_columns, axis=-1), groups[classes]


class EmissionEffects:
    """The effect of each emission on the states of one DFA. All passages share it."""

    def __init__(self, get_transitions: Callable[[], np.ndarray]) -> None:
        self._get_transitions = get_transitions
        self._effects = np.zeros(0, np.int64)
        self._get_partition = lru_cache(_CACHED_PARTITIONS)(self._compute_partition)

    def get_effects(self, emissions: np.ndarray) -> np.ndarray:
        """Return, for each of `emissions`, the first emission that has the same DFA transitions."""
        if len(transitions := self._get_transitions()) > len(self._effects):
            first_emissions, groups = _group_equal_columns(transitions.T)
            self._effects = first_emissions[groups]
        return self._effects[emissions]

    def split_classes(self, classes: np.ndarray, effects: frozenset[int]) -> tuple[np.ndarray, np.ndarray]:
        """Split `classes` (DFA states,) so that each of `effects` takes a new class into one old class.

        Return the new class of each DFA state, and those old classes as (emissions, new classes).
        """
        return self._get_partition(classes.astype(np.int32).tobytes(), effects)

    def _compute_partition(self, classes: bytes, effects: frozenset[int]) -> tuple[np.ndarray, np.ndarray]:
        successors = np.frombuffer(classes, np.int32)[self._get_transitions()]
        representatives, new_classes = _group_equal_columns(successors[[0, *effects]])
        return new_classes, successors.take(representatives, axis=1)


class _EdgeSum:
    """Maps values (nodes, classes) to their weighted sums over edges, each of which advances the DFA."""

    def __init__(self, weights: np.ndarray, edges: Sequence[np.ndarray], source_count: int) -> None:
        sources, targets, effects = edges
        # Edges with the same target and effect share one gather.
        stride = effects.max(initial=0) + 1
        pairs, columns = np.unique(targets * stride + effects, return_inverse=True)
        self._targets, self._effects = np.divmod(pairs, stride)
        self.effects = frozenset(np.unique(self._effects).tolist())
        self._matrix = csr_array(
            (weights.astype(np.float32), (sources, columns)), shape=(source_count, len(pairs))
        )
        self._matrix.eliminate_zeros()

    def __call__(self, values: np.ndarray, successors: np.ndarray) -> np.ndarray:
        indices = successors.take(self._effects, axis=0) + (self._targets * values.shape[1])[:, None]
        return self._matrix @ values.take(indices)


class GraphOperator:
    """One step of the search over the fixed graph, or over a passage's additions to it."""

    def __init__(self, graph: TokenGraph, effects: EmissionEffects, with_continuation: bool) -> None:
        row, symbol, sign, emission, target = graph.entries
        weights = sign * graph.token_index.symbol_sizes[symbol]
        self.sum_entries = _EdgeSum(weights, (row, target, effects.get_effects(emission)), graph.row_count)
        state, emission, row = graph.links
        self.states = slice(graph.state_count - len(graph.endings), graph.state_count)
        edges = state - self.states.start, row, effects.get_effects(emission)
        link_weights = [np.ones(len(state)), graph.link_continues_word][: 1 + with_continuation]
        self.link_sums = [_EdgeSum(weights, edges, len(graph.endings)) for weights in link_weights]


def search_distances(
    operators: Sequence[GraphOperator], effects: EmissionEffects, initial_distances: np.ndarray
) -> np.ndarray:
    """Lower `initial_distances` (graph states, DFA states) to (tables, graph states + 1, DFA states).

    The added state is a word boundary: the next token, if any, must start with one. In the second table, if
    the operators have one, the first token must continue the current word.
    """
    initial, classes = _merge_classes(initial_distances, np.arange(initial_distances.shape[1]))
    shape = len(operators[0].link_sums), len(initial) + 1, initial.shape[1]
    distances = np.full(shape, UNREACHABLE, np.int16)
    distances[0, :-1], distances[:, -1] = initial, initial[0]
    last_initial = initial.max(initial=0, where=initial < UNREACHABLE)
    entry_effects = frozenset[int]().union(*(operator.sum_entries.effects for operator in operators))
    link_effects = frozenset[int]().union(*(operator.link_sums[0].effects for operator in operators))
    for distance in range(1, UNREACHABLE):
        is_reached = (distances[0, :-1] < distance).astype(np.float32)
        entry_classes, successors = effects.split_classes(classes, entry_effects)
        row_counts = operators[-1].sum_entries(is_reached, successors)
        for operator in operators[:-1]:
            fixed_counts = operator.sum_entries(is_reached, successors)
            row_counts[: len(fixed_counts)] += fixed_counts
        row_counts, row_classes = _merge_classes(row_counts, entry_classes)

        link_classes, successors = effects.split_classes(row_classes, link_effects)
        has_path = np.empty((*shape[:2], successors.shape[1]), bool)
        has_path[:, -1] = row_counts[0, successors[0]] > 0.5
        for operator in operators:
            for table, sum_links in zip(has_path[:, operator.states], operator.link_sums, strict=True):
                np.greater(sum_links(row_counts, successors), 0.5, out=table)
        has_path, path_classes = _merge_classes(has_path, link_classes)

        pairs, classes = np.unique(classes * has_path.shape[2] + path_classes, return_inverse=True)
        previous_columns, path_columns = np.divmod(pairs, has_path.shape[2])
        distances = distances.take(previous_columns, axis=2)
        is_new = has_path.take(path_columns, axis=2) & (distances > distance)
        np.copyto(distances, distance, where=is_new)
        if distance > last_initial and not is_new[:, :-1].any():
            break
    return distances.take(classes, axis=2)
