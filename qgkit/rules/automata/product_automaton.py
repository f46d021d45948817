"""The product of a token graph and a word-level DFA, which reads the letters that the graph emits."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, reduce
from operator import or_

import numpy as np

from qgkit.rules.automata.compiler import Alphabet
from qgkit.rules.automata.dfa import Dfa
from qgkit.rules.automata.distances import UNREACHABLE, EmissionEffects, GraphOperator, search_distances
from qgkit.rules.automata.matcher import REJECTING_LETTER, Letters
from qgkit.rules.automata.token_graph import TokenGraph
from qgkit.rules.automata.token_graph_cache import TokenGraphCache
from qgkit.rules.language.syntax import Set

__all__ = ["UNREACHABLE", "ProductAutomaton"]


class ProductAutomaton:
    """`dfa` reads the letters of `alphabet`. Each of `requirements` must also occur in the question."""

    def __init__(
        self, dfa: Dfa, alphabet: Alphabet, graphs: TokenGraphCache, requirements: Sequence[Set] = ()
    ) -> None:
        if graphs.fixed.matcher.banned_bits and False not in dfa.sinks:
            sink = [len(dfa.transitions)] * len(dfa.transitions[0])
            dfa = Dfa(dfa.columns, [*dfa.transitions, sink], [*dfa.accepting, False])
        self.graphs, self.dfa, self.alphabet, self.requirements = graphs, dfa, alphabet, requirements
        self.requirement_bits = list(map(graphs.alphabet.get_bit, requirements))
        self._bit_pairs = [(graphs.alphabet.get_bit(phrases), bit) for phrases, bit in alphabet.bits.items()]
        self._dfa_table = np.array(dfa.transitions, np.int64)
        self._emission_transitions = np.empty((0, len(dfa.transitions)), dtype=np.int64)
        self._emission_masks: list[int] = []
        self._effects = EmissionEffects(lambda: self.emission_transitions)
        self._get_fixed_operator = cache(self._create_fixed_operator)

    def run_letters(self, letters: Letters) -> np.ndarray:
        """Return the state after `letters`, from each DFA state."""
        states = np.arange(len(self._dfa_table))
        if REJECTING_LETTER in letters:
            return np.full_like(states, self.dfa.sinks[False])
        for letter in letters:
            projection = sum(bit for graph_bit, bit in self._bit_pairs if letter & graph_bit)
            states = self._dfa_table[states, self.dfa.columns[self.alphabet.letters[projection]]]
        return states

    def get_requirement_mask(self, letters: Iterable[int]) -> int:
        """Return a bitmask whose bit i is set if `letters` satisfy `requirements[i]`."""
        union = reduce(or_, letters, 0)
        return sum(1 << index for index, bit in enumerate(self.requirement_bits) if union & bit)

    @property
    def emission_transitions(self) -> np.ndarray:
        """The next DFA state, as (emissions, DFA states). It grows as passages add emissions."""
        if len(emissions := self.graphs.fixed.emissions) > len(self._emission_transitions):
            new_rows = map(self.run_letters, list(emissions)[len(self._emission_transitions) :])
            self._emission_transitions = np.vstack([self._emission_transitions, *new_rows])
        return self._emission_transitions

    @property
    def emission_masks(self) -> np.ndarray:
        """The requirements that each emission satisfies."""
        new_emissions = list(self.graphs.fixed.emissions)[len(self._emission_masks) :]
        self._emission_masks += map(self.get_requirement_mask, new_emissions)
        return np.array(self._emission_masks)

    def run_endings(self, graph: TokenGraph) -> np.ndarray:
        """Return the DFA state at the end of the text, as (graph states, DFA states)."""
        return self.emission_transitions[np.hstack([part.endings for part in graph.parts])]

    def compute_final_distances(self, graph: TokenGraph) -> np.ndarray:
        """Return (graph states, DFA states): 0 where the DFA accepts the text, else `UNREACHABLE`."""
        by_emission = np.where(self.dfa.accepting, 0, UNREACHABLE).astype(np.int16)[self.emission_transitions]
        return by_emission[np.hstack([part.endings for part in graph.parts])]

    def create_distance_search(
        self, graph: TokenGraph, with_continuation: bool
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Return `search_distances` for `graph`."""
        operators = [self._get_fixed_operator(with_continuation)]
        if graph.base:
            operators.append(GraphOperator(graph, self._effects, with_continuation))
        return partial(search_distances, operators, self._effects)

    def _create_fixed_operator(self, with_continuation: bool) -> GraphOperator:
        return GraphOperator(self.graphs.fixed, self._effects, with_continuation)
