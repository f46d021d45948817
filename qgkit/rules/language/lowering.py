"""Rewrites formulas into the forms that automata read: a listed set or a word class, at a phrase's start."""

from itertools import combinations

import attrs

from qgkit.errors import QgkitError
from qgkit.fields import RowLike
from qgkit.rules.language.patterns import list_literal_words
from qgkit.rules.language.rewriting import substitute_atoms
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import (
    FIRST,
    Constant,
    Formula,
    HasAll,
    LiteralSet,
    Membership,
    PatternSet,
    Position,
    PositionComparison,
    Set,
    SetItem,
    SetOperation,
    SetSlice,
    WordClass,
    create_presence_test,
    join_formulas,
    list_tested_sets,
    negate_formula,
    walk_set,
)

_MAX_OPEN_LEAVES = 6


def lower_formula(formula: Formula, sets: SetEvaluator, row: RowLike | None = None) -> Formula:
    """Replace patterns, `ends` and `has all`. With a `row`, empty slices of longer phrases are omitted."""

    def lower_atom(atom: Formula, _polarity: bool) -> Formula:
        match atom:
            case HasAll(phrases) if row is not None:
                indices = range(len(sets.list_items(phrases, row)))
                return join_formulas(
                    "and", *(create_presence_test(SetItem(phrases, index)) for index in indices)
                )
            case Membership(_, SetSlice() | WordClass()):
                return atom
            case Membership(_, phrases) if atom.is_end or _list_pattern_leaves(phrases, sets):
                return _lower_membership(atom, sets, row)
        return atom

    return substitute_atoms(formula, lower_atom)


def list_word_patterns(formula: Formula) -> tuple[str, ...]:
    """Return the pattern of each word class in the lowered `formula`."""
    return tuple(sorted(part.pattern for part in list_tested_sets(formula) if isinstance(part, WordClass)))


def _list_pattern_leaves(phrases: Set, sets: SetEvaluator) -> list[Set]:
    return [leaf for leaf in sets.get_phrase_set(phrases).open_leaves if sets.get_patterns(leaf)]


def _shift_position(position: Position, offset: int) -> Position:
    return attrs.evolve(position, offset=position.offset + offset)


def _lower_membership(atom: Membership, sets: SetEvaluator, row: RowLike | None) -> Formula:
    """Shannon expansion, for each phrase length, over the patterns that have that many words."""
    members, leaves = sets.get_phrase_set(atom.set), _list_pattern_leaves(atom.set, sets)
    pattern_lengths = frozenset(len(pattern.words) for leaf in leaves for pattern in sets.get_patterns(leaf))
    is_monotone = not any(
        leaf in walk_set(subtrahend)
        for part in walk_set(atom.set)
        if isinstance(part, SetOperation) and part.operator == "-"
        for subtrahend in part.parts[1:]
        for leaf in leaves
    )

    def test_slice(position: Position, set_slice: SetSlice) -> Formula:
        sliced = sets.get_phrase_set(set_slice)
        # Each combination of omitted slices needs its own DFA, and a slice of single words adds no state.
        is_known = (row is not None and set_slice.lengths - {1}) or not sliced.is_passage_dependent
        is_empty = is_known and not sliced.fixed and not sliced.get_changes(row or "")
        return Constant(False) if is_empty else Membership(position, set_slice)

    if atom.is_end:
        lengths = range(1, members.get_max_length(row or "") + 1)
        terms: list[Formula] = []
        if row is None and members.is_passage_dependent:  # stands for the longer phrases that a row may add
            terms = [Membership(atom.position, SetSlice(atom.set, frozenset(lengths), True))]
    else:
        lengths = range(1, max(pattern_lengths) + 1)
        terms = [
            test_slice(
                atom.position, SetSlice(atom.set, frozenset(() if is_monotone else pattern_lengths), True)
            )
        ]
    for length in lengths:
        start = _shift_position(atom.position, 1 - length if atom.is_end else 0)
        matches = {leaf: _match_leaf(leaf, length, start, sets) for leaf in leaves}
        matches = {leaf: match for leaf, match in matches.items() if match != Constant(False)}
        if len(matches) > _MAX_OPEN_LEAVES:
            raise QgkitError(
                f"a set has at most {_MAX_OPEN_LEAVES} patterns of one length. Join them with |."
            )
        is_covered = not atom.is_end and (is_monotone or length not in pattern_lengths)
        for count in range(is_covered, len(matches) + 1):
            for assumed in map(frozenset, combinations(matches, count)):
                is_listed = test_slice(start, SetSlice(atom.set, frozenset({length}), False, assumed))
                conditions = [
                    match if leaf in assumed else negate_formula(match)
                    for leaf, match in matches.items()
                    if leaf in assumed or not is_monotone
                ]
                is_member = (
                    negate_formula(is_listed) if members.contains_unlisted_phrases(assumed) else is_listed
                )
                terms.append(join_formulas("and", *conditions, is_member))
    return join_formulas("or", *terms)


def _match_leaf(leaf: Set, length: int, start: Position, sets: SetEvaluator) -> Formula:
    patterns = (pattern for pattern in sets.get_patterns(leaf) if len(pattern.words) == length)
    return join_formulas("or", *(_match_pattern(pattern, start) for pattern in patterns))


def _match_pattern(pattern: PatternSet, start: Position) -> Formula:
    tests: list[Formula] = [PositionComparison(start, ">", Position(FIRST))] * pattern.skips_first_word
    for offset, word in enumerate(pattern.words):
        literals = list_literal_words(word)
        words = LiteralSet(frozenset(literals)) if literals else WordClass(word)
        tests.append(Membership(_shift_position(start, offset), words))
    return join_formulas("and", *tests)
