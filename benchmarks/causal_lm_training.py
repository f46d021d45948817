"""SmolLM2-135M with LoRA on PolicyQA, beside TRL's `SFTTrainer` with the same adapter and prompt."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoTokenizer
lazy import peft
lazy import pyarrow
lazy import trl
lazy from datasets import Dataset

from benchmarks.harness import BATCH_SIZE, Comparison, create_plan, get_data_table, run_in_subprocess
from benchmarks.training_steps import (
    create_peer_arguments,
    measure_peer_steps,
    measure_qgkit_steps,
    select_peer_rows,
)
from qgkit.devices import get_default_device, select_dtype
from qgkit_plugins.models.options import CausalLmOptions

LORA_RANK = 8
# A CPU is no faster on larger micro-batches, whose activations would take over 10 GB.
_CPU_MICRO_BATCH_SIZE = 4


def run_suite(device: str) -> Iterator[Comparison]:
    data, step_count = get_data_table("policyqa"), 40 if device == "cuda" else 3
    tables = {"model": {"name": "causal-lm", "lora_rank": LORA_RANK}}
    yield (
        "SmolLM2-135M with LoRA, 1,000 PolicyQA questions",
        "SFTTrainer",
        run_in_subprocess(measure_qgkit_steps, data, step_count, tables)[0],
        run_in_subprocess(measure_sft_trainer, data, step_count, tuned_allocator=False)[0],
    )


def measure_sft_trainer(data: dict[str, Any], step_count: int) -> float:
    """Return the seconds for 1,000 questions: grouped by length, and with no gradient checkpointing."""
    options = CausalLmOptions()
    tokenizer = AutoTokenizer.from_pretrained(options.checkpoint)
    pairs = [
        (options.prefix + passage.text, reference.text)
        for passage in create_plan(data, "causal-lm").splits.train
        for reference in passage.references
    ]
    batch_size = BATCH_SIZE if torch.cuda.is_available() else _CPU_MICRO_BATCH_SIZE
    pairs = select_peer_rows(pairs, [len(prompt) for prompt, _ in pairs], batch_size, step_count)
    # Tokenized here, and given a fingerprint, because `datasets` cannot hash a table on Python 3.15.
    table = pyarrow.Table.from_pylist([_tokenize_pair(tokenizer, *pair) for pair in pairs])
    dataset = Dataset(table, fingerprint="benchmark")
    with TemporaryDirectory() as directory:
        arguments = trl.SFTConfig(
            directory,
            gradient_checkpointing=False,
            dataset_kwargs={"skip_prepare_dataset": True},
            remove_unused_columns=False,
            model_init_kwargs={"dtype": select_dtype(get_default_device())},
            train_sampling_strategy="sequential",
            **create_peer_arguments(batch_size),
        )
        adapter = peft.LoraConfig(r=LORA_RANK, lora_alpha=32, target_modules="all-linear")
        trainer = trl.SFTTrainer(options.checkpoint, arguments, train_dataset=dataset, peft_config=adapter)
        return measure_peer_steps(trainer, step_count)


def _tokenize_pair(tokenizer: Any, prompt: str, question: str) -> dict[str, list[int]]:
    messages = [{"role": "user", "content": prompt}]
    prompt_ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    question_ids = tokenizer.encode(question + tokenizer.eos_token)
    return {"input_ids": prompt_ids + question_ids, "labels": [-100] * len(prompt_ids) + question_ids}
