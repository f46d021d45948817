"""Search with a fine-tuned T5-small, from text to text. Each peer is timed at its best batch size."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import qgkit
from benchmarks.decoding_peers import (
    OUTPUT_DIRECTORY,
    CTranslate2Peer,
    TransformersPeer,
    load_test_passages,
    train_t5,
)
from benchmarks.harness import Comparison, measure_seconds, run_in_subprocess
from qgkit.cli.allocator import keep_freed_memory

SAMPLE_COUNT = 32
REPEAT_COUNT = 3
BASE_RULES = """
hard rule opening: word(first) in {"do", "does", "what", "how", "can"}
hard rule banned: not question has "personal information"
hard rule no_repeats: forall i: word(i) != word(i + 1)
"""
REQUIRED_PHRASE = """
hard rule on_topic: passage has {"cookies", "children"} -> question has ({"cookies", "children"} & passage)
"""
RULES = {
    "three hard rules": BASE_RULES,
    "those and a required phrase": BASE_RULES + REQUIRED_PHRASE,
    "a rare phrase, required of every question": 'hard rule rare: question has "email address"',
}


def run_suite(device: str) -> Iterator[Comparison]:
    keep_freed_memory()
    run, passages, is_cuda = train_t5(device), load_test_passages(), device == "cuda"
    search_passages, sampling_passages = (passages, passages) if is_cuda else (passages[::8], passages[::64])
    search_sizes, sampling_sizes = ((256, 512), (64, 128)) if is_cuda else ((8, 16, 32), (2, 8))

    if is_cuda:
        costs = (run_in_subprocess(_measure_first_call, run.path, passages, is_peer)[0] for is_peer in (0, 1))
        yield f"Greedy, {len(passages)} passages, the first call", "generate", *costs

    transformers_peers, ctranslate2_peers = [TransformersPeer(run.path / "model", device)], []
    if find_spec("ctranslate2"):
        compute_types = ("int8", "bfloat16") if is_cuda else ("int8",)
        ctranslate2_peers = [CTranslate2Peer(run.path / "model", device, name) for name in compute_types]
    else:
        logging.warning("Skipping CTranslate2, which is not installed.")

    def compare_peers(
        work: str,
        texts: list[str],
        sizes: Sequence[int],
        options: dict,
        generate_options: dict | None,
        ctranslate2_options: dict | None,
    ) -> Iterator[Comparison]:
        calls = {"qgkit": partial(run.generate, texts, **options)}
        calls["qgkit"]()
        for name, peers, peer_options, peer_sizes in (
            ("generate", transformers_peers, generate_options, sizes if is_cuda else sizes[1:2]),
            ("CTranslate2 at its fastest", ctranslate2_peers, ctranslate2_options, sizes),
        ):
            if peers and peer_options is not None:
                settings = [
                    partial(peer.generate, texts, size, **peer_options)
                    for peer in peers
                    for size in peer_sizes
                ]
                calls[name] = (
                    min(settings, key=partial(measure_seconds, repeats=1 + is_cuda))
                    if len(settings) > 1
                    else settings[0]
                )
        cost, *peer_costs = _measure_in_turns(list(calls.values()))
        for name, peer_cost in zip(list(calls)[1:], peer_costs, strict=True):
            yield f"{work}, {len(texts)} passages", name, cost, peer_cost

    for name, beams in (("Greedy", 1), ("Beam 3", 3)):
        beam_options = {"num_beams": beams, "length_penalty": 0.0} if beams > 1 else {}
        options = {"strategy": "beam", "beams": beams}
        yield from compare_peers(
            name, search_passages, search_sizes, options, beam_options, {"beam_size": beams}
        )

    # MBR draws the samples and then ranks them, which the peers are not asked to do.
    yield from compare_peers(
        f"{SAMPLE_COUNT} samples",
        sampling_passages,
        sampling_sizes,
        {"strategy": "mbr", "samples": SAMPLE_COUNT, "utility": "meaning"},
        {"do_sample": True, "top_k": 0, "num_return_sequences": SAMPLE_COUNT} if is_cuda else None,
        {"beam_size": 1, "sampling_topk": 0, "num_hypotheses": SAMPLE_COUNT},
    )

    path = OUTPUT_DIRECTORY / "hard.rules"
    if is_cuda:
        path.write_text(BASE_RULES)
        work, peer_options = (
            "Greedy under three hard rules (the peer with qgkit's processor)",
            {"rules": qgkit.Rules.load(path)},
        )
        yield from compare_peers(work, passages, search_sizes, {"rules": path}, peer_options, None)
    for name, text in RULES.items():
        path.write_text(text)
        calls = [partial(run.generate, search_passages, rules=rules, strategy="beam") for rules in (path, ())]
        yield f"Beam 3 under {name}", "The search without rules", *_measure_in_turns(calls)


def _measure_in_turns(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Return each call's median time. Calls are interleaved, so that drift in the machine affects all."""
    rounds = [list(map(measure_seconds, calls)) for _ in range(REPEAT_COUNT)]
    return list(map(median, zip(*rounds, strict=True)))


def _measure_first_call(run_directory: Path, passages: list[str], is_peer: bool) -> float:
    """Time the first call of a fresh process, once the weights are on the GPU."""
    if is_peer:
        return measure_seconds(
            partial(TransformersPeer(run_directory / "model", "cuda").generate, passages, 512)
        )
    run = qgkit.load(run_directory)
    run.generate([])
    return measure_seconds(partial(run.generate, passages))
