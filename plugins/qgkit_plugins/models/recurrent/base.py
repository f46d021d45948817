"""What the recurrent models share: embeddings, and one decoder step that serves training and search."""

from abc import abstractmethod
from collections import defaultdict
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from qgkit.api.baselines import TrainingData
from qgkit.api.batch import Batch, Sources
from qgkit.api.models import WordModel
from qgkit.api.prefixes import Prefixes
from qgkit.api.ragged import Ragged
from qgkit.api.word_vocabulary import WordVocabulary
from qgkit_plugins.models.dropout import apply_dropout
from qgkit_plugins.models.options import GruOptions
from qgkit_plugins.models.recurrent.vectors import read_vectors


class EncoderMemory(NamedTuple):
    """The encoder's output. It is indexed by passage, and never copied for a question or a beam."""

    values: Tensor  # (P, S, H)
    keys: Tensor  # (P, S, K)
    mask: Tensor  # (P, S)

    def compute_context(self, scores: Tensor, rows: Ragged) -> tuple[Tensor, Tensor]:
        """From scores (R, S), return each row's context (R, H) and attention weights (R, S)."""
        weights = scores.masked_fill(~self.mask[rows.group], -torch.inf).softmax(-1)
        return rows.unpad(rows.pad(weights) @ self.values), weights


class RecurrentState(NamedTuple):
    memory: EncoderMemory
    rows: Ragged  # rows in passages
    hidden: tuple[Tensor, ...]  # each (R, H)
    attention: Tensor | None = None  # (R, S)
    is_allocated: bool = False  # whether `rows` is fixed


class RecurrentModel(WordModel):
    output: nn.Module

    def __init__(self, options: GruOptions, vocabulary: WordVocabulary) -> None:
        super().__init__(options, vocabulary)
        self.dropout_rate = options.dropout
        self.source_embedding = nn.Embedding(vocabulary.source_size, options.embedding_size)
        self.target_embedding = nn.Embedding(vocabulary.target_size, options.embedding_size)
        has_tags = vocabulary.tag_size > 1
        self.tag_embedding = nn.Embedding(vocabulary.tag_size, options.tag_size) if has_tags else None
        self.input_size = options.embedding_size + has_tags * options.tag_size
        # Adam moves a weight by about its learning rate a step, so rare words never outgrow N(0, 1).
        for embedding in (self.source_embedding, self.target_embedding, self.tag_embedding):
            if embedding:
                nn.init.normal_(embedding.weight, std=0.1)
        if options.vectors and options.freeze_vectors:
            self.source_embedding.requires_grad_(False)
            self.target_embedding.requires_grad_(False)

    @classmethod
    def build(cls, options: Any, data: TrainingData) -> Self:
        model = super().build(options, data)
        if options.vectors:
            source, target = model.vocabulary.passages.words.ids, model.vocabulary.questions.words.ids
            vectors = read_vectors(options.vectors, options.embedding_size, source.keys() | target.keys())
            for embedding, ids in ((model.source_embedding, source), (model.target_embedding, target)):
                for word in ids.keys() & vectors.keys():
                    embedding.weight.data[ids[word]] = vectors[word]
        return model

    @abstractmethod
    def encode_sources(self, sources: Sources) -> tuple[EncoderMemory, tuple[Tensor, ...]]:
        """Return the memory, and the decoder's first state for each passage."""

    @abstractmethod
    def advance_state(self, state: RecurrentState, embedded: Tensor) -> tuple[Tensor, RecurrentState]:
        """One decoder step from the previous word (R, E): the output layer's input, and the new state."""

    def apply_dropout(self, values: Tensor) -> Tensor:
        return apply_dropout(values, self.dropout_rate, self.training)

    def embed_sources(self, sources: Sources) -> Tensor:
        embedded = self.source_embedding(sources.ids)
        if self.tag_embedding:
            embedded = torch.cat([embedded, self.tag_embedding(sources.tags)], dim=-1)
        return self.apply_dropout(embedded)

    def forward(self, batch: Batch) -> Tensor:
        state, prefixes, device = self.start(batch.sources), batch.prefixes, batch.inputs.device
        features = []
        if prefixes is None:
            state = _select_rows(state, batch.passages.group, batch.passages)
            for words in batch.questions.pad(self.apply_dropout(self.target_embedding(batch.inputs))).unbind(
                1
            ):
                feature, state = self.advance_state(state, words)
                features.append(feature)
            return self.output(self.apply_dropout(batch.questions.unpad(torch.stack(features, 1))))

        # A step's rows are the distinct prefixes of that length, so none is padding or a duplicate.
        order, levels = _group_prefixes_by_length(prefixes, device)
        embedded = self.apply_dropout(self.target_embedding(batch.inputs[prefixes.token[order]]))
        for words, (rows, layout) in zip(
            embedded.split([len(rows) for rows, _ in levels]), levels, strict=True
        ):
            feature, state = self.advance_state(_select_rows(state, rows, layout), words)
            features.append(feature)
        return self.output(self.apply_dropout(torch.cat(features))).index_select(
            0, order.argsort()[prefixes.of_token]
        )

    def start(self, sources: Sources) -> RecurrentState:
        memory, hidden = self.encode_sources(sources)
        return RecurrentState(memory, Ragged.from_size(len(sources.ids), 1, sources.ids.device), hidden)

    def step(self, state: RecurrentState, tokens: Tensor) -> tuple[Tensor, RecurrentState]:
        feature, state = self.advance_state(state, self.target_embedding(tokens))
        return self.output(feature), state

    def select(self, state: RecurrentState, rows: Tensor) -> RecurrentState:
        if state.is_allocated:
            return _select_rows(state, rows, state.rows)
        return _select_rows(state, rows, Ragged.of_groups(state.rows.group[rows], len(state.rows.mask)))

    def allocate_state(self, state: RecurrentState, rows_per_passage: int, max_tokens: int) -> RecurrentState:
        memory = EncoderMemory(*(part[state.rows.group] for part in state.memory))
        layout = Ragged.from_size(len(memory.mask), rows_per_passage, memory.mask.device)
        return _select_rows(state, layout.group, layout)._replace(memory=memory, is_allocated=True)


def _select_rows(state: RecurrentState, rows: Tensor, layout: Ragged) -> RecurrentState:
    return state._replace(rows=layout, hidden=tuple(part.index_select(0, rows) for part in state.hidden))


def _group_prefixes_by_length(
    prefixes: Prefixes, device: torch.device
) -> tuple[Tensor, list[tuple[Tensor, Ragged]]]:
    """Return the prefixes, shortest first; and for each length, their parents' rows and their layout."""
    passages = len(prefixes.layout.sizes)
    prefix_passages = (passage for passage, size in enumerate(prefixes.layout.sizes) for _ in range(size))
    levels: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    locations: list[tuple[int, int]] = []  # each prefix's length and row
    for prefix, (parent, passage) in enumerate(zip(prefixes.parents, prefix_passages, strict=True)):
        length, row = locations[parent] if parent >= 0 else (0, passage)
        locations.append((length + 1, len(levels[length])))
        levels[length].append((prefix, row, passage))
    table = torch.tensor([*level for level in levels.values()], device="cpu").T.contiguous()
    sizes = [len(level) for level in levels.values()]
    order, rows = table[:2].to(device, non_blocking=True)
    layouts = (Ragged(part.bincount(minlength=passages).tolist(), device) for part in table[2].split(sizes))
    return order, list(zip(rows.split(sizes), layouts, strict=True))
