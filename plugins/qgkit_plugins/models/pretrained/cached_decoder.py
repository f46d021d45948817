"""Runs any decoder-only model through transformers' own attention and cache, with a prompt for each row.

A question starts from the last token of its prompt, which takes the place of the start token.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from qgkit.api.batch import Batch, Sources
from qgkit.api.hub import enable_checkpointing
from qgkit_plugins.models.pretrained.packed_decoder import locate_prompt_ends
from qgkit_plugins.models.pretrained.shared_encoder import get_cache_key, get_parameter_names


class CachedDecoderState(NamedTuple):
    cache: Any
    mask: Tensor  # (R, length): padded on the left
    first_logits: Tensor | None  # (R, V), until the first step returns them


class CachedDecoder:
    supports_static_shapes = False

    def __init__(self, network: Any) -> None:
        self.network, self._cache_key = network, get_cache_key(network)
        self._parameter_names = get_parameter_names(network)

    def enable_checkpointing(self) -> None:
        enable_checkpointing(self.network)

    def forward(self, batch: Batch) -> Tensor:
        questions, passages = batch.questions, batch.passages.group
        starts = locate_prompt_ends(batch.sources)[0][passages]
        ids = functional.pad(batch.sources.ids[passages], (0, questions.width - 1))
        positions = starts[questions.group] + questions.position
        is_text = questions.position > 0
        ids[questions.group[is_text], positions[is_text]] = batch.inputs[is_text]
        # Padding follows every real token, so a causal model needs no mask for it.
        ids, first_position = ids[:, : int(positions.max()) + 1], int(starts.min())
        kept_count = ids.shape[1] - first_position
        logits = self._run_network(ids, torch.ones_like(ids), kept_count, use_cache=False).logits
        return logits[questions.group, positions - ids.shape[1]]

    def start(self, sources: Sources) -> CachedDecoderState:
        mask = sources.layout.mask.flip(1)
        ids = sources.ids.masked_scatter(mask, sources.layout.unpad(sources.ids))
        output = self._run_network(ids, mask.long(), 1, use_cache=True)
        return CachedDecoderState(output[self._cache_key], mask.long(), output.logits[:, -1])

    def step(self, state: CachedDecoderState, tokens: Tensor) -> tuple[Tensor, CachedDecoderState]:
        if state.first_logits is not None:
            return state.first_logits, state._replace(first_logits=None)
        mask = functional.pad(state.mask, (0, 1), value=1)
        # A purely recurrent model, such as Mamba, reads a mask as that of its input.
        step_mask = mask[:, -1:] if all(getattr(state.cache, "is_linear", [False])) else mask
        output = self._run_network(
            tokens[:, None], step_mask, 1, use_cache=True, **{self._cache_key: state.cache}
        )
        return output.logits[:, -1], CachedDecoderState(output[self._cache_key], mask, None)

    def select(self, state: CachedDecoderState, rows: Tensor) -> CachedDecoderState:
        state.cache.reorder_cache(rows)
        first_logits = None if state.first_logits is None else state.first_logits[rows]
        return CachedDecoderState(state.cache, state.mask[rows], first_logits)

    def _run_network(self, ids: Tensor, mask: Tensor, logit_count: int, **arguments: Any) -> Any:
        optional = {
            "position_ids": (mask.cumsum(1) - 1).clamp_min(0)[:, -ids.shape[1] :],
            "logits_to_keep": logit_count,
        }
        arguments |= {name: value for name, value in optional.items() if name in self._parameter_names}
        return self.network(ids, attention_mask=mask, **arguments)
