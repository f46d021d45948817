"""Compiles hard rules into token masks: the tokens after which every rule can still be satisfied in time."""

from collections.abc import Sequence
from functools import lru_cache

import torch

from qgkit.errors import QgkitError
from qgkit.fields import RowLike
from qgkit.rules.automata.abstraction import overapproximate_formula
from qgkit.rules.automata.compiled_formula import CompiledFormula, RowAutomaton
from qgkit.rules.automata.compiler import format_rule_names
from qgkit.rules.automata.product_automaton import UNREACHABLE
from qgkit.rules.automata.token_index import TokenIndex
from qgkit.rules.automata.utf8 import compute_tracked_prefixes
from qgkit.rules.automata.validation import find_minimal_conflict
from qgkit.rules.constrained_decoding.mask_tables import MaskTables
from qgkit.rules.constrained_decoding.no_repeat import is_enforceable, is_no_repeat, remove_repeating_tokens
from qgkit.rules.constrained_decoding.table_builder import MaskTableBuilder
from qgkit.rules.language.lowering import list_word_patterns, lower_formula
from qgkit.rules.language.sets import collect_fixed_phrases
from qgkit.rules.language.syntax import (
    Constant,
    Formula,
    Rule,
    get_operands,
    join_formulas,
    walk_formula_sets,
)
from qgkit.rules.ruleset import RuleSet
from qgkit.rules.tokens import TokenTable

_get_token_index = lru_cache(4)(TokenIndex)  # a loss compiles each of its rules for the same vocabulary


def _join_rules(rules: Sequence[Rule]) -> Formula:
    return overapproximate_formula(join_formulas("and", *(rule.formula for rule in rules)))


class TokenMask:
    """Hard rules compiled for one vocabulary. In every method, `max_tokens` includes the end token.

    With `guard_word_boundaries`, a token that ends a banned word may be extended only to a known word.
    """

    def __init__(
        self, hard_rules: RuleSet, token_table: TokenTable, guard_word_boundaries: bool = False
    ) -> None:
        rules, self._resolve_row = hard_rules.rules, hard_rules.resolve_row
        self._sets, self.token_table = hard_rules.sets, token_table
        self.unenforced = [rule.name for rule in rules if not is_enforceable(rule.formula)]
        """The names of the rules with predicates or other word equalities, which need the checker."""
        self.needs_check = bool(self.unenforced) or any(
            self._sets.is_opaque(part) for rule in rules for part in walk_formula_sets(rule.formula)
        )
        """Whether a text that the mask allows can still violate a rule."""
        no_repeat = any(is_no_repeat(part) for rule in rules for part in get_operands("and", rule.formula))
        texts = remove_repeating_tokens(token_table.texts) if no_repeat else token_table.texts
        tracked_prefixes = compute_tracked_prefixes(collect_fixed_phrases(rules, self._sets))
        patterns = list_word_patterns(lower_formula(_join_rules(rules), self._sets))
        self._token_index = _get_token_index(tuple(texts), tracked_prefixes, token_table.errors, patterns)
        self._compiled = CompiledFormula(
            _join_rules(rules), rules, self._sets, self._token_index, guard_word_boundaries
        )
        self._compiled.select_automaton("")  # raises if the unconditional rules are too large
        # For a passage whose rules are too large together. It accepts nothing.
        self._rejecting_automaton = self._compiled.select_automaton("", Constant(False))
        self._size_errors: dict[RowLike, str] = {}
        self._builder = MaskTableBuilder(self._compiled.graphs.fixed, token_table.end_ids, no_repeat)

    def build_tables(
        self, passages: Sequence[RowLike], max_tokens: int, device: torch.device | str = "cpu"
    ) -> tuple[MaskTables, list[str | None]]:
        """Return the tables of `passages` on `device`, and the result of `find_failure_reasons`."""
        rows = list(map(self._resolve_row, passages))
        automata = {row: self._select_automaton(row) for row in dict.fromkeys(rows)}
        tables = self._builder.build_tables(
            [automata[row] for row in rows] or [self._rejecting_automaton], torch.device(device)
        )
        reasons = {row: self._find_failure_reason(row, automata[row], max_tokens) for row in automata}
        return tables, [reasons[row] for row in rows]

    def find_failure_reasons(self, passages: Sequence[RowLike], max_tokens: int) -> list[str | None]:
        """Return, for each passage, why no question can satisfy the rules, or None if one can."""
        rows = list(map(self._resolve_row, passages))
        reasons = {
            row: self._find_failure_reason(row, self._select_automaton(row), max_tokens) for row in set(rows)
        }
        return [reasons[row] for row in rows]

    def _select_automaton(self, passage: RowLike) -> RowAutomaton:
        if passage not in self._size_errors:
            try:
                return self._compiled.select_automaton(passage)
            except QgkitError as error:
                self._size_errors[passage] = str(error).removesuffix(".")
        return self._rejecting_automaton

    def _find_failure_reason(self, passage: RowLike, automaton: RowAutomaton, max_tokens: int) -> str | None:
        max_tokens = min(max_tokens, UNREACHABLE)
        if passage in self._size_errors or self._builder.get_min_token_count(automaton) < max_tokens:
            return self._size_errors.get(passage)

        def count_required_tokens(rules: Sequence[Rule]) -> int:
            return (
                self._builder.get_min_token_count(
                    self._compiled.select_automaton(passage, _join_rules(rules))
                )
                + 1
            )

        conflict = find_minimal_conflict(
            self._compiled.find_applicable_rules(passage),
            lambda rules: count_required_tokens(rules) <= max_tokens,
        )
        subject = f"the hard rule{'s' * (len(conflict) > 1)} {format_rule_names(conflict)}"
        subject += " together" * (len(conflict) > 1)
        if (token_count := count_required_tokens(conflict)) <= UNREACHABLE:
            return f"satisfying {subject} requires {token_count} tokens, and the limit is {max_tokens}"
        return f"no question in this vocabulary satisfies {subject} for this passage"
