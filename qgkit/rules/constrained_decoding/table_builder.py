"""Stacks the automata of a batch of rows into `MaskTables`."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._pytree import tree_map_only

from qgkit.devices import copy_to_device
from qgkit.rules.automata.compiled_formula import RowAutomaton
from qgkit.rules.automata.product_automaton import UNREACHABLE, ProductAutomaton
from qgkit.rules.automata.sized_cache import SizedCache
from qgkit.rules.automata.token_graph import TokenGraph
from qgkit.rules.constrained_decoding.graph_arrays import (
    GraphArrays,
    build_class_tables,
    convert_graph,
    pad_columns,
)
from qgkit.rules.constrained_decoding.mask_tables import PENDING_SHIFT, MaskTables, RequirementTables
from qgkit.rules.constrained_decoding.no_repeat_tables import INITIAL_WORD_STATE, build_no_repeat_tables

_KEY_STRIDE = 1 << 27  # above the number of rows of any graph within the limit on transitions
_CACHED_DISTANCE_BYTES = 128 << 20


class MaskTableBuilder:
    def __init__(self, fixed_graph: TokenGraph, end_ids: Sequence[int], no_repeat: bool) -> None:
        self._fixed_graph, self._end_ids, self._no_repeat = fixed_graph, end_ids, no_repeat
        self._capacities: Counter[str] = Counter()
        self._graph_arrays: WeakKeyDictionary[TokenGraph, GraphArrays] = WeakKeyDictionary()
        self._min_token_counts: WeakKeyDictionary[RowAutomaton, int] = WeakKeyDictionary()
        self._distances = SizedCache(
            self._compute_distances, lambda table: table.nbytes, _CACHED_DISTANCE_BYTES
        )
        self._get_fixed_tensors = lru_cache(2)(self._copy_fixed_tensors_to_device)
        self._get_stacked_tables = lru_cache(2)(self._stack_tables)

    def build_tables(self, row_automata: Sequence[RowAutomaton], device: torch.device) -> MaskTables:
        """Return the tables for a batch whose passages use `row_automata`."""
        distinct = tuple(sorted(set(row_automata), key=id))
        tables, initial_states = self._get_stacked_tables(distinct, device)
        indices = {item: index for index, item in enumerate(distinct)}
        rows = [indices[item] for item in row_automata]
        rows += [0] * (_round_up_to_power_of_two(len(rows)) - len(rows))
        return tables._replace(initial_states=copy_to_device(initial_states[rows], device))

    def get_min_token_count(self, item: RowAutomaton) -> int:
        """Return the distance of the empty text."""
        if item not in self._min_token_counts:
            self._distances.get_value(item)
        return self._min_token_counts[item]

    def _compute_distances(self, item: RowAutomaton) -> np.ndarray:
        """Return (tables, layers, graph states + 2, DFA states), with the dead state first."""
        distances = item.compute_distances(self._no_repeat)
        pending_tokens = item.plan.compute_subset_table()[-1, 1] if item.plan else 0
        self._min_token_counts[item] = min(int(distances[0, -1, 0, 0] + pending_tokens), UNREACHABLE)
        return np.concatenate([np.full_like(distances[:, :, :1], UNREACHABLE), distances], 2)

    def _get_graph_arrays(self, graph: TokenGraph) -> GraphArrays:
        if graph not in self._graph_arrays:
            self._graph_arrays[graph] = convert_graph(
                graph, self._get_graph_arrays(graph.base) if graph.base else None
            )
        return self._graph_arrays[graph]

    def _reserve_capacity(self, dimension: str, size: int) -> int:
        """Return a power of two that is at least `size`. It never shrinks, so that shapes repeat."""
        self._capacities[dimension] = max(self._capacities[dimension], _round_up_to_power_of_two(size))
        return self._capacities[dimension]

    def _concatenate(
        self, dimension: str, parts: list[np.ndarray], padding: int = 0, axis: int = 0
    ) -> np.ndarray:
        size, shape = sum(part.shape[axis] for part in parts), list(parts[0].shape)
        shape[axis] = self._reserve_capacity(dimension, size)
        result = np.zeros(shape, parts[0].dtype)  # a large allocation's unwritten pages cost nothing
        values, remainder = np.split(result, [size], axis)
        np.concatenate(parts, axis, out=values)
        if padding:
            remainder.fill(padding)
        return result

    def _stack_tables(
        self, items: Sequence[RowAutomaton], device: torch.device
    ) -> tuple[MaskTables, np.ndarray]:
        classes, no_repeat, *graph_tensors = self._get_fixed_tensors(device)
        graphs = {item.graph: self._get_graph_arrays(item.graph) for item in items}
        added = {graph: arrays for graph, arrays in graphs.items() if graph.base}
        distances = {item: self._distances.get_value(item) for item in items}
        # Options add emissions, so they come before the DFAs' tables.
        requirements, requirement_offsets = self._stack_requirements(items, device)
        automata = dict.fromkeys(item.automaton for item in items)
        dfa_offsets = _compute_offsets({automaton: len(automaton.dfa.transitions) for automaton in automata})
        link_offsets = _compute_offsets({graph: len(arrays.links) for graph, arrays in added.items()})
        distance_offsets = _compute_offsets({item: table[0].size for item, table in distances.items()})
        key_offsets = {graph: (index + 2) * _KEY_STRIDE for index, graph in enumerate(added)}
        initial_states = [
            (
                1,
                dfa_offsets[item.automaton] + _get_pending_bits(item.automaton),
                distance_offsets[item] - dfa_offsets[item.automaton],
                distances[item].shape[-1],
                link_offsets.get(item.graph, 0),
                key_offsets.get(item.graph, _KEY_STRIDE),
                *requirement_offsets.get(item, (0, 0)),
                *INITIAL_WORD_STATE * self._no_repeat,
            )
            for item in items
        ]
        if added or self._capacities["links"]:
            graph_tensors = self._append_graphs(graph_tensors, added, key_offsets)
        emission_count = self._reserve_capacity("emissions", len(self._fixed_graph.emissions))
        transitions = [
            _encode_transitions(automaton, dfa_offsets[automaton], emission_count) for automaton in automata
        ]
        entry_count = self._reserve_capacity(
            "positions", max(part.max_entry_count for part in graphs.values())
        )
        flat_distances = [table.reshape(len(table), -1) for table in distances.values()]
        links, keys, entries = graph_tensors
        tables = MaskTables(
            initial_states=torch.empty(0),
            classes=classes,
            links=links,
            entry_keys=keys,
            entries=entries,
            entry_positions=torch.arange(entry_count, device=device),
            dfa_transitions=copy_to_device(self._concatenate("dfa_states", transitions), device),
            distances=copy_to_device(self._concatenate("distances", flat_distances, axis=1), device),
            no_repeat=no_repeat,
            requirements=requirements,
        )
        return tables, np.array(initial_states, dtype=np.int64)

    def _append_graphs(
        self,
        fixed_tensors: list[Tensor],
        added: dict[TokenGraph, GraphArrays],
        key_offsets: dict[TokenGraph, int],
    ) -> list[Tensor]:
        """Return the links, entry keys and entries of the fixed graph, followed by those of `added`."""
        links, keys, entries = fixed_tensors
        link_count = max([links.shape[1], *(part.links.shape[1] for part in added.values())])
        link_count = self._reserve_capacity("link_count", link_count)
        added_links = [pad_columns(part.links, link_count) for part in added.values()]
        added_keys = [self._encode_keys(part, key_offsets[graph]) for graph, part in added.items()]
        arrays = (
            self._concatenate("links", [np.zeros((0, link_count, 2), np.int64), *added_links]),
            self._concatenate("entries", [np.zeros(0, np.int64), *added_keys], 1 << 62),
            self._concatenate(
                "entries", [np.zeros((0, 4), np.int64), *(part.entries for part in added.values())]
            ),
        )
        tensors = pad(links, (0, 0, 0, link_count - links.shape[1])), keys, entries
        return [
            torch.cat([tensor, copy_to_device(array, tensor.device)])
            for tensor, array in zip(tensors, arrays, strict=True)
        ]

    def _encode_keys(self, arrays: GraphArrays, key_offset: int) -> np.ndarray:
        token_stride = len(self._fixed_graph.token_index.token_spellings) + 1
        return (arrays.entry_rows + key_offset) * token_stride + arrays.entries[:, 0]

    def _stack_requirements(
        self, items: Sequence[RowAutomaton], device: torch.device
    ) -> tuple[RequirementTables | None, dict[RowAutomaton, tuple[int, int]]]:
        """Return the tables, and the offsets of the options and the subsets of each of `items`."""
        if not (self._capacities["subsets"] or any(item.plan for item in items)):
            return None, {}
        options, subsets = {}, {}
        for item in items:
            state_count = item.graph.state_count
            table = item.plan.options if item.plan else np.zeros((state_count, 1, 4), np.int64)
            # Option 0 stays in its graph state. The others lead to the last state, the word boundary.
            table = np.insert(np.concatenate([np.zeros_like(table[:1]), table]), 2, state_count + 1, axis=2)
            table[:, 0, 2], table[0, :, 2] = np.arange(state_count + 1), 0
            options[item] = table
            layer_size = (state_count + 2) * len(item.automaton.dfa.transitions)
            subsets[item] = (
                item.plan.compute_subset_table() * [layer_size, 1]
                if item.plan
                else np.zeros((1, 2), np.int64)
            )
        option_count = self._reserve_capacity(
            "option_count", max(table.shape[1] for table in options.values())
        )
        option_offsets, subset_offsets = (
            _compute_offsets({item: len(tables[item]) for item in items}) for tables in (options, subsets)
        )
        arrays = (
            self._concatenate("options", [pad_columns(table, option_count) for table in options.values()]),
            self._concatenate("subsets", list(subsets.values())),
        )
        tables = RequirementTables(*(copy_to_device(array, device) for array in arrays))
        return tables, {item: (option_offsets[item], subset_offsets[item]) for item in items}

    def _copy_fixed_tensors_to_device(self, device: torch.device) -> tuple:
        """Return the tensors that no passage changes, with the dead state and the null entry first."""
        graph, arrays = self._fixed_graph, self._get_graph_arrays(self._fixed_graph)
        tensors = (
            build_class_tables(graph, self._end_ids, flag_count=1 + self._no_repeat),
            build_no_repeat_tables(graph.token_index) if self._no_repeat else None,
            pad(torch.from_numpy(arrays.links), (0, 0, 0, 0, 1, 0)),
            pad(torch.from_numpy(self._encode_keys(arrays, 0)), (1, 0), value=-1),
            pad(torch.from_numpy(arrays.entries), (0, 0, 1, 0)),
        )
        return tree_map_only(Tensor, lambda tensor: tensor.to(device), tensors)


def _get_pending_bits(automaton: ProductAutomaton) -> int:
    return (1 << len(automaton.requirements)) - 1 << PENDING_SHIFT


def _encode_transitions(automaton: ProductAutomaton, dfa_offset: int, emission_count: int) -> np.ndarray:
    table = automaton.emission_transitions.T + dfa_offset
    if automaton.requirements:
        table += _get_pending_bits(automaton) & ~(automaton.emission_masks << PENDING_SHIFT)
    return pad_columns(table, emission_count)


def _round_up_to_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def _compute_offsets[Key](sizes: dict[Key, int]) -> dict[Key, int]:
    return dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
