"""Tagging by lookup. Phrases match on the same words as they do in rules."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from qgkit.api import Mention, QgkitError, Word, locate_words, read_table, split_words
from qgkit_plugins.taggers import LexiconOptions
from qgkit_plugins.taggers.labels import normalize_label

logger = logging.getLogger("qgkit.taggers")

Phrase = tuple[str, ...]

_COLUMNS = {
    "phrase": ("phrase", "phrases", "term", "terms", "text", "word", "entity", "pattern", "name"),
    "label": ("label", "labels", "tag", "category", "type"),
}


class LexiconTagger:
    """Tags the leftmost-longest matches of the lexicon's phrases."""

    def __init__(self, options: LexiconOptions) -> None:
        entries = _read_lexicon(options.file)
        if options.plurals:
            for phrase, label in list(entries.values()):
                if plural := _pluralize_phrase(phrase):
                    entries.setdefault(tuple(split_words(plural)), (plural, label))
        self._label_by_phrase = {words: label for words, (_, label) in entries.items()}
        self._prefixes = {words[:length] for words in entries for length in range(1, len(words) + 1)}
        self._phrases: dict[str, list[str]] = {}
        for phrase, label in entries.values():
            self._phrases.setdefault(label, []).append(phrase)

    @property
    def labels(self) -> Sequence[str]:
        return tuple(self._phrases)

    def phrases(self, label: str) -> Collection[str]:
        return tuple(self._phrases.get(label, ()))

    def patterns(self, label: str) -> Collection[str]:
        return ()

    def mentions(self, text: str) -> Sequence[Mention]:
        return list(self._match_phrases(locate_words(text)))

    def _match_phrases(self, words: Sequence[Word]) -> Iterator[Mention]:
        matched_end = 0
        for first_index, word in enumerate(words):
            phrase: Phrase = (word.text,)
            if phrase not in self._prefixes or word.start < matched_end:
                continue
            longest_match, last_index = None, first_index
            while phrase in self._prefixes:
                if label := self._label_by_phrase.get(phrase):
                    matched_end = words[last_index].end
                    longest_match = Mention(word.start, matched_end, label)
                last_index += 1
                phrase += (words[last_index].text if last_index < len(words) else "",)
            if longest_match:
                yield longest_match


def _read_lexicon(path: Path) -> dict[Phrase, tuple[str, str]]:
    """Return a mapping from each phrase's words to its spelling and label."""
    entries: dict[Phrase, tuple[str, str]] = {}
    incomplete_lines = []
    for line_number, row in read_table(path, _COLUMNS, _COLUMNS, "The expected header is: phrase,label"):
        phrase, words = " ".join(row["phrase"].split()), tuple(split_words(row["phrase"]))
        if not words or not row["label"].strip():
            incomplete_lines.append(line_number)
            continue
        label = normalize_label(row["label"], f"{path}, line {line_number}")
        if (existing_label := entries.setdefault(words, (phrase, label))[1]) != label:
            raise QgkitError(
                f"{path}, line {line_number}: '{phrase}' is both {existing_label} and {label}. Keep one."
            )
    if not entries:
        raise QgkitError(f"{path}: no row has both a phrase and a label. Add one, such as: aspirin,DRUG")
    if incomplete_lines:
        logger.warning(
            "%s: skipped %d row(s) with no phrase or no label, first on line %d.",
            path,
            len(incomplete_lines),
            incomplete_lines[0],
        )
    return entries


def _pluralize_phrase(phrase: str) -> str | None:
    # A suffix on one or two letters forms an unrelated word: "a" and "as", "hi" and "his".
    if not re.search(r"[a-z]{3}$|\bid$", phrase, re.IGNORECASE):
        return None
    if re.search(r"[^aeiou]y$", phrase, re.IGNORECASE):
        return phrase[:-1] + "ies"
    if re.search(r"(ss|us|x|z|ch|sh)$", phrase, re.IGNORECASE):
        return phrase + "es"
    return None if phrase[-1] in "sS" else phrase + "s"
