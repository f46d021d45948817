"""Greedy search on a GPU, beside `generate` with a static cache, which transformers then compiles."""

from collections.abc import Iterator
from functools import partial

from benchmarks.decoding_peers import TransformersPeer, load_test_passages, train_t5
from benchmarks.harness import Comparison, measure_seconds


def run_suite(device: str) -> Iterator[Comparison]:
    run, passages = train_t5(device), load_test_passages()
    peer = TransformersPeer(run.path / "model", device)
    generate = partial(peer.generate, passages, len(passages), cache_implementation="static")
    work, name = f"Greedy, {len(passages)} passages", "generate, static cache and torch.compile"
    first_call = measure_seconds(generate)
    cost = measure_seconds(partial(run.generate, passages), 4)
    yield work, f"{name}, after {first_call:.0f} s of compiling", cost, measure_seconds(generate, 4)
