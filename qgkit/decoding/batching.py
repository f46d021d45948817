"""Batch sizes for decoding."""

import sys
from bisect import bisect_right
from collections.abc import Sequence
from typing import Self

import attrs

from qgkit.api.models import Seq2Seq
from qgkit.devices import get_available_memory

# On a CPU, larger batches are no faster.
_CPU_SLOTS = 512
_CPU_SOURCE_TOKENS = 16_384
# On a GPU, a larger batch only adds padding, and steps that wait for its longest question.
_CUDA_SLOTS = 4096
_CUDA_SOURCE_TOKENS = 131_072

# An upper estimate of a token's attention cache and activations, from the number of parameters.
_PARAMETERS_PER_TOKEN_BYTE = 2000
_MIN_TOKEN_BYTES = 16_384
_BYTES_PER_LOGIT = 16  # the logits, their log-softmax, the mask and the probabilities


@attrs.frozen
class BatchLimits:
    max_slots: int
    max_source_tokens: int  # including padding
    max_passages: int = sys.maxsize

    @classmethod
    def estimate_limits(cls, model: Seq2Seq, max_tokens: int) -> Self:
        """On a GPU, the slots and the source tokens each get a quarter of the available memory."""
        parameters = list(model.parameters())
        if parameters[0].device.type != "cuda":
            return cls(_CPU_SLOTS, _CPU_SOURCE_TOKENS)
        budget = get_available_memory(parameters[0].device) // 4
        parameter_count = sum(parameter.numel() for parameter in parameters)
        token_bytes = max(parameter_count // _PARAMETERS_PER_TOKEN_BYTE, _MIN_TOKEN_BYTES)
        slot_bytes = max_tokens * token_bytes + len(model.vocabulary.questions.table) * _BYTES_PER_LOGIT
        return cls(min(budget // slot_bytes, _CUDA_SLOTS), min(budget // token_bytes, _CUDA_SOURCE_TOKENS))

    def count_fitting_passages(self, lengths: Sequence[int], slots_per_passage: int) -> int:
        """Return how many passages, from the start of the ascending `lengths`, form one batch. At least 1."""
        sizes = range(1, min(len(lengths), self.max_slots // slots_per_passage, self.max_passages) + 1)
        return max(bisect_right(sizes, self.max_source_tokens, key=lambda size: size * lengths[size - 1]), 1)
