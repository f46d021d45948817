"""What rules add to a T5-small training step along the references, on passages that they have not seen."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers import AutoTokenizer

from benchmarks.harness import (
    WITH_RULES,
    Comparison,
    create_plan,
    create_trainer_and_batches,
    get_data_table,
    get_synchronized_time,
    run_in_subprocess,
)
from qgkit.rules.ruleset import RuleSet
from qgkit.training.loss import TrainingLoss

PHRASE_COUNT, STEP_COUNT = 10_000, 6


def run_suite(device: str) -> Iterator[Comparison]:
    seconds = run_in_subprocess(_measure_steps, device)[0]
    baseline = seconds.pop("none")
    for name, cost in seconds.items():
        yield f"A T5 step with {name}", "The step without rules", cost, baseline


def _measure_steps(device: str) -> dict[str, float]:
    """One model on the same batches, in turns, so that drift in the machine falls on every loss."""
    plan = create_plan(get_data_table("policyqa"), "t5", **WITH_RULES)
    trainer, batches = create_trainer_and_batches(plan, STEP_COUNT)
    vocabulary = AutoTokenizer.from_pretrained("google-t5/t5-small").get_vocab()
    words = sorted({token[1:].lower() for token in vocabulary if token[0] == "▁" and token[1:].isalpha()})
    # Half are single words, and half are pairs.
    phrases = [f"{words[i]} {words[-i]}" if i % 2 else words[i] for i in range(PHRASE_COUNT)]
    with TemporaryDirectory() as directory:
        Path(directory, "phrases.txt").write_text("\n".join(phrases))
        text = 'set LARGE = file "phrases.txt" rule r: not question has LARGE - passage'
        large_rule = RuleSet.parse(text, plan.rules.sets.tagger, Path(directory))
    rule_sets = {
        "none": RuleSet([], plan.rules.sets),
        "constraints 1 to 3": plan.rules,
        f"a set of {PHRASE_COUNT:,} phrases minus `passage`": large_rule,
    }
    losses = {
        name: TrainingLoss(trainer.loss.model, rules, trainer.loss.dtype) for name, rules in rule_sets.items()
    }
    read_clock = time.process_time if device == "cpu" else get_synchronized_time
    seconds = dict.fromkeys(losses, 0.0)
    # The warm-up batch is not timed again, since its passages are then cached.
    timed_batches = [batch for batch in batches[2:] if batch is not batches[0]]
    for batch in (batches[0], *timed_batches):
        for name, trainer.loss in losses.items():
            start_time = read_clock()
            trainer.run_step(batch, 0.5)
            seconds[name] += (batch is not batches[0]) * (read_clock() - start_time) / len(timed_batches)
    return seconds
