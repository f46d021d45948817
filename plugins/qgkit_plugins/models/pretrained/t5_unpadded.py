"""T5's attention for decoding on a CPU: one passage at a time, so that no padding is read.

A step's cross-attention is limited by memory bandwidth, and a padded batch would also read the passages
that have finished. Tensors are flat, (N, H × d), unless a comment says otherwise.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class EncodedPassages(NamedTuple):
    outputs: list[Tensor]  # for each passage, the encoder's output (S, D)
    layers: list[
        list[tuple[Tensor, Tensor]]
    ]  # for each layer and passage, keys (H, d, S) and values (H, S, d)

    def select_passages(self, passages: Tensor) -> EncodedPassages:
        indices = passages.tolist()
        layers = [[layer[index] for index in indices] for layer in self.layers]
        return EncodedPassages([self.outputs[index] for index in indices], layers)

    def project_outputs(self, attentions: Sequence[Any]) -> EncodedPassages:
        """Fill `layers`, which is empty until a step needs it."""
        encoded, sizes = torch.cat(self.outputs), [len(output) for output in self.outputs]
        layers = []
        for attention in attentions:
            keys, values = (
                _split_passages(each(encoded), sizes, attention.n_heads)
                for each in (attention.k, attention.v)
            )
            layers.append(
                [(key.contiguous().mT, value.contiguous()) for key, value in zip(keys, values, strict=True)]
            )
        return EncodedPassages(self.outputs, layers)

    def attend_to_projections(self, layer: int, query: Tensor, row_counts: Sequence[int]) -> Tensor:
        queries = _split_passages(query, row_counts, len(self.layers[layer][0][0]))
        contexts = [
            rows.bmm(keys).softmax(2, dtype=query.dtype).bmm(values)
            for rows, count, (keys, values) in zip(queries, row_counts, self.layers[layer], strict=True)
            if count
        ]
        return torch.cat(contexts, 1).transpose(0, 1).flatten(1)

    def attend_to_outputs(
        self, weights: tuple[Tensor, Tensor], query: Tensor, row_counts: Sequence[int]
    ) -> Tensor:
        """Attend with one row in each passage, given the key and value `weights`, each (H, d, D).

        q · (K e) equals (Kᵀ q) · e, so the few queries are projected in place of the many source tokens.
        """
        key_weight, value_weight = weights
        queries = query.unflatten(1, key_weight.shape[:2]).transpose(0, 1).bmm(key_weight).unbind(1)
        outputs = (output for output, count in zip(self.outputs, row_counts, strict=True) if count)
        contexts = [
            heads.mm(output.T).softmax(1, dtype=query.dtype).mm(output)
            for heads, output in zip(queries, outputs, strict=True)
        ]
        return torch.stack(contexts, 1).bmm(value_weight.mT).transpose(0, 1).flatten(1)


def attend_within_passages(sizes: Sequence[int], bias: Tensor, *projections: Tensor) -> Tensor:
    """The encoder's self-attention over queries, keys and values. `bias` is (H, S, S), for the longest."""
    contexts = []
    for size, query, key, value in zip(
        sizes, *(_split_passages(each, sizes, len(bias)) for each in projections), strict=True
    ):
        weights = torch.baddbmm(bias[:, :size, :size], query, key.mT).softmax(2, dtype=query.dtype)
        contexts.append(weights.bmm(value).transpose(0, 1))
    return torch.cat(contexts).flatten(1)


def _split_passages(flat: Tensor, sizes: Sequence[int], head_count: int) -> Sequence[Tensor]:
    """Return (H, size, d) for each of `sizes`."""
    return flat.unflatten(1, (head_count, -1)).transpose(0, 1).split(list(sizes), 1)
