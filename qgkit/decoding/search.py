"""From passages to candidate questions that satisfy the hard rules, for any seq2seq model."""

import logging
import math
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from itertools import batched
from typing import Any, NamedTuple

import attrs
import numpy as np
import torch
from torch import Tensor

from qgkit.api.batch import Sources
from qgkit.api.models import Seq2Seq
from qgkit.api.vocabulary import EncodedSource
from qgkit.cuda_graphs import GraphRunner
from qgkit.data.passages import Question
from qgkit.decoding.batching import BatchLimits
from qgkit.decoding.beam import LOOKAHEAD_BEAM_COUNT, BeamDecoder, compute_beam_score
from qgkit.decoding.constraints import ConstraintCompiler, detokenize
from qgkit.decoding.decoder import DecodingTask
from qgkit.decoding.filtering import QuestionFilter
from qgkit.decoding.graph_cache import create_padding_sources
from qgkit.decoding.options import DecodeOptions
from qgkit.decoding.ranking import Candidates
from qgkit.decoding.sampling import SamplingDecoder
from qgkit.devices import create_autocast_context
from qgkit.fields import RowLike, create_row
from qgkit.memory import is_out_of_memory

log = logging.getLogger(__name__)

# The beams of each retry of a passage that has no acceptable candidate.
_RETRY_BEAM_COUNTS = (LOOKAHEAD_BEAM_COUNT, 64)
# Under hard rules, `sample` draws at least this many, and chooses among them by weight.
_MIN_WEIGHTED_SAMPLES = 16


class SearchRequest(NamedTuple):
    source: EncodedSource
    passage: RowLike  # verbatim and whole, for the rules, even where the source is one window of it
    seed_suffix: str = ""  # gives requests for one passage different random numbers


@attrs.frozen
class Search:
    model: Seq2Seq
    options: DecodeOptions
    compiler: ConstraintCompiler | None
    question_filter: QuestionFilter
    dtype: torch.dtype = torch.float32
    graph_runner: GraphRunner | None = None

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def _static_graph_runner(self) -> GraphRunner | None:
        return self.graph_runner if self.model.supports_static_shapes else None

    @property
    def _is_sampling(self) -> bool:
        return self.options.strategy in ("mbr", "sample")

    @property
    def _length_penalty(self) -> float:
        return self.options.length_penalty if self.options.strategy == "beam" else 0.0

    @property
    def _slots_per_passage(self) -> int:
        if self.options.strategy == "sample" and self.compiler:
            return max(self.options.candidate_count, _MIN_WEIGHTED_SAMPLES)
        return max(self.options.candidate_count, self.options.beams if self.options.strategy == "beam" else 1)

    def find_candidates(self, requests: Sequence[SearchRequest]) -> list[Candidates]:
        limits = BatchLimits.estimate_limits(self.model, self.options.max_tokens)
        # Passages of similar length go together, so that little is padding.
        order = sorted(range(len(requests)), key=lambda index: len(requests[index].source.ids))
        lengths = [len(requests[index].source.ids) for index in order]
        results: list[Candidates] = []
        slot_count = self._slots_per_passage
        # With dynamic shapes only live slots cost memory, and pruning leaves few of the look-ahead's.
        if self.compiler and self._static_graph_runner and slot_count > 1:
            slot_count = max(slot_count, LOOKAHEAD_BEAM_COUNT)
        while (start := len(results)) < len(order):
            size = limits.count_fitting_passages(lengths[start:], slot_count)
            try:
                # Inference mode speeds up small operators. A CUDA graph has no such overhead.
                with (
                    torch.inference_mode(self._device.type == "cpu"),
                    torch.no_grad(),
                    create_autocast_context(self.dtype, self._device),
                ):
                    results += self._search_batch([requests[i] for i in order[start : start + size]], limits)
            except Exception as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
                log.info("Out of memory with %d passages in a batch; retrying with %d.", size, size // 2)
                limits = attrs.evolve(limits, max_passages=size // 2)
        return [result for _, result in sorted(zip(order, results, strict=True))]

    def _search_batch(self, requests: Sequence[SearchRequest], limits: BatchLimits) -> list[Candidates]:
        padded = list(requests)
        if self._static_graph_runner:
            # A model may have no position beyond its codec's limit, and a codec need not state one.
            max_width = getattr(self.model.vocabulary.passages, "max_tokens", 0)
            sources = create_padding_sources([request.source for request in requests], max_width)
            padded += [requests[-1]._replace(source=source) for source in sources]
        encoded = self._encode_sources(padded)
        task = attrs.evolve(self._create_task(encoded, padded), padding_count=len(padded) - len(requests))
        if self._is_sampling:
            results = self._draw_samples(task, padded)
        else:
            results = self._search_beams(task, padded, self._slots_per_passage)
        del results[len(requests) :]

        for beam_count in _RETRY_BEAM_COUNTS:
            pending = [
                index for index, result in enumerate(results) if not (result.questions or result.reason)
            ]
            lengths = [len(requests[-1].source.ids)] * len(pending)
            for indices in batched(pending, limits.count_fitting_passages(lengths, beam_count), strict=False):
                retried = [requests[index] for index in indices]
                # Only the static-shape protocol promises that a search leaves the encoded state unchanged.
                if self.model.supports_static_shapes:
                    selected = self.model.select(encoded, torch.tensor(indices, device=self._device))
                else:
                    selected = self._encode_sources(retried)
                task = self._create_task(selected, retried, is_retry=True)
                is_last = beam_count == _RETRY_BEAM_COUNTS[-1]
                for index, result in zip(
                    indices, self._search_beams(task, retried, beam_count, is_last), strict=True
                ):
                    results[index] = result
        return results

    def _search_beams(
        self, task: DecodingTask, requests: Sequence[SearchRequest], beam_count: int, is_last: bool = False
    ) -> list[Candidates]:
        # Every beam is returned where the best ones have failed, or where the mask misses a rule.
        returns_all = is_last or bool(self.compiler and self.compiler.mask.needs_check)
        count = beam_count if returns_all else min(self.options.candidate_count, beam_count)
        results = BeamDecoder(
            task, beam_count, count, self._length_penalty, not is_last, self.options.list_penalty
        ).decode()
        scored = [
            {each.tokens: math.exp(compute_beam_score(each, self._length_penalty)) for each in hypotheses}
            for hypotheses in results
        ]
        return self._collect_candidates(task, requests, scored)

    def _draw_samples(self, task: DecodingTask, requests: Sequence[SearchRequest]) -> list[Candidates]:
        """MBR gets each sample's estimated mass. `sample` gets its probability, in weighted random order."""
        options, sample_count = self.options, self._slots_per_passage
        seeds = [self._derive_seed(request) for request in requests]
        decoder = SamplingDecoder(
            task, sample_count, seeds, options.temperature, options.top_p, drops_stalled=True
        )
        tokens, *totals = decoder.draw_samples()
        log_scores, log_proposals, log_weights = torch.stack(totals).cpu().double()
        if options.strategy == "mbr":
            log_scores = log_weights + _compute_log_horvitz_thompson_weights(log_proposals, sample_count)
        results = decoder.list_hypotheses(tokens, log_scores)
        if options.strategy == "sample" and self.compiler:
            # Sorting with Gumbel noise draws without replacement, in proportion to the weights.
            noise = np.stack([np.random.default_rng([seed, 1]).gumbel(size=sample_count) for seed in seeds])
            orders = (-log_weights.numpy() - noise).argsort().tolist()
            results = [[samples[i] for i in order] for samples, order in zip(results, orders, strict=True)]
        scored = [
            {tokens: math.exp(score) for tokens, score in samples if score > -math.inf} for samples in results
        ]
        return self._collect_candidates(task, requests, scored)

    def _encode_sources(self, requests: Sequence[SearchRequest]) -> Any:
        sources = [request.source for request in requests]
        return self.model.start(Sources.collate(sources, self.model.vocabulary.passages.pad_id, self._device))

    def _create_task(
        self, encoded: Any, requests: Sequence[SearchRequest], is_retry: bool = False
    ) -> DecodingTask:
        max_tokens, constraints = self.options.max_tokens, None
        if self.compiler:
            sources, passages, _ = zip(*requests, strict=True)
            constraints = self.compiler.build_constraints(passages, sources, max_tokens, self._device)
            # One beam cannot correct a wrong estimate. If it stalls, the retry has the look-ahead.
            if self._slots_per_passage > 1 or is_retry:
                constraints = constraints.add_lookahead(max_tokens, self._device, is_pessimistic=is_retry)
        return DecodingTask(
            self.model, encoded, len(requests), max_tokens, constraints, self._static_graph_runner
        )

    def _collect_candidates(
        self,
        task: DecodingTask,
        requests: Sequence[SearchRequest],
        scored: Sequence[Mapping[tuple[int, ...], float]],
    ) -> list[Candidates]:
        reasons = task.constraints.reasons if task.constraints else [None] * len(requests)
        codec, results = self.model.vocabulary.questions, []
        pairs = [(tokens, request) for request, each in zip(requests, scored, strict=True) for tokens in each]
        texts = iter(
            self.question_filter.accept_texts(
                [detokenize(tokens, codec, request.source) for tokens, request in pairs],
                [request.passage for _, request in pairs],
                defers_check=self._is_sampling and bool(self.compiler and not self.compiler.mask.needs_check),
            )
        )
        for token_scores, reason in zip(scored, reasons, strict=True):
            scores: dict[str, float] = {}
            truncated = set()
            for tokens, score in token_scores.items():
                if text := next(texts):
                    # Different tokens can spell the same text.
                    scores[text] = max(scores.get(text, 0.0), score)
                    if len(tokens) + 1 == self.options.max_tokens:
                        truncated.add(text)
            results.append(Candidates([Question(*item) for item in scores.items()], reason, truncated))
        return results

    def _derive_seed(self, request: SearchRequest) -> int:
        row = create_row(request.passage)
        key = f"{self.options.seed} {row.passage}{sorted(row.fields.items()) or ''}{request.seed_suffix}"
        return int.from_bytes(blake2b(key.encode(errors="replace"), digest_size=8).digest())


def _compute_log_horvitz_thompson_weights(log_proposals: Tensor, sample_count: int) -> Tensor:
    """Return the log of each probability q over its inclusion probability, 1 - (1 - q) ** sample_count.

    Times the importance weight, it is an unbiased estimate of a sampled question's mass, as counting is, and
    has far less variance.
    """
    proposals = log_proposals.exp().clamp(1e-12, 1 - 1e-12)
    return (proposals / -(sample_count * (-proposals).log1p()).expm1()).log()
