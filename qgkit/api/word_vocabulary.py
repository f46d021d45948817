"""A vocabulary of whole words, counted from the training data."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import attrs

from qgkit.api.vocabulary import EncodedSource, Source, TokenTable, Vocabulary
from qgkit.files import read_text

PAD, UNKNOWN, START, END = range(4)
_SPECIAL_TOKEN_COUNT = 4
_WORD_PATTERN = re.compile(r"\w+(?:(?:['’/.°-]|[\u0300-\u036f]+)\w+)*(?:(?<=s)['’]|[\u0300-\u036f]+)?|\S")
_PRETOKENIZED_PATTERN = re.compile(r"\S+")


@attrs.frozen(slots=False)
class Words:
    """A case-insensitive mapping from words to ids. Each word keeps its most frequent spelling."""

    spellings: Sequence[str]
    pretokenized: bool  # whether words are split on whitespace only

    @classmethod
    def count(cls, texts: Iterable[str], pretokenized: bool, min_count: int, max_size: int) -> Self:
        pattern = _PRETOKENIZED_PATTERN if pretokenized else _WORD_PATTERN
        spelling_counts: Counter[str] = Counter()
        for text, count in Counter(texts).items():
            for position, word in enumerate(pattern.findall(text)):
                # Sentence-initial capitalization does not count towards a word's spelling.
                spelling_counts[word.lower() if position == 0 and word.istitle() else word] += count
        counts: Counter[str] = Counter()
        preferred_spellings: dict[str, str] = {}
        for spelling, count in spelling_counts.most_common():
            counts[preferred_spellings.setdefault(spelling.lower(), spelling)] += count
        return cls([word for word, count in counts.most_common(max_size) if count >= min_count], pretokenized)

    def __len__(self) -> int:
        return _SPECIAL_TOKEN_COUNT + len(self.spellings)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word.lower(): index for index, word in enumerate(self.spellings, _SPECIAL_TOKEN_COUNT)}

    def find_words(self, text: str) -> Iterable[re.Match[str]]:
        return (_PRETOKENIZED_PATTERN if self.pretokenized else _WORD_PATTERN).finditer(text)

    def id_of(self, word: str) -> int:
        return self.ids.get(word.lower(), UNKNOWN)


@attrs.frozen
class WordPassages:
    words: Words
    labels: Sequence[str]
    max_tokens: int
    with_context: bool = False
    question_words: Words | None = None  # set by `WordVocabulary`, to compute `target_ids`
    pad_id: int = attrs.field(default=PAD, init=False)

    def encode(self, source: Source) -> EncodedSource:
        matches = list(islice(self.words.find_words(source.text), self.max_tokens + 1))
        is_truncated, matches = len(matches) > self.max_tokens, matches[: self.max_tokens]
        tag_by_offset = {
            offset: self.labels.index(mention.label) + 1
            for mention in source.mentions
            for offset in range(mention.start, mention.end)
        }
        words = [match[0] for match in matches]
        ids = [*map(self.words.id_of, words), END]
        context = None
        if self.with_context:
            previous_ids = [self.words.id_of(match[0]) for match in self.words.find_words(source.before)]
            context = EncodedSource(previous_ids[-self.max_tokens :] + ids)
        tags = [tag_by_offset.get(match.start(), 0) for match in matches]
        target_ids = [*map(self.question_words.id_of, words), END] if self.question_words else ()
        is_unknown = not any(word[0].isalpha() and self.words.id_of(word) != UNKNOWN for word in words)
        return EncodedSource(ids, is_truncated, [*tags, 0], [*words, ""], context, target_ids, is_unknown)


class WordQuestions:
    start_ids = (START,)
    unknown_id = UNKNOWN

    def __init__(self, words: Words) -> None:
        self.words = words
        self.table = TokenTable(
            [b""] * _SPECIAL_TOKEN_COUNT + [f" {word}".encode() for word in words.spellings], END
        )

    def encode(self, text: str) -> list[int]:
        return [self.words.id_of(match[0]) for match in self.words.find_words(text)]


@attrs.frozen
class WordVocabulary(Vocabulary):
    passages: WordPassages
    questions: WordQuestions

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "passages", attrs.evolve(self.passages, question_words=self.questions.words))

    @property
    def source_size(self) -> int:
        return len(self.passages.words)

    @property
    def target_size(self) -> int:
        return len(self.questions.words)

    @property
    def tag_size(self) -> int:
        return len(self.passages.labels) + 1

    def save(self, directory: Path) -> None:
        state = {
            "passage_words": self.passages.words.spellings,
            "question_words": self.questions.words.spellings,
            "pretokenized": self.passages.words.pretokenized,
            "labels": self.passages.labels,
        }
        (directory / "vocabulary.json").write_text(json.dumps(state))

    @classmethod
    def load(cls, directory: Path, max_tokens: int) -> Self:
        state = json.loads(read_text(directory / "vocabulary.json"))
        return cls(
            WordPassages(Words(state["passage_words"], state["pretokenized"]), state["labels"], max_tokens),
            WordQuestions(Words(state["question_words"], state["pretokenized"])),
        )
