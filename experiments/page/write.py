"""Prints docs/dissertation.md from finished runs: python experiments/page/write.py runs/dissertation"""

import json
import logging
import sys
import tomllib
from functools import reduce
from operator import getitem
from pathlib import Path
from statistics import fmean

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from qgkit.evaluation.comparison import ComparisonResult, compare

PAGE_DIRECTORY, RUNS_DIRECTORY = Path(__file__).parent, Path(sys.argv[1])
SCORES = {"bleu-4": "BLEU-4", "coco-meteor": "METEOR", "coco-rouge-l": "ROUGE-L"}


def find_run_directories(row: str) -> list[Path]:
    if directories := sorted(path.parent for path in RUNS_DIRECTORY.glob(f"{row},seed=*/metrics.json")):
        return directories
    raise SystemExit(f"{RUNS_DIRECTORY} has no finished run of '{row}'.")


def compute_mean(row: str, *keys: str) -> float:
    """Return the value at `keys` in `metrics.json`, averaged over the seeds of `row`."""
    return fmean(
        reduce(getitem, keys, json.loads((run / "metrics.json").read_text()))
        for run in find_run_directories(row)
    )


def get_score(row: str, score: str, control: str | None = None) -> float:
    return compute_mean(row, *(("controls", control) if control else ("test",)), "row", score)


def compare_rows(*rows: str, paired: bool) -> dict[tuple[str, str], ComparisonResult]:
    """Return the results by row and score. If `paired`, the first row is the baseline."""
    results = compare([run for row in rows for run in find_run_directories(row)], paired=paired)
    return {(result.run.partition(",")[0], result.score): result for result in results}


def compute_differences(baseline: str, *rows: str) -> dict[str, list[ComparisonResult]]:
    results = compare_rows(baseline, *rows, paired=True)
    return {row: [results[row, score] for score in SCORES] for row in rows}


def format_seed_errors(results: list[ComparisonResult]) -> str:
    errors = (f"{result.seed_error:.2f}" for result in results if result.seed_error is not None)
    return " / ".join(errors) or "One seed"


def format_reading(results: list[ComparisonResult]) -> str:
    significant = [
        f"{SCORES[result.score]} {'higher' if result.difference > 0 else 'lower'}"
        for result in results
        if result.difference_low * result.difference_high > 0
        and abs(result.difference) > 2 * (result.seed_error or 0)
    ]
    return ", ".join(significant) or "No clear difference"


logging.disable(logging.WARNING)
environment = Environment(
    loader=FileSystemLoader(PAGE_DIRECTORY), undefined=StrictUndefined, trim_blocks=True
)
published = tomllib.loads((PAGE_DIRECTORY / "published.toml").read_text())
functions = (compute_mean, get_score, compare_rows, compute_differences, format_seed_errors, format_reading)
environment.globals |= {function.__name__: function for function in functions}
print(environment.get_template("dissertation.md.jinja").render(published=published, scores=SCORES))
