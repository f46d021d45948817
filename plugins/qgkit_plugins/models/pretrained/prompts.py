"""The codecs of a decoder-only model: a passage becomes a prompt, and a question is its completion."""

import re
from typing import Any, NamedTuple

from jinja2 import TemplateError

from qgkit.api import QgkitError
from qgkit.api.subword_vocabulary import SubwordPassages
from qgkit.api.vocabulary import Source, TokenTable

_PLACEHOLDER = "qgkit-placeholder"
# Without a chat template, a model continues its text. This follows one that has no cue of its own.
_DEFAULT_CUE = "\n\nQuestion:"


class PromptFormat(NamedTuple):
    """The text around the user's message. Both parts are empty for a model with no chat template."""

    head: str = ""
    tail: str = ""
    end_id: int | None = None  # the token that ends the assistant's message

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> PromptFormat:
        if not tokenizer.chat_template:
            return cls()

        def render_messages(*roles: str) -> list[str]:
            messages = [{"role": role, "content": _PLACEHOLDER} for role in roles]
            text = tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=len(roles) == 1, enable_thinking=False
            )
            return text.split(_PLACEHOLDER)

        try:
            (head, tail), ending = render_messages("user"), render_messages("user", "assistant")[-1]
        except (TemplateError, ValueError) as error:
            raise QgkitError(
                f"model.checkpoint: its chat template cannot render a user message: {error}"
            ) from None
        ending_ids = tokenizer.encode(ending, add_special_tokens=False)
        return cls(
            head, tail, next((each for each in ending_ids if each in tokenizer.added_tokens_decoder), None)
        )


class PromptCodec(SubwordPassages):
    """Truncation drops the end of the user's message, and keeps what follows it."""

    def __init__(self, tokenizer: Any, max_tokens: int, prefix: str, prompt_format: PromptFormat) -> None:
        super().__init__(tokenizer, max_tokens, prefix)
        self._format, self._adds_special_tokens = prompt_format, not prompt_format.tail
        special_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special_pattern = re.compile("|".join(map(re.escape, special_tokens)) or "(?!)")
        # The shared ending of two prompts is the format's tail, however its first token merges.
        first, second = (self._tokenize_texts([self._render_text(Source(text))])[0] for text in "ab")
        tail_length = next(count for count in range(len(first)) if first[~count] != second[~count])
        self._tail_ids = first[len(first) - tail_length :]
        if len(first) >= max_tokens:
            raise QgkitError(
                f"model.max_source_tokens: the limit is {max_tokens}, and the prompt has {len(first) - 1} "
                "tokens without a passage. Raise the limit, or shorten model.prefix."
            )

    def _render_text(self, source: Source) -> str:
        # A passage that spells a control token, such as <|im_end|>, must not end the message.
        text = self._special_pattern.sub(
            lambda match: f"{match[0][0]} {match[0][1:]}", super()._render_text(source)
        )
        if self._format.tail:
            return self._format.head + text + self._format.tail
        has_cue = not self.prefix and text.rstrip().endswith(":")
        return text.rstrip() + ("" if has_cue else _DEFAULT_CUE)

    def _truncate_ids(self, text: str, ids: list[int]) -> list[int]:
        return ids[: self.max_tokens - len(self._tail_ids)] + self._tail_ids


class CompletionCodec:
    """A question is one line. A token with only whitespace before a newline is an end token."""

    def __init__(self, tokenizer: Any, prompt_format: PromptFormat, eos_ids: int | list[int] | None) -> None:
        self.tokenizer, self.unknown_id = tokenizer, tokenizer.unk_token_id
        candidates = [prompt_format.end_id, tokenizer.eos_token_id]
        candidates += eos_ids if isinstance(eos_ids, list) else [eos_ids]
        end_ids = [index for index in candidates if index is not None]
        table = TokenTable.from_tokenizer(tokenizer, end_ids or None)
        lines = {index: text.partition(b"\n")[0] for index, text in enumerate(table.texts) if b"\n" in text}
        self.line_end_ids = [index for index, line in lines.items() if line.strip()]
        self.table = TokenTable(
            [lines.get(index, text) for index, text in enumerate(table.texts)],
            list(
                dict.fromkeys([*table.end_ids, *(index for index, line in lines.items() if not line.strip())])
            ),
            table.non_terminal_ids,
            table.errors,
        )
        self.start_ids = (self.table.end_id,)  # never read: the model substitutes the prompt's last token
        self._context = prompt_format.tail or _DEFAULT_CUE
        self._separator = "" if prompt_format.tail else " "
        self._context_ids = self._encode_text(self._context)

    def encode(self, text: str) -> list[int]:
        """Return the tokens that `text` has after a prompt, where SentencePiece adds no leading space."""
        text = self._separator + text.replace("\n", " ")
        ids, context_length = self._encode_text(self._context + text), len(self._context_ids)
        return ids[context_length:] if ids[:context_length] == self._context_ids else self._encode_text(text)

    def _encode_text(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
