"""The tensors that a model is given. P counts passages, Q questions, and N the tokens of all questions."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, Self

import attrs
import numpy as np
import torch
from torch import Tensor

from qgkit.api.prefixes import Prefixes
from qgkit.api.ragged import Ragged, RaggedCapacity
from qgkit.api.vocabulary import EncodedSource, Vocabulary
from qgkit.devices import copy_to_device

type QuestionIds = Sequence[Sequence[Sequence[int]]]  # for each passage, the ids of each question's text


class BatchShape(NamedTuple):
    """Every size that determines the tensor shapes of a `Batch`."""

    passage_count: int
    source_width: int
    source_token_count: int
    context_width: int
    question_count: int
    question_width: int
    question_token_count: int
    questions_per_passage: int
    tokens_per_passage: int

    @classmethod
    def measure_shape(
        cls, sources: Sequence[EncodedSource], questions: QuestionIds, vocabulary: Vocabulary
    ) -> Self:
        source_lengths = [len(source.ids) for source in sources]
        lengths = [[len(vocabulary.questions.start_ids) + len(ids) for ids in group] for group in questions]
        return cls(
            len(sources),
            max(source_lengths),
            sum(source_lengths),
            max(len(source.context.ids) if source.context else 0 for source in sources),
            sum(map(len, lengths)),
            max(map(max, lengths)),
            sum(map(sum, lengths)),
            max(map(len, lengths)),
            max(map(sum, lengths)),
        )


@attrs.frozen
class Sources:
    ids: Tensor  # (P, S), padded on the right
    tags: Tensor  # (P, S), 0 where there is no label
    layout: Ragged  # tokens in passages; `layout.mask` is true at real tokens
    context: Sources | None = None
    words: Sequence[Sequence[str]] = ()  # each passage's `EncodedSource.words`; empty in a padded batch
    target_ids: Tensor | None = None  # (P, S): each token's id in the question vocabulary; 0 at padding

    @classmethod
    def collate(
        cls,
        sources: Sequence[EncodedSource],
        pad_id: int,
        device: torch.device,
        shape: BatchShape | None = None,
    ) -> Self:
        contexts = [source.context for source in sources if source.context]
        capacity = context_shape = None
        if shape:
            count, width = shape.passage_count, shape.source_width
            # A padding passage has one token, so that attention over it is defined.
            sources = [*sources, *[EncodedSource([pad_id])] * (count - len(sources))]
            capacity = RaggedCapacity(count, width, min(shape.source_token_count + count, count * width))
            context_width = shape.context_width
            context_shape = shape._replace(
                source_width=context_width, source_token_count=count * context_width
            )
        layout = Ragged([len(source.ids) for source in sources], device, capacity)
        padded = np.zeros((3, *layout.mask.shape), np.int64)
        padded[0] = pad_id
        for index, source in enumerate(sources):
            for field, values in enumerate((source.ids, source.tags, source.target_ids)):
                padded[field, index, : len(values)] = values
        ids, tags, target_ids = copy_to_device(padded, device)
        context = cls.collate(contexts, pad_id, device, context_shape) if contexts else None
        return cls(ids, tags, layout, context, () if shape else [each.words for each in sources], target_ids)


@attrs.frozen
class Batch:
    """Passages, each with all of its questions. Tokens are flat: question after question."""

    sources: Sources
    inputs: Tensor  # (N,): what the decoder is fed
    targets: Tensor  # (N,): what it should predict next
    questions: Ragged  # tokens in questions
    passages: Ragged  # questions in passages; `passages.group` is each question's passage
    packed: Ragged  # tokens in passages
    prefixes: Prefixes | None  # None in a padded batch

    @classmethod
    def collate(
        cls,
        sources: Sequence[EncodedSource],
        questions: QuestionIds,
        vocabulary: Vocabulary,
        device: torch.device,
        shape: BatchShape | None = None,
    ) -> Self:
        """With `shape`, the batch is padded to it. The loss must ignore the tokens after the real ones."""
        start_ids, end_id = vocabulary.questions.start_ids, vocabulary.questions.table.end_id
        inputs = [[[*start_ids, *ids] for ids in group] for group in questions]
        flat_inputs = list(chain.from_iterable(inputs))
        lengths = [len(ids) for ids in flat_inputs]
        token_count = shape.question_token_count if shape else sum(lengths)
        question_capacity = passage_capacity = packed_capacity = None
        if shape:
            question_capacity = RaggedCapacity(shape.question_count, shape.question_width, token_count)
            passage_capacity = RaggedCapacity(
                shape.passage_count, shape.questions_per_passage, shape.question_count
            )
            packed_capacity = RaggedCapacity(shape.passage_count, shape.tokens_per_passage, token_count)
        return cls(
            Sources.collate(sources, vocabulary.passages.pad_id, device, shape),
            concatenate_padded(flat_inputs, token_count, device),
            concatenate_padded(([*ids[1:], end_id] for ids in flat_inputs), token_count, device),
            Ragged(lengths, device, question_capacity),
            Ragged([len(group) for group in inputs], device, passage_capacity),
            Ragged([sum(map(len, group)) for group in inputs], device, packed_capacity),
            None if shape else Prefixes.collate(inputs, device),
        )


def concatenate_padded(sequences: Iterable[Iterable[float]], length: int, device: torch.device) -> Tensor:
    """Return the concatenated `sequences`, followed by zeros up to `length`."""
    values = list(chain.from_iterable(sequences))
    return copy_to_device(values + [0] * (length - len(values)), device)
