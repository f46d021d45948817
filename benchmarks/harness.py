"""What the suites share: the data, a clock, fresh processes, and qgkit's side of a training benchmark."""

import os
import random
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from qgkit.cli.allocator import configure_training_memory
from qgkit.devices import select_dtype
from qgkit.experiment.fitting import build_model, encode_passages
from qgkit.experiment.plan import ExperimentPlan, ExperimentPlanner
from qgkit.experiment.schema import Experiment
from qgkit.training.examples import Example, plan_batches
from qgkit.training.loss import TrainingLoss
from qgkit.training.processes import ProcessGroup
from qgkit.training.trainer import Trainer

Comparison = tuple[str, str, float, float]  # the work, the peer, our cost and the peer's

BATCH_SIZE = 32
WITH_RULES = {"rules": {"files": ["dissertation.rules"]}}


def get_data_table(name: str) -> dict[str, Any]:
    if name == "policyqa" and "QGKIT_BENCHMARK_DATA" not in os.environ:
        return {"name": name}
    directory = Path(os.environ.get("QGKIT_BENCHMARK_DATA", "."), name)
    if name == "squad":
        return {
            "train": {"passages": str(directory / "src-dev.txt"), "questions": str(directory / "tgt-dev.txt")}
        }
    files = {"train": "train-rebuilt.json", "valid": "dev.json", "test": "test.json"}
    return {part: str(directory / file) for part, file in files.items()}


def create_plan(data: dict[str, Any], model: str, **tables: Any) -> ExperimentPlan:
    return ExperimentPlanner().create_plan(
        Experiment.from_table({"data": data, "model": {"name": model}, **tables}, Path())
    )


def get_synchronized_time() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Return the shortest time of `repeats`."""
    times = []
    for _ in range(repeats):
        started = get_synchronized_time()
        work()
        times.append(get_synchronized_time() - started)
    return min(times)


def run_in_subprocess[T](
    work: Callable[..., T], *arguments: Any, tuned_allocator: bool = True
) -> tuple[T, float]:
    """Return the result from a fresh process, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_run_with_peak_memory, work, arguments, tuned_allocator).result()


def _run_with_peak_memory[T](
    work: Callable[..., T], arguments: tuple[Any, ...], tuned_allocator: bool
) -> tuple[T, float]:
    if tuned_allocator:
        configure_training_memory()
    result = work(*arguments)
    if torch.cuda.is_available():
        return result, torch.cuda.max_memory_allocated() / 1e9
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def select_typical_batches[T](batches: Sequence[T], cost: Callable[[T], int], count: int) -> list[T]:
    """Return `count` batches, spread evenly in order of cost, after two expensive ones for warm-up."""
    ordered = sorted(batches, key=cost)
    chosen = [ordered[int((index + 0.5) * len(ordered) / count)] for index in range(count)]
    return [chosen[-1], chosen[-2], *random.Random(0).sample(chosen, count)]


def create_trainer_and_batches(plan: ExperimentPlan, count: int) -> tuple[Trainer, list[list[Example]]]:
    model = build_model(plan)
    processes = ProcessGroup.from_environment()
    options = plan.experiment.train
    trainer = Trainer(
        TrainingLoss(model, plan.rules, select_dtype(processes.device, options.precision)),
        options,
        processes,
    )
    batches = plan_batches(encode_passages(plan.splits.train, plan, model), BATCH_SIZE, random.Random(0))
    trainer.reserve_shapes(batches)
    return trainer, select_typical_batches(batches, _count_tokens, count)


def _count_tokens(batch: list[Example]) -> int:
    return sum(
        len(example.source.ids) + sum(len(target.ids) for target in example.targets) for example in batch
    )


def measure_training(data: dict[str, Any], model: str, steps: int, tables: dict[str, Any]) -> float:
    """Return the seconds for 1,000 questions."""
    trainer, batches = create_trainer_and_batches(create_plan(data, model, **tables), steps)
    times = [measure_seconds(lambda batch=batch: trainer.run_step(batch, 0.5)) for batch in batches]
    return 1000 * sum(times[2:]) / sum(len(example.targets) for batch in batches[2:] for example in batch)
