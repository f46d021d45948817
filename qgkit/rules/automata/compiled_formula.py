"""A closed formula with no word equality, compiled for one vocabulary."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from qgkit.errors import QgkitError
from qgkit.fields import RowLike
from qgkit.rules.automata.compiler import Alphabet, compile_formula, format_rule_names, split_requirements
from qgkit.rules.automata.product_automaton import ProductAutomaton
from qgkit.rules.automata.requirements import RequirementPlan
from qgkit.rules.automata.token_graph import TokenGraph
from qgkit.rules.automata.token_graph_cache import TokenGraphCache
from qgkit.rules.automata.token_index import TokenIndex
from qgkit.rules.language.checker import resolve_passage_tests
from qgkit.rules.language.lowering import lower_formula
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import Constant, Formula, Rule, Set

_CACHED_ROW_AUTOMATA = 512
_MAX_TRANSITIONS = 100_000_000


class RowAutomaton:
    """The automaton and the token graph of the rows that share both."""

    def __init__(self, automaton: ProductAutomaton, graph: TokenGraph) -> None:
        self.automaton, self.graph = automaton, graph
        self.plan = RequirementPlan(automaton, graph) if automaton.requirements else None

    def compute_distances(self, with_continuation: bool) -> np.ndarray:
        """Return (tables, layers, graph states + 1, DFA states)."""
        if self.plan:
            return self.plan.compute_distances(with_continuation)
        search = self.automaton.create_distance_search(self.graph, with_continuation)
        return search(self.automaton.compute_final_distances(self.graph))[:, None]


class CompiledFormula:
    """One token graph, and an automaton for each case: the formula with its tests of the row resolved.

    A case is compiled on first use, over its own sets alone, so rules that do not apply cost nothing.
    """

    def __init__(
        self,
        formula: Formula,
        rules: Sequence[Rule],
        sets: SetEvaluator,
        token_index: TokenIndex,
        guard_word_boundaries: bool,
    ) -> None:
        self._formula, self._rules, self._sets = formula, rules, sets
        self.graphs = TokenGraphCache(lower_formula(formula, sets), sets, token_index, guard_word_boundaries)
        self._automata: dict[tuple[Formula, tuple[Set, ...]], ProductAutomaton] = {}
        self._get_row_automaton = lru_cache(_CACHED_ROW_AUTOMATA)(RowAutomaton)
        self.select_automaton = lru_cache(_CACHED_ROW_AUTOMATA)(self._find_automaton)

    def _find_automaton(self, row: RowLike, conjunct: Formula | None = None) -> RowAutomaton:
        """Return the automaton of the formula, or of one `conjunct` of it, for `row`."""
        case, dependent = self._resolve_case(conjunct or self._formula, row), set[Set]()
        while True:
            key = split_requirements(case, dependent)
            if key not in self._automata:
                alphabet = Alphabet(key[0], self._sets)
                dfa = compile_formula(key[0], alphabet, self._find_blamed_rules(row))
                self._automata[key] = ProductAutomaton(dfa, alphabet, self.graphs, key[1])
            automaton = self._automata[key]
            graph = self.graphs.get_graph(
                row, dict.fromkeys([*automaton.alphabet.bits, *automaton.requirements])
            )
            result = self._get_row_automaton(automaton, graph)
            if not (result.plan and result.plan.dependent):
                self._check_size(result, row)
                return result
            dependent.update(result.plan.dependent)

    def find_applicable_rules(self, row: RowLike) -> list[Rule]:
        """Return the rules that the tests of `row` alone do not satisfy."""
        return [
            rule
            for rule in self._rules
            if resolve_passage_tests(rule.formula, self._sets, row) != Constant(True)
        ]

    def _find_blamed_rules(self, row: RowLike) -> Sequence[Rule]:
        return self.find_applicable_rules(row) or self._rules

    def _resolve_case(self, formula: Formula, row: RowLike) -> Formula:
        return lower_formula(resolve_passage_tests(formula, self._sets, row), self._sets, row)

    def _check_size(self, result: RowAutomaton, row: RowLike) -> None:
        dfa = result.automaton.dfa
        state_count = (len(dfa.transitions) - len(dfa.sinks)) * (
            result.plan.layer_count if result.plan else 1
        )
        if state_count * sum(part.size for part in result.graph.parts) > _MAX_TRANSITIONS:
            rules = self._find_blamed_rules(row)
            raise QgkitError(
                f"{rules[0].location}: {format_rule_names(rules)} would need over {_MAX_TRANSITIONS:,} "
                f"transitions: {state_count:,} word-level states, each with "
                f"{len(self.graphs.alphabet.fixed):,} phrases to match. "
                "Move large sets and large counts or offsets into separate soft rules."
            )
