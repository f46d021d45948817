"""genlm-control's side of `required_words`. It runs in genlm's own environment, and does not import qgkit."""

import asyncio
import json
import re
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from genlm.control import AWRS, Potential, PromptedLLM


class RequiredWords(Potential):
    """Any prefix can be completed, and a complete text must contain each word."""

    def __init__(self, vocabulary: Any) -> None:
        super().__init__(vocabulary)
        self.words: Sequence[str] = ()

    async def prefix(self, context: Sequence[bytes]) -> float:
        return 0.0

    async def complete(self, context: Sequence[bytes]) -> float:
        words = re.findall(r"\w+", b"".join(context).decode(errors="replace").casefold())
        return 0.0 if set(self.words) <= set(words) else -np.inf


async def generate_texts(job: dict[str, Any]) -> tuple[list[str], float]:
    """Return each prompt's particle of highest weight, or "" if none is valid, and the CPU time."""
    np.random.seed(0)  # genlm resamples with the global generator
    options = {"hf_opts": {"device_map": None, "torch_dtype": torch.float32}}
    model = PromptedLLM.from_name(job["checkpoint"], backend="hf", **options)
    condition = RequiredWords(model.vocab)
    sampler, texts, started = AWRS(model, condition, seed=0), [], time.process_time()
    for prompt, condition.words in zip(job["prompts"], job["triples"], strict=True):
        model.prompt_ids = prompt
        model.model.clear_cache()
        model.model.cache_kv(prompt)
        particles = await sampler.smc(job["particle_count"], ess_threshold=0.5, max_tokens=job["max_tokens"])
        posterior = particles.decoded_posterior
        texts.append(
            max(posterior, key=posterior.get) if np.isfinite(particles.log_total) and posterior else ""
        )
    return texts, time.process_time() - started


if __name__ == "__main__":
    print(json.dumps(asyncio.run(generate_texts(json.load(sys.stdin)))))
