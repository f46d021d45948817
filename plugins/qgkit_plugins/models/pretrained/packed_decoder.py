"""Runs a decoder-only transformer on flat tokens, with a prompt computed once for all its questions.

The network's own forward pass does everything but attention, on one unpadded sequence with explicit
positions. Attention is replaced through transformers' `AttentionInterface`. Prompts that start alike, with
a system message or the same passage, share those tokens too.

A question starts from the last token of its prompt, which takes the place of the start token.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from qgkit.api.batch import Batch, Sources
from qgkit.api.hub import enable_checkpointing
from qgkit.api.prefixes import Prefixes
from qgkit.api.ragged import Ragged
from qgkit_plugins.models.pretrained.attention_cache import (
    MASK_VALUE,
    AttentionState,
    DynamicState,
    SourceCache,
    StaticState,
)
from qgkit_plugins.models.pretrained.int8 import quantize_linear_layers

# In these, tokens interact only through plain softmax attention. Tests compare each with transformers.
PACKED_MODEL_TYPES = (
    *("gemma", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral"),
    *("olmo2", "phi", "phi3", "qwen2", "qwen3", "smollm3"),
)
_ATTENTION_NAME = "qgkit_packed"


class AttentionInputs(NamedTuple):
    query: Tensor  # (N, H, d)
    key: Tensor  # (N, H', d), where H' divides H
    value: Tensor
    scale: float | None
    dropout: float
    window: int | None  # of a sliding-window layer


type AttentionFunction = Callable[[AttentionInputs], Tensor]  # returns (N, H, d)


class _TokenTree(NamedTuple):
    """Sequences as U flat nodes. Tokens that complete the same prefix may be one node."""

    slots: Tensor  # (U,): a slot of each node, among the padded G × T
    nodes: Tensor  # (G, T): each slot's node; any node at padding

    @classmethod
    def from_layout(cls, layout: Ragged, prefixes: Prefixes | None) -> _TokenTree:
        if prefixes:
            return cls(layout.slots[prefixes.token], layout.pad(prefixes.of_token))
        return cls(layout.slots, layout.pad(torch.arange(len(layout.slots), device=layout.slots.device)))

    @property
    def positions(self) -> Tensor:
        return self.slots % self.nodes.shape[1]

    def pad_heads(self, flat: Tensor) -> Tensor:
        """(U, H, d) to (G, H, T, d)."""
        return flat.index_select(0, self.nodes.flatten()).unflatten(0, self.nodes.shape).transpose(1, 2)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.slots)


class PackedDecoder:
    supports_static_shapes = True

    def __init__(self, network: Any) -> None:
        self.network = network

    def enable_checkpointing(self) -> None:
        # The backward pass calls the layers again, after `_run_network` has returned.
        enable_checkpointing(self.network, context_fn=lambda: (nullcontext(), self._replace_attention()))

    def optimize_weights(self, use_int8: bool) -> None:
        if use_int8:
            quantize_linear_layers(self.network)

    def forward(self, batch: Batch) -> Tensor:
        sources, questions, prefixes = batch.sources, batch.questions, batch.prefixes
        prompts, (lengths, last_tokens) = _build_prompt_tree(sources), locate_prompt_ends(sources)
        tree = _TokenTree.from_layout(questions, prefixes)
        layout = prefixes.layout if prefixes else batch.packed  # question nodes in passages
        tokens = batch.inputs[prefixes.token] if prefixes else batch.inputs
        tokens = torch.where(tree.positions == 0, last_tokens[layout.group], tokens)

        # A passage's question nodes attend as one sequence: to the prompt, and to their own ancestors.
        depths = layout.pad(tree.positions)
        paths = tree.nodes[layout.pad(tree.slots // questions.width)]  # (P, W, T)
        node_ids = layout.pad(torch.arange(len(tokens), device=tokens.device))
        is_on_path = paths.gather(2, depths[:, None].expand(-1, layout.width, -1)) == node_ids[:, None]
        distances = depths[:, :, None] - depths[:, None]
        distances = distances.masked_fill(~(is_on_path & layout.mask[:, None]), -1)
        distances = torch.cat(
            [_measure_prompt_distances(lengths, depths, sources.layout.width), distances], 2
        )
        get_bias = cache(lambda window, dtype: _compute_bias(distances[:, None], window, dtype))

        def compute_attention(inputs: AttentionInputs) -> Tensor:
            heads = (each.split([len(prompts.slots), len(tokens)]) for each in inputs[:3])
            prompt_heads, question_heads = zip(*heads, strict=True)
            prompt_context, *prompt_cache = _attend_within_prompts(prompts, prompt_heads, inputs)
            query, *question_cache = (layout.pad(each).transpose(1, 2) for each in question_heads)
            key, value = (torch.cat(parts, 2) for parts in zip(prompt_cache, question_cache, strict=True))
            context = _compute_attention(query, key, value, get_bias(inputs.window, query.dtype), inputs)
            return torch.cat([prompt_context, layout.unpad(context)])

        logits = self._run_network(
            torch.cat([prompts.unpad(sources.ids), tokens]),
            torch.cat([prompts.positions, lengths[layout.group] + tree.positions]),
            compute_attention,
            len(tokens),
        )
        return logits.index_select(0, prefixes.of_token) if prefixes else logits

    def start(self, sources: Sources) -> DynamicState:
        prompts, layers = _build_prompt_tree(sources), []

        def compute_attention(inputs: AttentionInputs) -> Tensor:
            context, key, value = _attend_within_prompts(prompts, inputs[:3], inputs)
            layers.append((key.contiguous(), value.contiguous()))  # or every step would copy them
            return context

        self._run_network(prompts.unpad(sources.ids), prompts.positions, compute_attention, 1)
        source = SourceCache(layers, locate_prompt_ends(sources))
        return DynamicState.from_source(source, len(sources.ids), sources.ids.device)

    def allocate_state(self, state: DynamicState, rows_per_passage: int, max_tokens: int) -> StaticState:
        # Each step derives its bias from the position, since layers differ in their window.
        return state.allocate_state(rows_per_passage, max_tokens, state.parents.new_empty(0))

    def step(self, state: AttentionState, tokens: Tensor) -> tuple[Tensor, AttentionState]:
        rows, (lengths, last_tokens), past = state.rows, state.source.features, list[Tensor]()
        depths = torch.zeros_like(lengths) + state.position
        prompt_width = state.source.layers[0][0].shape[2]

        @cache
        def get_biases(window: int | None, dtype: torch.dtype, length: int) -> tuple[Tensor, Tensor]:
            prompt_distances = _measure_prompt_distances(lengths, depths[:, None], prompt_width)[:, None]
            distances = state.position - torch.arange(length, device=tokens.device)
            return _compute_bias(prompt_distances, window, dtype), _compute_bias(distances, window, dtype)

        def compute_attention(inputs: AttentionInputs) -> Tensor:
            """One softmax over the passage's single copy of the prompt and the row's own tokens."""
            prompt_keys, prompt_values = state.source.layers[len(past)]
            head_count, size = inputs.key.shape[1:]
            question_cache = state.append_token(past, inputs.key.flatten(1), inputs.value.flatten(1))
            keys, values = question_cache.unflatten(3, (head_count, size)).transpose(2, 3)
            query = (inputs.query * (inputs.scale or size**-0.5)).unflatten(1, (head_count, -1))
            prompt_bias, bias = get_biases(inputs.window, query.dtype, keys.shape[2])

            def group_rows(flat: Tensor) -> Tensor:  # (R, H', H / H', n) to (P, H', W × H / H', n)
                return rows.pad(flat).transpose(1, 2).flatten(2, 3)

            def ungroup_rows(grouped: Tensor) -> Tensor:
                return rows.unpad(grouped.unflatten(2, (rows.width, -1)).transpose(1, 2))

            prompt_scores = (group_rows(query) @ prompt_keys.mT).add_(prompt_bias)
            scores = torch.cat([prompt_scores, group_rows((query @ keys.mT).add_(bias))], 3)
            prompt_weights, weights = scores.softmax(3, dtype=query.dtype).tensor_split([prompt_width], 3)
            return (ungroup_rows(prompt_weights @ prompt_values) + ungroup_rows(weights) @ values).flatten(
                1, 2
            )

        tokens = torch.where(depths[rows.group] == 0, last_tokens[rows.group], tokens)
        logits = self._run_network(tokens, (lengths + depths)[rows.group], compute_attention, len(tokens))
        return logits, state.advance_position(past)

    def select(self, state: AttentionState, rows: Tensor) -> AttentionState:
        return state.select_rows(rows)

    def _run_network(
        self, tokens: Tensor, positions: Tensor, compute_attention: AttentionFunction, logit_count: int
    ) -> Tensor:
        """Return the logits of the last `logit_count` tokens."""
        if self.network.config.model_type == "gpt2":  # padding and dead rows can pass its last position
            positions = positions.clamp_max(self.network.config.n_positions - 1)
        with self._replace_attention():
            output = self.network(
                tokens[None],
                position_ids=positions[None],
                # A 4-dimensional mask is passed on unread, so transformers inspects no token on the host.
                attention_mask=tokens.new_ones(1, 1, 1, 1, dtype=torch.bool),
                use_cache=False,
                logits_to_keep=logit_count,
                packed_attention=compute_attention,
            )
        return output.logits.squeeze(0)

    @contextmanager
    def _replace_attention(self) -> Iterator[None]:
        config = self.network.config
        previous, config._attn_implementation = config._attn_implementation, _ATTENTION_NAME
        try:
            yield
        finally:
            config._attn_implementation = previous


def locate_prompt_ends(sources: Sources) -> tuple[Tensor, Tensor]:
    """Return the index and the id of each prompt's last token."""
    indices = sources.layout.mask.sum(1) - 1
    return indices, sources.ids.gather(1, indices[:, None])[:, 0]


def _build_prompt_tree(sources: Sources) -> _TokenTree:
    layout, prefixes = sources.layout, None
    if layout.sizes:  # a padded batch must not read its ids
        prompts = [ids[:size] for ids, size in zip(sources.ids.tolist(), layout.sizes, strict=True)]
        prefixes = Prefixes.collate([prompts], sources.ids.device)
    return _TokenTree.from_layout(layout, prefixes)


def _attend_within_prompts(
    prompts: _TokenTree, heads: tuple[Tensor, ...], inputs: AttentionInputs
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the context of each prompt node, and the padded keys and values."""
    query, key, value = map(prompts.pad_heads, heads)
    bias = None
    if inputs.window and inputs.window < key.shape[2]:
        positions = torch.arange(key.shape[2], device=key.device)
        bias = _compute_bias(positions[:, None] - positions, inputs.window, query.dtype)
    return prompts.unpad(_compute_attention(query, key, value, bias, inputs)), key, value


def _compute_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, inputs: AttentionInputs
) -> Tensor:
    """(G, H, T, d) each, to (G, T, H, d). Without a `bias`, attention is causal."""
    group_size = query.shape[1] // key.shape[1]
    if not query.is_cpu and bias is not None:  # no fused CUDA kernel takes both grouped heads and a bias
        key, value = (
            each[:, :, None].expand(-1, -1, group_size, -1, -1).flatten(1, 2) for each in (key, value)
        )
    return functional.scaled_dot_product_attention(
        *(query, key, value, bias, inputs.dropout, bias is None),
        scale=inputs.scale,
        enable_gqa=query.shape[1] != key.shape[1],
    ).transpose(1, 2)


def _measure_prompt_distances(lengths: Tensor, depths: Tensor, width: int) -> Tensor:
    """Return how far (P, W, S) each question token at `depths` (P, W) is from each prompt token, or -1."""
    distances = lengths[:, None, None] - torch.arange(width, device=lengths.device)
    return torch.where(distances > 0, distances + depths[:, :, None], -1)


def _compute_bias(distances: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    is_hidden = (distances < 0) | (distances >= window) if window else distances < 0
    return (is_hidden * max(MASK_VALUE, torch.finfo(dtype).min / 2)).to(dtype)


def _dispatch_attention(
    _module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: Any,
    *,
    packed_attention: AttentionFunction,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    # Under autocast, the rotary embedding leaves queries and keys in fp32.
    query, key, value = (each.squeeze(0).transpose(0, 1).to(value.dtype) for each in (query, key, value))
    return packed_attention(AttentionInputs(query, key, value, scaling, dropout, sliding_window))[None], None


AttentionInterface.register(_ATTENTION_NAME, _dispatch_attention)
