"""Finds the known words that extend a banned phrase, so that a mask rejects "thepark" but not "theory"."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from qgkit.rules.automata.trie import Trie, build_trie
from qgkit.rules.language.rewriting import substitute_atoms
from qgkit.rules.language.syntax import (
    CountQuantifier,
    Formula,
    Membership,
    Negation,
    Position,
    Set,
    get_operands,
    walk_formula,
)
from qgkit.text.english import load_word_list


def list_banned_sets(formula: Formula) -> list[Set]:
    """Return the sets whose occurrences `formula` forbids or limits, whatever the neighboring words."""
    banned = []

    def collect_sets(part: Formula, polarity: bool) -> Formula:
        if isinstance(part, CountQuantifier) and (
            part.comparison in ("=", "!=") or polarity == part.comparison.startswith("<")
        ):
            for disjunct in get_operands("or", part.body):
                tests = [atom for atom in walk_formula(disjunct) if isinstance(atom, Membership)]
                if len(tests) == 1 and tests[0] in get_operands("and", disjunct):
                    banned.append(tests[0].set)
        return part

    substitute_atoms(formula, collect_sets)
    return banned


def list_forbidden_sets(formula: Formula) -> list[Set]:
    """Return the sets of which one occurrence, at any position, violates `formula`."""
    forbidden = []
    for conjunct in get_operands("and", formula):
        match conjunct:
            case Negation(CountQuantifier(variable, body, ">=", 1)):
                forbidden += [
                    test.set
                    for test in get_operands("or", body)
                    if isinstance(test, Membership) and test == Membership(Position(variable, 0), test.set)
                ]
    return forbidden


class WordBoundaryGuard:
    """A word is known if it is in the English word list, in `words`, in the rules or in the row."""

    def __init__(self, words: Iterable[str], fixed: Mapping[str, int], banned_bits: int) -> None:
        self.banned_bits = banned_bits
        self._word_set = {*load_word_list(), *words, *" ".join(fixed).split()}
        self._words = sorted(self._word_set)
        self._phrases_by_last_word = _group_by_last_word(fixed, banned_bits)
        self._get_suffix_trie = lru_cache(1 << 14)(self._build_suffix_trie)
        self.fixed_extensions = {
            phrase: self._get_suffix_trie(word, ())
            for word, phrases in self._phrases_by_last_word.items()
            for phrase in phrases
        }

    def find_row_extensions(self, changed: Mapping[str, int], row_words: Iterable[str]) -> dict[str, Trie]:
        """Return the suffixes of the phrases that a row bans, and of those that its own words extend."""
        row_phrases = _group_by_last_word(changed, self.banned_bits)
        added_words = defaultdict(list)
        for word in sorted({*row_words, *" ".join(changed).split()} - self._word_set):
            for prefix in (word[:end] for end in range(1, min(len(word), 40))):
                if prefix in row_phrases or prefix in self._phrases_by_last_word:
                    added_words[prefix].append(word)
        return {
            phrase: self._get_suffix_trie(word, tuple(added_words.get(word, ())))
            for word in {*row_phrases, *added_words}
            for phrase in (
                *row_phrases.get(word, ()),
                *(self._phrases_by_last_word.get(word, ()) if word in added_words else ()),
            )
        }

    def _build_suffix_trie(self, word: str, added_words: tuple[str, ...]) -> Trie:
        start, end = bisect_left(self._words, word), bisect_left(self._words, word + "\U0010ffff")
        return build_trie(
            {known.removeprefix(word): 1 for known in (word, *added_words, *self._words[start:end])}
        )


def _group_by_last_word(phrases: Mapping[str, int], banned_bits: int) -> dict[str, list[str]]:
    result: dict[str, list[str]] = {}
    for phrase, bits in phrases.items():
        if bits & banned_bits:
            result.setdefault(phrase.rpartition(" ")[2], []).append(phrase)
    return result
