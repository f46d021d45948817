"""Compiles a formula to a word-level DFA.

The DFA reads one letter per word: the bits of the sets that have a member starting there. So neither the size
of a set nor the passage changes it. Inside a quantifier, a letter also marks where each free variable stands.
"""

import operator
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property, reduce
from itertools import product

from qgkit.errors import QgkitError
from qgkit.rules.automata.dfa import (
    MAX_STATES,
    MAX_STEPS,
    AutomatonTooLargeError,
    Dfa,
    StepBudget,
    build_counting_dfa,
    build_dfa,
    build_product_dfa,
)
from qgkit.rules.language.lowering import list_word_patterns
from qgkit.rules.language.rewriting import minimize_scopes
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import (
    COMPARISONS,
    FIRST,
    LAST,
    Connective,
    Constant,
    CountQuantifier,
    Formula,
    Membership,
    Negation,
    Position,
    PositionComparison,
    Rule,
    Set,
    SetSlice,
    WordClass,
    get_free_variables,
    get_operands,
    join_formulas,
    list_tested_sets,
)

_CONNECTIVES = {"and": operator.and_, "or": operator.or_, "<->": operator.eq}
_MAX_LETTERS = 1 << 16
MAX_REQUIREMENTS = 16
_MAX_REQUIREMENTS_IN_DFA = 3


class Alphabet:
    """The sets of a lowered formula, and their possible bit combinations at one position.

    The lowest bits are those of the `WordClassifier`.
    """

    def __init__(self, formula: Formula, sets: SetEvaluator) -> None:
        word_classes = list(map(WordClass, list_word_patterns(formula)))
        tested_sets = dict.fromkeys([*word_classes, *list_tested_sets(formula)])
        self.bits = {phrases: 1 << index for index, phrases in enumerate(tested_sets)}
        self.free_bits = [
            bit
            for phrases, bit in self.bits.items()
            if phrases in word_classes or sets.get_phrase_set(phrases).is_passage_dependent
        ]
        """The bits that the fixed phrases do not determine."""
        self.fixed: dict[str, int] = {}
        for phrases, bit in self.bits.items():
            for phrase in sets.get_fixed_members(phrases):
                self.fixed[phrase] = self.fixed.get(phrase, 0) | bit

    def list_gates(self, sets: SetEvaluator) -> Iterator[tuple[int, int]]:
        """Yield (slice bit, class bits) for each slice that is tested only for words of those classes."""
        for phrases, bit in self.bits.items():
            if isinstance(phrases, SetSlice) and phrases.lengths == {1} and bit in self.free_bits:
                for leaf in list(phrases.assumed)[:1]:
                    classes = {
                        WordClass(part.words[0]) for part in sets.get_patterns(leaf) if len(part.words) == 1
                    }
                    if classes <= self.bits.keys():
                        yield bit, sum(self.bits[word_class] for word_class in classes)

    def get_bit(self, phrases: Set) -> int:
        """Return the bit of `phrases`. A row-specific set has no fixed member, and is added on demand."""
        return self.bits.setdefault(phrases, 1 << len(self.bits))

    @cached_property
    def letters(self) -> dict[int, int]:
        """The index of each possible letter."""
        letters, free_bits = {0}, sum(self.free_bits)
        for phrase in self.fixed:
            letter = 0
            while phrase:
                letter |= self.fixed.get(phrase, 0)
                phrase = phrase.rpartition(" ")[0]
            letters.add(letter & ~free_bits)
        if len(letters) << len(self.free_bits) > _MAX_LETTERS:
            raise AutomatonTooLargeError
        for bit in self.free_bits:
            letters |= {letter | bit for letter in letters}
        return {letter: number for number, letter in enumerate(sorted(letters))}


def split_requirements(formula: Formula, dependent: Collection[Set] = ()) -> tuple[Formula, tuple[Set, ...]]:
    """Take the conjuncts `question has S` out of the lowered `formula`, unless there are few of them.

    Return the rest of `formula` and the sets S. The sets in `dependent` stay in the formula.
    """
    conjuncts = get_operands("and", formula)
    requirements: dict[Formula, Set] = {}
    for conjunct in conjuncts:
        match conjunct:
            case CountQuantifier(variable, Membership(position, phrases), ">=", 1) if position == Position(
                variable
            ):
                is_listed = not isinstance(phrases, WordClass) and phrases not in dependent
                if is_listed and len(requirements) < MAX_REQUIREMENTS:
                    requirements[conjunct] = phrases
    if len(requirements) <= _MAX_REQUIREMENTS_IN_DFA:
        return formula, ()
    rest = (conjunct for conjunct in conjuncts if conjunct not in requirements)
    return join_formulas("and", *rest), tuple(dict.fromkeys(requirements.values()))


def compile_dfa(formula: Formula, alphabet: Alphabet, budget: StepBudget) -> Dfa:
    """Compile `formula`, which has no word equality or `passage has`, or raise `AutomatonTooLargeError`."""
    return _DfaCompiler(alphabet, budget).compile_subformula(minimize_scopes(formula), ())


def compile_formula(formula: Formula, alphabet: Alphabet, rules: Sequence[Rule]) -> Dfa:
    """As `compile_dfa`, but an oversize automaton raises a `QgkitError` that names `rules`."""
    try:
        return compile_dfa(formula, alphabet, StepBudget())
    except AutomatonTooLargeError:
        subject = (
            f"'{rules[0].name}' is"
            if len(rules) == 1
            else f"the hard rules {format_rule_names(rules)} together are"
        )
        raise QgkitError(
            f"{rules[0].location}: {subject} too large to compile: the limit is {MAX_STATES:,} word-level "
            f"states and {MAX_STEPS:,} steps. Use smaller offsets and counts, fewer nested quantifiers, "
            "or several soft rules."
        ) from None


def format_rule_names(rules: Sequence[Rule]) -> str:
    *others, last = (f"'{rule.name}'" for rule in rules)
    return f"{', '.join(others)} and {last}" if others else last


class _DfaCompiler:
    """Letter number `marks * len(letters) + n` is letter n, with bit k of `marks` set at `variables[k]`."""

    def __init__(self, alphabet: Alphabet, budget: StepBudget) -> None:
        self._bits, self._letters = alphabet.bits, list(alphabet.letters)
        self._budget = budget
        self._get_membership = cache(lambda bit: [bool(letter & bit) for letter in alphabet.letters])

    def compile_subformula(self, formula: Formula, variables: tuple[str, ...]) -> Dfa:
        free_variables = tuple(name for name in variables if name in get_free_variables(formula))
        dfa = self._build_dfa(formula, free_variables)
        if free_variables == variables:
            return dfa
        letter_count = len(self._letters)
        self._budget.consume_steps(letter_count << len(variables))
        projected_marks = (
            sum((marks >> variables.index(name) & 1) << index for index, name in enumerate(free_variables))
            for marks in range(1 << len(variables))
        )
        return dfa.remap_alphabet(
            marks * letter_count + letter for marks in projected_marks for letter in range(letter_count)
        )

    def _build_dfa(self, formula: Formula, variables: tuple[str, ...]) -> Dfa:
        match formula:
            case Negation(body):
                return self._build_dfa(body, variables).build_complement()
            case Connective(connective, parts):
                return reduce(
                    lambda left, right: build_product_dfa(
                        left, right, _CONNECTIVES[connective], self._budget
                    ),
                    (self.compile_subformula(part, variables) for part in parts),
                )
            case CountQuantifier(variable, body, comparison, number):
                cap = max(1, number + (comparison not in ("<", ">=")))
                inner = self.compile_subformula(body, (*variables, variable))
                return build_counting_dfa(
                    inner, lambda count: COMPARISONS[comparison](count, number), cap, self._budget
                )
            case PositionComparison():
                return self._compile_order(formula, variables)
            case Membership():
                return self._compile_membership(formula, variables)
            case Constant(value):
                return Dfa([0] * len(self._letters), [[0]], [value])
        raise AssertionError(f"{formula} has no automaton")

    def _iterate_inputs(self, variables: tuple[str, ...], bit: int) -> Iterator[tuple[int, bool]]:
        return product(range(1 << len(variables)), self._get_membership(bit))

    def _compile_order(self, formula: PositionComparison, variables: tuple[str, ...]) -> Dfa:
        """Each anchor is a counter that stops at its mark. The state is their clamped difference."""
        left, right = formula.left.anchor, formula.right.anchor
        bound = formula.right.offset - formula.left.offset
        low, high = min(bound, 0) - 2, max(bound, 0) + 2

        def is_counting(anchor: str, seen: int) -> bool:
            return anchor == LAST or (anchor != FIRST and not seen >> variables.index(anchor) & 1)

        def get_next_state(state: tuple[int, int], symbol: tuple[int, bool]) -> tuple[int, int]:
            seen = state[0] | symbol[0]
            return seen, max(low, min(high, state[1] + is_counting(left, seen) - is_counting(right, seen)))

        return build_dfa(
            (0, (left != LAST) - (right != LAST)),
            get_next_state,
            lambda state: COMPARISONS[formula.comparison](state[1], bound),
            self._iterate_inputs(variables, 0),
            self._budget,
        )

    def _compile_membership(self, formula: Membership, variables: tuple[str, ...]) -> Dfa:
        anchor, offset = formula.position.anchor, formula.position.offset
        if formula.position.is_out_of_range:
            return self._build_dfa(Constant(False), variables)
        if offset < -MAX_STATES.bit_length():
            raise AutomatonTooLargeError
        window = (1 << (1 - offset)) - 1 if offset <= 0 else 0

        def get_next_state(state: tuple[str, int], symbol: tuple[int, bool]) -> tuple[str, int]:
            (phase, value), (marked, member) = state, symbol
            if phase == "before":  # `value` holds the latest words' bits
                value = (value << 1 | member) & window
                if not marked and anchor != FIRST:
                    return phase, value
                return ("known", value >> -offset) if offset <= 0 else ("ahead", offset)
            if phase == "ahead":
                return ("known", member) if value == 1 else (phase, value - 1)
            return state

        def is_accepting(state: tuple[str, int]) -> bool:
            return bool(state[1] >> -offset) if anchor == LAST else state == ("known", 1)

        inputs = self._iterate_inputs(variables, self._bits[formula.set])
        return build_dfa(("before", 0), get_next_state, is_accepting, inputs, self._budget)
