"""Times training steps of qgkit and of a `Trainer`, as the median of three passes over typical batches."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks.harness import (
    create_trainer_and_batches,
    get_synchronized_time,
    measure_seconds,
    select_typical_batches,
)
from qgkit.cli.allocator import keep_freed_memory
from qgkit.devices import get_default_device, select_dtype
from qgkit.experiment.plan import ExperimentPlanner
from qgkit.experiment.schema import Experiment

REPEAT_COUNT = 3


class StepTimer(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(get_synchronized_time())


def measure_qgkit_steps(data: dict[str, Any], step_count: int, tables: dict[str, Any]) -> float:
    """Return the seconds for 1,000 questions."""
    plan = ExperimentPlanner().create_plan(Experiment.from_table({"data": data, **tables}, Path()))
    trainer, (largest, _, *batches) = create_trainer_and_batches(plan, step_count)
    trainer.run_step(largest, 0.5)
    seconds = median(
        sum(measure_seconds(partial(trainer.run_step, batch, 0.5)) for batch in batches)
        for _ in range(REPEAT_COUNT)
    )
    return 1000 * seconds / sum(len(example.targets) for batch in batches for example in batch)


def create_peer_arguments(batch_size: int, precision: str = "auto") -> dict[str, Any]:
    transformers.logging.disable_progress_bar()
    torch.backends.cuda.enable_cudnn_sdp(False)  # its faster setting, since shapes vary
    return {
        "per_device_train_batch_size": batch_size,
        "num_train_epochs": 1,
        "optim": "adamw_torch_fused",
        "bf16": select_dtype(get_default_device(), precision) == torch.bfloat16,
        "use_cpu": not torch.cuda.is_available(),
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def select_peer_rows[T](rows: Sequence[T], lengths: list[int], batch_size: int, step_count: int) -> list[T]:
    """Return the rows of a warm-up batch and of each pass, from the batches of the peer's own sampler."""
    order = get_length_grouped_indices(lengths, batch_size, generator=torch.manual_seed(0))
    batches = [order[start:end] for start, end in pairwise(range(0, len(order), batch_size))]
    largest, _, *typical = select_typical_batches(
        batches, lambda batch: max(lengths[index] for index in batch), step_count
    )
    return [rows[index] for batch in (largest, *typical * REPEAT_COUNT) for index in batch]


def measure_peer_steps(trainer: Any, step_count: int) -> float:
    """Return the seconds for 1,000 questions, for a trainer that reads `select_peer_rows` in order."""
    keep_freed_memory()  # its fastest setting: our allocator, with oneDNN's default kernel cache
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(timer := StepTimer())
    trainer.train()
    seconds = median(end - start for start, end in pairwise(timer.times[::step_count]))
    return 1000 * seconds / (step_count * trainer.args.per_device_train_batch_size)
