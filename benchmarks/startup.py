"""The commands that should be instant."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import Comparison, measure_seconds


def run_suite(device: str) -> Iterator[Comparison]:
    def measure_python(*arguments: str) -> float:
        return measure_seconds(
            lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 5
        )

    torch = measure_python("-c", "import torch")
    for command in ("--help", "plugins", "rules check dissertation.rules"):
        yield f"`qgkit {command}`", "`import torch`", measure_python("-m", "qgkit", *command.split()), torch
