"""The abstract syntax tree, with names resolved, phrases normalized and derived forms desugared."""

import operator
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import attrs

FIRST, LAST = "first", "last"
ANYWHERE = ""  # the variable of `question has S`; not a valid identifier, so it cannot be captured

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


@attrs.frozen(cache_hash=True)
class LiteralSet:
    members: frozenset[str]  # each is a sequence of normalized words, joined by spaces


@attrs.frozen
class LabelSet:
    name: str


@attrs.frozen
class PassagePhrases:
    pass


@attrs.frozen(cache_hash=True)
class SetOperation:
    operator: str  # |, & or -
    parts: tuple[Set, ...]


@attrs.frozen
class FieldSet:
    name: str
    splits_at_commas: bool = False


@attrs.frozen(cache_hash=True)
class PatternSet:
    words: tuple[str, ...]  # a regular expression for each word
    skips_first_word: bool = False


@attrs.frozen(cache_hash=True)
class Inflections:
    set: Set


@attrs.frozen(cache_hash=True)
class Ngrams:
    set: Set
    length: int


# Only `lower_formula` creates the next three.


@attrs.frozen
class WordClass:
    pattern: str


@attrs.frozen(cache_hash=True)
class SetItem:
    """One of the phrases that `question has all` requires, in each of its forms."""

    set: Set
    index: int


@attrs.frozen(cache_hash=True)
class SetSlice:
    """The listed phrases of `set` whose word count is in `lengths`, or is not.

    It keeps those whose membership differs from an unlisted phrase's, given that `assumed` leaves match.
    """

    set: Set
    lengths: frozenset[int]
    excludes_lengths: bool
    assumed: frozenset[Set] = frozenset()


type Set = (
    LiteralSet
    | LabelSet
    | PassagePhrases
    | SetOperation
    | FieldSet
    | PatternSet
    | Inflections
    | Ngrams
    | WordClass
    | SetItem
    | SetSlice
)

BUILTIN_SETS = {"number": PatternSet((r"\d\w*",)), "capitalized": PatternSet((r"\p{Lu}\w*",), True)}


@attrs.frozen
class Position:
    anchor: str  # a variable, FIRST or LAST
    offset: int = 0

    @property
    def is_out_of_range(self) -> bool:
        """Whether it is before the first word or after the last, in every question."""
        return self.offset < 0 if self.anchor == FIRST else self.anchor == LAST and self.offset > 0


@attrs.frozen
class Constant:
    value: bool


@attrs.frozen(cache_hash=True)
class PositionComparison:
    left: Position
    comparison: str
    right: Position


@attrs.frozen(cache_hash=True)
class Membership:
    position: Position
    set: Set
    is_end: bool = False  # whether the member ends at `position` instead of starting there


@attrs.frozen(cache_hash=True)
class WordEquality:
    left: Position
    right: Position


@attrs.frozen(cache_hash=True)
class PassageHas:
    """A test of the row alone: its passage or `field` has a member of `set`, or as a whole is one."""

    set: Set
    field: str | None = None
    is_whole: bool = False


@attrs.frozen(cache_hash=True)
class HasAll:
    set: Set


@attrs.frozen(cache_hash=True)
class PredicateCall:
    name: str
    options: tuple[tuple[str, str | float | bool], ...] = ()


@attrs.frozen(cache_hash=True)
class Negation:
    body: Formula


@attrs.frozen(cache_hash=True)
class Connective:
    operator: str  # and, or, <->
    parts: tuple[Formula, ...]


@attrs.frozen(cache_hash=True)
class CountQuantifier:
    """Compares the number of positions that satisfy `body` with `number`. `exists` is `>= 1`."""

    variable: str
    body: Formula
    comparison: str = ">="
    number: int = 1

    @property
    def is_exists(self) -> bool:
        return (self.comparison, self.number) == (">=", 1)


type Formula = (
    Constant
    | PositionComparison
    | Membership
    | WordEquality
    | PassageHas
    | HasAll
    | PredicateCall
    | Negation
    | Connective
    | CountQuantifier
)


@attrs.frozen
class Rule:
    name: str
    terms: tuple[tuple[float, Formula], ...]  # a reward's coefficients and formulas; a rule has one
    weight: float = 1.0
    kind: str = "rule"  # rule, hard rule or reward
    location: str = attrs.field(default="", eq=False)

    @property
    def formula(self) -> Formula:
        """The conjunction of the terms' formulas, which the checker evaluates."""
        return join_formulas("and", *(formula for _, formula in self.terms))


def create_presence_test(phrases: Set) -> Formula:
    """Return `question has phrases`."""
    return CountQuantifier(ANYWHERE, Membership(Position(ANYWHERE), phrases))


def negate_formula(formula: Formula) -> Formula:
    if isinstance(formula, Constant):
        return Constant(not formula.value)
    return formula.body if isinstance(formula, Negation) else Negation(formula)


def join_formulas(operator: str, *parts: Formula) -> Formula:
    """Join `parts` with `operator` (`and` or `or`), with flattening and constant folding."""
    identity = operator == "and"
    if Constant(not identity) in parts:
        return Constant(not identity)
    operands = [
        inner for part in parts for inner in get_operands(operator, part) if inner != Constant(identity)
    ]
    if len(operands) > 1:
        return Connective(operator, tuple(operands))
    return operands[0] if operands else Constant(identity)


def get_operands(operator: str, formula: Formula) -> tuple[Formula, ...]:
    """Return the operands of `operator` (`and` or `or`) in `formula`, applying De Morgan's laws."""
    match formula:
        case Connective(connective, parts) if connective == operator:
            return parts
        case Negation(Connective(connective, parts)) if connective not in (operator, "<->"):
            return tuple(inner for part in parts for inner in get_operands(operator, negate_formula(part)))
    return (formula,)


def get_subformulas(formula: Formula) -> tuple[Formula, ...]:
    if isinstance(formula, Connective):
        return formula.parts
    return (formula.body,) if isinstance(formula, Negation | CountQuantifier) else ()


def walk_formula(formula: Formula) -> Iterator[Formula]:
    yield formula
    for child in get_subformulas(formula):
        yield from walk_formula(child)


def get_subsets(phrases: Set) -> tuple[Set, ...]:
    if isinstance(phrases, SetOperation):
        return phrases.parts
    return (phrases.set,) if isinstance(phrases, Inflections | Ngrams | SetItem | SetSlice) else ()


def walk_set(phrases: Set) -> Iterator[Set]:
    yield phrases
    for part in get_subsets(phrases):
        yield from walk_set(part)


def iterate_leaf_sets(phrases: Set) -> Iterator[Set]:
    """Yield the operands of the set operators. A function of a set is one leaf."""
    if not isinstance(phrases, SetOperation):
        yield phrases
        return
    for part in phrases.parts:
        yield from iterate_leaf_sets(part)


def is_listable(phrases: Set) -> bool:
    """Return whether every member of `phrases` is a literal, a tagger's phrase or a part of a field."""
    match phrases:
        case SetOperation(operator, parts):
            results = list(map(is_listable, parts))
            return {"|": all(results), "&": any(results), "-": results[0]}[operator]
        case Inflections(inner):
            return is_listable(inner)
    return not isinstance(phrases, PassagePhrases | PatternSet)


def walk_formula_sets(formula: Formula) -> Iterator[Set]:
    for part in walk_formula(formula):
        if isinstance(part, Membership | PassageHas | HasAll):
            yield from walk_set(part.set)


def collect_field_names(formula: Formula) -> set[str]:
    tested = {part.field for part in walk_formula(formula) if isinstance(part, PassageHas) and part.field}
    return tested | {part.name for part in walk_formula_sets(formula) if isinstance(part, FieldSet)}


def list_tested_sets(formula: Formula) -> list[Set]:
    """Return the distinct sets that `formula` matches against the question."""
    return list(dict.fromkeys(part.set for part in walk_formula(formula) if isinstance(part, Membership)))


def is_regular(formula: Formula) -> bool:
    return not any(isinstance(part, WordEquality | PredicateCall) for part in walk_formula(formula))


@lru_cache(maxsize=1 << 14)
def get_free_variables(formula: Formula) -> frozenset[str]:
    match formula:
        case PositionComparison(left, _, right) | WordEquality(left, right):
            return frozenset({left.anchor, right.anchor} - {FIRST, LAST})
        case Membership(position):
            return frozenset({position.anchor} - {FIRST, LAST})
        case CountQuantifier(variable, body):
            return get_free_variables(body) - {variable}
    return frozenset().union(*map(get_free_variables, get_subformulas(formula)))
