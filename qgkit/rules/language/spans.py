"""Finds the members of a set among the words of a text, including the members of open leaves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from qgkit.fields import RowLike
from qgkit.rules.language.patterns import match_word
from qgkit.rules.language.row_text import strip_punctuation
from qgkit.rules.language.sets import SetEvaluator
from qgkit.rules.language.syntax import LabelSet, Set
from qgkit.text.words import locate_words, split_cased_words

type Span = tuple[int, int]  # the indices of its first and last words


class SpanFinder:
    """`words` are the normalized words of `text`, which is a question, a passage or a field of `row`."""

    def __init__(self, words: Sequence[str], text: str, row: RowLike, sets: SetEvaluator) -> None:
        self._words, self._text, self._row, self._sets = words, text, row, sets

    def find_starts(self, phrases: Set) -> int:
        """Return a bitmask whose bit i is set if a member of `phrases` starts at `words[i]`."""
        members, open_spans = self._sets.get_phrase_set(phrases), self._find_open_spans(phrases)
        result = members.find_match_starts(self._words, self._row)
        if starts := {start for start, _ in open_spans}:
            result &= ~sum(1 << start for start in starts)
            result |= sum(
                {1 << start for start, _ in self._iterate_member_spans(phrases, starts, open_spans)}
            )
        return result

    def find_ends(self, phrases: Set) -> int:
        """Return a bitmask whose bit i is set if a member of `phrases` ends at `words[i]`."""
        starts, open_spans = set(range(len(self._words))), self._find_open_spans(phrases)
        return sum({1 << end for _, end in self._iterate_member_spans(phrases, starts, open_spans)})

    def is_member(self, phrases: Set) -> bool:
        """Return whether the whole text is a member of `phrases`, with or without its outer punctuation."""
        text = " ".join(self._words)
        assumed = self._find_open_spans(phrases).get((0, len(self._words) - 1), frozenset())
        candidates = {text, strip_punctuation(text)} - {""}
        return bool(self._sets.get_phrase_set(phrases).select_members(candidates, self._row, assumed))

    def _iterate_member_spans(
        self, phrases: Set, starts: set[int], open_spans: dict[Span, frozenset[Set]]
    ) -> Iterator[Span]:
        members = self._sets.get_phrase_set(phrases)
        max_length = max([members.get_max_length(self._row), *(end - start + 2 for start, end in open_spans)])
        groups: dict[frozenset[Set], dict[Span, str]] = defaultdict(dict)
        for start in starts:
            for end in range(start, min(start + max_length, len(self._words))):
                leaves = open_spans.get((start, end), frozenset())
                groups[leaves][start, end] = " ".join(self._words[start : end + 1])
        for leaves, texts in groups.items():
            selected = members.select_members(texts.values(), self._row, leaves)
            yield from (span for span, text in texts.items() if text in selected)

    def _find_open_spans(self, phrases: Set) -> dict[Span, frozenset[Set]]:
        """Return the open leaves of `phrases` that contain each span."""
        result: dict[Span, frozenset[Set]] = {}
        for leaf in self._sets.get_phrase_set(phrases).open_leaves:
            for span in self._iterate_leaf_spans(leaf):
                result[span] = result.get(span, frozenset()) | {leaf}
        return result

    def _iterate_leaf_spans(self, leaf: Set) -> Iterator[Span]:
        if isinstance(leaf, LabelSet) and self._sets.is_opaque(leaf):
            yield from self._mention_spans.get(leaf.name, ())
        for pattern in self._sets.get_patterns(leaf):
            starts = list(range(pattern.skips_first_word, len(self._cased_words) - len(pattern.words) + 1))
            for offset, word in enumerate(pattern.words):
                starts = [start for start in starts if match_word(word, self._cased_words[start + offset])]
            yield from ((start, start + len(pattern.words) - 1) for start in starts)

    @cached_property
    def _cased_words(self) -> list[str]:
        return split_cased_words(self._text)

    @cached_property
    def _mention_spans(self) -> dict[str, list[Span]]:
        result, words = defaultdict(list), locate_words(self._text)
        for start, end, label in self._sets.tagger.mentions(self._text) if words else ():
            if indices := [
                index for index, word in enumerate(words) if start <= word.start and word.end <= end
            ]:
                result[label].append((indices[0], indices[-1]))
        return result
