"""The passage and question codecs for any Hugging Face tokenizer."""

from collections import UserList
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from qgkit.api.vocabulary import EncodedSource, Source, TokenTable
from qgkit.errors import QgkitError


class SubwordPassages:
    """Encodes tags inline: each mention is followed by its label's token, as in `data<CONTENT>`.

    Without `add_labels`, the label is plain text: `[CONTENT]` if the tokenizer cannot spell `<`.
    `target_ids` equal `ids`, which is correct for a `SubwordQuestions` with the same tokenizer.
    """

    def __init__(self, tokenizer: Any, max_tokens: int, prefix: str = "") -> None:
        self.tokenizer, self.max_tokens, self.prefix = tokenizer, max_tokens, prefix
        self.pad_id: int = tokenizer.pad_token_id or 0
        self._adds_special_tokens = True
        self._label_texts: dict[str, str] = {}

    @staticmethod
    def add_labels(tokenizer: Any, network: Any, labels: Sequence[str]) -> None:
        """Add a token for each of `labels` to `tokenizer`, and resize the embeddings of `network` to fit."""
        tokenizer.add_tokens([f"<{label}>" for label in labels], special_tokens=True)
        is_composite = network.config.model_type == "encoder-decoder"
        for part in (network.encoder, network.decoder) if is_composite else (network,):
            _grow_embeddings(part, len(tokenizer))

    def encode(self, source: Source) -> EncodedSource:
        return self.encode_batch([source])[0]

    def encode_batch(self, sources: Sequence[Source]) -> list[EncodedSource]:
        """As `encode`, in one call of the tokenizer, which uses every core."""
        texts = list(map(self._render_text, sources))
        results = []
        for text, ids in zip(texts, self._tokenize_texts(texts) if texts else [], strict=True):
            if is_truncated := len(ids) > self.max_tokens:
                ids = self._truncate_ids(text, ids)
            ids = ids or [self.pad_id]
            is_unknown = self.tokenizer.unk_token_id in ids and not self._has_known_word(ids)
            words = _TokenTexts(self, text, ids)
            results.append(
                EncodedSource(ids, is_truncated, words=words, target_ids=ids, is_unknown=is_unknown)
            )
        return results

    def _render_text(self, source: Source) -> str:
        pieces, offset = [self.prefix], 0
        for mention in source.mentions:
            pieces += [source.text[offset : mention.end], self._format_label(mention.label)]
            offset = mention.end
        return "".join([*pieces, source.text[offset:]])

    def _format_label(self, label: str) -> str:
        if label not in self._label_texts:
            is_unknown = self.tokenizer.unk_token_id in self._tokenize_texts([f"<{label}>"])[0]
            self._label_texts[label] = f"[{label}]" if is_unknown else f"<{label}>"
        return self._label_texts[label]

    def _tokenize_texts(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(
            texts, add_special_tokens=self._adds_special_tokens, verbose=False, return_attention_mask=False
        )["input_ids"]

    def _truncate_ids(self, text: str, ids: list[int]) -> list[int]:
        return self.tokenizer.encode(text, truncation=True, max_length=self.max_tokens)

    def _has_known_word(self, ids: list[int]) -> bool:
        known_text = self.tokenizer.decode(ids, skip_special_tokens=True)
        return sum(map(str.isalpha, known_text)) > sum(map(str.isalpha, self.prefix))


class _TokenTexts(UserList[str]):
    """The text of each token. It is computed on first use, since only a model that copies reads it."""

    def __init__(self, codec: SubwordPassages, text: str, ids: list[int]) -> None:
        self._codec, self._text, self._ids = codec, text, ids

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]

    @cached_property
    def data(self) -> list[str]:  # type: ignore[override]
        tokenizer = self._codec.tokenizer
        # Offsets recover the text of unknown tokens too.
        encoding = tokenizer(
            self._text,
            add_special_tokens=self._codec._adds_special_tokens,
            truncation=True,
            max_length=self._codec.max_tokens,
            return_offsets_mapping=tokenizer.is_fast,
        )
        words = [self._text[start:end].strip() for start, end in encoding.get("offset_mapping", ())]
        return words or tokenizer.convert_ids_to_tokens(self._ids)


class SubwordQuestions:
    def __init__(self, tokenizer: Any, decoder_start_id: int) -> None:
        if getattr(tokenizer, "separate_vocabs", False):
            raise QgkitError(
                f"model.checkpoint: its {type(tokenizer).__name__} has separate_vocabs = true. "
                "Use a checkpoint with one vocabulary for source and target."
            )
        # Questions are in the passage's language, and M2M100's tokenizer has no default target language.
        if getattr(tokenizer, "tgt_lang", "") is None:
            tokenizer.tgt_lang = tokenizer.src_lang
        self.tokenizer = tokenizer
        self.table = TokenTable.from_tokenizer(tokenizer)
        self.unknown_id: int | None = tokenizer.unk_token_id
        # Some tokenizers prepend a special token to every target, such as BART's <s>.
        empty_ids = tokenizer(text_target="")["input_ids"]
        prefix_ids = empty_ids[: empty_ids.index(self.table.end_id)] if self.table.end_id in empty_ids else []
        self.start_ids = (decoder_start_id, *prefix_ids)

    def encode(self, text: str) -> list[int]:
        encoding = self.tokenizer(text_target=text, add_special_tokens=False, split_special_tokens=True)
        return list(encoding["input_ids"])


def _grow_embeddings(network: Any, token_count: int) -> None:
    """Resize the embeddings of `network` to at least `token_count` rows, keeping its predictions."""
    input_weight, output_layer = network.get_input_embeddings().weight, network.get_output_embeddings()
    if token_count <= (old_count := len(input_weight)):
        return
    # Resizing ties the layers if the config says so, and T5's always does, even for the untied Flan-T5.
    if is_untied := output_layer is not None and output_layer.weight is not input_weight:
        network.config.tie_word_embeddings = False
    # Mean resizing would give every label the same input embedding, permanently if embeddings are frozen.
    network.resize_token_embeddings(token_count, mean_resizing=False)
    if output_layer is not None:
        # A pretrained model's logits can all be far below 0, where a zero-mean row would win the softmax.
        # The mean row gives the mean logit. Tied rows are also input embeddings, so they keep their noise.
        for parameter in network.get_output_embeddings().parameters():
            old_rows, new_rows = parameter.data[:old_count], parameter.data[old_count:]
            new_rows += old_rows.mean(0) - (new_rows if is_untied else new_rows.mean(0))
