"""Searches for a question that satisfies a set of rules, or for a proof that none does.

The search is sound but incomplete: it reports a conflict only with a proof, and stops at a step budget.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from qgkit.rules.automata.abstraction import iterate_abstractions
from qgkit.rules.automata.compiler import Alphabet, compile_dfa
from qgkit.rules.automata.dfa import AutomatonTooLargeError, StepBudget
from qgkit.rules.language.checker import FormulaChecker
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import (
    ANYWHERE,
    FIRST,
    LAST,
    Formula,
    HasAll,
    Membership,
    PassageHas,
    Position,
    PositionComparison,
    PredicateCall,
    WordEquality,
    get_free_variables,
    iterate_leaf_sets,
    join_formulas,
    list_tested_sets,
    walk_formula,
)
lazy from qgkit.rules.automata.matcher import MatcherState, PhraseMatcher
lazy from qgkit.rules.automata.trie import build_trie

OTHER_WORD = "X"  # stands for any word outside the sets: normalized phrases have no uppercase letter

_MAX_STEPS_PER_AUTOMATON = 1_000_000
_MAX_REFINEMENTS = 20
_NON_EMPTY = PositionComparison(Position(LAST), ">=", Position(FIRST))


def find_witness(formula: Formula, sets: SetEvaluator, budget: StepBudget) -> list[str] | None:
    """Return a non-empty word list that satisfies the regular `formula`, or None if there is none.

    A set with a free bit may match anywhere. An empty DFA is not the only proof: the DFA accepts letter
    sequences that no text produces, such as "my data" without "data". So this searches over words.
    """
    budget = StepBudget(_MAX_STEPS_PER_AUTOMATON, budget)
    alphabet = Alphabet(formula, sets)
    dfa = compile_dfa(join_formulas("and", _NON_EMPTY, formula), alphabet, budget)
    if not any(dfa.accepting):
        return None
    free_bits = sum(alphabet.free_bits)
    columns = defaultdict(set)
    for letter, index in alphabet.letters.items():
        columns[letter & ~free_bits].add(dfa.columns[index])

    def advance_states(states: set[int], letters: Iterable[int]) -> set[int]:
        for letter in letters:
            budget.consume_steps(len(states) * len(columns[letter]))
            states = {dfa.transitions[state][column] for state in states for column in columns[letter]}
        return states - {dfa.sinks.get(False)}

    phrases = _select_distinct_phrases({phrase: bits & ~free_bits for phrase, bits in alphabet.fixed.items()})
    budget.consume_steps(sum(map(len, phrases)))
    vocabulary = list(dict.fromkeys([OTHER_WORD, *" ".join(phrases).split()]))
    matcher, start = PhraseMatcher(build_trie(phrases)), MatcherState(())
    visited = {(start, 0)}
    stack: list[tuple[tuple[str, ...], MatcherState, int, Iterator[str]]] = [((), start, 0, iter(vocabulary))]
    while stack:
        prefix, matcher_state, state, untried = stack[-1]
        budget.consume_steps(10 + len(prefix) // 10)
        if (word := next(untried, None)) is None:
            stack.pop()
            continue
        letters, matcher_state = matcher.read_text(matcher_state, f"{word} ")
        for target in advance_states({state}, letters):
            final_states = advance_states({target}, (bits for bits, _, _ in matcher_state.attempts))
            if any(dfa.accepting[final] for final in final_states):
                return [*prefix, word]
            if (matcher_state, target) not in visited:
                visited.add((matcher_state, target))
                stack.append(((*prefix, word), matcher_state, target, iter(vocabulary)))
    return None


def _select_distinct_phrases(phrases: dict[str, int]) -> dict[str, int]:
    """Keep one of each group of interchangeable one-word phrases. Members of small sets come first."""
    inner_words = {word for phrase in phrases if " " in phrase for word in phrase.split()}
    sizes, representatives = Counter(phrases.values()), dict[str | int, str]()
    for phrase in sorted(phrases, key=lambda phrase: (sizes[phrases[phrase]], phrase.count(" "), phrase)):
        representatives.setdefault(
            phrase if " " in phrase or phrase in inner_words else phrases[phrase], phrase
        )
    return {phrase: phrases[phrase] for phrase in representatives.values() if phrases[phrase]}


def find_conflict(formulas: Iterable[Formula], sets: SetEvaluator, budget: StepBudget) -> list[Formula]:
    """Return some of `formulas` that no non-empty question satisfies, or [] if none are found."""
    formulas = sorted(dict.fromkeys(formulas), key=_tests_only_presence)
    with suppress(AutomatonTooLargeError):
        return _refine_abstraction(formulas, sets, budget)
    for group in () if budget.is_exhausted else _group_by_shared_words(formulas, sets):
        with suppress(AutomatonTooLargeError):
            if not budget.is_exhausted and (conflict := _refine_abstraction(group, sets, budget)):
                return conflict
    return []


def _refine_abstraction(formulas: Sequence[Formula], sets: SetEvaluator, budget: StepBudget) -> list[Formula]:
    """Counterexample-guided refinement: solve a subset of `formulas`, and add one that the witness violates.

    Formulas that no witness violates, such as most bans and conditional rules, are never compiled.
    """
    active: dict[Formula, None] = {}  # an ordered set
    arities = Counter(len(get_free_variables(part)) for formula in formulas for part in walk_formula(formula))
    while True:
        inactive = [formula for formula in formulas if formula not in active]
        violated = []
        for words in _iterate_witnesses(join_formulas("and", *active), sets, budget):
            if words is None:
                return list(active)
            budget.consume_steps(sum(count * len(words) ** arity for arity, count in arities.items()))
            distinct = [f"{word}{index}" if word == OTHER_WORD else word for index, word in enumerate(words)]
            checker = FormulaChecker(distinct, "", sets)
            if violated := [formula for formula in inactive if not checker.evaluate_formula(formula)]:
                break
            if all(map(checker.evaluate_formula, active)):
                return []
        if not inactive:
            return []
        if violated and len(active) < _MAX_REFINEMENTS:
            active[violated[0]] = None
        else:  # no witness is exact, so the checker cannot tell which formula is relevant
            active |= dict.fromkeys(
                [formula for formula in inactive if _is_inexact(formula, sets)] or inactive
            )


def _iterate_witnesses(
    formula: Formula, sets: SetEvaluator, budget: StepBudget
) -> Iterator[list[str] | None]:
    """Yield `find_witness` of each abstraction. Only the first one raises if it is too large."""
    abstractions = iterate_abstractions(formula, sets, budget)
    yield find_witness(next(abstractions), sets, budget)
    for abstraction in abstractions:
        with suppress(AutomatonTooLargeError):
            yield find_witness(abstraction, sets, budget)


def _tests_only_presence(formula: Formula) -> bool:
    """Return whether `formula` ignores positions. Each such formula can double the size of a product."""
    return not any(
        isinstance(part, PositionComparison | WordEquality)
        or (isinstance(part, Membership) and part.position.anchor != ANYWHERE)
        for part in walk_formula(formula)
    )


def _is_inexact(formula: Formula, sets: SetEvaluator) -> bool:
    return any(
        isinstance(part, WordEquality | PassageHas | HasAll | PredicateCall) for part in walk_formula(formula)
    ) or any(
        members.is_passage_dependent or members.open_leaves
        for members in map(sets.get_phrase_set, list_tested_sets(formula))
    )


def _group_by_shared_words(formulas: Sequence[Formula], sets: SetEvaluator) -> Iterable[tuple[Formula, ...]]:
    """Return, for each formula, the formulas that share a word or a label with it. Small groups are first."""
    indices_by_key: dict[object, set[int]] = defaultdict(set)
    for index, formula in enumerate(formulas):
        indices_by_key[index].add(index)
        for part in walk_formula(formula):
            if isinstance(part, WordEquality):
                indices_by_key[WordEquality].add(index)
            for leaf in iterate_leaf_sets(part.set) if isinstance(part, Membership | PassageHas) else ():
                for key in (leaf, *" ".join(sets.get_fixed_members(leaf)).split()):
                    indices_by_key[key].add(index)
    neighbors: dict[int, set[int]] = defaultdict(set)
    for indices in set(map(frozenset, indices_by_key.values())):
        for index in indices:
            neighbors[index] |= indices
    groups = sorted({tuple(sorted(indices)) for indices in neighbors.values()})
    groups.sort(key=lambda group: (len(group) == 1, len(group)))
    return (tuple(formulas[index] for index in group) for group in groups)
