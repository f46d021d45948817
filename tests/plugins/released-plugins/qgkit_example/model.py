"""A complete model. Training, rules, every search and the report need nothing more."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from qgkit.api.batch import Batch, Sources
from qgkit.api.models import WordModel
from qgkit.api.word_vocabulary import WordVocabulary
from qgkit_example import Options


class State(NamedTuple):
    summary: Tensor  # (rows, size): what the passage says
    hidden: Tensor  # (1, rows, size): what the question has said so far


class BagOfWords(WordModel):
    def __init__(self, options: Options, vocabulary: WordVocabulary) -> None:
        super().__init__(options, vocabulary)
        self.words = nn.Embedding(vocabulary.source_size, options.size)
        self.tags = nn.Embedding(vocabulary.tag_size, options.size, padding_idx=0)
        self.previous = nn.Embedding(vocabulary.target_size, options.size)
        self.decoder = nn.GRU(options.size, options.size, batch_first=True)
        self.output = nn.Linear(options.size, vocabulary.target_size)

    def start(self, sources: Sources) -> State:
        mask = sources.layout.mask[..., None]
        summary = ((self.words(sources.ids) + self.tags(sources.tags)) * mask).sum(1) / mask.sum(1).sqrt()
        return State(summary, torch.zeros_like(summary)[None])

    def select(self, state: State, rows: Tensor) -> State:
        return State(state.summary[rows], state.hidden[:, rows])

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        logits, state = self._decode(state, tokens[:, None])
        return logits[:, 0], state

    def forward(self, batch: Batch) -> Tensor:
        # Each passage is encoded once, and then gets a row for each of its questions.
        state = self.select(self.start(batch.sources), batch.passages.group)
        logits, _ = self._decode(state, batch.questions.pad(batch.inputs))
        return batch.questions.unpad(logits)

    def _decode(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        outputs, hidden = self.decoder(self.previous(tokens) + state.summary[:, None], state.hidden)
        return self.output(outputs), State(state.summary, hidden)
