"""The rule "no word twice in a row" as tensors.

Words are compared by a polynomial hash modulo 2 ** 64, in which the empty word is 0 and
hash(a + b) = hash(a) + power(a) * hash(b). A collision could forbid a token, but never allow a repeat.
"""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from qgkit.rules.automata.token_index import BLANK, Reading, TokenIndex

# The hashes of the previous and current words, the current word's power and its inverse, and the index of
# the incomplete UTF-8 character.
INITIAL_WORD_STATE = (0, 0, 1, 1, 0)
_HASH_BASE = 0x9E3779B97F4A7C15  # odd, so that its powers have inverses
_MODULUS = 1 << 64
_KEY_KINDS = 3


class NoRepeatTables(NamedTuple):
    """A fragment is a token that starts inside a character. It has a reading for each incomplete one."""

    readings: Tensor  # (N, 9), from `_encode_token_text`. The first rows flush each incomplete character.
    token_readings: Tensor  # (V + 1,)
    is_fragment: Tensor  # (V + 1,)
    fragments: Tensor | None  # None if no token splits a character
    candidate_keys: Tensor  # sorted, from `_compute_candidate_keys`
    candidate_tokens: Tensor
    window_kinds: Tensor  # with `window_offsets`: enough candidates to cover the commonest key of each kind
    window_offsets: Tensor
    filters: Tensor  # (3, V) int8: every token; those that extend the word, and fragments; fragments

    def advance_word_state(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the state after `tokens` (R, 1), and whether each completes a repeated word."""
        flushed, is_flush_repeat = self._flush_pending_character(state)
        columns, is_repeat = self._read_tokens(state, flushed, tokens)
        return torch.cat(columns, 1), is_repeat | (is_flush_repeat & ~self.is_fragment[tokens])

    def must_continue_word(self, state: Tensor) -> Tensor:
        """Return whether the current word (R,) equals the previous one, so that it cannot end here."""
        return (state[:, 0] == state[:, 1]) & (state[:, 0] != 0)

    def clear_repeats(self, flags: Tensor, state: Tensor) -> None:
        """Reduce `flags` in place to 0 or 1. Bit 0 allows a token, and bit 1 says its word can continue."""
        flushed, is_flush_repeat = self._flush_pending_character(state)
        previous, current, _, inverse_power, _ = flushed.unbind(1)
        hashes = torch.where(current == 0, previous, current), (previous - current) * inverse_power, current
        keys = torch.stack(hashes, 1) * _KEY_KINDS + torch.arange(_KEY_KINDS, device=state.device)
        starts = torch.searchsorted(self.candidate_keys, keys)
        tokens = self.candidate_tokens.take(starts[:, self.window_kinds] + self.window_offsets)
        if self.fragments is not None:
            tokens = torch.cat([tokens, self.fragments.expand(len(state), -1)], 1)
        (previous, current, *_), is_repeat = self._read_tokens(state, flushed, tokens)
        values = flags.gather(1, tokens)
        values = torch.where((previous == current) & (current != 0), (values == 3).view(torch.int8), values)
        flags.scatter_(1, tokens, values * ~is_repeat)
        filter_index = self.must_continue_word(flushed) + 2 * is_flush_repeat[:, 0]
        flags[:, : self.filters.shape[1]].bitwise_and_(self.filters.index_select(0, filter_index))

    def _flush_pending_character(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Read an incomplete character as invalid, as any token but a fragment would."""
        if self.fragments is None:
            return state, torch.zeros_like(state[:, :1], dtype=torch.bool)
        columns, is_repeat = self._apply_token_transitions(state[:, None], state[:, -1:])
        return torch.cat(columns, 1), is_repeat

    def _read_tokens(self, state: Tensor, flushed: Tensor, tokens: Tensor) -> tuple[list[Tensor], Tensor]:
        if self.fragments is None:
            return self._apply_token_transitions(state[:, None], self.token_readings[tokens])
        is_fragment = self.is_fragment[tokens]
        states = torch.where(is_fragment[..., None], state[:, None], flushed[:, None])
        return self._apply_token_transitions(states, self.token_readings[tokens] + states[..., -1])

    def _apply_token_transitions(self, states: Tensor, reading_index: Tensor) -> tuple[list[Tensor], Tensor]:
        previous, current, power, inverse_power, _ = states.unbind(2)
        readings = self.readings.index_select(0, reading_index.flatten()).unflatten(0, reading_index.shape)
        head, boundary, first, last, tail, tail_power, tail_inverse, pending, repeats = readings.unbind(2)
        word, has_boundary = torch.addcmul(current, power, head), boundary != 0
        ends_word = has_boundary & (word != 0)
        latest = torch.where(ends_word, word, previous)
        is_repeat = (ends_word & (word == previous)) | ((first != 0) & (first == latest)) | (repeats != 0)
        columns = [
            torch.where(last != 0, last, latest),
            torch.where(has_boundary, tail, word),
            torch.where(has_boundary, tail_power, power * tail_power),
            torch.where(has_boundary, tail_inverse, inverse_power * tail_inverse),
            pending,
        ]
        return columns, is_repeat


def build_no_repeat_tables(index: TokenIndex) -> NoRepeatTables:
    pending_indices = {pending: position for position, pending in enumerate(index.fragment_kinds)}
    ordinary = index.ordinary_kinds[0].readings | index.ordinary_kinds[1].readings
    readings: list[Reading] = [(index.invalid_text if pending else "", b"") for pending in pending_indices]
    spelling_readings = []
    for spelling, shape in enumerate(index.spelling_shapes):
        spelling_readings.append(len(readings))
        for kinds in index.fragment_kinds.values() if shape == BLANK + 1 else [index.ordinary_kinds]:
            readings.append(kinds[0].readings.get(spelling) or kinds[1].readings.get(spelling, ("", b"")))
    spellings = torch.tensor([*index.token_spellings, BLANK])
    is_fragment = torch.tensor(index.spelling_shapes)[spellings] == BLANK + 1
    texts = [ordinary.get(spelling, ("", b""))[0].casefold() for spelling in index.token_spellings]
    extends_word = torch.tensor([text[:1] not in ("", " ") for text in texts])

    candidates = [
        (key, kind, token) for token, text in enumerate(texts) for key, kind in _compute_candidate_keys(text)
    ]
    keys, kinds, tokens = torch.tensor(sorted(candidates), dtype=torch.int64).reshape(-1, 3).T
    windows = [
        (kind, offset)
        for kind in range(_KEY_KINDS)
        for offset in range(max(keys[kinds == kind].unique(return_counts=True)[1].tolist(), default=1))
    ]
    return NoRepeatTables(
        torch.tensor(
            [_encode_token_text(text.casefold(), pending_indices[pending]) for text, pending in readings]
        ),
        torch.tensor(spelling_readings)[spellings],
        is_fragment,
        is_fragment.nonzero()[:, 0] if is_fragment.any() or len(pending_indices) > 1 else None,
        keys.contiguous(),
        torch.nn.functional.pad(tokens, (0, len(windows))),
        torch.tensor([kind for kind, _ in windows]),
        torch.tensor([offset for _, offset in windows]),
        torch.stack(
            [torch.ones_like(extends_word), extends_word | is_fragment[:-1], is_fragment[:-1]]
        ).char(),
    )


def _to_int64(value: int) -> int:
    return (value + _MODULUS // 2) % _MODULUS - _MODULUS // 2


@cache
def _compute_power(length: int) -> int:
    return _to_int64(pow(_HASH_BASE, length, _MODULUS))


def _hash_word(word: str) -> int:
    value = 0
    for character in reversed(word):
        value = value * _HASH_BASE + ord(character) + 1
    return _to_int64(value)


def _encode_token_text(text: str, pending_index: int) -> tuple[int, ...]:
    """Split `text` into a head that extends the current word, complete words, and a tail."""
    head, *inner = parts = text.split(" ")
    tail, words = parts[-1], inner[:-1] or [""]
    return (
        _hash_word(head),
        " " in text,
        _hash_word(words[0]),
        _hash_word(words[-1]),
        _hash_word(tail),
        _compute_power(len(tail)),
        _compute_power(-len(tail)),
        pending_index,
        any(left == right for left, right in pairwise(words)),
    )


def _compute_candidate_keys(text: str) -> list[tuple[int, int]]:
    """Return (key, kind) for each way in which a token with this text can repeat a word.

    Kind 0: it starts a new word, which equals the last one. Kind 1: it extends the current word to equal the
    previous one. Kind 2: it extends the current word to equal its own second word.
    """
    words = text.split()
    matches = [(words[0], int(text[0] != " "))] if words else []
    if len(words) > 1 and text[0] != " " and words[1].endswith(words[0]):
        matches.append((words[1].removesuffix(words[0]), 2))
    return [(_to_int64(_hash_word(word) * _KEY_KINDS + kind), kind) for word, kind in matches]
