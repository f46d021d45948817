"""Runs any encoder-decoder through transformers' own forward pass, with one encoder pass per passage."""

from collections.abc import Collection
from contextvars import ContextVar
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from qgkit.api.batch import Batch, Sources
from qgkit.api.hub import enable_checkpointing
from qgkit.api.ragged import Ragged

# Their `encoder_attn` modules are batch-first and treat queries independently of position. The rows of a
# passage can therefore attend as one sequence of queries, to one copy of the passage's keys and values.
BART_MODEL_TYPES = (
    "bart",
    "blenderbot",
    "blenderbot-small",
    "m2m_100",
    "marian",
    "mbart",
    "pegasus",
    "plbart",
)

# The rows of each passage during a decoding step. It is a context variable so that threads can share a model.
_row_layout: ContextVar[Ragged | None] = ContextVar("row_layout", default=None)


class SharedEncoderState(NamedTuple):
    encoder_output: Tensor  # (P, S, D)
    mask: Tensor  # (P, S)
    passage_indices: Tensor  # (R,)
    cache: Any = None


def get_parameter_names(network: Any) -> Collection[str]:
    """Return the names that `forward` accepts. A `PeftModel` passes them on to its base."""
    base = network.get_base_model() if hasattr(network, "get_base_model") else network
    return signature(base.forward).parameters.keys()


def get_cache_key(network: Any) -> str:
    """Later releases of transformers 5 deprecate `past_key_values`, and earlier ones lack `cache`."""
    return "cache" if "cache" in get_parameter_names(network) else "past_key_values"


class SharedEncoder:
    supports_static_shapes = False

    def __init__(self, network: Any) -> None:
        self.network, self._cache_key = network, get_cache_key(network)
        self._shares_cross_attention = network.config.model_type in BART_MODEL_TYPES
        for layer in network.get_decoder().layers if self._shares_cross_attention else ():
            # The hooks act only inside `step`, and serve every runner of this network.
            if _ungroup_outputs not in layer.encoder_attn._forward_hooks.values():
                layer.encoder_attn.register_forward_pre_hook(_group_queries, with_kwargs=True)
                layer.encoder_attn.register_forward_hook(_ungroup_outputs)

    def enable_checkpointing(self) -> None:
        enable_checkpointing(self.network)

    def forward(self, batch: Batch) -> Tensor:
        state = self.select(self.start(batch.sources), batch.passages.group)
        output = self._run_decoder(state, batch.questions.pad(batch.inputs), use_cache=False)
        return batch.questions.unpad(output.logits)

    def start(self, sources: Sources) -> SharedEncoderState:
        mask = sources.layout.mask
        encoder_output = self.network.get_encoder()(input_ids=sources.ids, attention_mask=mask.long())[0]
        return SharedEncoderState(encoder_output, mask, torch.arange(len(mask), device=mask.device))

    def step(self, state: SharedEncoderState, tokens: Tensor) -> tuple[Tensor, SharedEncoderState]:
        layout = (
            Ragged.of_groups(state.passage_indices, len(state.mask)) if self._shares_cross_attention else None
        )
        with _row_layout.set(layout):
            output = self._run_decoder(state, tokens[:, None], use_cache=True)
        return output.logits[:, -1], state._replace(cache=output[self._cache_key])

    def select(self, state: SharedEncoderState, rows: Tensor) -> SharedEncoderState:
        if (cache := state.cache) is not None:
            (cache.self_attention_cache if self._shares_cross_attention else cache).reorder_cache(rows)
        return state._replace(passage_indices=state.passage_indices[rows])

    def _run_decoder(self, state: SharedEncoderState, inputs: Tensor, use_cache: bool) -> Any:
        encoder_output, mask, passage_indices, cache = state
        if _row_layout.get() is None:
            encoder_output, mask = encoder_output.index_select(0, passage_indices), mask[passage_indices]
        return self.network(
            encoder_outputs=BaseModelOutput(encoder_output),
            attention_mask=mask.long(),
            decoder_input_ids=inputs,
            use_cache=use_cache,
            **{self._cache_key: cache},
        )


def _group_queries(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Reshape the cross-attention input from (R, 1, D) to (P, rows per passage, D)."""
    if (layout := _row_layout.get()) is None:
        return None
    hidden_states = args[0] if args else kwargs.pop("hidden_states")
    return (layout.pad(hidden_states[:, 0]), *args[1:]), kwargs


def _ungroup_outputs(_: nn.Module, __: Any, outputs: tuple[Any, ...]) -> Any:
    layout = _row_layout.get()
    return outputs if layout is None else (layout.unpad(outputs[0])[:, None], *outputs[1:])
