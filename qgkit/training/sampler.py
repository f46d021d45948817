"""Samples from the model in training, under a rule's mask or with none."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from qgkit.api.batch import Sources
from qgkit.api.models import Seq2Seq
from qgkit.cuda_graphs import GraphRunner
from qgkit.decoding.batching import BatchLimits
from qgkit.decoding.constraints import ConstraintCompiler, RowScores, detokenize
from qgkit.decoding.decoder import DecodingState, DecodingTask, TokenSelection
from qgkit.decoding.sampling import SamplingDecoder
from qgkit.devices import create_autocast_context
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.training.examples import Example

# In nats below the best finished sample of its passage. Weights only fall, so this bounds the bias.
_PRUNING_MARGIN = 6.0


class Sample(NamedTuple):
    ids: tuple[int, ...]  # without the end token
    text: str
    log_proposal: float  # log q
    log_weight: float  # Σ log Zₜ; -inf if the sample was cut short


class _PruningSampler(SamplingDecoder):
    """Stops samples of negligible weight, which would otherwise run on until the mask forces their words."""

    def select_tokens(self, state: DecodingState, rows: RowScores) -> TokenSelection:
        selection = super().select_tokens(state, rows)
        totals, shape = selection.finished, (-1, self.slots_per_passage)
        finished_weights = totals.log_weights.masked_fill(totals.log_probabilities.isneginf(), -torch.inf)
        threshold = finished_weights.view(shape).amax(1, keepdim=True) - _PRUNING_MARGIN
        is_pruned = (totals.log_weights.view(shape) < threshold).flatten()
        return selection._replace(
            log_probabilities=selection.log_probabilities.masked_fill(is_pruned, -torch.inf),
            finished=totals._replace(
                log_probabilities=totals.log_probabilities.masked_fill(is_pruned, -torch.inf)
            ),
        )


class ModelSampler:
    """`format_question` gives a sample the text that decoding would output, which predicates read."""

    def __init__(
        self,
        model: Seq2Seq,
        dtype: torch.dtype,
        max_tokens: int,
        format_question: Callable[[str], str] = str.strip,
    ) -> None:
        self._format_question = format_question
        self.model, self.max_tokens, self._dtype = model, max_tokens, dtype
        self._graph_runner = GraphRunner()

    @torch.no_grad()
    def draw_samples(
        self, examples: Sequence[Example], count: int, seeds: Sequence[str], mask: TokenMask | None = None
    ) -> list[list[Sample]]:
        """Return `count` samples for each example. With no `mask`, they follow the model's distribution."""
        self.model.eval()
        limits = BatchLimits.estimate_limits(self.model, self.max_tokens)
        order = sorted(range(len(examples)), key=lambda index: len(examples[index].source.ids))
        lengths = [len(examples[index].source.ids) for index in order]
        results: dict[int, list[Sample]] = {}
        while (start := len(results)) < len(order):
            indices = order[start : start + limits.count_fitting_passages(lengths[start:], count)]
            batch_seeds = [random.Random(seeds[index]).getrandbits(63) for index in indices]
            samples = self._draw_batch([examples[index] for index in indices], count, batch_seeds, mask)
            results.update(zip(indices, samples, strict=True))
        return [results[index] for index in range(len(examples))]

    def _draw_batch(
        self, examples: Sequence[Example], count: int, seeds: Sequence[int], mask: TokenMask | None
    ) -> list[list[Sample]]:
        model, device = self.model, next(self.model.parameters()).device
        codec, sources = model.vocabulary.questions, [example.source for example in examples]
        constraints = None
        if mask:
            passages = [example.passage for example in examples]
            constraints = ConstraintCompiler(mask, codec).build_constraints(
                passages, sources, self.max_tokens, device
            )
        runner = self._graph_runner if device.type == "cuda" and model.supports_static_shapes else None
        with create_autocast_context(self._dtype, device):
            encoded = model.start(Sources.collate(sources, model.vocabulary.passages.pad_id, device))
            task = DecodingTask(model, encoded, len(examples), self.max_tokens, constraints, runner)
            drawn = (_PruningSampler if mask else SamplingDecoder)(task, count, seeds).draw_samples()

        def create_sample(example: Example, tokens: list[int], *totals: float) -> Sample:
            tokens = tokens[: tokens.index(codec.table.end_id)]
            ids = tuple(token if token >= 0 else codec.unknown_id or 0 for token in tokens)
            return Sample(ids, self._format_question(detokenize(tokens, codec, example.source)), *totals)

        columns = (part.tolist() for part in (drawn.tokens, drawn.log_proposals, drawn.log_weights))
        return [
            [create_sample(example, *values) for values in zip(*group, strict=True)]
            for example, *group in zip(examples, *columns, strict=True)
        ]
