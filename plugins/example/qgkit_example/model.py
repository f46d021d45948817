"""A complete model. Training, rules, every search and the report need nothing more."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from qgkit.api.batch import Batch, Sources
from qgkit.api.models import WordModel
from qgkit.api.word_vocabulary import WordVocabulary
from qgkit_example import BagOfWordsOptions


class BagOfWordsState(NamedTuple):
    passage_vector: Tensor  # (rows, size): the pooled source embeddings
    hidden: Tensor  # (1, rows, size): the decoder's hidden state


class BagOfWords(WordModel):
    def __init__(self, options: BagOfWordsOptions, vocabulary: WordVocabulary) -> None:
        super().__init__(options, vocabulary)
        self.source_embedding = nn.Embedding(vocabulary.source_size, options.size)
        self.tag_embedding = nn.Embedding(vocabulary.tag_size, options.size, padding_idx=0)
        self.target_embedding = nn.Embedding(vocabulary.target_size, options.size)
        self.decoder = nn.GRU(options.size, options.size, batch_first=True)
        self.output = nn.Linear(options.size, vocabulary.target_size)

    def start(self, sources: Sources) -> BagOfWordsState:
        mask = sources.layout.mask[..., None]
        passage_vector = ((self.source_embedding(sources.ids) + self.tag_embedding(sources.tags)) * mask).sum(
            1
        ) / mask.sum(1).sqrt()
        return BagOfWordsState(passage_vector, torch.zeros_like(passage_vector)[None])

    def select(self, state: BagOfWordsState, rows: Tensor) -> BagOfWordsState:
        return BagOfWordsState(state.passage_vector[rows], state.hidden[:, rows])

    def step(self, state: BagOfWordsState, tokens: Tensor) -> tuple[Tensor, BagOfWordsState]:
        logits, state = self._decode_tokens(state, tokens[:, None])
        return logits[:, 0], state

    def forward(self, batch: Batch) -> Tensor:
        # Each passage is encoded once, and then gets a row for each of its questions.
        state = self.select(self.start(batch.sources), batch.passages.group)
        logits, _ = self._decode_tokens(state, batch.questions.pad(batch.inputs))
        return batch.questions.unpad(logits)

    def _decode_tokens(self, state: BagOfWordsState, tokens: Tensor) -> tuple[Tensor, BagOfWordsState]:
        outputs, hidden = self.decoder(
            self.target_embedding(tokens) + state.passage_vector[:, None], state.hidden
        )
        return self.output(outputs), BagOfWordsState(state.passage_vector, hidden)
