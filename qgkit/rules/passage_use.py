"""Detects rules that cannot be evaluated without a passage."""

from collections.abc import Iterable

from qgkit.errors import QgkitError
from qgkit.rules.language.syntax import (
    PassageHas,
    PassagePhrases,
    Rule,
    collect_field_names,
    walk_formula,
    walk_formula_sets,
)


def uses_passage(rule: Rule) -> bool:
    has_test = any(isinstance(part, PassageHas) for part in walk_formula(rule.formula))
    return has_test or PassagePhrases() in walk_formula_sets(rule.formula)


def check_passage_independence(rules: Iterable[Rule]) -> None:
    """Raise if a rule uses the row. A tagger's label does not count, since it has fixed phrases too."""
    for rule in rules:
        names = [f"row.{name}" for name in sorted(collect_field_names(rule.formula))]
        if names or uses_passage(rule):
            raise QgkitError(
                f"the rule '{rule.name}' uses `{names[0] if names else 'passage'}`, but passages is None. "
                "Pass a list with one passage for each example."
            )
