"""The training loop, for every model, on one process or many."""

import logging
import math
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from qgkit.errors import QgkitError
from qgkit.progress import show_progress
from qgkit.training.checkpoints import CheckpointManager, TrainerState
from qgkit.training.examples import Example, count_batches, plan_batches
from qgkit.training.satisfaction import SatisfactionMeter, SatisfactionRates, format_rate
from qgkit.training.teaching import RuleTeacher
from qgkit.training.trainer import Trainer

log = logging.getLogger(__name__)

# Reading the loss waits for the device, so it is not done at every step.
_STEPS_PER_CHECK = 20
# In nats for each token. A model that is learning stays far below it.
_DIVERGENCE_THRESHOLD = 100
# A passage with no references counts as this many questions in `batch_size`.
_QUESTIONS_PER_BARE_PASSAGE = 4
# Measuring satisfaction draws one sample for this many questions of training, within these bounds.
_QUESTIONS_PER_SAMPLE = 8
_EPOCH_SAMPLES, _FINAL_SAMPLES = (64, 1024), (256, 2048)


def train_model(
    trainer: Trainer,
    teacher: RuleTeacher,
    train_examples: Sequence[Example],
    valid_examples: Sequence[Example],
    seed: int,
    checkpoint_directory: Path,
    trackers: Sequence[Any] = (),
) -> TrainerState:
    """Train, resuming from `checkpoint_directory` if possible, and restore the best epoch's weights."""
    options, processes = trainer.options, trainer.processes
    checkpoints = CheckpointManager(checkpoint_directory, trainer.loss.model, trainer.optimizer, processes)
    state = checkpoints.load_latest()
    batch_size, max_steps = options.batch_size, options.max_steps or sys.maxsize
    if not teacher.has_references:
        batch_size = math.ceil(batch_size / _QUESTIONS_PER_BARE_PASSAGE)
    if not (step_count := min(options.epochs * count_batches(train_examples, batch_size), max_steps)):
        return state
    trainer.reserve_shapes(valid_batches := trainer.plan_validation_batches(valid_examples))
    state.keeps_last_epoch = not (teacher.has_references and valid_batches)

    def measure_satisfaction(is_final: bool) -> SatisfactionRates:
        steps = step_count if is_final else min(step_count, count_batches(train_examples, batch_size))
        questions = steps * batch_size * (1 if teacher.has_references else 4 * teacher.sample_count)
        low, high = _FINAL_SAMPLES if is_final else _EPOCH_SAMPLES
        count = min(max(questions // _QUESTIONS_PER_SAMPLE, low), high)
        return SatisfactionMeter(teacher.sampler, processes).measure_satisfaction(
            trainer.loss.rules, valid_examples or train_examples, count, str(seed)
        )

    if not state.step:
        state.satisfaction["before"] = measure_satisfaction(is_final=not teacher.has_references)
        # References teach most rules, so early samples would be wasted.
        state.next_probe_step = math.ceil(step_count / 10) * teacher.has_references
    with show_progress("Training", step_count, state.step, processes.is_main_process) as advance:
        for epoch in range(options.epochs):
            if state.epochs_since_best >= (options.patience or math.inf):
                break
            # Completed epochs are planned too, so that a resumed run pads to the same shapes.
            batches = plan_batches(train_examples, batch_size, random.Random(f"{seed} {epoch}"))
            trainer.reserve_shapes(batches)
            if epoch < state.epoch:
                continue
            if not (batches := batches[: max_steps - state.step + state.batch]):
                break
            while interval := batches[state.batch : state.batch + _STEPS_PER_CHECK]:
                start_time, totals = time.perf_counter(), []
                teacher.update_violation_rates(state, interval, f"{seed} probe {state.step}")
                for step, batch in enumerate(interval, state.step):
                    # Seeding each step makes a resumed run equal to an uninterrupted one.
                    torch.manual_seed(
                        random.Random(f"{seed} {step} {processes.process_index}").getrandbits(63)
                    )
                    examples = teacher.add_samples(batch, state.violation_rates, f"{seed} samples {step}")
                    totals.append(trainer.run_step(examples, (step + 1) / (step_count + 1)))
                    advance()
                summed = _check_divergence(trainer.reduce_totals(totals), trainer)
                state.record_steps(len(interval), summed, time.perf_counter() - start_time)
                checkpoints.save_latest(state, min_interval=60 * options.checkpoint_minutes)

            validation = _check_divergence(trainer.validate(valid_batches), trainer) if valid_batches else {}
            is_last = epoch + 1 == options.epochs or state.step == max_steps
            rates = measure_satisfaction(is_last)
            state.record_epoch(record := _summarize_epoch(state, validation, rates, teacher.has_references))
            if state.best is record:
                checkpoints.save_best(state.epoch)
                state.satisfaction |= {"after": rates} if is_last else {}
            checkpoints.save_latest(state)
            _log_epoch(record, options.epochs, trackers)

    processes.synchronize_processes()
    checkpoints.restore_best(state.best["epoch"])
    if "after" not in state.satisfaction:
        state.satisfaction["after"] = measure_satisfaction(is_final=True)
    return state


def _check_divergence(totals: dict[str, float], trainer: Trainer) -> dict[str, float]:
    if not totals["cross_entropy"] <= _DIVERGENCE_THRESHOLD * totals["tokens"]:
        raise QgkitError(
            "The loss has diverged, so training has stopped; the last checkpoint is unchanged. Lower "
            f"train.learning_rate (now {trainer.options.learning_rate:g}), or the rules' weights."
        )
    return totals


def _summarize_epoch(
    state: TrainerState, validation: dict[str, float], rates: SatisfactionRates, has_references: bool
) -> dict[str, Any]:
    totals, rules = state.totals, {name: dict(rate) for name, rate in rates.items()}
    for name, rule in rules.items():
        if has_references and f"loss/{name}" in totals:
            rule["loss"] = totals[f"loss/{name}"] / totals["questions"]
    perplexity = math.exp(validation["cross_entropy"] / validation["tokens"]) if validation else None
    return {
        "epoch": state.epoch + 1,
        "train_loss": totals["cross_entropy"] / (totals["tokens"] or 1),
        "valid_perplexity": perplexity,
        "rules": rules,
    }


def _log_epoch(record: dict[str, Any], epoch_count: int, trackers: Sequence[Any]) -> None:
    rules, perplexity = record["rules"], record["valid_perplexity"]
    log.info(
        "Epoch %d of %d: loss %.3f%s%s",
        record["epoch"],
        epoch_count,
        record["train_loss"],
        "" if perplexity is None else f", validation perplexity {perplexity:.3f}",
        "".join(f"; {name} {format_rate(rule)}" for name, rule in rules.items()),
    )
    values = {f"{name}/{key}": value for name, rule in rules.items() for key, value in rule.items()}
    values |= {key: record[key] for key in ("train_loss", "valid_perplexity") if record[key] is not None}
    for tracker in trackers:
        tracker.log(values, step=record["epoch"])
