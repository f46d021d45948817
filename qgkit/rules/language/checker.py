"""The reference semantics of formulas, with which the loss and the mask must agree."""

from collections.abc import Mapping
from functools import lru_cache

from qgkit.fields import RowLike
from qgkit.rules.language.rewriting import minimize_scopes, substitute_atoms
from qgkit.rules.language.sets import CACHED_PASSAGES, SetEvaluator
from qgkit.rules.language.spans import SpanFinder
from qgkit.rules.language.syntax import (
    COMPARISONS,
    FIRST,
    LAST,
    Connective,
    Constant,
    CountQuantifier,
    Formula,
    HasAll,
    Membership,
    Negation,
    PassageHas,
    Position,
    PositionComparison,
    PredicateCall,
    Set,
    WordEquality,
    get_free_variables,
)
from qgkit.text.words import split_words

Assignment = dict[str, int]


def resolve_passage_tests(formula: Formula, sets: SetEvaluator, row: RowLike) -> Formula:
    """Replace each test of the row alone by its value."""
    return substitute_atoms(
        formula,
        lambda part, _: (
            Constant(_evaluate_row_test(part, sets, row)) if isinstance(part, PassageHas) else part
        ),
    )


@lru_cache(CACHED_PASSAGES)
def _evaluate_row_test(test: PassageHas, sets: SetEvaluator, row: RowLike) -> bool:
    row_text = sets.get_row_text(row)
    if test.field is None:
        return bool(SpanFinder(row_text.words, row_text.text, row, sets).find_starts(test.set))
    finders = (
        SpanFinder(split_words(text), text, row, sets) for text in row_text.list_field_values(test.field)
    )
    return any(
        finder.is_member(test.set) if test.is_whole else finder.find_starts(test.set) for finder in finders
    )


class FormulaChecker:
    """Evaluates formulas on one question, vectorized over the innermost variable as an integer bitmask.

    `question` is its text, or its normalized words. `predicate_values` has the result of each predicate.
    """

    def __init__(
        self,
        question: str | list[str],
        row: RowLike,
        sets: SetEvaluator,
        predicate_values: Mapping[PredicateCall, bool] = frozendict(),
    ) -> None:
        text = question if isinstance(question, str) else " ".join(question).lower()
        self._words = split_words(question) if isinstance(question, str) else question
        self._row, self._sets, self._predicate_values = row, sets, predicate_values
        self._spans = SpanFinder(self._words, text, row, sets)
        self._matches: dict[tuple[Set, bool], int] = {}
        self._counts: dict[tuple[CountQuantifier, tuple[int, ...]], bool] = {}

    def evaluate_formula(self, formula: Formula) -> bool:
        return bool(
            self._filter_positions(minimize_scopes(formula), {FIRST: 1, LAST: len(self._words)}, None, 1)
        )

    def _filter_positions(
        self, formula: Formula, assignment: Assignment, variable: str | None, candidates: int
    ) -> int:
        """Return the bits of `candidates` that satisfy `formula`. Bit i assigns i + 1 to `variable`."""
        if not candidates:
            return 0
        match formula:
            case Negation(body):
                return candidates ^ self._filter_positions(body, assignment, variable, candidates)
            case Connective("and", parts):
                for part in parts:
                    candidates = self._filter_positions(part, assignment, variable, candidates)
                return candidates
            case Connective("or", parts):
                failing = candidates
                for part in parts:
                    failing ^= self._filter_positions(part, assignment, variable, failing)
                return candidates ^ failing
            case Connective(_, parts):
                left, right = (
                    self._filter_positions(part, assignment, variable, candidates) for part in parts
                )
                return candidates ^ left ^ right
            case Membership(Position(anchor, offset), phrases, is_end) if anchor == variable:
                starts = self._get_matches(phrases, is_end)
                return candidates & (starts >> offset if offset >= 0 else starts << -offset)
        if variable is None or variable not in get_free_variables(formula):
            return candidates if self._evaluate_atom(formula, assignment) else 0
        assignment, matches = dict(assignment), 0
        for index in range(candidates.bit_length()):
            assignment[variable] = index + 1
            if candidates >> index & 1 and self._evaluate_atom(formula, assignment):
                matches |= 1 << index
        return matches

    def _evaluate_atom(self, formula: Formula, assignment: Assignment) -> bool:
        match formula:
            case WordEquality(left, right):
                i, j = assignment[left.anchor] + left.offset, assignment[right.anchor] + right.offset
                words = self._words
                return 0 < i <= len(words) and 0 < j <= len(words) and words[i - 1] == words[j - 1]
            case PositionComparison(left, comparison, right):
                return COMPARISONS[comparison](
                    assignment[left.anchor] + left.offset, assignment[right.anchor] + right.offset
                )
            case Membership(position, phrases, is_end):
                index = assignment[position.anchor] + position.offset
                return index > 0 and bool(self._get_matches(phrases, is_end) >> (index - 1) & 1)
            case CountQuantifier(variable, body, comparison, number):
                key = formula, tuple(assignment[name] for name in sorted(get_free_variables(formula)))
                if key not in self._counts:
                    matches = self._filter_positions(body, assignment, variable, (1 << len(self._words)) - 1)
                    self._counts[key] = COMPARISONS[comparison](matches.bit_count(), number)
                return self._counts[key]
            case PassageHas():
                return _evaluate_row_test(formula, self._sets, self._row)
            case HasAll(phrases):
                padded_text = f" {' '.join(self._words)} "
                items = self._sets.list_items(phrases, self._row)
                return all(any(f" {form} " in padded_text for form in forms) for forms in items)
            case PredicateCall():
                return self._predicate_values.get(formula, False)
        return formula == Constant(True)

    def _get_matches(self, phrases: Set, is_end: bool) -> int:
        if (phrases, is_end) not in self._matches:
            find_matches = self._spans.find_ends if is_end else self._spans.find_starts
            self._matches[phrases, is_end] = find_matches(phrases)
        return self._matches[phrases, is_end]
