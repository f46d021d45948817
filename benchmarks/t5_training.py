"""T5-small training. On a CPU, qgkit has the three constraints. The peer never has a rule."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.harness import (
    WITH_RULES,
    Comparison,
    create_plan,
    get_data_table,
    run_in_subprocess,
)
from benchmarks.seq2seq_trainer import measure_peer_training
from benchmarks.training_steps import measure_qgkit_steps
from qgkit.devices import get_default_device, select_dtype
from qgkit.experiment.fitting import build_model, fit_model
from qgkit.experiment.run_directory import RunDirectory
from qgkit.training.processes import ProcessGroup

PEER = "Seq2SeqTrainer"
T5_WITH_RULES = {"model": {"name": "t5"}, **WITH_RULES}


def run_suite(device: str) -> Iterator[Comparison]:
    policyqa, squad = get_data_table("policyqa"), get_data_table("squad")
    measure_peer = partial(run_in_subprocess, measure_peer_training, tuned_allocator=False)
    measure_qgkit = partial(run_in_subprocess, measure_qgkit_steps)
    work = "T5-small, 1,000 PolicyQA questions"
    if device == "cuda":
        peer_cost, _ = measure_peer(policyqa, 30)
        yield work, PEER, run_in_subprocess(_measure_epoch, policyqa)[0], peer_cost
        yield (
            "The same with three soft rules",
            PEER,
            measure_qgkit(policyqa, 20, T5_WITH_RULES)[0],
            peer_cost,
        )
        return

    yield work, PEER, measure_qgkit(policyqa, 6, T5_WITH_RULES)[0], measure_peer(policyqa, 3)[0]
    if select_dtype(get_default_device()) != torch.float32:
        qgkit_cost, _ = measure_qgkit(policyqa, 6, T5_WITH_RULES | {"train": {"precision": "fp32"}})
        yield "The same in fp32", PEER, qgkit_cost, measure_peer(policyqa, 3, "fp32")[0]
    if Path(squad["train"]["passages"]).exists():
        costs = measure_qgkit(squad, 3, T5_WITH_RULES)[0], measure_peer(squad, 3)[0]
        yield "T5-small, 1,000 SQuAD questions", PEER, *costs


def _measure_epoch(data: dict[str, Any]) -> float:
    """Return the seconds for 1,000 questions over a first epoch, with its warm-up and graph captures."""
    plan = create_plan(data, "t5", train={"epochs": 1})
    with TemporaryDirectory() as directory:
        summary = fit_model(
            build_model(plan), plan, RunDirectory(Path(directory)), ProcessGroup.from_environment()
        )
    return 1000 / summary["questions_per_second"]
