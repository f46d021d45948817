"""32 samples a passage from SmolLM2 under hard rules, beside transformers' `generate` with llguidance."""

import json
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import batched
from typing import Any

import tomli_w
import torch
import transformers
from torch import Tensor
lazy import llguidance.hf
lazy import llguidance.torch
lazy from llguidance import LLExecutor, LLMatcher

import qgkit
from benchmarks.decoding_peers import OUTPUT_DIRECTORY, load_test_passages
from benchmarks.harness import Comparison, measure_seconds
from qgkit.cli.allocator import keep_freed_memory
from qgkit.devices import create_autocast_context, select_dtype

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TEMPLATE = "Write one question about this text.\n\n{passage}"
SAMPLE_COUNT = 32
MAX_TOKENS = 32
RULES = """
hard rule opening: word(first) in {"do", "does", "what", "how", "can"}
hard rule banned: not question has "personal information"
hard rule ending: word(last) = "?" and count(i: word(i) = "?") = 1
"""
# The same rules, except that a grammar cannot promise to finish within the token limit.
GRAMMAR = r"""
start: QUESTION
QUESTION: /(?i:do|does|what|how|can) [^?\n]*\?/ & ~/(?is:.*[^a-z]personal +information[^a-z].*)/
"""


class GrammarProcessor:
    def __init__(self, matcher: Any, row_count: int) -> None:
        self._matchers, self._executor = [matcher.deep_copy() for _ in range(row_count)], LLExecutor()
        self._bitmask: Tensor | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self._bitmask is None:
            self._bitmask = llguidance.torch.allocate_token_bitmask(*scores.shape)
        else:
            for matcher, token in zip(self._matchers, input_ids[:, -1].tolist(), strict=True):
                if not matcher.is_stopped():
                    matcher.consume_token(token)
        rows = [(matcher, row) for row, matcher in enumerate(self._matchers)]
        llguidance.torch.fill_next_token_bitmask_par(self._executor, rows, self._bitmask)
        # llguidance's own function for this step needs a compiler, and takes longer than the job to compile.
        bits = self._bitmask.to(scores.device)[:, :, None] >> torch.arange(
            32, device=scores.device, dtype=torch.int32
        )
        return scores.masked_fill_((bits & 1).flatten(1)[:, : scores.shape[1]] == 0, -torch.inf)


class GrammarPeer:
    def __init__(self, device: str) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(CHECKPOINT, padding_side="left")
        dtype = select_dtype(torch.device(device))
        self._network: Any = transformers.AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=dtype)
        self._network.to(device)
        grammar = LLMatcher.grammar_from_lark(GRAMMAR)
        self._matcher = LLMatcher(llguidance.hf.from_tokenizer(self._tokenizer), grammar)
        if self._matcher.is_error():
            raise ValueError(self._matcher.get_error())

    @torch.inference_mode()
    def generate(self, passages: Sequence[str], batch_size: int) -> list[str]:
        texts, network = [], self._network
        for batch in batched(sorted(passages, key=len), batch_size, strict=False):
            chats = [[{"role": "user", "content": PROMPT_TEMPLATE.format(passage=text)}] for text in batch]
            inputs = self._tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt"
            ).to(network.device)
            # `num_return_sequences` would compute the prompt again for every sample.
            with create_autocast_context(torch.float32, network.device):
                ids, mask = inputs.input_ids[:, :-1], inputs.attention_mask[:, :-1]
                positions = (mask.cumsum(1) - 1).clamp_min(0)
                cache = network(ids, mask, positions, logits_to_keep=1).past_key_values
                cache.batch_repeat_interleave(SAMPLE_COUNT)
                output = network.generate(
                    **{name: tensor.repeat_interleave(SAMPLE_COUNT, 0) for name, tensor in inputs.items()},
                    past_key_values=cache,
                    logits_processor=[GrammarProcessor(self._matcher, len(batch) * SAMPLE_COUNT)],
                    max_new_tokens=MAX_TOKENS,
                    do_sample=True,
                    top_k=0,
                )
            texts += self._tokenizer.batch_decode(output[:, ids.shape[1] + 1 :], skip_special_tokens=True)
        return texts


def create_prompted_run(passage: str) -> qgkit.Run:
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    (OUTPUT_DIRECTORY / "passage.jsonl").write_text(json.dumps({"passage": passage, "question": "Why?"}))
    (OUTPUT_DIRECTORY / "sampling.rules").write_text(RULES)
    table = {
        "data": {"test": "passage.jsonl"},
        "model": {"name": "causal-lm", "checkpoint": CHECKPOINT, "prompt_template": PROMPT_TEMPLATE},
        "rules": {"files": ["sampling.rules"]},
        "train": {"epochs": 0},
        "decode": {"max_tokens": MAX_TOKENS},
    }
    (path := OUTPUT_DIRECTORY / "prompted.toml").write_text(tomli_w.dumps(table))
    return qgkit.run(path, path.with_suffix(""))


def run_suite(device: str) -> Iterator[Comparison]:
    if not find_spec("llguidance"):
        logging.warning("Skipping constrained_sampling, because llguidance is not installed.")
        return
    keep_freed_memory()
    is_cuda = device == "cuda"
    passages = load_test_passages()[:: 2 if is_cuda else 125]
    run, peer, repeats = create_prompted_run(passages[0]), GrammarPeer(device), 2 if is_cuda else 1
    # MBR draws the samples, checks them and ranks them. The peer only draws.
    generate = partial(run.generate, strategy="mbr", samples=SAMPLE_COUNT, utility="meaning")
    generate(passages[:1], samples=2)
    cost = measure_seconds(partial(generate, passages), repeats)
    sizes = (32, 64) if is_cuda else (1, 4)
    peer_cost = min(measure_seconds(partial(peer.generate, passages, size), repeats) for size in sizes)
    work = f"`causal-lm`, {SAMPLE_COUNT} samples under three hard rules, {len(passages)} passages"
    yield work, "generate with llguidance", cost, peer_cost
