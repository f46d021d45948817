"""Finds subformulas and set operands that are valid but have no effect."""

from collections.abc import Iterator

from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import (
    COMPARISONS,
    FIRST,
    LAST,
    CountQuantifier,
    Formula,
    HasAll,
    Membership,
    PassageHas,
    Position,
    PositionComparison,
    Set,
    SetOperation,
    WordEquality,
    get_free_variables,
    walk_formula,
    walk_set,
)
lazy from qgkit.rules.language.printing import format_formula, format_set


def iterate_lint_messages(formula: Formula, sets: SetEvaluator) -> Iterator[str]:
    """Yield a message for each part of `formula` that has no effect."""
    for part in walk_formula(formula):
        if problem := _describe_constant_formula(part, sets):
            yield f"`{format_formula(part)[:80]}` {problem}"
        if isinstance(part, Membership | PassageHas | HasAll):
            for subset in walk_set(part.set):
                if problem := _describe_redundant_set(subset, sets):
                    yield f"the set `{format_set(subset)[:80]}` {problem}"


def _describe_constant_formula(formula: Formula, sets: SetEvaluator) -> str | None:
    match formula:
        case Membership(left as right) | WordEquality(left, right) if (
            left.is_out_of_range or right.is_out_of_range
        ):
            return "is always false: positions run from `first`, which is 1, to `last`"
        case Membership(Position(anchor, offset), phrases) if (
            anchor == LAST and not formula.is_end and not sets.get_phrase_set(phrases).is_passage_dependent
        ):
            if too_long := sorted(
                phrase for phrase in sets.get_fixed_members(phrases) if phrase.count(" ") > -offset
            ):
                return f'never matches "{too_long[0]}": a phrase starts at its position, and it does not fit'
        case WordEquality(left, right) if left == right:
            return "compares a word with itself"
        case PositionComparison(left, comparison, right):
            bound = right.offset - left.offset
            low, high = -_get_max_difference(right, left), _get_max_difference(left, right)
            differences = (max(low, min(high, bound + delta)) for delta in (-1, 0, 1))
            if len(values := {COMPARISONS[comparison](difference, bound) for difference in differences}) == 1:
                return f"is always {str(values.pop()).lower()}: positions run from 1 to `length`"
        case CountQuantifier(_, _, ">=" | "<", 0):
            return "is constant: a count is never negative"
        case CountQuantifier(variable, body) if variable not in get_free_variables(body):
            return f"never uses its variable '{variable}'"
    return None


def _get_max_difference(left: Position, right: Position) -> float:
    """Return the upper bound of `left.anchor - right.anchor` over all questions."""
    if (left.anchor, right.anchor) == (FIRST, LAST):
        return 1  # the empty question
    is_bounded = left.anchor in (FIRST, right.anchor) or right.anchor == LAST
    return 0 if is_bounded else float("inf")


def _describe_redundant_set(phrases: Set, sets: SetEvaluator) -> str | None:
    match phrases:
        case _ if (members := sets.get_phrase_set(phrases)).is_passage_dependent or members.open_leaves:
            return None
        case _ if not sets.get_fixed_members(phrases):
            return "is empty"
        case SetOperation("-", (minuend, *subtrahends)):
            if any(
                sets.get_fixed_members(minuend).isdisjoint(sets.get_fixed_members(part))
                for part in subtrahends
            ):
                return "subtracts a set that has none of its phrases"
    return None
