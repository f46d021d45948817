"""The dissertation's two GRU models (section 4.3)."""

import torch
from torch import Tensor, nn

from qgkit.api.batch import Sources
from qgkit.api.word_vocabulary import WordVocabulary
from qgkit_plugins.models.options import GruOptions
from qgkit_plugins.models.recurrent.base import EncoderMemory, RecurrentModel, RecurrentState
from qgkit_plugins.models.recurrent.gru_sequence import run_gru


class Gru(RecurrentModel):
    """The decoder sees the passage only through the encoder's last state."""

    context_size = 0  # in units of the hidden size

    def __init__(self, options: GruOptions, vocabulary: WordVocabulary) -> None:
        super().__init__(options, vocabulary)
        size = options.hidden_size
        self.encoder = nn.GRU(self.input_size, size, batch_first=True)
        self.decoder = nn.GRUCell(options.embedding_size + self.context_size * size, size)
        self.output = nn.Linear(size + self.context_size * size, vocabulary.target_size)
        self.key: nn.Module = nn.Identity()

    def encode_sources(self, sources: Sources) -> tuple[EncoderMemory, tuple[Tensor, ...]]:
        # A one-way GRU needs no packing: padding comes after every state that is read.
        states = run_gru(self.encoder, self.embed_sources(sources))
        mask = sources.layout.mask
        last = states[torch.arange(len(states), device=states.device), mask.sum(1) - 1]
        return EncoderMemory(states, self.key(states), mask), (last,)

    def advance_state(self, state: RecurrentState, embedded: Tensor) -> tuple[Tensor, RecurrentState]:
        hidden = self.decoder(embedded, state.hidden[0])
        return hidden, state._replace(hidden=(hidden,))


class AttentionGru(Gru):
    """Bahdanau et al. (2015): e_ij = vᵀ tanh(W s_i-1 + U h_j), and the context feeds the decoder."""

    context_size = 1

    def __init__(self, options: GruOptions, vocabulary: WordVocabulary) -> None:
        super().__init__(options, vocabulary)
        size = max(options.hidden_size // 4, 1)
        self.key = nn.Linear(options.hidden_size, size)
        self.query = nn.Linear(options.hidden_size, size, bias=False)
        self.energy = nn.Linear(size, 1, bias=False)

    def encode_sources(self, sources: Sources) -> tuple[EncoderMemory, tuple[Tensor, ...]]:
        memory, hidden = super().encode_sources(sources)
        return memory._replace(keys=2 * memory.keys), hidden  # doubled once, for every step's sigmoid

    def advance_state(self, state: RecurrentState, embedded: Tensor) -> tuple[Tensor, RecurrentState]:
        memory, rows, (hidden,), *_ = state
        # tanh x = 2σ(2x) − 1, and the softmax ignores the constant. torch's sigmoid is several times faster.
        energies = memory.keys.index_select(0, rows.group).add_(self.query(hidden)[:, None], alpha=2)
        context, _ = memory.compute_context(2 * self.energy(energies.sigmoid_()).squeeze(-1), rows)
        hidden = self.decoder(torch.cat([embedded, context], dim=-1), hidden)
        return torch.cat([hidden, context], dim=-1), state._replace(hidden=(hidden,))
