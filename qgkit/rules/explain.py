"""Reports what a rule compiles to, with short questions that satisfy and violate it."""

import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, product, starmap
from typing import NamedTuple

from qgkit.fields import Row
from qgkit.rules.automata.abstraction import iterate_abstractions
from qgkit.rules.automata.compiler import Alphabet
from qgkit.rules.automata.dfa import AutomatonTooLargeError, StepBudget
from qgkit.rules.automata.satisfiability import OTHER_WORD, find_witness
from qgkit.rules.automata.validation import compile_regular_parts
from qgkit.rules.constrained_decoding.no_repeat import is_enforceable
from qgkit.rules.language.checker import FormulaChecker, resolve_passage_tests
from qgkit.rules.language.lowering import list_word_patterns, lower_formula
from qgkit.rules.language.rewriting import substitute_atoms
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import (
    Formula,
    LiteralSet,
    Membership,
    PassageHas,
    PredicateCall,
    Rule,
    collect_field_names,
    iterate_leaf_sets,
    negate_formula,
    walk_formula,
)

_FILLER_WORDS = ["do", "you", "keep", "it", "long"]
_PATTERN_FILLERS = ["Acme", "ACME", "7", "30", "2030", "sharing"]
_PHRASES_PER_SET = 4
_RANDOM_FILL_COUNT = 60
_MAX_EXAMPLE_WORDS = 200


class ExampleQuestion(NamedTuple):
    question: str
    row: Row


class RuleExplanation(NamedTuple):
    state_count: int  # word-level, summed over its regular subformulas
    phrase_count: int
    is_masked: bool  # whether the token mask alone enforces it
    satisfying_example: ExampleQuestion | None
    violating_example: ExampleQuestion | None


def explain_rule(rule: Rule, sets: SetEvaluator) -> RuleExplanation:
    parts = [cases for _, formula in rule.terms for cases in compile_regular_parts(formula, rule, sets)]
    return RuleExplanation(
        sum(max(len(dfa.transitions) for dfa in cases) for cases in parts),
        len(Alphabet(lower_formula(rule.formula, sets), sets).fixed),
        is_enforceable(rule.formula),
        _find_example(rule.formula, sets),
        _find_example(negate_formula(rule.formula), sets),
    )


def _find_example(formula: Formula, sets: SetEvaluator) -> ExampleQuestion | None:
    """Return the first candidate that the checker accepts, with its unnecessary words deleted."""
    tested_sets = [part.set for part in walk_formula(formula) if isinstance(part, Membership | PassageHas)]
    samples = [
        phrase
        for phrases in tested_sets
        for part in (phrases, *iterate_leaf_sets(phrases))
        for phrase in sorted(sets.get_fixed_members(part), key=lambda text: (text.count(" "), text))[
            :_PHRASES_PER_SET
        ]
    ]
    budget = StepBudget()
    passages = dict.fromkeys(["", *samples[:20], " ".join(_FILLER_WORDS + samples)])
    field_names = sorted(collect_field_names(formula))
    fields = dict.fromkeys(frozendict.fromkeys(field_names, value) for value in ["cookies", *samples[:4]])
    if any(isinstance(part, PredicateCall) for part in walk_formula(formula)):
        return None  # a predicate may load a model

    def is_satisfied(words: list[str], row: Row) -> bool:
        return FormulaChecker(" ".join(words), row, sets).evaluate_formula(formula)

    rows = list(starmap(Row, product(passages, fields)))
    for row in rows:
        for words in _iterate_candidates(formula, row, sets, budget):
            if is_satisfied(words, row):
                for index in reversed(range(len(words))):
                    shorter = words[:index] + words[index + 1 :]
                    if shorter and is_satisfied(shorter, row):
                        words = shorter
                return ExampleQuestion(" ".join(words), row)
    return ExampleQuestion("", rows[0]) if is_satisfied([], rows[0]) else None


def _iterate_candidates(
    formula: Formula, row: Row, sets: SetEvaluator, budget: StepBudget
) -> Iterator[list[str]]:
    """Yield witnesses of the abstractions of `formula`, with filler words in the unconstrained positions."""

    def resolve_set(part: Formula, _polarity: bool) -> Formula:
        if isinstance(part, Membership) and (members := sets.get_phrase_set(part.set)).is_passage_dependent:
            return Membership(part.position, LiteralSet(members.list_members(row)))
        return part

    formula = substitute_atoms(
        lower_formula(resolve_passage_tests(formula, sets, row), sets, row), resolve_set
    )
    phrases, generator = Alphabet(formula, sets).fixed, random.Random(0)
    fillers = [word for word in _FILLER_WORDS if word not in phrases] or ["something", "else"]
    choices = fillers + _PATTERN_FILLERS * bool(list_word_patterns(formula))
    with suppress(AutomatonTooLargeError):
        for abstraction in iterate_abstractions(formula, sets, budget):
            if not (witness := find_witness(abstraction, sets, budget)) or len(witness) > _MAX_EXAMPLE_WORDS:
                return
            random_fills = (generator.choices(choices, k=len(witness)) for _ in range(_RANDOM_FILL_COUNT))
            for fill in (cycle(fillers), *random_fills):
                yield [
                    filler if word == OTHER_WORD else word
                    for word, filler in zip(witness, fill, strict=False)
                ]
