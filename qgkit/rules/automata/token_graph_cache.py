"""Builds the fixed token graph of a formula, and each row's additions to it."""

from collections.abc import Iterable

from qgkit.fields import RowLike
from qgkit.rules.automata.compiler import Alphabet
from qgkit.rules.automata.matcher import PhraseMatcher
from qgkit.rules.automata.sized_cache import SizedCache
from qgkit.rules.automata.token_graph import TokenGraph
from qgkit.rules.automata.token_index import TokenIndex
from qgkit.rules.automata.trie import EMPTY_TRIE, Trie, build_trie
from qgkit.rules.automata.word_boundaries import WordBoundaryGuard, list_banned_sets, list_forbidden_sets
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import Formula, Set

_CACHED_ENTRIES = 1_000_000  # over all passages of one formula: a few hundred megabytes


class TokenGraphCache:
    """The graphs of one lowered formula and vocabulary. Rows with equal set changes share a graph."""

    def __init__(
        self,
        formula: Formula,
        sets: SetEvaluator,
        token_index: TokenIndex,
        guard_word_boundaries: bool = False,
    ) -> None:
        self.alphabet, self._sets = Alphabet(formula, sets), sets
        banned_bits = sum(map(self.alphabet.get_bit, set(list_banned_sets(formula))))
        self._guard = None
        if guard_word_boundaries and banned_bits and token_index.ordinary_kinds[1].readings:
            self._guard = WordBoundaryGuard(token_index.list_words(), self.alphabet.fixed, banned_bits)
        trie = build_trie(self.alphabet.fixed, self._guard.fixed_extensions if self._guard else {})
        matcher = PhraseMatcher(
            trie,
            EMPTY_TRIE,
            token_index.classifier,
            banned_bits if self._guard else 0,
            tuple(self.alphabet.list_gates(sets)),
            sum(map(self.alphabet.get_bit, set(list_forbidden_sets(formula)))),
        )
        self.fixed = TokenGraph(matcher, token_index)
        self._graphs = SizedCache(self._build_graph, lambda graph: graph.size, _CACHED_ENTRIES)

    def get_graph(self, row: RowLike, tested_sets: Iterable[Set]) -> TokenGraph:
        """Return a graph whose letters are correct for `tested_sets`, given `row`."""
        toggled_bits: dict[str, int] = {}
        for phrases in tested_sets:
            bit = self.alphabet.get_bit(phrases)
            for phrase in self._sets.get_phrase_set(phrases).get_changes(row):
                toggled_bits[phrase] = toggled_bits.get(phrase, 0) | bit
        words = self._sets.get_row_text(row).words if self._guard else ()
        trie = build_trie(
            toggled_bits, self._guard.find_row_extensions(toggled_bits, words) if self._guard else {}
        )
        return self.fixed if trie is EMPTY_TRIE else self._graphs.get_value(trie)

    def _build_graph(self, changed: Trie) -> TokenGraph:
        return TokenGraph(self.fixed.matcher._replace(changed=changed), self.fixed.token_index, self.fixed)
