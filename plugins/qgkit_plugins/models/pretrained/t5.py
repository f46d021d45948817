"""T5's arithmetic over transformers' weights, without padding or repeated work.

Tokens stay flat, (N, D), through every linear layer, and are padded only to attend. A passage is encoded
once, and its cross-attention keys serve all of its questions, beams or samples. Tests hold the results
equal to transformers' own.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from qgkit.api.batch import Batch, Sources
from qgkit.api.ragged import Ragged
from qgkit_plugins.models.dropout import apply_dropout
from qgkit_plugins.models.pretrained.attention_cache import (
    MASK_VALUE,
    AttentionState,
    DynamicState,
    SourceCache,
    StaticState,
)
from qgkit_plugins.models.pretrained.int8 import quantize_linear_layers
from qgkit_plugins.models.pretrained.sparse_relu import apply_sparse_feed_forward
from qgkit_plugins.models.pretrained.t5_layers import TiedEmbedding, apply_rms_norm
from qgkit_plugins.models.pretrained.t5_unpadded import EncodedPassages, attend_within_passages

FAMILY = ("t5", "mt5")
# When decoding, passages are encoded in chunks of about this many tokens. A CPU's activations then stay in
# its cache, and a GPU attends over less padding.
_CPU_CHUNK_TOKENS = 768
_CUDA_CHUNK_TOKENS = 65_536
# One passage's attention is too small to occupy more threads than this.
_MAX_UNPADDED_THREADS = 4

type SelfAttention = Callable[[Tensor, Tensor, Tensor], Tensor]  # flat queries, keys and values to context
type CrossAttention = Callable[[int, Tensor], Tensor]  # a layer's index and flat queries to context


class PackedT5:
    supports_static_shapes = True

    def __init__(self, network: Any) -> None:
        self.network, self.config = network, network.config
        self._checkpointing = False
        self._has_relu = self.config.dense_act_fn == "relu" and not self.config.is_gated_act
        self._cross_attentions = [block.layer[1].EncDecAttention for block in network.decoder.block]
        self._cross_weights: list[Any] = []  # for `attend_to_outputs`, once the weights are final

    def enable_checkpointing(self) -> None:
        self._checkpointing = True

    def optimize_weights(self, use_int8: bool) -> None:
        self._cross_weights = [
            tuple(each.weight.detach().unflatten(0, (layer.n_heads, -1)) for each in (layer.k, layer.v))
            for layer in self._cross_attentions
        ]
        if use_int8:
            quantize_linear_layers(self.network, (".wo",) if self._has_relu else ())
        for name, module in self.network.named_modules():
            if self._has_relu and name.endswith(".wo"):  # the sparse product reads it by columns
                module.weight.data = module.weight.T.contiguous().T

    def forward(self, batch: Batch) -> Tensor:
        layout, questions, prefixes = batch.sources.layout, batch.questions, batch.prefixes
        ids = layout.unpad(batch.sources.ids), batch.inputs[prefixes.token] if prefixes else batch.inputs
        source, inputs, compute_logits = self._embed_for_training(*ids)
        memory = self._build_cross_attention_cache(self._encode_padded(source, layout), layout)
        bias = self._compute_causal_bias(questions.width)

        # Only self-attention sees whole questions. Everything else is computed once for each prefix.
        slots = questions.slots[prefixes.token] if prefixes else questions.slots
        slot_prefixes = questions.pad(prefixes.of_token).flatten() if prefixes else None

        def pad_questions(flat: Tensor) -> Tensor:
            if slot_prefixes is None:
                return questions.pad(flat)
            return flat.index_select(0, slot_prefixes).unflatten(0, questions.mask.shape)

        def compute_attention(*projections: Tensor) -> Tensor:
            query, key, value = (self._split_heads(pad_questions(each)) for each in projections)
            return self._compute_attention(query, key, value, bias).flatten(0, 1).index_select(0, slots)

        attend = partial(self._attend_to_cache, memory, prefixes.layout if prefixes else batch.packed)
        logits = compute_logits(self._run_decoder(inputs, compute_attention, attend, is_static=not prefixes))
        return logits.index_select(0, prefixes.of_token) if prefixes else logits

    def start(self, sources: Sources) -> DynamicState:
        sizes, device, embed_tokens = (
            sources.layout.sizes,
            sources.ids.device,
            self.network.encoder.embed_tokens,
        )
        if sources.ids.is_cpu and torch.get_num_threads() <= _MAX_UNPADDED_THREADS:
            return DynamicState.from_source(self._encode_unpadded(sources), len(sizes), device)
        chunk_tokens = (
            _CPU_CHUNK_TOKENS * torch.get_num_threads() if sources.ids.is_cpu else _CUDA_CHUNK_TOKENS
        )
        chunk_size, encoded = max(chunk_tokens // sources.layout.width, 1), []
        for start in range(0, len(sizes), chunk_size):
            layout = Ragged(sizes[start : start + chunk_size], device)
            ids = layout.unpad(sources.ids[start : start + chunk_size, : layout.width])
            encoded.append(self._encode_padded(embed_tokens(ids), layout))
        memory = self._build_cross_attention_cache(torch.cat(encoded), sources.layout)
        return DynamicState.from_source(memory, len(sizes), device)

    def allocate_state(self, state: DynamicState, rows_per_passage: int, max_tokens: int) -> StaticState:
        if isinstance(source := state.source, EncodedPassages):
            layout = Ragged([len(output) for output in source.outputs], state.parents.device)
            state = state._replace(
                source=self._build_cross_attention_cache(torch.cat(source.outputs), layout)
            )
        return state.allocate_state(rows_per_passage, max_tokens, self._compute_causal_bias(max_tokens))

    def step(self, state: AttentionState, tokens: Tensor) -> tuple[Tensor, AttentionState]:
        past: list[Tensor] = []
        if isinstance(state, StaticState):
            bias = state.bias.index_select(2, state.position)
        else:
            bias = self._compute_position_bias(self.network.decoder, state.position + 1)[:, :, -1:]
        source, rows = state.source, state.rows
        can_skip_projection = rows.width == 1 and self._cross_weights
        if isinstance(source, EncodedPassages) and not (source.layers or can_skip_projection):
            state = state._replace(source=(source := source.project_outputs(self._cross_attentions)))

        def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = map(self._split_heads, state.append_token(past, key, value))
            return self._compute_attention(self._split_heads(query[:, None]), keys, values, bias)[:, 0]

        def attend_to_source(layer: int, query: Tensor) -> Tensor:
            if isinstance(source, SourceCache):
                return self._attend_to_cache(source, rows, layer, query)
            if source.layers:
                return source.attend_to_projections(layer, query, rows.sizes)
            return source.attend_to_outputs(self._cross_weights[layer], query, rows.sizes)

        embedded, is_static = self.network.decoder.embed_tokens(tokens), isinstance(state, StaticState)
        hidden = self._run_decoder(embedded, compute_attention, attend_to_source, is_static)
        return self.network.lm_head(hidden), state.advance_position(past)

    def select(self, state: AttentionState, rows: Tensor) -> AttentionState:
        return state.select_rows(rows)

    def _encode_unpadded(self, sources: Sources) -> EncodedPassages:
        stack, layout, outputs = self.network.encoder, sources.layout, list[Tensor]()
        bias = self._compute_position_bias(stack, layout.width)[0]
        bias, ids = bias.to(_get_compute_dtype(bias)), layout.unpad(sources.ids)
        spans = zip(accumulate(layout.sizes), layout.sizes, strict=True)
        for _, chunk in groupby(spans, lambda span: span[0] // _CPU_CHUNK_TOKENS):
            ends, sizes = zip(*chunk, strict=True)
            embedded = stack.embed_tokens(ids[ends[-1] - sum(sizes) : ends[-1]])
            attend = partial(attend_within_passages, sizes, bias)
            outputs += self._run_encoder(embedded, attend, is_static=False).split(sizes)
        return EncodedPassages(outputs, [])

    def _encode_padded(self, embedded: Tensor, layout: Ragged) -> Tensor:
        bias = self._compute_position_bias(self.network.encoder, layout.width) + _compute_padding_bias(layout)
        bias = bias.to(_get_compute_dtype(bias))

        def compute_attention(*projections: Tensor) -> Tensor:
            query, key, value = (self._split_heads(layout.pad(projection)) for projection in projections)
            return layout.unpad(self._compute_attention(query, key, value, bias))

        return self._run_encoder(embedded, compute_attention, is_static=not layout.sizes)

    def _run_encoder(self, embedded: Tensor, attend: SelfAttention, is_static: bool) -> Tensor:
        def run_layers(layers: Any, hidden: Tensor) -> Tensor:
            return self._apply_feed_forward(
                layers[1], self._apply_self_attention(layers[0], hidden, attend), is_static
            )

        stack, hidden = self.network.encoder, self._apply_dropout(embedded)
        for module in stack.block:
            hidden = self._run_block(run_layers, module.layer, hidden)
        return self._apply_dropout(self._normalize(stack.final_layer_norm, hidden))

    def _build_cross_attention_cache(self, encoded: Tensor, layout: Ragged) -> SourceCache:
        def project_memory(projection: Any) -> Tensor:
            # Contiguous, or every step of a search would copy it.
            return self._split_heads(layout.pad(projection(encoded))).contiguous()

        layers = [(project_memory(layer.k), project_memory(layer.v)) for layer in self._cross_attentions]
        return SourceCache(layers, (_compute_padding_bias(layout),))

    def _attend_to_cache(self, memory: SourceCache, rows: Ragged, layer: int, query: Tensor) -> Tensor:
        (key, value), (bias,) = memory.layers[layer], memory.features
        return rows.unpad(self._compute_attention(self._split_heads(rows.pad(query)), key, value, bias))

    def _run_decoder(
        self, embedded: Tensor, attend: SelfAttention, attend_to_source: CrossAttention, is_static: bool
    ) -> Tensor:
        def run_layers(index: int, layers: Any, hidden: Tensor) -> Tensor:
            hidden, cross = self._apply_self_attention(layers[0], hidden, attend), layers[1].EncDecAttention
            context = attend_to_source(index, cross.q(self._normalize(layers[1].layer_norm, hidden)))
            return self._apply_feed_forward(
                layers[2], hidden + self._apply_dropout(cross.o(context)), is_static
            )

        stack, hidden = self.network.decoder, self._apply_dropout(embedded)
        for index, module in enumerate(stack.block):
            hidden = self._run_block(run_layers, index, module.layer, hidden)
        hidden = self._apply_dropout(self._normalize(stack.final_layer_norm, hidden))
        if getattr(self.config, "scale_decoder_outputs", False):
            return hidden * self.config.d_model**-0.5
        return hidden

    def _embed_for_training(
        self, source_ids: Tensor, input_ids: Tensor
    ) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
        """Return the encoder's and the decoder's embeddings, and the output layer."""
        network = self.network
        modules = network.encoder.embed_tokens, network.decoder.embed_tokens, network.lm_head
        weight = network.shared.weight
        # A module with an adapter has another type, and must be called.
        if weight.requires_grad and all(
            type(each) in (nn.Embedding, nn.Linear) and each.weight is weight for each in modules
        ):
            ids = torch.cat([source_ids, input_ids])
            embedded, output_weight = TiedEmbedding.apply(weight, ids, _get_compute_dtype(weight))
            source, inputs = embedded.split([len(source_ids), len(input_ids)])
            return source, inputs, partial(functional.linear, weight=output_weight)
        return modules[0](source_ids), modules[1](input_ids), modules[2]

    def _run_block(self, block: Callable[..., Tensor], *arguments: Any) -> Tensor:
        if self.network.training and self._checkpointing:
            return checkpoint(block, *arguments, use_reentrant=False)
        return block(*arguments)

    def _apply_self_attention(self, layer: Any, hidden: Tensor, attend: SelfAttention) -> Tensor:
        weights, normed = layer.SelfAttention, self._normalize(layer.layer_norm, hidden)
        context = attend(weights.q(normed), weights.k(normed), weights.v(normed))
        return hidden + self._apply_dropout(weights.o(context))

    def _apply_feed_forward(self, layer: Any, hidden: Tensor, is_static: bool) -> Tensor:
        dense, normed = layer.DenseReluDense, self._normalize(layer.layer_norm, hidden)
        activate = _ACTIVATIONS.get(self.config.dense_act_fn, dense.act)
        if self.config.is_gated_act:
            inner = activate(dense.wi_0(normed)) * dense.wi_1(normed)
        else:
            inner = dense.wi(normed)
            if self._has_relu and not is_static:
                output = apply_sparse_feed_forward(normed, inner, dense.wi, dense.wo, self._apply_dropout)
                if output is not None:
                    return hidden + self._apply_dropout(output)
            inner = activate(inner)
        return hidden + self._apply_dropout(dense.wo(self._apply_dropout(inner)))

    def _compute_attention(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """(G, H, T, d) each, to (G, T, H × d). T5 does not scale its scores."""
        bias = bias.to(query.dtype)
        # On a CPU the fused kernel is slower, and has no dropout. On a GPU its gradient is not deterministic.
        if query.is_cpu or self.network.training:
            weights = (query @ key.mT).add_(bias).softmax(-1, dtype=query.dtype)
            context = self._apply_dropout(weights) @ value
        else:
            context = functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
        return context.transpose(1, 2).flatten(2)

    def _split_heads(self, padded: Tensor) -> Tensor:
        return padded.unflatten(-1, (self.config.num_heads, -1)).transpose(1, 2)

    def _normalize(self, module: Any, hidden: Tensor) -> Tensor:
        normed = apply_rms_norm(hidden, module.weight, module.variance_epsilon)
        # Cast once here, rather than once for each projection that reads it.
        return normed.to(_get_compute_dtype(hidden))

    def _apply_dropout(self, values: Tensor) -> Tensor:
        return apply_dropout(values, self.config.dropout_rate, self.network.training)

    def _compute_causal_bias(self, length: int) -> Tensor:
        bias = self._compute_position_bias(self.network.decoder, length)
        return (bias + torch.full_like(bias[0, 0], MASK_VALUE).triu(1)).to(_get_compute_dtype(bias))

    @staticmethod
    def _compute_position_bias(stack: Any, length: int) -> Tensor:
        return stack.block[0].layer[0].SelfAttention.compute_bias(length, length).contiguous()


# One kernel each, where transformers' modules take several or allocate.
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
}


def _compute_padding_bias(layout: Ragged) -> Tensor:
    bias = (~layout.mask * MASK_VALUE)[:, None, None, :]
    return bias.to(_get_compute_dtype(bias))


def _get_compute_dtype(like: Tensor) -> torch.dtype:
    device = like.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else like.dtype
