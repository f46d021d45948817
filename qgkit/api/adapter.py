"""Wraps a `forward(source, target)` module as a model. Every decoding step recomputes the whole prefix."""

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qgkit.api.batch import Batch, Sources
from qgkit.api.models import WordModel
from qgkit.api.word_vocabulary import WordVocabulary


class _AdapterState(NamedTuple):
    sources: Sources
    passage_indices: Tensor  # (R,)
    tokens: Tensor  # (R, t)


def adapt(create_network: Callable[[Any, WordVocabulary], nn.Module]) -> type[WordModel]:
    """Return a model class for the module that `create_network(options, vocabulary)` returns.

    The module maps source ids (B, S) and target ids (B, T), right-padded with 0, to logits (B, T, V).
    If its `forward` has a `tags` or `target_ids` parameter, it receives that field of `Sources` (B, S).
    """

    class AdaptedModel(WordModel):
        def __init__(self, options: Any, vocabulary: WordVocabulary) -> None:
            super().__init__(options, vocabulary)
            self.network = create_network(options, vocabulary)
            self._extra_inputs = {"tags", "target_ids"} & signature(self.network.forward).parameters.keys()

        def forward(self, batch: Batch) -> Tensor:
            state = _AdapterState(batch.sources, batch.passages.group, batch.questions.pad(batch.inputs))
            return batch.questions.unpad(self._compute_logits(state))

        def start(self, sources: Sources) -> _AdapterState:
            rows = torch.arange(len(sources.ids), device=sources.ids.device)
            return _AdapterState(sources, rows, sources.ids[:, :0])

        def step(self, state: _AdapterState, tokens: Tensor) -> tuple[Tensor, _AdapterState]:
            state = state._replace(tokens=torch.cat([state.tokens, tokens[:, None]], dim=1))
            return self._compute_logits(state)[:, -1], state

        def select(self, state: _AdapterState, rows: Tensor) -> _AdapterState:
            return _AdapterState(state.sources, state.passage_indices[rows], state.tokens[rows])

        def _compute_logits(self, state: _AdapterState) -> Tensor:
            sources, passage_indices, tokens = state
            arguments = {name: getattr(sources, name)[passage_indices] for name in self._extra_inputs}
            return self.network(sources.ids[passage_indices], tokens, **arguments)

    return AdaptedModel
