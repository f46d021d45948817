"""Transformations of formulas."""

from collections.abc import Callable
from functools import lru_cache

import attrs

from qgkit.rules.language.syntax import (
    Connective,
    CountQuantifier,
    Formula,
    Negation,
    get_free_variables,
    get_operands,
    join_formulas,
    negate_formula,
)


def substitute_atoms(
    formula: Formula, replace: Callable[[Formula, bool], Formula], polarity: bool = True
) -> Formula:
    """Rewrite `formula` top-down with `replace(subformula, polarity)`, which returns its argument to recurse.

    `polarity` is true under an even number of negations. It is undefined inside `<->` and exact counts.
    """
    if (replaced := replace(formula, polarity)) is not formula:
        return replaced
    match formula:
        case Negation(body):
            return negate_formula(substitute_atoms(body, replace, not polarity))
        case Connective(operator, parts):
            rewritten = tuple(substitute_atoms(part, replace, polarity) for part in parts)
            return (
                Connective(operator, rewritten) if operator == "<->" else join_formulas(operator, *rewritten)
            )
        case CountQuantifier(_, body, comparison):
            return attrs.evolve(
                formula, body=substitute_atoms(body, replace, polarity != comparison.startswith("<"))
            )
    return formula


@lru_cache(maxsize=1 << 10)
def minimize_scopes(formula: Formula) -> Formula:
    """Miniscoping: move conjuncts that do not use a variable out of its `exists`."""
    match formula:
        case Negation(body):
            return negate_formula(minimize_scopes(body))
        case Connective(operator, parts):
            return Connective(operator, tuple(map(minimize_scopes, parts)))
        case CountQuantifier(variable, body) if formula.is_exists:
            parts = get_operands("and", minimize_scopes(body))
            dependent = [part for part in parts if variable in get_free_variables(part)]
            independent = [part for part in parts if variable not in get_free_variables(part)]
            return join_formulas(
                "and", *independent, CountQuantifier(variable, join_formulas("and", *dependent))
            )
        case CountQuantifier(_, body):
            return attrs.evolve(formula, body=minimize_scopes(body))
    return formula
