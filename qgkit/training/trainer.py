"""One optimizer step and one validation pass, on any number of processes."""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import attrs
import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from qgkit.api.batch import BatchShape
from qgkit.cuda_graphs import GraphRunner, iterate_leaves
from qgkit.memory import is_out_of_memory
from qgkit.training.buckets import ShapeBuckets
from qgkit.training.examples import Example, plan_batches
from qgkit.training.loss import SampledTarget, TrainingBatch, TrainingLoss
from qgkit.training.options import TrainOptions
from qgkit.training.processes import ProcessGroup

log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, loss: TrainingLoss, options: TrainOptions, processes: ProcessGroup) -> None:
        self.loss, self.options, self.processes = loss.to(processes.device), options, processes
        processes.broadcast_weights(loss)
        self._parameters = [parameter for parameter in loss.parameters() if parameter.requires_grad]
        optimizer_class = torch.optim.AdamW if options.optimizer == "adamw" else torch.optim.SGD
        self.optimizer = optimizer_class(
            self._parameters, lr=options.learning_rate, weight_decay=options.weight_decay, fused=True
        )
        self._micro_batch_count = options.gradient_accumulation
        # By whether a batch has samples, so that their larger shapes do not pad the other batches.
        self._buckets: defaultdict[bool, ShapeBuckets] = defaultdict(ShapeBuckets)
        # Gradient checkpointing reads the generator's state.
        is_capturable = loss.model.supports_static_shapes and not options.gradient_checkpointing
        self.graph_runner = GraphRunner() if is_capturable and processes.device.type == "cuda" else None

    def reserve_shapes(self, batches: Iterable[Sequence[Example]]) -> None:
        """Size the buckets for `batches` in advance, so that none is captured twice."""
        for batch in batches if self.graph_runner else ():
            for micro_batch in self._split_batch(self._select_local_examples(batch)):
                self._reserve_shape(micro_batch)

    def run_step(self, batch: Sequence[Example], progress: float) -> Tensor:
        """Train on `batch`, at `progress` (between 0 and 1) through the schedule. Return the local totals."""
        totals = self.compute_gradients(batch)
        factor = 1.0 if _has_references(batch) else self.options.teaching_rate_factor
        self.update_weights(self.options.learning_rate * factor * self._compute_schedule_factor(progress))
        return totals

    def compute_gradients(self, batch: Sequence[Example]) -> Tensor:
        """Leave the whole batch's gradient in every process, however unevenly its passages divide."""
        totals = self._accumulate_totals(batch, self._backpropagate, is_training=True)
        self.processes.sum_gradients(self._parameters)
        return totals

    def update_weights(self, learning_rate: float) -> None:
        if max_norm := self.options.max_gradient_norm:
            norm = get_total_norm([each.grad for each in self._parameters if each.grad is not None])
            # A fused optimizer divides by this as it reads the gradients, which saves a pass over them.
            self.optimizer.grad_scale = (norm / max_norm).clamp_min(1)  # type: ignore[union-attr]
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        # A graph accumulates into the gradient buffers that it was captured with.
        self.optimizer.zero_grad(set_to_none=not self.graph_runner)

    def plan_validation_batches(self, examples: Sequence[Example]) -> list[list[Example]]:
        return plan_batches(
            [each for each in examples if each.targets], self.options.batch_size, random.Random(0)
        )

    @torch.no_grad()
    def validate(self, batches: Sequence[Sequence[Example]]) -> dict[str, float]:
        totals = [
            self._accumulate_totals(batch, self._evaluate_batch, is_training=False) for batch in batches
        ]
        return self.reduce_totals(totals)

    def reduce_totals(self, totals: list[Tensor]) -> dict[str, float]:
        """Sum `totals` over steps and processes. This waits for the device."""
        self.processes.sum_in_place([summed := torch.stack(totals).sum(0)])
        return dict(zip(self.loss.total_names, summed.tolist(), strict=True))

    def _accumulate_totals(
        self, batch: Sequence[Example], function: Callable[[TrainingBatch], Tensor], is_training: bool
    ) -> Tensor:
        """Sum `function` over this process's micro-batches. If memory runs out, repeat with smaller ones."""
        self._set_mode(batch, is_training)
        local_examples = self._select_local_examples(batch)
        while True:
            totals = torch.zeros(len(self.loss.total_names), device=self.processes.device)
            try:
                for micro_batch in self._split_batch(local_examples):
                    if self.graph_runner:
                        inputs = self.loss.collate_batch(micro_batch, batch, self._reserve_shape(micro_batch))
                        key = is_training, *(getattr(leaf, "shape", leaf) for leaf in iterate_leaves(inputs))
                        totals += self.graph_runner.run(function, inputs, key)
                    else:
                        totals += function(self.loss.collate_batch(micro_batch, batch))
                return totals
            except Exception as error:
                can_split = self._micro_batch_count < sum(len(each.targets) for each in local_examples)
                if not (is_out_of_memory(error) and (self.graph_runner or can_split)):
                    raise
            # Graphs hold padded batches and a memory pool, so they are released before anything is split.
            self._micro_batch_count *= 1 if self.graph_runner else 2
            self.graph_runner = None
            self.optimizer.zero_grad()
            log.info("Out of memory; retrying eagerly in %d micro-batch(es).", self._micro_batch_count)

    def _set_mode(self, batch: Sequence[Example], is_training: bool) -> None:
        """Samples alone are scored as they were drawn, without dropout, unless checkpointing prevents it."""
        model_mode = is_training and (_has_references(batch) or self.options.gradient_checkpointing)
        self.loss.training = is_training
        if not (model_mode and self.loss.model.training):
            self.loss.model.train(model_mode)
        if is_training and not model_mode:
            for module in self.loss.modules():
                if isinstance(module, torch.nn.RNNBase):
                    module.train()  # cuDNN differentiates a recurrent layer only in this mode

    def _select_local_examples(self, batch: Sequence[Example]) -> list[Example]:
        return [example for example in self.processes.get_local_shard(batch) if example.targets]

    def _reserve_shape(self, examples: Sequence[Example]) -> BatchShape:
        has_samples = any(isinstance(example.targets[-1], SampledTarget) for example in examples)
        return self._buckets[has_samples].reserve_shape(self.loss.measure_shape(examples))

    def _backpropagate(self, inputs: TrainingBatch) -> Tensor:
        loss, totals = self.loss.compute_loss(inputs)
        loss.backward()
        return totals

    def _evaluate_batch(self, inputs: TrainingBatch) -> Tensor:
        return self.loss.compute_loss(inputs)[1]

    def _split_batch(self, examples: Sequence[Example]) -> list[Sequence[Example]]:
        """Split by passage, and then by question if there are fewer passages than micro-batches."""
        count = self._micro_batch_count
        if 0 < len(examples) < count:
            stride = count // len(examples)
            return [
                [attrs.evolve(example, targets=example.targets[offset::stride])]
                for example in examples
                for offset in range(min(stride, len(example.targets)))
            ]
        return [examples[offset::count] for offset in range(min(count, len(examples)))]

    def _compute_schedule_factor(self, progress: float) -> float:
        warmup = self.options.warmup
        if self.options.schedule == "constant":
            return 1.0
        return progress / warmup if progress < warmup else (1 - progress) / (1 - warmup)


def _has_references(batch: Sequence[Example]) -> bool:
    return any(each.targets and not isinstance(each.targets[0], SampledTarget) for each in batch)
