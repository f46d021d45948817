"""Groups tokens into spellings (equal folded text) and shapes (equal word boundaries and classes).

Spellings are indexed by prefix, so that compiling a rule visits only those that match one of its phrases.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from qgkit.rules.automata.trie import Trie
from qgkit.rules.automata.utf8 import (
    Pending,
    decode_incrementally,
    get_replacement,
    starts_inside_character,
)
from qgkit.rules.automata.word_classes import BETWEEN_WORDS, WordClassifier
from qgkit.text.words import mark_word_boundaries

BLANK = 0  # the spelling, and the shape, of tokens with no text

Reading = tuple[str, Pending]
"""Folded text with a space at each word boundary (`" the"`, `"ing"`, `" ? "`), and the pending bytes.

The text keeps its case if the rules have patterns.
"""


class PrefixIndex:
    def __init__(self, pairs: Iterable[tuple[str, int]]) -> None:
        sorted_pairs = sorted(pairs)
        self._texts, self.spellings = (
            [text for text, _ in sorted_pairs],
            [spelling for _, spelling in sorted_pairs],
        )
        self.empty = self.spellings[: bisect_left(self._texts, "\0")]
        self._get_ranges = lru_cache(1 << 16)(self._find_ranges)
        self.find_matches = lru_cache(1 << 14)(self._search_trie)

    def _find_ranges(self, prefix: str) -> tuple[int, int, int]:
        """Return the start of the texts with `prefix`, the end of those equal to it, and the end of all."""
        start, equal_end, end = (bisect_left(self._texts, prefix + tail) for tail in ("", "\0", "\U0010ffff"))
        return start, equal_end, end

    def _search_trie(self, trie: Trie) -> list[int]:
        """Return the spellings whose text is a prefix of a phrase of `trie`, or completes one."""
        matches, stack = [], [(trie, "")]
        while stack:
            node, prefix = stack.pop()
            for character, child in node.children.items():
                start, equal_end, end = self._get_ranges(text := prefix + character)
                if not child.bits and equal_end < end:
                    stack.append((child, text))
                matches += self.spellings[start : end if child.bits else equal_end]
        return matches


class DecodedTokenIndex:
    """The readings, after given pending bytes, of the spellings that do or do not start with a boundary."""

    def __init__(self, readings: Mapping[int, Reading], starts_word: bool, has_shapes: bool) -> None:
        self.starts_word, self.has_shapes = starts_word, has_shapes
        self.readings = {
            spelling: reading
            for spelling, reading in readings.items()
            if (reading[0][:1] == " ") == starts_word
        }
        texts = [(text[starts_word:].casefold(), spelling) for spelling, (text, _) in self.readings.items()]
        self.first_words = PrefixIndex(texts)
        self.later_words = PrefixIndex(
            (text[offset + 1 :], spelling)
            for text, spelling in texts
            if " " in text[:-1]
            for offset in range(len(text) - 1)
            if text[offset] == " "
        )


class TokenIndex:
    """A token that ends inside an untracked character has no reading."""

    def __init__(
        self,
        texts: Sequence[bytes],
        tracked_prefixes: frozenset[bytes],
        errors: str = "replace",
        patterns: Sequence[str] = (),
    ) -> None:
        self._keep_case = bool(patterns)
        self._tracked_prefixes, self._errors = tracked_prefixes, errors
        self.invalid_text = mark_word_boundaries(get_replacement(errors))
        """How an incomplete character reads when the next token does not complete it."""
        # A fragment (a token that starts inside a character) has a reading for each pending prefix.
        spelling_indices: dict[Reading | bytes | None, int] = {None: BLANK}
        self.token_spellings = []
        for data in texts:
            key = data if starts_inside_character(data) else self._read_token(b"", data)
            if key == ("", b""):
                key = None
            self.token_spellings.append(spelling_indices.setdefault(key, len(spelling_indices)))
        self.tokens: list[list[int]] = [[] for _ in spelling_indices]
        for token, spelling in enumerate(self.token_spellings):
            self.tokens[spelling].append(token)
        ordinary_readings = {
            spelling: key for key, spelling in spelling_indices.items() if isinstance(key, tuple)
        }
        self.text_spellings = {
            text: spelling for spelling, (text, pending) in ordinary_readings.items() if not pending
        }
        self.ordinary_kinds = (
            DecodedTokenIndex(ordinary_readings, True, True),
            DecodedTokenIndex(ordinary_readings, False, True),
        )

        self.fragment_kinds: dict[Pending, tuple[DecodedTokenIndex, ...]] = {}
        """The readings of the fragments, by pending prefix."""
        fragments = {spelling: key for key, spelling in spelling_indices.items() if isinstance(key, bytes)}
        worklist = list(dict.fromkeys([b"", *(pending for _, pending in ordinary_readings.values())]))
        for pending in worklist:
            readings = {
                spelling: reading
                for spelling, data in fragments.items()
                if (reading := self._read_token(pending, data))
            }
            self.fragment_kinds[pending] = (
                (DecodedTokenIndex(readings, True, False), DecodedTokenIndex(readings, False, False))
                if fragments
                else ()
            )
            worklist += [
                next_pending
                for next_pending in dict.fromkeys(next_pending for _, next_pending in readings.values())
                if next_pending not in worklist
            ]

        kinds = (*self.ordinary_kinds, *(kind for group in self.fragment_kinds.values() for kind in group))
        all_text = "".join(text for kind in kinds for text, _ in kind.readings.values()) + self.invalid_text
        self.classifier = WordClassifier(patterns, all_text if patterns else "")

        # The shape determines the transition of a token that matches no phrase.
        shapes: dict[tuple | None, int] = {(): BLANK, None: BLANK + 1}
        self.spelling_shapes = [BLANK] + [BLANK + 1] * (len(spelling_indices) - 1)
        for spelling, (text, pending) in ordinary_readings.items():
            shape: tuple = text[:1] == " ", len(text.split()), text[-1:] == " ", pending
            if patterns:
                word_states = [BETWEEN_WORDS] if shape[0] else range(self.classifier.state_count)
                shape += tuple(self.classifier.read_text(state, text) for state in word_states)
            self.spelling_shapes[spelling] = shapes.setdefault(shape, len(shapes))
        self.shape_count = len(shapes)
        self.symbol_sizes = np.r_[
            np.ones(len(spelling_indices)), np.bincount(self.spelling_shapes, minlength=2)
        ]
        """The number of spellings of each symbol: of each spelling, then of each shape."""
        self.shape_examples = {self.spelling_shapes[spelling]: spelling for spelling in ordinary_readings}
        self.get_next_characters = cache(self._find_next_characters)

    def list_words(self) -> list[str]:
        """Return the folded words that have a token of their own."""
        texts = (text.strip().casefold() for text, _ in self.ordinary_kinds[0].readings.values())
        return [text for text in texts if text.isalnum()]

    def _read_token(self, pending: Pending, data: bytes) -> Reading | None:
        decoded = decode_incrementally(pending, data, self._tracked_prefixes, self._errors)
        return decoded and (mark_word_boundaries(decoded[0], self._keep_case), decoded[1])

    def _find_next_characters(self, pending: Pending) -> frozenset[str]:
        """Return the first non-space characters that can follow `pending`, with `""` if there may be none."""
        characters = {self.invalid_text.strip()}
        for text, next_pending in (
            reading for kind in self.fragment_kinds[pending] for reading in kind.readings.values()
        ):
            characters |= (
                self.get_next_characters(next_pending)
                if next_pending and not text
                else {text.lstrip(" ")[:1].casefold()}
            )
        return frozenset(characters)
