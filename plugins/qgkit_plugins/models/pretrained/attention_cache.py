"""The decoding state of a transformer whose rows share their passage's keys and values."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from qgkit.api.ragged import Ragged

MASK_VALUE = -1e9


class SourceCache(NamedTuple):
    layers: list[tuple[Tensor, Tensor]]  # keys and values, each (P, H, S, d)
    features: tuple[Tensor, ...]  # the model's other tensors, each (P, ...)

    def select_passages(self, passages: Tensor) -> SourceCache:
        layers = [(keys[passages], values[passages]) for keys, values in self.layers]
        return SourceCache(layers, tuple(feature[passages] for feature in self.features))


class DynamicState(NamedTuple):
    source: Any  # a `SourceCache`, or another object with its `select_passages`
    rows: Ragged  # rows in passages
    past: list[Tensor]  # for each layer, the question's keys and values (t, 2, R', H × d)
    parents: Tensor  # (R,): each row's index among the R' of `past`, which is reordered only as it grows

    @classmethod
    def from_source(cls, source: Any, passage_count: int, device: torch.device) -> DynamicState:
        rows = Ragged.from_size(passage_count, 1, device)
        return cls(source, rows, [], rows.group)

    @property
    def position(self) -> int:
        return len(self.past[0]) if self.past else 0

    def append_token(self, past: list[Tensor], key: Tensor, value: Tensor) -> Tensor:
        """Add the next layer's cache to `past`, with the token (R, H × d). Return it as (2, R, T, H × d)."""
        cache = key.new_empty(self.position + 1, 2, *key.shape)
        if self.past:
            torch.index_select(self.past[len(past)], 2, self.parents, out=cache[:-1])
        cache[-1, 0], cache[-1, 1] = key, value
        past.append(cache)
        return cache.permute(1, 2, 0, 3)

    def advance_position(self, past: list[Tensor]) -> DynamicState:
        return self._replace(past=past, parents=torch.arange(len(self.parents), device=self.parents.device))

    def select_rows(self, rows: Tensor) -> DynamicState:
        layout = Ragged.of_groups(self.rows.group[rows], len(self.rows.sizes))
        source, live = self.source, [passage for passage, size in enumerate(layout.sizes) if size]
        # Attention reads every passage in the cache, even one with no row left.
        if len(live) <= len(layout.sizes) // 2:
            source = source.select_passages(torch.tensor(live, device=rows.device))
            layout = Ragged([layout.sizes[passage] for passage in live], rows.device)
        return DynamicState(source, layout, self.past, self.parents[rows])

    def allocate_state(self, rows_per_passage: int, max_tokens: int, bias: Tensor) -> StaticState:
        source, passages = self.source, self.rows.group
        if self.rows.sizes != [1] * len(self.rows.sizes):
            source = source.select_passages(passages)
        rows = Ragged.from_size(len(passages), rows_per_passage, passages.device)
        past = [
            keys.new_zeros(2, len(rows.group), max_tokens, keys.shape[1] * keys.shape[3])
            for keys, _ in source.layers
        ]
        return StaticState(source, rows, past, bias, passages.new_zeros(1))


class StaticState(NamedTuple):
    source: Any  # a `SourceCache`
    rows: Ragged
    past: list[Tensor]  # for each layer, the question's keys and values (2, R, max_tokens, H × d)
    bias: Tensor  # (..., max_tokens, max_tokens): the question's attention bias, with the causal mask
    position: Tensor  # (1,)

    def append_token(self, past: list[Tensor], key: Tensor, value: Tensor) -> Tensor:
        past.append(self.past[len(past)].index_copy_(2, self.position, torch.stack([key, value])[:, :, None]))
        return past[-1]

    def advance_position(self, past: list[Tensor]) -> StaticState:
        return self._replace(past=past, position=self.position + 1)

    def select_rows(self, rows: Tensor) -> StaticState:
        return self._replace(past=[cache[:, rows] for cache in self.past])


type AttentionState = DynamicState | StaticState
