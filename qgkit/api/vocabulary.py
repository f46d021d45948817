"""The protocols for encoding text as ids. `word_vocabulary` and `subword_vocabulary` implement them."""

from collections.abc import Sequence
from typing import Protocol

import attrs

from qgkit.rules.tokens import TokenTable
from qgkit.tagging import Mention

__all__ = ["EncodedSource", "PassageCodec", "QuestionCodec", "Source", "TokenTable", "Vocabulary"]


@attrs.frozen
class Source:
    """A preprocessed passage, in its rendered prompt template: the input of `PassageCodec.encode`."""

    text: str
    mentions: Sequence[Mention] = ()  # empty unless tags are model input
    before: str = ""  # the previous passage of the same document


@attrs.frozen
class EncodedSource:
    ids: Sequence[int]  # never empty
    cut: bool = False  # whether the passage was truncated to the input limit
    tags: Sequence[int] = ()  # for each id, 1 + the index of its label, or 0; empty if tags are in the ids
    words: Sequence[str] = ()  # the text of each id, for models that copy from the passage
    context: EncodedSource | None = None  # the input of a second encoder
    target_ids: Sequence[int] = ()  # for each id, the id of the same token in the question vocabulary
    is_unknown: bool = False  # whether every word of the passage is outside the vocabulary


class PassageCodec(Protocol):
    @property
    def pad_id(self) -> int: ...

    def encode(self, source: Source) -> EncodedSource: ...


class QuestionCodec(Protocol):
    @property
    def table(self) -> TokenTable:
        """The bytes of each token and the end token's id, against which rules are compiled."""

    @property
    def start_ids(self) -> Sequence[int]:
        """The forced decoder prefix. For most models it is one token."""

    @property
    def unknown_id(self) -> int | None: ...

    def encode(self, text: str) -> list[int]:
        """Return the token ids of `text`, without start or end tokens."""


@attrs.frozen
class Vocabulary:
    passages: PassageCodec
    questions: QuestionCodec
