"""Du, Shao and Cardie (2017), "Learning to Ask"."""

import attrs
import torch
from torch import Tensor, nn

from qgkit.api.batch import Sources
from qgkit.api.word_vocabulary import WordVocabulary
from qgkit_plugins.models.options import NqgOptions
from qgkit_plugins.models.recurrent.base import EncoderMemory, RecurrentModel, RecurrentState
from qgkit_plugins.models.recurrent.lstm_sequence import run_bilstm


class Nqg(RecurrentModel):
    """A state's `hidden` is the fed-back attentional vector, then h and c for each layer."""

    def __init__(self, options: NqgOptions, vocabulary: WordVocabulary) -> None:
        paragraph = options.variant == "paragraph"
        passages = attrs.evolve(vocabulary.passages, with_context=paragraph)
        super().__init__(options, attrs.evolve(vocabulary, passages=passages))
        half = options.hidden_size // 2
        size = 2 * half

        def create_encoder() -> nn.LSTM:
            interlayer_dropout = options.dropout if options.layers > 1 else 0.0
            return nn.LSTM(
                self.input_size, half, options.layers, dropout=interlayer_dropout, bidirectional=True
            )

        self.replace_unknown = options.replace_unknown
        self.encoder = create_encoder()
        self.paragraph_encoder = create_encoder() if paragraph else None
        self.bridge = nn.Linear(2 * size, size) if paragraph else nn.Identity()
        self.decoder = nn.ModuleList(
            nn.LSTMCell(size + (layer == 0) * options.embedding_size, size) for layer in range(options.layers)
        )
        self.key = nn.Linear(size, size, bias=False)
        self.combine = nn.Linear(2 * size, size, bias=False)
        self.output = nn.Linear(size, vocabulary.target_size)
        # At torch's scale each layer shrinks a word's signal sevenfold, and an epoch goes to undoing that.
        nn.init.normal_(self.target_embedding.weight)
        for name, weight in self.named_parameters():
            if "weight_ih" in name or name in ("combine.weight", "output.weight"):
                nn.init.normal_(weight, std=2 / weight.shape[1] ** 0.5)

    def encode_sources(self, sources: Sources) -> tuple[EncoderMemory, tuple[Tensor, ...]]:
        states, final = self._run_encoder(self.encoder, sources)
        if self.paragraph_encoder and sources.context:
            final = torch.cat([final, self._run_encoder(self.paragraph_encoder, sources.context)[1]], dim=-1)
        hidden = self.bridge(final).unbind()
        return EncoderMemory(states, self.key(states), sources.layout.mask), (
            torch.zeros_like(hidden[0]),
            *hidden,
        )

    def _run_encoder(self, encoder: nn.LSTM, sources: Sources) -> tuple[Tensor, Tensor]:
        """Return every state (P, S, H), and each layer's final h and c of both directions (2L, P, H)."""
        states, h, c = run_bilstm(encoder, self.embed_sources(sources), sources.layout)
        final = torch.stack([h, c], dim=1).unflatten(0, (-1, 2))  # (L, direction, h or c, P, H / 2)
        return states, torch.cat([final[:, 0], final[:, 1]], dim=-1).flatten(0, 1)

    def advance_state(self, state: RecurrentState, embedded: Tensor) -> tuple[Tensor, RecurrentState]:
        memory, rows, (input_feed, *layers), *_ = state
        hidden: list[Tensor] = []
        layer_input = torch.cat([embedded, input_feed], dim=-1)
        for depth, cell in enumerate(self.decoder):
            previous = (layers[2 * depth], layers[2 * depth + 1])
            layer_input, cell_state = cell(
                self.apply_dropout(layer_input) if depth else layer_input, previous
            )
            hidden += [layer_input, cell_state]
        # Luong's general score, h_tᵀ W b_i, and the attentional vector tanh(W [h_t; c_t]).
        context, weights = memory.compute_context(rows.unpad(rows.pad(layer_input) @ memory.keys.mT), rows)
        attentional = self.combine(torch.cat([layer_input, context], dim=-1)).tanh()
        return attentional, state._replace(hidden=(attentional, *hidden), attention=weights)

    def attended(self, state: RecurrentState) -> Tensor | None:
        if not self.replace_unknown or state.attention is None:
            return None
        # The last real position is the end marker, which is no word.
        is_word = state.memory.mask[state.rows.group].roll(-1, dims=1)
        is_word[:, -1].fill_(False)
        return (state.attention * is_word).argmax(-1)
