"""Regular over-approximations of formulas with word equality or `passage has`.

Every question that satisfies a formula also satisfies each of its abstractions, for some value of the
uninterpreted sets. So an unsatisfiable abstraction proves that the formula is unsatisfiable.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import attrs

from qgkit.rules.automata.dfa import StepBudget
from qgkit.rules.language.lowering import lower_formula
from qgkit.rules.language.rewriting import substitute_atoms
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import (
    COMPARISONS,
    FIRST,
    LAST,
    Connective,
    Constant,
    CountQuantifier,
    Formula,
    HasAll,
    LiteralSet,
    Membership,
    PassageHas,
    PassagePhrases,
    Position,
    PositionComparison,
    PredicateCall,
    Set,
    SetOperation,
    WordEquality,
    get_operands,
    is_regular,
    join_formulas,
    list_tested_sets,
    negate_formula,
    walk_formula,
)
from qgkit.text.words import expand_canonical_equivalents

_MAX_SINGLETONS = 8
_OPAQUE_ATOMS = WordEquality, PassageHas


def overapproximate_formula(
    formula: Formula, atom_types: tuple[type, ...] = (WordEquality, PredicateCall)
) -> Formula:
    """Return a formula that `formula` implies, and that has no atom of the types in `atom_types`."""

    def replace_atom(part: Formula, polarity: bool) -> Formula:
        atoms = walk_formula(part) if _has_mixed_polarity(part) else [part]
        return Constant(polarity) if any(isinstance(atom, atom_types) for atom in atoms) else part

    return substitute_atoms(formula, replace_atom)


def iterate_abstractions(formula: Formula, sets: SetEvaluator, budget: StepBudget) -> Iterator[Formula]:
    """Yield over-approximations of `formula` for non-empty questions, cheapest first."""
    formula = overapproximate_formula(lower_formula(formula, sets), (HasAll, PredicateCall))
    yield overapproximate_formula(formula, _OPAQUE_ATOMS)
    if any(isinstance(part, _OPAQUE_ATOMS) for part in walk_formula(formula)):
        yield overapproximate_formula(substitute_atoms(formula, _replace_with_uninterpreted_set))
    if is_regular(formula):
        return
    formula = overapproximate_formula(formula, (PassageHas,))
    tested = map(sets.get_fixed_members, list_tested_sets(formula))
    words_by_set = {phrases: _list_unambiguous_words(phrases) for phrases in sorted(tested, key=len)}
    distinct_words = dict.fromkeys(word for words in words_by_set.values() for word in words)
    singletons = [LiteralSet(frozenset({word})) for word in islice(distinct_words, _MAX_SINGLETONS)]
    word_sets = [LiteralSet(phrases.intersection(words)) for phrases, words in words_by_set.items()]
    yield _abstract_equality(formula, singletons, word_sets, budget)
    skolem_word = _create_uninterpreted_set("SKOLEM")
    for definition in _iterate_skolem_definitions(formula, skolem_word):
        yield _abstract_equality(join_formulas("and", formula, definition), [skolem_word], [], budget)


def _has_mixed_polarity(formula: Formula) -> bool:
    if isinstance(formula, CountQuantifier):
        return formula.comparison in ("=", "!=")
    return isinstance(formula, Connective) and formula.operator == "<->"


def _create_uninterpreted_set(name: str, *arguments: Set) -> Set:
    """Return a passage-dependent set with no fixed member, whose bit is unconstrained at every position.

    `name` is uppercase, so no normalized phrase equals it.
    """
    return SetOperation("&", (PassagePhrases(), LiteralSet(frozenset({name})), *arguments))


def _replace_with_uninterpreted_set(atom: Formula, _polarity: bool) -> Formula:
    """Give the same bit to repeated `passage has` tests, and to equalities at the same distance."""
    match atom:
        case PassageHas(phrases, field, is_whole):
            return Membership(
                Position(FIRST), _create_uninterpreted_set(f"ROW {field!r} {is_whole}", phrases)
            )
        case WordEquality(left, right) if left.anchor == right.anchor:
            low, high = sorted((left.offset, right.offset))
            return Membership(Position(left.anchor, low), _create_uninterpreted_set(f"DISTANCE {high - low}"))
    return atom


def _list_unambiguous_words(phrases: frozenset[str]) -> list[str]:
    """Return the words of `phrases` that match only themselves when used as a phrase."""
    words = set(" ".join(phrases).split())
    return sorted(word for word in words if word.isascii() or len(expand_canonical_equivalents([word])) == 1)


def _build_bounds_check(position: Position) -> Formula:
    return join_formulas(
        "and",
        PositionComparison(position, ">=", Position(FIRST)),
        PositionComparison(position, "<=", Position(LAST)),
    )


def _abstract_equality(
    formula: Formula, singletons: Sequence[Set], word_sets: Sequence[Set], budget: StepBudget
) -> Formula:
    """Replace each word equality by a necessary condition, or under a negation by a sufficient one.

    Equal words belong to the same sets of single words. Two members of a one-word set are equal.
    """

    def replace_equality(part: Formula, polarity: bool) -> Formula:
        budget.consume_steps(10)
        match part:
            case WordEquality(left, right) if polarity:
                agreements = (
                    Connective("<->", (Membership(left, words), Membership(right, words)))
                    for words in dict.fromkeys([*singletons, *word_sets])
                )
                return join_formulas(
                    "and", _build_bounds_check(left), _build_bounds_check(right), *agreements
                )
            case WordEquality(left, right):
                same_position = join_formulas(
                    "and", PositionComparison(left, "=", right), _build_bounds_check(left)
                )
                pairs = (
                    join_formulas("and", Membership(left, word), Membership(right, word))
                    for word in singletons
                )
                return join_formulas("or", same_position, *pairs)
            case Connective("<->", operands) if not is_regular(part):
                neither = join_formulas("and", *map(negate_formula, operands))
                expanded = join_formulas("or", join_formulas("and", *operands), neither)
            case CountQuantifier(_, _, "=" | "!=" as comparison) if not is_regular(part):
                bounds = (attrs.evolve(part, comparison=bound) for bound in ("<=", ">="))
                expanded = join_formulas("and", *bounds)
                expanded = expanded if comparison == "=" else negate_formula(expanded)
            case _:
                return part
        return substitute_atoms(expanded, replace_equality, polarity)

    return substitute_atoms(formula, replace_equality)


def _iterate_skolem_definitions(formula: Formula, skolem_word: Set) -> Iterator[Formula]:
    """Yield formulas that each define `skolem_word` as the word at one position that `formula` compares.

    The position is constant, or relative to the witness of a top-level existential quantifier.
    """
    for conjunct in (WordEquality(Position(FIRST), Position(FIRST)), *get_operands("and", formula)):
        equalities = (part for part in walk_formula(conjunct) if isinstance(part, WordEquality))
        for position in dict.fromkeys(side for part in equalities for side in (part.left, part.right)):
            is_out_of_range = negate_formula(_build_bounds_check(position))
            definition = join_formulas("or", Membership(position, skolem_word), is_out_of_range)
            if position.anchor in (FIRST, LAST):
                yield definition
            elif (
                isinstance(conjunct, CountQuantifier)
                and conjunct.variable == position.anchor
                and not COMPARISONS[conjunct.comparison](0, conjunct.number)
            ):
                yield CountQuantifier(conjunct.variable, join_formulas("and", conjunct.body, definition))
