"""The words, mentions and field values of one row, computed on demand."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from qgkit.fields import Row
from qgkit.rules.language.syntax import FieldSet
from qgkit.tagging import Tagger
from qgkit.text.words import expand_canonical_equivalents, normalize_phrase, split_words

_ITEM_SEPARATOR = re.compile(r"[;，、]|,(?!(?<=\d,)\d{3}\b)")  # the comma of 1,000 separates nothing
_OUTER_PUNCTUATION = " .,;:!?\"'“”‘。"


def iterate_ngrams(words: Sequence[str], length: int) -> Iterator[str]:
    return (" ".join(words[start : start + length]) for start in range(len(words) - length + 1))


def strip_punctuation(phrase: str) -> str:
    """Remove sentence punctuation and quotes around the normalized `phrase`, unless it has nothing else."""
    return phrase.strip(_OUTER_PUNCTUATION) or phrase


class RowText:
    """A missing field is empty here. `RuleSet.resolve_row` rejects such a row from a caller."""

    def __init__(self, row: Row, tagger: Tagger) -> None:
        self.text, self._fields, self._tagger = row.passage, row.fields, tagger

    @cached_property
    def words(self) -> list[str]:
        return split_words(self.text)

    @cached_property
    def _padded_text(self) -> str:
        return f" {' '.join(self.words)} "

    @cached_property
    def mentions(self) -> dict[str, set[str]]:
        result: dict[str, set[str]] = defaultdict(set)
        for start, end, label in self._tagger.mentions(self.text) if self.words else ():
            if phrase := normalize_phrase(self.text[start:end]):
                result[label] |= expand_canonical_equivalents([phrase])
        return result

    def contains_phrase(self, phrase: str) -> bool:
        spellings = [phrase] if phrase.isascii() else expand_canonical_equivalents([phrase])
        return any(f" {spelling} " in self._padded_text for spelling in spellings)

    def list_field_phrases(self, field: FieldSet) -> list[str]:
        """Return a list's items, or the parts of a string between its separators."""
        value = self._fields.get(field.name, ())
        if isinstance(value, str):
            value = tuple(_ITEM_SEPARATOR.split(value) if field.splits_at_commas else value.split(";"))
        return [strip_punctuation(phrase) for phrase in map(normalize_phrase, value) if phrase]

    def list_field_values(self, name: str) -> list[str]:
        """Return the value of a field, or each item if it is a list."""
        value = self._fields.get(name, ())
        return [value] if isinstance(value, str) else list(value)
