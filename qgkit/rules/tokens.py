"""The text of each token, which is all that rules know of a tokenizer."""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from qgkit.errors import QgkitError

type EndIds = int | Sequence[int]


class TokenTable:
    """`texts[id]` is the UTF-8 that a token adds to the output: `b" word"`, `b"ing"`, or `b""` for none.

    `end_id` is the end token's id, or a list of them. `non_terminal_ids` are special tokens that never end
    a text. `errors` is how the tokenizer decodes invalid UTF-8, as in `bytes.decode`.
    """

    def __init__(
        self,
        texts: Sequence[bytes],
        end_id: EndIds,
        non_terminal_ids: Sequence[int] = (),
        errors: str = "replace",
    ) -> None:
        self.end_ids = tuple(map(int, end_id if isinstance(end_id, Sequence) else [end_id]))
        if not self.end_ids or not all(0 <= index < len(texts) for index in self.end_ids):
            raise QgkitError(f"end_id is {end_id}, but an end token's id must be from 0 to {len(texts) - 1}.")
        self.texts = tuple(b"" if index in self.end_ids else text for index, text in enumerate(texts))
        self.end_id, self.non_terminal_ids, self.errors = self.end_ids[0], non_terminal_ids, errors

    def __len__(self) -> int:
        return len(self.texts)

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, end_id: EndIds | None = None) -> TokenTable:
        """Read a Hugging Face tokenizer: SentencePiece, byte-level BPE, WordPiece, whole words or bytes."""
        candidates = (end_id, tokenizer.eos_token_id, tokenizer.sep_token_id)
        if (end_id := next((index for index in candidates if index is not None), None)) is None:
            raise QgkitError("this tokenizer has neither an eos_token nor a sep_token. Pass end_id.")
        steps = _get_decoder_steps(tokenizer)
        vocabulary = tokenizer.get_vocab()
        texts = [b""] * (max(vocabulary.values()) + 1)
        for token, index in vocabulary.items():
            texts[index] = _decode_token(token, steps)
        special_ids = (index for index, token in tokenizer.added_tokens_decoder.items() if token.special)
        for index in (*special_ids, *tokenizer.all_special_ids):
            texts[index] = b""
        possible_end_ids = (None, tokenizer.eos_token_id, tokenizer.pad_token_id)
        non_terminal_ids = {tokenizer.bos_token_id, tokenizer.unk_token_id}.difference(possible_end_ids)
        return cls(texts, end_id, sorted(non_terminal_ids), steps.get("Bytes", {}).get("errors", "replace"))


def _get_decoder_steps(tokenizer: Any) -> dict[str, dict[str, Any]]:
    """Return the configuration of each step of the tokenizer's decoder, by type of step."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        if hasattr(tokenizer, "sp_model") or hasattr(tokenizer, "spm_target"):
            return {"Metaspace": {}, "ByteFallback": {}}
        if tokenizer.tokenize("é") == ["\xc3", "\xa9"]:  # one token for each byte, as in ByT5
            return {
                "Bytes": {"errors": "replace" if tokenizer.convert_tokens_to_string(["\xff"]) else "ignore"}
            }
        raise QgkitError(
            f"{type(tokenizer).__name__} has no backend_tokenizer that describes its decoder. "
            "Pass a qgkit.rules.tokens.TokenTable with the bytes of each token instead."
        )
    if (decoder := tokenizer.backend_tokenizer.decoder) is None:
        return {}
    description = json.loads(decoder.__getstate__())
    return {step["type"]: step for step in description.get("decoders", [description])}


def _decode_token(token: str, steps: dict[str, dict[str, Any]]) -> bytes:
    if "Bytes" in steps:
        return token.encode("latin-1" if len(token) == 1 and token <= "\xff" else "utf-8")
    if "ByteLevel" in steps:
        try:
            return bytes(map(_get_byte_level_decoder().__getitem__, token))
        except KeyError:  # an added token is stored as plain text
            return token.encode()
    if "ByteFallback" in steps and re.fullmatch("<0x[0-9A-F]{2}>", token):
        return bytes.fromhex(token[3:5])
    if "WordPiece" in steps:
        prefix = steps["WordPiece"]["prefix"]
        return (token.removeprefix(prefix) if token.startswith(prefix) else f" {token}").encode()
    if "BPEDecoder" in steps:
        return token.replace(steps["BPEDecoder"]["suffix"], " ").encode()
    return (token.replace("▁", " ") if steps else f" {token}").encode()


@cache
def _get_byte_level_decoder() -> dict[str, int]:
    """Return each character's byte. Printable bytes stand for themselves, and the others start at U+0100."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
