"""Matches text against the phrases of a rule's sets, and emits one letter (a set bitmask) per word."""

from functools import lru_cache
from typing import NamedTuple

from qgkit.rules.automata.trie import EMPTY_TRIE, Trie
from qgkit.rules.automata.word_classes import BETWEEN_WORDS, DECIDED, WordClassifier

REJECTING_LETTER = (
    -1
)  # a word boundary violation or a forbidden phrase. It takes every DFA state to rejection.

Letters = tuple[int, ...]
Attempt = tuple[int, Trie, Trie]  # the bits matched so far, and the current node of both tries
# (set bit, class bits): outside those classes the DFA ignores the bit, so it is set without matching.
Gates = tuple[tuple[int, int], ...]


class MatcherState(NamedTuple):
    attempts: tuple[Attempt, ...]  # one for each word whose letter is not yet emitted, oldest first
    word_state: int = BETWEEN_WORDS  # of the `WordClassifier`
    suffixes: Trie | None = None  # how the current word may go on, if a token has ended a banned phrase in it
    # Older attempts that can match only forbidden phrases. Their letters are already emitted.
    forbidden_attempts: tuple[Attempt, ...] = ()

    @property
    def in_word(self) -> bool:
        return self.word_state != BETWEEN_WORDS

    @property
    def is_root(self) -> bool:
        """Whether no phrase is partly matched. The current word's letter may still wait for a pattern."""
        return not (self.suffixes or self.forbidden_attempts) and all(
            fixed is changed is EMPTY_TRIE for _, fixed, changed in self.attempts
        )

    @property
    def oldest_tries(self) -> tuple[Trie, ...]:
        """The trie nodes that `follow_failure_link` abandons."""
        return (self.suffixes,) if self.suffixes else (self.forbidden_attempts or self.attempts)[0][1:]


def create_root_state(word_state: int) -> MatcherState:
    return MatcherState(((0, EMPTY_TRIE, EMPTY_TRIE),) * (word_state > DECIDED), word_state)


class TextAnalysis(NamedTuple):
    """The part of reading a text that depends on no trie, so that all passages share it."""

    folded_text: str
    current_bits: int  # the newly decided bits of the word that the text continues
    word_starts: tuple[tuple[int, str], ...]  # each later word's bits, and the folded text from its start
    word_state: int


@lru_cache(1 << 17)
def analyze_text(classifier: WordClassifier, gates: Gates, word_state: int, text: str) -> TextAnalysis:
    if not word_state:
        text = text.removeprefix(" ")
    classes, next_word_state = classifier.read_text(word_state, text)
    word_bits = list(classes)
    for index in range(len(classes) - (next_word_state > DECIDED)):
        word_bits[index] |= sum(bit for bit, class_bits in gates if not classes[index] & class_bits)
    text, word_starts = text.casefold(), []
    start = text.find(" ") + 1 if word_state else 0
    for bits in word_bits[bool(word_state) :]:
        word_starts.append((bits, text[start:]))
        start = text.find(" ", start) + 1
    return TextAnalysis(
        text, word_bits[0] if word_state > DECIDED else 0, tuple(word_starts), next_word_state
    )


class PhraseMatcher(NamedTuple):
    fixed: Trie
    changed: Trie = EMPTY_TRIE  # a phrase here flips its bits in `fixed`
    classifier: WordClassifier = WordClassifier()
    banned_bits: int = 0  # the sets whose phrases have `Trie.extensions`
    gates: Gates = ()
    forbidden_bits: int = 0  # the sets of which any occurrence violates the formula

    def read_text(self, state: MatcherState, text: str) -> tuple[Letters, MatcherState]:
        """Consume `text`, which has a space at each word boundary. Return its letters and the next state."""
        attempts, word_state, suffixes, forbidden = state
        text, current_bits, word_starts, next_word_state = analyze_text(
            self.classifier, self.gates, word_state, text
        )
        if not text:
            return (), state
        if suffixes:
            head, boundary, _ = text.partition(" ")
            for character in head + boundary:
                if not (suffixes := suffixes.children.get(character)):
                    return (REJECTING_LETTER,), MatcherState(())
            suffixes = None if boundary else suffixes
        if forbidden:
            continued = [_advance_partial_match(*attempt, text) for attempt in forbidden]
            if any(bits & self.forbidden_bits for bits, _, _ in continued):
                return (REJECTING_LETTER,), MatcherState(())
            forbidden = tuple(attempt for attempt in continued if not attempt[1] is attempt[2] is EMPTY_TRIE)
        advanced = [_advance_partial_match(bits, fixed, changed, text) for bits, fixed, changed in attempts]
        if current_bits:
            advanced[-1] = advanced[-1][0] | current_bits, *advanced[-1][1:]
        for bits, remainder in word_starts:
            advanced.append(_advance_partial_match(bits, self.fixed, self.changed, remainder))
        # A long forbidden phrase would delay every later letter, with a state for each combination of them.
        for index, (bits, fixed, changed) in enumerate(advanced[:-1]) if self.forbidden_bits else ():
            possible_bits = (fixed.descendant_bits | changed.descendant_bits) & ~bits
            if possible_bits & ~self.forbidden_bits:
                break
            if possible_bits:
                forbidden += ((~self.forbidden_bits, fixed, changed),)
                advanced[index] = bits, EMPTY_TRIE, EMPTY_TRIE
        return _emit_letters(advanced, next_word_state, suffixes, forbidden)

    def restrict_suffixes(self, state: MatcherState) -> MatcherState:
        """Return `state` at the end of a token. After a banned phrase, only a known word may follow."""
        if state.suffixes or not self.banned_bits:
            return state
        for _, fixed, changed in state.forbidden_attempts + state.attempts:
            if suffixes := changed.extensions or fixed.extensions:
                bits = fixed.children.get(" ", EMPTY_TRIE).bits ^ changed.children.get(" ", EMPTY_TRIE).bits
                if bits & self.banned_bits:
                    return state._replace(suffixes=suffixes)
        return state


def follow_failure_link(state: MatcherState) -> tuple[Letters, MatcherState]:
    """Terminate the oldest attempt, as in Aho-Corasick, and return the emitted letters and the state."""
    if state.suffixes:
        return (REJECTING_LETTER,), create_root_state(DECIDED)
    if state.forbidden_attempts:
        return (), state._replace(forbidden_attempts=state.forbidden_attempts[1:])
    (bits, _, _), *other_attempts = state.attempts
    return _emit_letters([(bits, EMPTY_TRIE, EMPTY_TRIE), *other_attempts], state.word_state, None, ())


def prune_partial_matches(state: MatcherState, characters: frozenset[str]) -> tuple[Letters, MatcherState]:
    """Terminate the attempts whose next character can be neither a space nor one of `characters`."""
    if "" in characters:
        return (), state
    attempts = [
        (bits, fixed, changed)
        if any(
            character == " " or character in characters for character in (*fixed.children, *changed.children)
        )
        else (bits, EMPTY_TRIE, EMPTY_TRIE)
        for bits, fixed, changed in state.attempts
    ]
    return _emit_letters(attempts, state.word_state, state.suffixes, state.forbidden_attempts)


def _advance_partial_match(bits: int, fixed: Trie, changed: Trie, text: str) -> Attempt:
    for character in text:
        fixed, changed = (
            fixed.children.get(character, EMPTY_TRIE),
            changed.children.get(character, EMPTY_TRIE),
        )
        bits |= fixed.bits ^ changed.bits
        if not (fixed.descendant_bits | changed.descendant_bits) & ~bits:
            return bits, EMPTY_TRIE, EMPTY_TRIE
    return bits, fixed, changed


def _emit_letters(
    attempts: list[Attempt], word_state: int, suffixes: Trie | None, forbidden_attempts: tuple[Attempt, ...]
) -> tuple[Letters, MatcherState]:
    letters = []
    for bits, fixed, changed in attempts[:-1] if word_state > DECIDED else attempts:
        if fixed is not EMPTY_TRIE or changed is not EMPTY_TRIE:
            break
        letters.append(bits)
    remaining = tuple(attempts[len(letters) :])
    return tuple(letters), MatcherState(remaining, word_state, suffixes, forbidden_attempts)
