"""Saves the gradients of two batches: one that divides unevenly, and one too small to divide at all."""

import sys
from pathlib import Path

import torch

import qgkit
from qgkit.experiment.fitting import build_model, encode_passages
from qgkit.experiment.plan import ExperimentPlanner
from qgkit.experiment.sweep import read_experiments
from qgkit.training.loss import TrainingLoss
from qgkit.training.processes import ProcessGroup
from qgkit.training.sampler import ModelSampler
from qgkit.training.teaching import RuleTeacher
from qgkit.training.trainer import Trainer


def compute_gradients(path, **overrides):
    plan = ExperimentPlanner().create_plan(read_experiments(path, {"model.dropout": 0.0, **overrides})[""])
    model = build_model(plan)
    examples = encode_passages(plan.splits.train, plan, model)
    # One parameter that no batch uses, and one that only the first passage uses.
    model.unused, model.rare = torch.nn.Parameter(torch.ones(1)), torch.nn.Parameter(torch.ones(1))
    first_ids = list(examples[0].source.ids)
    model.register_forward_hook(
        lambda _, inputs, logits: (
            logits * model.rare
            if inputs[0].sources.ids[0, : len(first_ids)].tolist() == first_ids
            else logits * model.rare.detach()
        )
    )
    loss = TrainingLoss(model, plan.rules, torch.float32)
    trainer = Trainer(loss, plan.experiment.train, ProcessGroup.from_environment())
    teacher = RuleTeacher(loss, ModelSampler(model, torch.float32, 8), trainer.processes, True, 4, 0)
    results = []
    for batch in (examples[:7], examples[7:8]):
        totals = trainer.reduce_totals([trainer.compute_gradients(teacher.add_samples(batch, {}, "0"))])
        gradients = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
        results.append((gradients.pop("rare", None) is not None, gradients, totals))
        trainer.optimizer.zero_grad()
    return results, trainer.validate(trainer.plan_validation_batches(examples[:3]))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    result = compute_gradients(path, **{"train.gradient_accumulation": 2})
    torch.save(result, path.with_name(f"rank-{torch.distributed.get_rank()}.pt"))
    qgkit.run(path, path.with_name("run"), {"data.max_test_passages": 7})
