"""The time to teach a requirement from passages alone, until at most 5% of fresh samples violate it.

Both sides start from one small Llama, trained here on PolicyQA, and get the best of the same settings.
Time spent on the fresh samples does not count.
"""

import logging
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from copy import deepcopy
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs
import pyarrow
import torch
from datasets import Dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

import qgkit
from benchmarks.harness import Comparison, create_plan, get_data_table
from qgkit.experiment.fitting import build_model, encode_passages, fit_model
from qgkit.experiment.plan import ExperimentPlanner
from qgkit.experiment.run_directory import RunDirectory
from qgkit.experiment.schema import Experiment
from qgkit.rules.ruleset import RuleSet
from qgkit.training.examples import Example
from qgkit.training.loss import TrainingLoss
from qgkit.training.options import TrainOptions
from qgkit.training.processes import ProcessGroup
from qgkit.training.sampler import ModelSampler
from qgkit.training.satisfaction import SatisfactionMeter
from qgkit.training.teaching import RuleTeacher
from qgkit.training.trainer import Trainer

RULE = 'rule need: question has "website"'
LEARNING_RATES, SEEDS = (1e-3, 3e-3), (0, 1, 2)
PASSAGES_PER_STEP, SAMPLE_COUNT, MAX_TOKENS, MAX_STEPS = 4, 16, 32, 40
PROCESSES = ProcessGroup(torch.device("cpu"))

logger = logging.getLogger(__name__)


@attrs.define
class Stopwatch(TrainerCallback):
    """Counts CPU time between checks of the violation rate."""

    measure_violations: Callable[[int], float]
    seconds: float = 0.0
    has_converged: bool = False
    _start_time: float = 0.0

    def start_timing(self) -> None:
        self._start_time = time.process_time()

    def check_convergence(self) -> bool:
        self.seconds += time.process_time() - self._start_time
        self.has_converged = self.measure_violations(64) <= 0.1 and self.measure_violations(512) <= 0.05
        self.start_timing()
        return self.has_converged

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.start_timing()

    def on_step_end(self, _arguments: Any, _state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop |= self.check_convergence()


def run_suite(_device: str) -> Iterator[Comparison]:
    with TemporaryDirectory() as directory:
        model, examples, rules = _train_initial_model(Path(directory))

    def measure_seconds(teach: Callable[..., None], learning_rate: float, seed: int) -> float:
        student = deepcopy(model)
        meter = SatisfactionMeter(ModelSampler(student, torch.float32, MAX_TOKENS), PROCESSES)
        stopwatch = Stopwatch(
            lambda count: 1 - meter.measure_satisfaction(rules, examples, count, "")["need"]["satisfaction"]
        )
        teach(student, random.Random(seed).sample(examples, len(examples)), rules, learning_rate, stopwatch)
        logger.warning("%s at %g, seed %d: %s", teach.__name__, learning_rate, seed, stopwatch)
        return stopwatch.seconds if stopwatch.has_converged else math.inf

    medians = []
    for teach in (_teach_with_qgkit, _teach_with_grpo):
        times = {key: measure_seconds(teach, *key) for key in product(LEARNING_RATES, SEEDS)}
        medians.append(min(sorted(times[rate, seed] for seed in SEEDS)[1] for rate in LEARNING_RATES))
    yield "Teaching a requirement until 5% of samples violate it", "GRPOTrainer", *medians


def _train_initial_model(directory: Path) -> tuple[Any, list[Example], RuleSet]:
    data = get_data_table("policyqa")
    passages = create_plan(data, "constant").splits.train
    texts = [text for each in passages for text in (each.text, *(item.text for item in each.references))]
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2").train_new_from_iterator(texts, 2048)
    tokenizer.pad_token = tokenizer.eos_token
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    token_ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes, **token_ids)).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    options = {"name": "causal-lm", "checkpoint": str(directory), "prefix": "", "max_source_tokens": 64}
    train = {"epochs": 1, "learning_rate": 3e-3, "precision": "fp32"}
    tables = {"data": data | {"max_valid_passages": 20}, "model": options, "train": train}
    plan = ExperimentPlanner().create_plan(Experiment.from_table(tables, Path()))
    fit_model(model := build_model(plan), plan, RunDirectory(directory), PROCESSES)
    examples = [attrs.evolve(each, targets=[]) for each in encode_passages(passages, plan, model)]
    return model, examples, RuleSet.parse(RULE, plan.rules.sets.tagger)


def _teach_with_qgkit(
    model: Any, examples: Sequence[Example], rules: RuleSet, learning_rate: float, stopwatch: Stopwatch
) -> None:
    stopwatch.start_timing()
    loss = TrainingLoss(model, rules, torch.float32)
    trainer = Trainer(loss, TrainOptions(learning_rate=learning_rate, schedule="constant"), PROCESSES)
    teacher = RuleTeacher(
        loss, ModelSampler(model, torch.float32, MAX_TOKENS), PROCESSES, False, 0, SAMPLE_COUNT
    )
    for step in range(MAX_STEPS):
        batch = examples[step * PASSAGES_PER_STEP : (step + 1) * PASSAGES_PER_STEP]
        trainer.run_step(teacher.add_samples(batch, {}, str(step)), 0.5)
        if stopwatch.check_convergence():
            break


def _teach_with_grpo(
    model: Any, examples: Sequence[Example], rules: RuleSet, learning_rate: float, stopwatch: Stopwatch
) -> None:
    rows = [{"prompt": model.tokenizer.decode(example.source.ids)} for example in examples]
    with TemporaryDirectory() as directory, redirect_stdout(None):
        config = GRPOConfig(
            directory,
            max_steps=MAX_STEPS,
            learning_rate=learning_rate,
            lr_scheduler_type="constant",
            per_device_train_batch_size=PASSAGES_PER_STEP * SAMPLE_COUNT,
            num_generations=SAMPLE_COUNT,
            max_completion_length=MAX_TOKENS,
            shuffle_dataset=False,
            activation_checkpointing=False,
            bf16=False,
            use_cpu=True,
            save_strategy="no",
            disable_tqdm=True,
        )
        dataset = Dataset(pyarrow.Table.from_pylist(rows), fingerprint="passages")
        reward_function = qgkit.Rules(rules).create_reward_function()
        GRPOTrainer(
            model.network,
            reward_function,
            config,
            dataset,
            processing_class=model.tokenizer,
            callbacks=[stopwatch],
        ).train()
