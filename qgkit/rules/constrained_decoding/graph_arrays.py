"""Converts a token graph into arrays. They number graph states and rows from 1, so that 0 means "none"."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import torch

from qgkit.rules.automata.token_graph import TokenGraph
from qgkit.rules.automata.token_index import TokenIndex
from qgkit.rules.constrained_decoding.mask_tables import TokenClassTables

_PATTERN_INDEX_BITS = 6


class GraphArrays(NamedTuple):
    """The fixed graph, or one passage's additions to it."""

    links: np.ndarray
    entry_rows: np.ndarray
    entries: np.ndarray  # sorted by row, then token
    row_sizes: np.ndarray  # the number of entries of each row, including the fixed graph's
    max_entry_count: int  # of any state, including the fixed graph's entries


@lru_cache(4)
def _group_tokens_by_spelling(index: TokenIndex) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tokens in order of spelling, and each spelling's token count and end offset."""
    counts = np.array([len(group) for group in index.tokens])
    return np.fromiter(chain.from_iterable(index.tokens), dtype=np.int64), counts, counts.cumsum()


def convert_graph(graph: TokenGraph, fixed: GraphArrays | None) -> GraphArrays:
    sorted_tokens, token_counts, token_offsets = _group_tokens_by_spelling(graph.token_index)
    root_row_count = _count_root_rows(graph)
    entries = graph.entries if graph.base else graph.entries[:, graph.entries[0] >= root_row_count]
    # Repeat each spelling's entry for each of its tokens.
    counts = token_counts[entries[1]]
    shifts = token_offsets[entries[1]] - counts.cumsum()
    tokens = sorted_tokens[shifts.repeat(counts) + np.arange(counts.sum())]
    entries = entries.repeat(counts, axis=1)
    order = (entries[0] * len(sorted_tokens) + tokens).argsort(kind="stable")
    tokens, (rows, _, signs, emissions, targets) = tokens[order], entries[:, order]

    states, link_emissions, link_rows = graph.links
    is_root = link_rows < root_row_count
    columns, other_states = np.minimum(link_rows, 1), states[~is_root]
    columns[~is_root] = 2 + np.arange(len(other_states)) - other_states.searchsorted(other_states)
    links = np.zeros((len(graph.endings), columns.max(initial=1) + 1, 2), np.int64)
    links[:, 1, 1] = 2  # link 1 selects the dense table's row, even if no token continues a word
    links[states - graph.state_count + len(links), columns] = np.stack([link_emissions, link_rows + 1], 1)

    row_sizes = np.bincount(rows + 1, minlength=graph.row_count + 1)
    if fixed:
        row_sizes[: len(fixed.row_sizes)] += fixed.row_sizes
    max_entry_count = max(
        row_sizes[table[..., 1]].sum(1).max(initial=0) for table in (links, fixed.links if fixed else links)
    )
    return GraphArrays(
        links, rows + 1, np.stack([tokens, signs, emissions, targets + 1], 1), row_sizes, int(max_entry_count)
    )


def _count_root_rows(graph: TokenGraph) -> int:
    """One row is for tokens that start with a word boundary. The others are by classifier state."""
    return 1 + graph.matcher.classifier.state_count


def build_class_tables(graph: TokenGraph, end_ids: Sequence[int], flag_count: int) -> TokenClassTables:
    """`flag_count` is the number of bits in each value that `expand_to_tokens` receives."""
    index = graph.token_index
    spelling_shapes = np.array(index.spelling_shapes)
    root_transitions = []  # for each root row: (spellings, emission and target)
    for row in map(graph.get_row, range(_count_root_rows(graph))):
        by_shape = np.zeros((index.shape_count, 2), np.int64)
        for shape, (letters, target) in row.by_shape.items():
            by_shape[shape] = graph.get_emission_index(letters), target + 1
        root_transitions.append(by_shape[spelling_shapes])
        for spelling, (letters, target) in row.exceptions.items():
            root_transitions[-1][spelling] = graph.get_emission_index(letters), target + 1
    opening, *continuing = root_transitions
    signatures = np.hstack([opening[:, 1:] == 0, *(opening + row for row in continuing)])
    signatures, spelling_classes = np.unique(signatures, axis=0, return_inverse=True)
    token_classes = spelling_classes[[*index.token_spellings, 0]]
    order = np.argsort(-np.bincount(token_classes, minlength=len(signatures)))
    token_classes, columns = order.argsort()[token_classes], signatures[order].T
    pattern_class_count = min(_PATTERN_INDEX_BITS // flag_count, len(order))
    class_values = pad_columns(
        np.array([*product(range(2**flag_count), repeat=pattern_class_count)], np.int8), len(order)
    )
    rare_tokens = np.flatnonzero(token_classes[:-1] >= pattern_class_count)
    dead_rows = np.zeros_like(columns[:2])
    arrays = (
        token_classes,
        columns[0],
        np.vstack([dead_rows, columns[1::2]]),
        np.vstack([dead_rows, columns[2::2]]),
        class_values[:, token_classes[:-1]],
        (2**flag_count) ** np.arange(pattern_class_count)[::-1],
        rare_tokens,
        token_classes[rare_tokens],
        np.array(end_ids),
        np.array(graph.state_count + 1),
    )
    return TokenClassTables(*(torch.from_numpy(array.copy()) for array in arrays))


def pad_columns(array: np.ndarray, column_count: int) -> np.ndarray:
    padded = np.zeros((len(array), column_count, *array.shape[2:]), array.dtype)
    padded[:, : array.shape[1]] = array
    return padded
