"""Sentences with three required words from SmolLM2: how well each search places them, and at what cost.

A *forced insertion* is a text that reaches the token limit, or has a token to which the model gives a
log-probability below -9. A *word list* has fewer than four different words beside the required ones, "a",
"the" and "and".
"""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import click
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import qgkit
from qgkit.text.words import split_words

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 32
_MIN_LOG_PROBABILITY = -9

# Model-written. The search's settings were chosen on the first list only.
DEV_TRIPLES = """
    child kite beach, apple ladder farmer, nurse coffee midnight, violin rain window, pirate map storm,
    robot garden butterfly, judge pencil silence, camel desert lantern, baker bicycle bridge,
    owl barn moon, tourist wallet museum, soldier letter winter, cat piano neighbor,
    doctor mountain rope, queen mirror spider, student train umbrella"""
TEST_TRIPLES = """
    dog frisbee park, chef knife onion, teacher chalk question, sailor anchor harbor, girl balloon roof,
    miner candle tunnel, horse fence thunder, painter brush sunset, thief necklace alley,
    pilot cloud engine, grandmother blanket fire, boy frog pond, singer microphone crowd,
    wolf forest snow, lawyer briefcase taxi, monkey banana mirror, astronaut glove planet,
    fisherman net dawn, baby spoon floor, king sword feast, rabbit carrot hat, plumber wrench kitchen,
    dancer ribbon stage, bear honey tent, driver ticket highway, librarian dust secret, turtle sand wave,
    carpenter hammer chair, witch broom chimney, runner bottle hill, mouse cheese clock,
    poet notebook river, waiter soup carpet, eagle cliff feather, dentist smile sugar,
    gardener shovel treasure, tailor needle wedding, shark boat camera, clown drum parade,
    scientist microscope leaf, goat sweater laundry, mailman package gate, knight dragon cave,
    barber scissors radio, penguin ice suitcase, captain whistle island, uncle guitar porch,
    bee flower helmet, actor mask curtain, farmer tractor mud"""

type Triple = Sequence[str]


class RequiredWordsBenchmark:
    def __init__(self, triples: str, limit: int | None = None) -> None:
        self.triples = [triple.split() for triple in triples.split(",")][:limit]
        self.tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT, padding_side="left")
        self.model: Any = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32)
        self.rules = qgkit.Rules.parse("hard rule covers: question has all row.words")
        self.rows = [{"passage": "", "words": triple} for triple in self.triples]
        self.prompts = list(map(self._create_prompt, self.triples))
        self.rules.logits_processor(self.tokenizer, self.rows, MAX_TOKENS)  # compiles the rules

    def _create_prompt(self, triple: Triple) -> str:
        request = 'Write one sentence that uses the words "{}", "{}" and "{}".'.format(*triple)
        messages = [{"role": "user", "content": request}]
        return str(self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))

    def run_search(self, **decode: Any) -> list[str]:
        return self.rules.generate(self.model, self.tokenizer, self.prompts, MAX_TOKENS, self.rows, **decode)

    def run_processor(self, lookahead: bool, beam_count: int) -> list[str]:
        inputs = self.tokenizer(self.prompts, padding=True, return_tensors="pt")
        processor = self.rules.logits_processor(self.tokenizer, self.rows, MAX_TOKENS, lookahead=lookahead)
        output = self.model.generate(
            **inputs, max_new_tokens=MAX_TOKENS, num_beams=beam_count, logits_processor=[processor]
        )
        return self.tokenizer.batch_decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    def run_genlm(self, python: str, particle_count: int) -> tuple[list[str], float]:
        """Return the texts, and the CPU time without start-up."""
        job = {
            "checkpoint": CHECKPOINT,
            "max_tokens": MAX_TOKENS,
            "particle_count": particle_count,
            "prompts": self.tokenizer(self.prompts).input_ids,
            "triples": self.triples,
        }
        command = [python, "-P", str(Path(__file__).with_name("genlm_peer.py"))]
        output = subprocess.run(command, input=json.dumps(job), text=True, stdout=subprocess.PIPE, check=True)
        return tuple(json.loads(output.stdout.splitlines()[-1]))

    @torch.no_grad()
    def score_tokens(self, prompt: str, text: str) -> list[float]:
        """Return the log-probability of each token of `text`, as the tokenizer splits it, and of the end."""
        ids = [*self.tokenizer(text).input_ids, self.tokenizer.eos_token_id]
        inputs = torch.tensor([self.tokenizer(prompt).input_ids + ids[:-1]])
        scores = self.model(inputs, logits_to_keep=len(ids)).logits[0].log_softmax(-1)
        return scores[range(len(ids)), ids].tolist()

    def summarize_texts(self, texts: Sequence[str]) -> str:
        results = [
            (self.score_tokens(prompt, text), set(split_words(text)) - {*triple, "a", "the", "and"})
            for prompt, text, row, triple in zip(self.prompts, texts, self.rows, self.triples, strict=True)
            if all(self.rules.check(text, row).values())
        ]
        counts = (
            len(texts) - len(results),
            sum(len(scores) >= MAX_TOKENS or min(scores) < _MIN_LOG_PROBABILITY for scores, _ in results),
            sum(sum(map(str.isalpha, words)) < 4 for _, words in results),
        )
        shares = " | ".join(f"{count / len(texts):.0%}" for count in counts)
        return f"{shares} | {mean(sum(scores) for scores, _ in results) if results else float('nan'):.1f}"


def _measure_cpu_time(generate: Callable[[], list[str]]) -> tuple[list[str], float]:
    started = time.process_time()
    return generate(), time.process_time() - started


@click.command()
@click.option("--genlm-python", help="A Python interpreter that has genlm-control.")
@click.option(
    "--particles", default=1, help="For genlm-control. On a CPU, one takes longer than qgkit's search."
)
@click.option("--only", multiple=True, help="Run the methods whose names contain this text.")
@click.option("--dev", is_flag=True, help="Use the triples on which the settings were chosen.")
@click.option("--limit", type=int, help="Use only this many triples.")
@click.option("--verbose", is_flag=True, help="Print the texts to stderr.")
def main(
    genlm_python: str | None,
    particles: int,
    only: tuple[str, ...],
    dev: bool,
    limit: int | None,
    verbose: bool,
) -> None:
    benchmark = RequiredWordsBenchmark(DEV_TRIPLES if dev else TEST_TRIPLES, limit)
    searches = {
        "The mask alone, greedy": partial(benchmark.run_processor, False, 1),
        "The mask alone, 4 beams": partial(benchmark.run_processor, False, 4),
        "logits_processor, greedy": partial(benchmark.run_processor, True, 1),
        "logits_processor, 4 beams": partial(benchmark.run_processor, True, 4),
        "rules.generate": benchmark.run_search,
    }
    methods = {name: partial(_measure_cpu_time, search) for name, search in searches.items()}
    if genlm_python:
        methods[f"genlm-control, {particles} particle(s)"] = partial(
            benchmark.run_genlm, genlm_python, particles
        )
    click.echo(
        "| Method | No valid text | Forced insertions | Word lists | Log-probability | CPU seconds a text |"
    )
    click.echo("|---" * 6 + "|")
    for name, run_method in methods.items():
        if not only or any(part in name for part in only):
            texts, seconds = run_method()
            click.echo(f"| {name} | {benchmark.summarize_texts(texts)} | {seconds / len(texts):.2f} |")
            for text in texts if verbose else ():
                click.echo(repr(text), err=True)


if __name__ == "__main__":
    main()
