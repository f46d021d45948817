"""The peer for T5 training: `Seq2SeqTrainer`, grouped by length, with fused AdamW, in our precision."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

import transformers

from benchmarks.harness import BATCH_SIZE, create_plan
from benchmarks.training_steps import create_peer_arguments, measure_peer_steps, select_peer_rows
from qgkit.data.passages import Passage

CHECKPOINT = "google-t5/t5-small"


def tokenize_rows(passages: Sequence[Passage]) -> list[dict[str, list[int]]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHECKPOINT)
    return [
        dict(
            tokenizer(
                f"generate question: {p.text}", text_target=reference.text, truncation=True, max_length=512
            )
        )
        for p in passages
        for reference in p.references
    ]


def create_peer_trainer(rows: list[Any], directory: str, precision: str = "auto", **arguments: Any) -> Any:
    settings = transformers.Seq2SeqTrainingArguments(
        directory, **create_peer_arguments(BATCH_SIZE, precision), **arguments
    )
    trainer = transformers.Seq2SeqTrainer(
        transformers.AutoModelForSeq2SeqLM.from_pretrained(CHECKPOINT, use_cache=False),
        settings,
        transformers.DataCollatorForSeq2Seq(transformers.AutoTokenizer.from_pretrained(CHECKPOINT)),
        rows,
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def measure_peer_training(data: dict[str, Any], step_count: int, precision: str = "auto") -> float:
    """Return the seconds for 1,000 questions."""
    rows = tokenize_rows(create_plan(data, "t5").splits.train)
    rows = select_peer_rows(rows, [len(row["input_ids"]) for row in rows], BATCH_SIZE, step_count)
    with TemporaryDirectory() as directory:
        trainer = create_peer_trainer(rows, directory, precision, train_sampling_strategy="sequential")
        return measure_peer_steps(trainer, step_count)
