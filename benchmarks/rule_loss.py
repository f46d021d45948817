"""A rule's loss, forward and backward, beside other logic libraries; and the time to compile.

The peers treat positions as independent, and qgkit follows the labels, so only their costs are comparable.
They know nothing of text, so the shared problem is a word vocabulary in which an entity is one token.
One more row gives qgkit the harder, real one: phrases, the passage's own mentions, and T5's subwords.
They need `pip install --no-deps ltntorch klaycircuits pylon-lib astor`; one that is missing is skipped.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from transformers import AutoTokenizer

import qgkit
from benchmarks.harness import Comparison, measure_seconds, run_in_subprocess
from qgkit.rules.tokens import TokenTable

SHAPE = 32, 16, 32128
PASSAGES = [
    f"{name} shares your email address with its advertisers." for name in ("Acme Inc.", "Initech LLC")
] * 16
PYLON_SAMPLES = 100

Loss = Callable[[Tensor], Tensor]


def build_ltn_loss(entity: Tensor) -> Loss:
    """Constraints 1 and 2, in fuzzy logic."""
    from ltn import fuzzy_ops

    exists, forall, negate = fuzzy_ops.AggregPMean(), fuzzy_ops.AggregPMeanError(), fuzzy_ops.NotStandard()

    def compute_loss(logits: Tensor) -> Tensor:
        p = logits.softmax(2)
        mentions = exists(p @ entity, dim=1)
        no_stutter = forall(negate((p[:, 1:] * p[:, :-1]).sum(2)), dim=1)
        return -(mentions.log() + no_stutter.log()).mean()

    return compute_loss


def build_klay_loss(entity: Tensor) -> Loss:
    """Constraint 1, as a circuit built by hand over one variable for each position."""
    import klay

    circuit = klay.Circuit()
    node = circuit.literal_node(1)
    for variable in range(2, SHAPE[1] + 1):
        later = circuit.and_node([circuit.literal_node(-variable), node])
        node = circuit.or_node([circuit.literal_node(variable), later])
    circuit.set_root(node)
    module = torch.vmap(circuit.to_torch_module(compile=False).to(entity.device))
    return lambda logits: -module((logits.softmax(2) @ entity).log()).mean()


def build_pylon_loss(entity: Tensor) -> Loss:
    """Constraint 1, by sampling."""
    from pylon.constraint import constraint
    from pylon.sampling_solver import WeightedSamplingSolver

    return constraint(lambda tokens: entity[tokens].any(1), WeightedSamplingSolver(PYLON_SAMPLES))


def run_suite(device: str) -> Iterator[Comparison]:
    """With each allocator, because fresh pages are most of what the peers pay for."""
    for label, tuned in (("", False), (", freed memory kept", True)):
        for work, *figures in run_in_subprocess(_measure_losses, device, tuned_allocator=tuned)[0]:
            yield (work + label, *figures)


def _measure_losses(device: str) -> list[Comparison]:
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    torch.manual_seed(0)
    logits = torch.randn(SHAPE, device=device, requires_grad=True)
    labels = torch.randint(3, len(tokenizer) - 100, SHAPE[:2])
    entity = (torch.rand(SHAPE[2], device=device) < 0.02).float()

    def measure_loss(loss: Loss, repeats: int) -> float:
        return measure_seconds(lambda: torch.autograd.grad(loss(logits), logits), repeats)

    words = [f"w{token:05}" for token in range(SHAPE[2])]
    table = TokenTable([f" {word}".encode() for word in words], tokenizer.eos_token_id)
    members = ", ".join(f'"{words[token]}"' for token in entity.nonzero().flatten().tolist())
    first = f"rule mentions_entity: exists i: word(i) in {{{members}}}"
    one, both = (qgkit.Rules.parse(text).loss(table) for text in (first, f'{first} use "no-stutter.rules"'))
    real = qgkit.Rules.load("entity.rules", "no-stutter.rules").loss(tokenizer)

    rows: list[Comparison] = []
    for work, loss, peer, build, repeats in (
        ("constraints 1 and 2", both, "LTNtorch", build_ltn_loss, 10),
        ("constraint 1", one, "KLay", build_klay_loss, 10),
        ("constraint 1", one, f"Pylon, {PYLON_SAMPLES} samples", build_pylon_loss, 2),
        ("constraints 1 and 2, phrases in subwords", real, "LTNtorch, single tokens", build_ltn_loss, 10),
    ):
        try:
            peer_cost = build(entity)
        except ImportError as error:
            logging.warning("Skipping %s: %s.", peer, error)
            continue
        qgkit_cost = partial(loss, labels=labels, passages=PASSAGES)
        rows.append(
            (f"Rule loss, {work}", peer, measure_loss(qgkit_cost, 10), measure_loss(peer_cost, repeats))
        )

    def compile_rules() -> None:
        qgkit.Rules.load("dissertation.rules").loss(tokenizer)(logits[:1, :1], labels=labels[:1, :1])

    return [
        *rows,
        ("Compiling the three constraints for T5", "the 2 s target", measure_seconds(compile_rules, 3), 2.0),
    ]
