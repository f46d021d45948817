"""Checks rules without a model or tokenizer: size limits, parts without effect, and contradictions."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, islice, product

from qgkit.errors import QgkitError
from qgkit.rules.automata.compiler import Alphabet, compile_formula, format_rule_names, split_requirements
from qgkit.rules.automata.dfa import Dfa, StepBudget
from qgkit.rules.automata.satisfiability import find_conflict
from qgkit.rules.language.lint import iterate_lint_messages
from qgkit.rules.language.lowering import lower_formula
from qgkit.rules.language.rewriting import substitute_atoms
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import (
    Constant,
    Formula,
    HasAll,
    PassageHas,
    Rule,
    create_presence_test,
    get_free_variables,
    get_subformulas,
    is_regular,
    join_formulas,
    negate_formula,
    walk_formula,
)

logger = logging.getLogger(__name__)

MAX_DEPTH = 200
_MAX_EXHAUSTIVE_PASSAGE_TESTS = 4
_LINT_STEPS = 300_000


def iterate_regular_subformulas(formula: Formula) -> Iterator[Formula]:
    """Yield the maximal closed subformulas without word equality, each of which compiles to a DFA."""
    if is_regular(formula) and not get_free_variables(formula):
        yield formula
    else:
        for child in get_subformulas(formula):
            yield from iterate_regular_subformulas(child)


def _collect_passage_tests(formula: Formula) -> list[Formula]:
    return list(
        dict.fromkeys(part for part in walk_formula(formula) if isinstance(part, PassageHas | HasAll))
    )


def enumerate_passage_cases(formula: Formula) -> list[Formula]:
    """Return `formula` under each truth assignment of its `passage has` tests, or under 17 of them."""
    tests = _collect_passage_tests(formula)
    assignments = islice(product((True, False), repeat=len(tests)), 1 << _MAX_EXHAUSTIVE_PASSAGE_TESTS)

    def apply_assignment(assignment: tuple[bool, ...]) -> Formula:
        values = dict(zip(tests, map(Constant, assignment), strict=True))
        return substitute_atoms(formula, lambda part, _: values.get(part, part))

    return list(dict.fromkeys(map(apply_assignment, [*assignments, (False,) * len(tests)])))


def _drop_requirements(formula: Formula) -> Formula:
    """Keep one of the requirements that are tracked outside the DFA, so that the result is not constant."""
    rest, requirements = split_requirements(formula)
    return join_formulas("and", rest, *map(create_presence_test, requirements[:1]))


def compile_regular_parts(formula: Formula, rule: Rule, sets: SetEvaluator) -> Iterator[list[Dfa]]:
    """Yield the DFAs of each regular subformula, one per passage case. A size error names `rule`."""
    for part in iterate_regular_subformulas(lower_formula(formula, sets)):
        cases = map(_drop_requirements, enumerate_passage_cases(part))
        yield [compile_formula(case, Alphabet(case, sets), [rule]) for case in cases]


def find_minimal_conflict(
    rules: Sequence[Rule], is_satisfiable: Callable[[Sequence[Rule]], bool]
) -> list[Rule]:
    """Return a minimal subset of `rules` that fails `is_satisfiable`, by deleting ever smaller chunks."""
    conflict, chunk_size = list(rules), len(rules)
    while chunk_size > 1:
        chunk_size = (chunk_size + 1) // 2
        for names in map(set, batched([rule.name for rule in conflict], chunk_size, strict=False)):
            others = [rule for rule in conflict if rule.name not in names]
            if others and not is_satisfiable(others):
                conflict = others
    return conflict


def check_satisfiability(rules: Sequence[Rule], sets: SetEvaluator) -> None:
    """Raise `QgkitError` if the hard rules in `rules` provably reject every non-empty question."""
    hard_rules = {rule.formula: rule for rule in rules if rule.kind == "hard rule"}
    if not (formulas := find_conflict(hard_rules, sets, StepBudget())):
        return
    budget = StepBudget()
    conflict = find_minimal_conflict(
        [rule for formula, rule in hard_rules.items() if formula in formulas],
        lambda subset: (
            budget.is_exhausted or not find_conflict((rule.formula for rule in subset), sets, budget)
        ),
    )
    names = format_rule_names(conflict)
    problem = (
        f"no question can satisfy the hard rule {names}. Weaken it."
        if len(conflict) == 1
        else f"the hard rules {names} contradict each other. Weaken one, or make it a soft rule."
    )
    raise QgkitError(f"{', '.join(rule.location for rule in conflict)}: {problem}")


def _check_depth(rule: Rule) -> None:
    level = [formula for _, formula in rule.terms]
    for _ in range(MAX_DEPTH):
        if not (level := [child for formula in level for child in get_subformulas(formula)]):
            return
    raise QgkitError(
        f"{rule.location}: '{rule.name}' is nested over {MAX_DEPTH} deep. Split it into several rules."
    )


def _evaluate_constant_formula(formula: Formula, rule: Rule, sets: SetEvaluator) -> bool | None:
    """Compile `formula`, and return its truth value if that provably never depends on the question."""
    dfas = [dfa for cases in compile_regular_parts(formula, rule, sets) for dfa in cases]
    if is_regular(formula) and len(_collect_passage_tests(formula)) <= _MAX_EXHAUSTIVE_PASSAGE_TESTS:
        if all(all(dfa.accepting) for dfa in dfas):
            return True
        return (
            None
            if any(dfa.accepting[state] for dfa in dfas for row in dfa.transitions for state in row)
            else False
        )
    for value, counterexample in ((True, negate_formula(formula)), (False, formula)):
        if find_conflict([counterexample], sets, StepBudget(_LINT_STEPS)):
            return value
    return None


def validate_rules(rules: Sequence[Rule], sets: SetEvaluator) -> None:
    """Raise `QgkitError` for an oversize rule or a contradiction, and log each part that has no effect."""
    warnings = []
    for rule in rules:
        _check_depth(rule)
        for _, formula in rule.terms:
            messages = list(dict.fromkeys(iterate_lint_messages(formula, sets)))
            if (value := _evaluate_constant_formula(formula, rule, sets)) is not None and not messages:
                messages = [
                    f"{'every' if value else 'no'} question satisfies the formula, so it has no effect"
                ]
            warnings += [f"{rule.location}: in '{rule.name}', {message}." for message in messages]
    check_satisfiability(rules, sets)
    for warning in warnings:
        logger.warning(warning)
