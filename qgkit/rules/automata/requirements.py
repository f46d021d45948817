"""Required phrases as a bitmask beside the DFA, whose size would double with each of them.

Phrases that have the same effect on the DFA form a class, and are interchangeable but for their token counts.
So distances need one *layer* for each combination of pending counts by class, and not one for each subset.
A distance is then the cost of one way to satisfy the rules: never too low, and rarely above the minimum.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from qgkit.rules.automata.matcher import REJECTING_LETTER, Letters, MatcherState, PhraseMatcher
from qgkit.rules.automata.product_automaton import UNREACHABLE, ProductAutomaton
from qgkit.rules.automata.token_graph import GraphState, TokenGraph
from qgkit.rules.automata.token_index import TokenIndex
from qgkit.rules.automata.trie import EMPTY_TRIE, Trie
from qgkit.rules.language.syntax import Set

_MAX_FORMS = 24  # of one requirement that are tried, shortest first
_MAX_TOKEN_LENGTH = 32


class Completion(NamedTuple):
    """Text that completes a required phrase, after which a word boundary or the end must follow."""

    token_count: int
    letters: Letters
    text: str


class RequirementPlan:
    """How each requirement of `automaton` is written in `graph`. `dependent` are those that cannot be."""

    def __init__(self, automaton: ProductAutomaton, graph: TokenGraph) -> None:
        self._automaton, self._graph, self._matcher = automaton, graph, graph.matcher
        self._dfa_bits = sum(map(automaton.graphs.alphabet.get_bit, automaton.alphabet.bits))
        self._phrases: list[Completion] = []
        self.dependent: list[Set] = []
        for phrases, bit in zip(automaton.requirements, automaton.requirement_bits, strict=True):
            texts = (
                f" {suffix}" for suffix in _iterate_suffixes(self._matcher.fixed, self._matcher.changed, bit)
            )
            if completions := self._list_completions(MatcherState(()), list(texts)):
                self._phrases.append(min(completions, key=self._rank_completion))
            else:
                self.dependent.append(phrases)
        effects = [automaton.run_letters(phrase.letters).tobytes() for phrase in self._phrases]
        self.layer_count, strides = 1, {}
        self._classes: list[tuple[int, int, np.ndarray]] = []  # stride, size, effect on the DFA
        for effect, size in Counter(effects).items():
            self._classes.append((self.layer_count, size, np.frombuffer(effect, np.int64)))
            strides[effect], self.layer_count = self.layer_count, self.layer_count * (size + 1)
        self._strides = [strides[effect] for effect in effects]

    def compute_subset_table(self) -> np.ndarray:
        """Return the layer and the token count (2 ** requirements, 2) of each bitmask of pending phrases."""
        table = np.zeros((1, 2), np.int64)
        for stride, phrase in zip(self._strides, self._phrases, strict=True):
            table = np.vstack([table, table + np.array([stride, phrase.token_count])])
        return table

    def compute_distances(self, with_continuation: bool) -> np.ndarray:
        """Return (tables, layers, graph states + 1, DFA states), without the pending phrases' tokens."""
        search = self._automaton.create_distance_search(self._graph, with_continuation)
        endings = self._automaton.run_endings(self._graph)
        contexts = [self._read_boundary(state) for state in self._graph.list_states()]
        is_blocked = {context: not self._can_insert_after(context) for context in set(contexts)}
        blocked_states = np.array([is_blocked[context] for context in contexts])
        layers = [search(self._automaton.compute_final_distances(self._graph))]
        for layer in range(1, self.layer_count):
            insertions = [
                layers[layer - stride][0, -1][effect]
                for stride, size, effect in self._classes
                if layer // stride % (size + 1)
            ]
            initial_distances = np.min(insertions, axis=0)[endings]
            initial_distances[blocked_states] = UNREACHABLE
            layers.append(search(initial_distances))
        return np.stack(layers, 1)

    @cached_property
    def options(self) -> np.ndarray:
        """(graph states, options, 4): the bitmask met, the emission, and a token count for each table.

        Option 0 writes no text, and has only the phrases whose letters wait for a later word.
        """
        rows = []
        for state, pending in self._graph.list_states():
            matched = self._automaton.get_requirement_mask([bits for bits, _, _ in state.attempts])
            options: dict[tuple[int, int], tuple[int, int]] = {}
            texts = {
                suffix
                for _, fixed, changed in (() if pending else state.attempts)
                for bit in self._automaton.requirement_bits
                for suffix in _iterate_suffixes(fixed, changed, bit)
            }
            for token_count, letters, text in self._list_completions(state, sorted(texts)):
                key = self._automaton.get_requirement_mask(letters), self._graph.get_emission_index(letters)
                counts = token_count, token_count if text[:1].strip() and state.in_word else UNREACHABLE
                previous = options.get(key, counts)
                options[key] = min(counts[0], previous[0]), min(counts[1], previous[1])
            rows.append([(matched, 0, 0, 0), *(key + counts for key, counts in options.items())])
        width = max(map(len, rows))
        return np.array([row + [(0, 0, UNREACHABLE, UNREACHABLE)] * (width - len(row)) for row in rows])

    def _rank_completion(self, completion: Completion) -> tuple[int, int]:
        """Prefer the form that the other rules reject in the fewest states."""
        targets = self._automaton.run_letters(completion.letters)
        return int((targets == self._automaton.dfa.sinks.get(False, -1)).sum()), completion.token_count

    def _list_completions(self, state: MatcherState, texts: Sequence[str]) -> list[Completion]:
        completions = []
        for text in texts:
            token_count = _count_tokens(self._graph.token_index, text, state.in_word)
            letters, is_final = _read_phrase(self._matcher, state, text, self._dfa_bits)
            if token_count < UNREACHABLE and is_final and REJECTING_LETTER not in letters:
                completions.append(Completion(token_count, letters, text))
        return completions

    def _read_boundary(self, state: GraphState) -> MatcherState:
        """Return the matcher's state after a word boundary."""
        matcher_state, pending = state
        _, matcher_state = self._matcher.read_text(
            matcher_state, self._graph.token_index.invalid_text if pending else ""
        )
        return self._matcher.read_text(matcher_state, " ")[1]

    def _can_insert_after(self, context: MatcherState) -> bool:
        """Return whether no required phrase would continue a phrase that `context` has partly matched."""
        if not _has_partial_match(context, self._dfa_bits):
            return True
        waiting = tuple(bits for bits, _, _ in context.attempts)
        for phrase in self._phrases:
            letters, is_final = _read_phrase(self._matcher, context, phrase.text, self._dfa_bits)
            expected = waiting + phrase.letters
            if not is_final or REJECTING_LETTER in letters:
                return False
            if any((a ^ b) & self._dfa_bits for a, b in zip(letters, expected, strict=True)):
                return False
        return True


def _has_partial_match(state: MatcherState, set_bits: int) -> bool:
    return any(
        (fixed.descendant_bits | changed.descendant_bits) & ~bits & set_bits
        for bits, fixed, changed in state.forbidden_attempts + state.attempts
    )


def _read_phrase(
    matcher: PhraseMatcher, state: MatcherState, text: str, set_bits: int
) -> tuple[Letters, bool]:
    """Return the letters up to the end of `text`, and whether no later word can change their `set_bits`."""
    letters, state = matcher.read_text(state, f"{text} ")
    return letters + tuple(bits for bits, _, _ in state.attempts), not _has_partial_match(state, set_bits)


def _iterate_suffixes(fixed: Trie, changed: Trie, bit: int) -> Iterator[str]:
    """Yield the shortest texts that complete a phrase of the set with `bit`, without the final space."""
    queue, count = [("", fixed, changed)], 0
    for text, fixed_node, changed_node in queue:
        if text and (fixed_node.bits ^ changed_node.bits) & bit:
            yield text[:-1]
            if (count := count + 1) == _MAX_FORMS:
                return
        elif (fixed_node.descendant_bits | changed_node.descendant_bits) & bit:
            queue += [
                (
                    text + character,
                    fixed_node.children.get(character, EMPTY_TRIE),
                    changed_node.children.get(character, EMPTY_TRIE),
                )
                for character in fixed_node.children | changed_node.children
            ]


@lru_cache(1 << 16)
def _count_tokens(token_index: TokenIndex, text: str, in_word: bool) -> int:
    """Return the fewest tokens that spell the folded `text`, or `UNREACHABLE`."""
    if not text:
        return 0
    padded, counts = f"{text} ", [UNREACHABLE]
    for end in range(1, min(len(padded), _MAX_TOKEN_LENGTH) + 1):
        piece = padded[:end]
        if piece in token_index.text_spellings or (not in_word and f" {piece}" in token_index.text_spellings):
            counts.append(1 + _count_tokens(token_index, text[end:], piece[-1] != " "))
    return min(counts)
