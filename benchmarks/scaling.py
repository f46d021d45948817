"""Each command on ten times the input, beside itself on the small one. A ratio of 0.1 or more is linear."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Comparison, create_plan, get_data_table

SMALL = 500
SMALL_WORD_COUNTS = {"tag": 1000, "faq": 4000}  # these commands take a text, not passages
# A process inherits the peak memory of its parent, so a small one stands between.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

COMMANDS = {
    "run (retrieval, with its report)": "run retrieval.toml --out {size} --set data.test={size}.jsonl",
    "generate (GRU, beam)": "generate gru {size}.jsonl --set decode.strategy=beam",
    "evaluate": "evaluate {size}/predictions.jsonl --data {size}.jsonl",
    "compare": "compare {size} {size}",
    "rules check --data": "rules check dissertation.rules --data {size}.jsonl",
    "rules mine": "rules mine {size}.jsonl",
}


def run_suite(device: str) -> Iterator[Comparison]:
    data = get_data_table("policyqa")
    passages = create_plan(data, "retrieval").splits.train
    with TemporaryDirectory() as name:
        directory = Path(name)
        for size in (SMALL, 10 * SMALL):
            with (directory / f"{size}.jsonl").open("w") as file:
                for index in range(size):
                    passage = passages[index % SMALL]
                    references = [reference.text for reference in passage.references]
                    print(
                        json.dumps({"passage": f"{index}. {passage.text}", "references": references}),
                        file=file,
                    )
        for model in ("retrieval", "gru"):
            tables = (
                f"data = {{train = '{SMALL}.jsonl', valid = {json.dumps(data['valid'])}}}\ntrain.epochs = 1\n"
            )
            (directory / f"{model}.toml").write_text(f"{tables}model.name = '{model}'")
        _measure_command(["run", "gru.toml", "--out", "gru"], directory)

        for work, command in COMMANDS.items():
            small, large = (
                _measure_command(command.format(size=size).split(), directory) for size in (SMALL, 10 * SMALL)
            )
            yield f"`{work}`, {10 * SMALL:,} passages", f"Itself on {SMALL}", large[0], small[0]
            if work.startswith("generate"):
                yield "Its peak memory, GB", f"Itself on {SMALL}", large[1], small[1]

        words = "\n\n".join(passage.text for passage in passages).split(" ")
        for command, size in SMALL_WORD_COUNTS.items():
            times = []
            for text in (" ".join(words[:size]), " ".join(words[: 10 * size])):
                (directory / "policy.txt").write_text(text)
                times.append(
                    _measure_command([command, text if command == "tag" else "policy.txt"], directory)[0]
                )
            yield f"`{command}`, {10 * size:,} words", f"Itself on {size:,}", times[1], times[0]


def _measure_command(command: list[str], directory: Path) -> tuple[float, float]:
    """Its seconds, and its peak memory in GB."""
    started = time.perf_counter()
    arguments = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, sys.executable, "-m", "qgkit", *command]
    peak = subprocess.check_output(arguments, cwd=directory)
    return time.perf_counter() - started, int(peak) / 1e6
