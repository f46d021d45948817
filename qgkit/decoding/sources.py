"""From a row to a model's input: preprocessed, tagged, in its prompt template, and within the token limit."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import attrs

from qgkit.api.vocabulary import EncodedSource, PassageCodec, Source
from qgkit.data.passages import Passage
from qgkit.data.preprocessing import Preprocessor
from qgkit.data.prompt_template import PromptTemplate
from qgkit.errors import QgkitError
from qgkit.fields import Row, RowLike, create_row
from qgkit.tagging import Mention
from qgkit.text.sentences import split_into_windows

_CACHED_PASSAGE_COUNT = 512


class ContextualPassage(NamedTuple):
    passage: Passage
    before: str  # the passage before it in the same document, if there is one


class PromptOverflowError(QgkitError):
    """A row's rendered template leaves no token for its passage."""


def attach_context(passages: Iterable[Passage]) -> Iterator[ContextualPassage]:
    previous, before = Passage(""), ""
    for passage in passages:
        if not passage.document or passage.document != previous.document:
            before = ""
        elif passage.text != previous.text:  # consecutive rows of one passage have the same context
            before = previous.text
        yield ContextualPassage(passage, before)
        previous = passage


@attrs.frozen(slots=False)
class SourceBuilder:
    """The template is rendered into `Source.text`, so every model reads it with no code of its own."""

    preprocessor: Preprocessor
    tags_as_input: bool
    template: PromptTemplate = PromptTemplate()  # noqa: RUF009

    def build_source(self, passage: RowLike, before: str = "", max_characters: int | None = None) -> Source:
        """`max_characters` truncates the preprocessed passage, and never the template."""
        row, preprocess = create_row(passage), self.preprocessor.preprocess_passage
        text, mentions = self._tag_passage(row.passage)
        text = text[:max_characters]
        prefix, suffix = self.template.render_affixes(
            {
                name: preprocess(value) if isinstance(value, str) else tuple(map(preprocess, value))
                for name, value in row.fields.items()
            }
        )
        shifted_mentions = [
            Mention(start + len(prefix), end + len(prefix), label)
            for start, end, label in mentions
            if end <= len(text)
        ]
        return Source(prefix + text + suffix, shifted_mentions, preprocess(before))

    def encode_truncated(
        self, codec: PassageCodec, passages: Sequence[ContextualPassage]
    ) -> list[EncodedSource]:
        """Encode each row once, without the end of a passage that exceeds the model's input limit."""
        return [
            self._truncate_passage(codec, passage.row, before, encoded) if encoded.cut else encoded
            for (passage, before), encoded in zip(passages, self._encode_rows(codec, passages), strict=True)
        ]

    def encode_windows(
        self, codec: PassageCodec, passages: Sequence[ContextualPassage]
    ) -> list[list[EncodedSource] | PromptOverflowError]:
        """Encode each row whole, or as several windows of its passage, each in the whole template."""
        results: list[list[EncodedSource] | PromptOverflowError] = []
        for (passage, before), encoded in zip(passages, self._encode_rows(codec, passages), strict=True):
            try:
                results.append(self._split_passage(codec, passage.row, before) if encoded.cut else [encoded])
            except PromptOverflowError as error:
                results.append(error)
        return results

    @cached_property
    def _tag_passage(self) -> Callable[[str], tuple[str, Sequence[Mention]]]:
        """Cached, because the rows of one passage share the result."""

        def tag_passage(text: str) -> tuple[str, Sequence[Mention]]:
            text = self.preprocessor.preprocess_passage(text)
            return text, self.preprocessor.tagger.mentions(text) if self.tags_as_input else ()

        return lru_cache(_CACHED_PASSAGE_COUNT)(tag_passage)

    def _encode_rows(self, codec: PassageCodec, passages: Sequence[ContextualPassage]) -> list[EncodedSource]:
        encoded = _encode_sources(codec, [self.build_source(item.row, before) for item, before in passages])
        if self.template == PromptTemplate():
            return encoded
        # The template's own words would hide that no word of the passage is in the vocabulary.
        texts = list(dict.fromkeys(item.text for item, _ in passages))
        bare_sources = _encode_sources(
            codec, [Source(self.preprocessor.preprocess_passage(t)) for t in texts]
        )
        unknown_texts = {text for text, source in zip(texts, bare_sources, strict=True) if source.is_unknown}
        return [
            attrs.evolve(source, is_unknown=True) if item.text in unknown_texts else source
            for (item, _), source in zip(passages, encoded, strict=True)
        ]

    def _check_template_fits(self, codec: PassageCodec, row: Row) -> None:
        if self.template != PromptTemplate() and codec.encode(self.build_source(row, max_characters=1)).cut:
            text = self.build_source(row, max_characters=0).text
            raise PromptOverflowError(
                f"model.prompt_template with this row's fields, {text[:80]!r}..., leaves no token of "
                "model.max_source_tokens for the passage. Shorten the fields, or raise the limit."
            )

    def _truncate_passage(
        self, codec: PassageCodec, row: Row, before: str, encoded: EncodedSource
    ) -> EncodedSource:
        self._check_template_fits(codec, row)
        if not self.template.suffix:  # the codec has truncated the end of the text, which is the passage
            return encoded

        def encode_prefix(length: int) -> EncodedSource:
            return codec.encode(self.build_source(row, before, length))

        lengths = range(len(self._tag_passage(row.passage)[0]))
        overflow_length = bisect_left(lengths, True, lo=2, key=lambda length: encode_prefix(length).cut)
        return attrs.evolve(encode_prefix(overflow_length - 1), cut=True)

    def _split_passage(self, codec: PassageCodec, row: Row, before: str) -> list[EncodedSource]:
        self._check_template_fits(codec, row)
        encode_window = cache(lambda text: codec.encode(self.build_source(Row(text, row.fields), before)))
        return list(
            map(encode_window, split_into_windows(row.passage, lambda text: not encode_window(text).cut))
        )


def _encode_sources(codec: PassageCodec, sources: Sequence[Source]) -> list[EncodedSource]:
    return codec.encode_batch(sources) if hasattr(codec, "encode_batch") else list(map(codec.encode, sources))
