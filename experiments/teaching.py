"""Teaches a finished run each rule of teaching.rules, by several methods, and prints a JSON line for each.

    python experiments/teaching.py BASE_RUN TRAIN DEV --methods qgkit grpo --set train.max_steps=200

`qgkit` is `qgkit run` on passages alone. The other methods then train for the same CPU time.
"""

import argparse
import json
import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import attrs
import numpy as np
import torch

from qgkit.data.preprocessing import normalize_question
from qgkit.devices import select_dtype
from qgkit.experiment.base_run import inherit_settings
from qgkit.experiment.fitting import build_model, encode_passages, fit_model
from qgkit.experiment.plan import ExperimentPlan, ExperimentPlanner
from qgkit.experiment.run_directory import RunDirectory
from qgkit.experiment.schema import Experiment
from qgkit.options import parse_assignments
from qgkit.rules.ruleset import RuleSet
from qgkit.training.examples import Example, plan_batches
from qgkit.training.loss import SampledTarget, TrainingLoss
from qgkit.training.processes import ProcessGroup
from qgkit.training.sampler import ModelSampler
from qgkit.training.trainer import Trainer

RULES = ("ban", "need_my", "need_website")
METHODS = ("qgkit", "delete", "fit", "grpo")
SAMPLES_PER_PASSAGE, ORACLE_POOL_SIZE = 12, 72
PROCESSES = ProcessGroup.from_environment()
DTYPE = select_dtype(PROCESSES.device) if PROCESSES.device.type == "cuda" else torch.float32
# A GPU's time is not the process's.
read_clock = time.perf_counter if PROCESSES.device.type == "cuda" else time.process_time

type Texts = list[list[str]]  # the samples of each dev passage


def create_plan(arguments: argparse.Namespace, rule: str) -> ExperimentPlan:
    tables: dict[str, Any] = {
        "data": {"train": arguments.train, "valid": arguments.dev, "test": arguments.dev},
        "model": {"init_from_run": arguments.base_run},
        "rules": {
            "files": [str(Path(__file__).with_suffix(".rules"))],
            "weights": {name: float(name == rule) for name in RULES},
        },
        "train": {"epochs": 1},
        "decode": {"max_tokens": 32},
        "seed": arguments.seed,
    }
    tables["data"]["max_valid_passages"] = arguments.passages
    for key, value in parse_assignments(arguments.set).items():
        table, name = key.split(".")
        tables[table][name] = value
    return ExperimentPlanner().create_plan(Experiment.from_table(inherit_settings(tables, Path()), Path()))


def draw_texts(model: Any, plan: ExperimentPlan, sample_count: int) -> Texts:
    examples = encode_passages(plan.splits.valid, plan, model)
    sampler = ModelSampler(model.to(PROCESSES.device), DTYPE, plan.experiment.decode.max_tokens)
    groups = sampler.draw_samples(
        examples, sample_count, [f"fresh {index}" for index in range(len(examples))]
    )
    return [[sample.text for sample in samples] for samples in groups]


def teach_from_passages(model: Any, plan: ExperimentPlan) -> dict[str, Any]:
    parts = {
        part: [attrs.evolve(passage, references=()) for passage in getattr(plan.splits, part)]
        for part in ("train", "valid")
    }
    with TemporaryDirectory() as directory:
        bare_plan = attrs.evolve(plan, splits=attrs.evolve(plan.splits, **parts))
        return fit_model(model, bare_plan, RunDirectory(Path(directory)), PROCESSES)


def iterate_baseline_batches(
    method: str, model: Any, plan: ExperimentPlan, is_satisfied: Callable[[str], bool]
) -> Iterator[Sequence[Example]]:
    examples, batch_size = encode_passages(plan.splits.train, plan, model), plan.experiment.train.batch_size
    rng, sample_count = random.Random(plan.experiment.seed), plan.experiment.rules.adaptive_samples
    sampler = ModelSampler(model, DTYPE, plan.experiment.decode.max_tokens)
    if method == "delete":
        kept = [attrs.evolve(e, targets=[t for t in e.targets if is_satisfied(t.text)]) for e in examples]
        while True:
            yield from plan_batches([example for example in kept if example.targets], batch_size, rng)
    bare_examples = [attrs.evolve(example, targets=[]) for example in examples]
    for epoch in count():
        for step, batch in enumerate(plan_batches(bare_examples, batch_size // 4, rng)):
            seeds = [f"{plan.experiment.seed} {epoch} {step} {index}" for index in range(len(batch))]
            sampled = []
            for example, samples in zip(batch, sampler.draw_samples(batch, sample_count, seeds), strict=True):
                rewards = np.array([is_satisfied(sample.text) for sample in samples], float)
                # With one update for each batch, GRPO's ratio is 1. As in TRL's defaults, it has no KL term.
                weights = (
                    rewards if method == "fit" else (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-4)
                )
                totals: dict[tuple[int, ...], float] = {}
                for sample, weight in zip(samples, weights / sample_count, strict=True):
                    totals[sample.ids] = totals.get(sample.ids, 0.0) + weight
                options = {"rule_index": None, "log_mass_weight": 0, "is_complete": True, "max_tokens": 0}
                targets = [
                    SampledTarget(ids, "", None, 0.0, score_weight=weight, **options)
                    for ids, weight in totals.items()
                    if weight
                ]
                sampled.append(attrs.evolve(example, targets=targets))
            yield sampled


def train_baseline(
    model: Any, plan: ExperimentPlan, batches: Iterator[Sequence[Example]], seconds: float
) -> int:
    """Train for `seconds`, through one whole learning rate schedule. Return the number of steps."""
    trainer = Trainer(
        TrainingLoss(model, RuleSet([], plan.rules.sets), DTYPE), plan.experiment.train, PROCESSES
    )
    batch, start_time, step_count = next(batches), read_clock(), 0
    while (progress := (read_clock() - start_time) / seconds) < 1:
        trainer.run_step(batch, progress).tolist()
        batch, step_count = next(batches), step_count + 1
    return step_count


def score_samples(
    texts: Texts, oracle: Texts, is_satisfied: Callable[[str], bool], training_set: set[str]
) -> dict[str, Any]:
    """Distinct matches are counted among as many samples of each passage as the oracle has."""
    samples = [*group for group in texts]
    paired = {
        normalize_question(t) for group, each in zip(texts, oracle, strict=True) for t in group[: len(each)]
    }
    return {
        "violations": round(fmean(not is_satisfied(text) for text in samples), 4),
        "training_set_matches": round(fmean(normalize_question(text) in training_set for text in samples), 4),
        "distinct_matches": len(paired & training_set),
        "samples": len(samples),
    }


def compare_methods(arguments: argparse.Namespace, rule: str, pool: Texts) -> Iterator[dict[str, Any]]:
    plan, seconds = create_plan(arguments, rule), arguments.seconds
    training_set = {
        normalize_question(each.text) for passage in plan.splits.train for each in passage.references
    }

    def is_satisfied(text: str) -> bool:
        return plan.rules.check(text)[rule]

    oracle = [list(filter(is_satisfied, group))[:SAMPLES_PER_PASSAGE] for group in pool]
    for method, texts in (("none", pool), ("rejection sampling", oracle)):
        yield {"method": method, **score_samples(texts, oracle, is_satisfied, training_set)}
    for method in arguments.methods:
        model = build_model(plan)
        if method == "qgkit":
            start_times = read_clock(), time.perf_counter()
            summary = teach_from_passages(model, plan)
            clock_ratio = (read_clock() - start_times[0]) / (time.perf_counter() - start_times[1])
            seconds = summary["seconds"] * clock_ratio
            details = {
                "logged_violations": round(1 - summary["satisfaction"]["after"][rule]["satisfaction"], 4)
            }
        else:
            batches = iterate_baseline_batches(method, model, plan, is_satisfied)
            details = {"steps": train_baseline(model, plan, batches, seconds)}
        scores = score_samples(
            draw_texts(model, plan, SAMPLES_PER_PASSAGE), oracle, is_satisfied, training_set
        )
        yield {"method": method, **scores, "seconds": round(seconds, 1), **details}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("base_run", "train", "dev"):
        parser.add_argument(name)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=RULES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--passages", type=int, default=200, help="how many dev passages to sample for")
    parser.add_argument(
        "--seconds", type=float, default=30, help="the training time, unless qgkit runs first"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="TABLE.KEY=VALUE")
    return parser.parse_args()


if __name__ == "__main__":
    logging.disable(logging.INFO)
    arguments = parse_arguments()
    base_plan = create_plan(arguments, RULES[0])
    base_samples = draw_texts(build_model(base_plan), base_plan, ORACLE_POOL_SIZE)
    for rule_name in arguments.rules:
        for result in compare_methods(arguments, rule_name, base_samples):
            print(json.dumps({"rule": rule_name, **result}), flush=True)
