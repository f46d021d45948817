"""How long T5-small takes, on 300 passages, to reach the validation loss of the peer's first epoch."""

import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w
import torch

import qgkit
from benchmarks.harness import (
    BATCH_SIZE,
    Comparison,
    create_plan,
    get_data_table,
    measure_seconds,
    run_in_subprocess,
)
from benchmarks.seq2seq_trainer import create_peer_trainer, tokenize_rows
from qgkit.data.passages import Passage, Reference

LEARNING_RATE = 1e-3
SIZES = {"max_train_passages": 300, "max_valid_passages": 60, "max_test_passages": 2}


def run_suite(device: str) -> Iterator[Comparison]:
    data = get_data_table("policyqa") | SIZES
    (peer_seconds, goal), _ = run_in_subprocess(_measure_peer, data)
    for epochs in (1, 2, 3):
        (qgkit_seconds, loss), _ = run_in_subprocess(_measure_qgkit, data, epochs)
        if loss <= goal:
            break
    work = f"T5-small on 300 passages to validation loss {goal:.3f} (ours: {loss:.3f} in {epochs} epoch(s))"
    yield work, "Seq2SeqTrainer", qgkit_seconds, peer_seconds


def _measure_qgkit(data: dict[str, Any], epochs: int) -> tuple[float, float]:
    table = {
        "data": data,
        "model": {"name": "t5"},
        "train": {"epochs": epochs, "learning_rate": LEARNING_RATE},
    }
    with TemporaryDirectory() as directory:
        Path(directory, "t5.toml").write_text(tomli_w.dumps(table))
        training = qgkit.run(Path(directory, "t5.toml"), Path(directory, "run")).training
    return training["seconds"], math.log(training["best_valid_perplexity"])


def _measure_peer(data: dict[str, Any]) -> tuple[float, float]:
    plan = create_plan(data, "t5")
    fix = plan.source_builder.preprocessor.preprocess_question
    train, valid = (
        tokenize_rows(
            [Passage(p.text, tuple(Reference(fix(r.text)) for r in p.references)) for p in passages]
        )
        for passages in (plan.splits.train, plan.splits.valid)
    )
    with TemporaryDirectory() as directory:
        trainer = create_peer_trainer(
            train,
            directory,
            train_sampling_strategy="group_by_length",
            learning_rate=LEARNING_RATE,
            warmup_steps=0.05,
        )
        spent = measure_seconds(trainer.train)
    # The mean over tokens, as ours is; the trainer's own is a mean over batches.
    total = tokens = 0.0
    for start in range(0, len(valid), BATCH_SIZE):
        batch = trainer.data_collator(valid[start : start + BATCH_SIZE]).to(trainer.model.device)
        count = (batch["labels"] >= 0).sum().item()
        with torch.no_grad():
            total, tokens = total + count * trainer.model.eval()(**batch).loss.item(), tokens + count
    return spent, total / tokens
