import random
from collections import Counter
from copy import deepcopy
from functools import partial

import attrs
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
lazy from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import qgkit
from qgkit.api.vocabulary import EncodedSource
from qgkit.experiment.fitting import build_model, encode_passages
from qgkit.experiment.plan import ExperimentPlanner
from qgkit.experiment.sweep import read_experiments
from qgkit.training.examples import Example, Target, plan_batches, reweight_references
from qgkit.training.loss import TrainingLoss
from qgkit.training.processes import ProcessGroup
from qgkit.training.trainer import Trainer


def create_example(name, *questions):
    return Example(name, EncodedSource([1]), [Target([1], text, type) for text, type in questions])


def test_plan_batches_covers_each_question_once_at_mean_batch_size():
    rng = random.Random(0)
    examples = [
        create_example(str(p), *((f"{p} {q}", None) for q in range(rng.randint(1, 50)))) for p in range(200)
    ]
    batches = plan_batches(examples, 32, rng)
    planned = Counter(target.text for batch in batches for piece in batch for target in piece.targets)
    assert planned == Counter(target.text for each in examples for target in each.targets)
    assert planned.total() / len(batches) == pytest.approx(32, abs=0.5)


def test_reweight_references_downweights_violations_and_clamps_topic_weight():
    examples = [create_example("p", ("bad", "a"), ("good", "a"), ("bad too", "b"))]
    [reweighted] = reweight_references(examples, lambda question, _: 0.05 if "bad" in question else 1.0)
    assert [target.weight for target in reweighted.targets] == pytest.approx([2 / 21, 40 / 21, 0.2])


def test_early_stopping_restores_best_epoch(experiment, tmp_path, monkeypatch):
    losses, weights = iter([3.0, 1.0, 2.0, 2.0, 0.5]), []

    def record_validation(self, batches):
        weights.append(self.loss.model.output.bias.detach().cpu().clone())
        return {"cross_entropy": next(losses), "tokens": 1.0}

    monkeypatch.setattr(Trainer, "validate", record_validation)
    run = qgkit.run(experiment("patience = 2"), tmp_path / "run", {"train.epochs": 5})
    assert (len(run.training["history"]), run.training["best_epoch"]) == (4, 2)
    assert torch.equal(load_file(tmp_path / "run" / "model" / "model.safetensors")["output.bias"], weights[1])


def test_max_steps_ends_training_and_schedule(experiment, tmp_path, monkeypatch):
    progress, run_step = [], Trainer.run_step
    monkeypatch.setattr(Trainer, "run_step", lambda *args: progress.append(args[2]) or run_step(*args))
    run = qgkit.run(experiment("max_steps = 3"), tmp_path / "run", {"train.batch_size": 2})
    assert progress == [0.25, 0.5, 0.75] and len(run.training["history"]) == 1


def test_divergence_error_names_learning_rate(experiment, tmp_path):
    with pytest.raises(qgkit.QgkitError, match=r"diverged.*train.learning_rate \(now 1e\+06\)"):
        qgkit.run(experiment("learning_rate = 1e6"), tmp_path / "run")


def create_trainer(path, **overrides):
    """Return a trainer without dropout, and its training examples."""
    plan = ExperimentPlanner().create_plan(read_experiments(path, {"model.dropout": 0.0, **overrides})[""])
    model = build_model(plan)
    loss = TrainingLoss(model, plan.rules, torch.float32)
    trainer = Trainer(loss, plan.experiment.train, ProcessGroup(torch.device("cpu")))
    return trainer, encode_passages(plan.splits.train, plan, model)


@pytest.mark.parametrize("passage_count", [1, 6])
def test_out_of_memory_accumulates_same_gradient(experiment, monkeypatch, passage_count):
    trainer, examples = create_trainer(experiment())
    batch = [attrs.evolve(each, targets=each.targets * 3) for each in examples[:passage_count]]
    expected = trainer.compute_gradients(batch), [each.grad for each in trainer.loss.parameters()]
    trainer.optimizer.zero_grad()
    backpropagate, max_questions = trainer._backpropagate, sum(len(each.targets) for each in batch) // 2

    def backpropagate_with_memory_limit(inputs):
        totals = backpropagate(inputs)
        return totals if len(inputs.batch.passages.group) <= max_questions else torch.empty(2**50)

    monkeypatch.setattr(trainer, "_backpropagate", backpropagate_with_memory_limit)
    actual = trainer.compute_gradients(batch), [each.grad for each in trainer.loss.parameters()]
    torch.testing.assert_close(actual, expected)


def test_unavoidable_out_of_memory_error_names_settings(experiment, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingLoss, "compute_loss", lambda *_: torch.empty(2**50))
    with pytest.raises(qgkit.QgkitError, match=r"Out of memory.*gradient_checkpointing"):
        qgkit.run(experiment(), tmp_path / "run")


def test_run_coexists_with_bf16_accelerator(experiment, tmp_path, request):
    reset_state = partial(AcceleratorState._reset_state, reset_partial_state=True)
    reset_state()  # another test may have used transformers' Trainer
    request.addfinalizer(reset_state)
    qgkit.run(experiment(), tmp_path / "before", {"train.epochs": 1})
    accelerator = Accelerator(mixed_precision="bf16")
    assert qgkit.run(experiment(), tmp_path / "after", {"train.epochs": 1}).training["precision"] == "fp32"
    assert accelerator.mixed_precision == "bf16"


def test_tensorboard_logs_each_epoch(experiment, tmp_path):
    run = qgkit.run(experiment('trackers = ["tensorboard"]\noptimizer = "sgd"'), tmp_path / "run")
    logged = EventAccumulator(str(tmp_path / "run" / "logs")).Reload().Scalars("valid_perplexity")
    expected = [epoch["valid_perplexity"] for epoch in run.training["history"]]
    assert [event.value for event in logged] == pytest.approx(expected)


@pytest.mark.slow
def test_rule_is_learned_when_every_reference_violates_it(experiment, tmp_path):
    (tmp_path / "odd.rules").write_text(
        'rule odd weight 3: question has "cookies" and word(first) = "cookies"'
    )
    path = experiment('[rules]\nfiles = ["odd.rules"]')
    run = qgkit.run(path, tmp_path / "run", {"train.epochs": 5, "train.batch_size": 8})
    assert run.training["downweighted_references"] == run.metrics["data"]["train"]["questions"]
    assert run.metrics["test"]["rules"]["odd"] == 1
    assert run.training["history"][-1]["train_loss"] < run.training["history"][0]["train_loss"]


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("max_norm", [0.01, 1000])
def test_run_step_equals_torch_clipping_and_optimizer(experiment, optimizer, max_norm):
    overrides = {"train.optimizer": optimizer, "train.max_gradient_norm": max_norm}
    trainer, examples = create_trainer(experiment('schedule = "constant"'), **overrides)
    loss, options = trainer.loss, trainer.options
    reference_model = deepcopy(loss.model)
    reference_optimizer = type(trainer.optimizer)(
        reference_model.parameters(), options.learning_rate, weight_decay=options.weight_decay
    )
    for batch in (examples[:2], examples[2:5], examples[5:6]):
        trainer.run_step(batch, 0.5)
        tensors = loss.collate_batch(batch, batch).batch
        torch.nn.functional.cross_entropy(reference_model(tensors), tensors.targets).backward()
        torch.nn.utils.clip_grad_norm_(reference_model.parameters(), max_norm)
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    torch.testing.assert_close(loss.model.state_dict(), reference_model.state_dict(), rtol=1e-4, atol=1e-4)
