"""METEOR 1.5 (Denkowski and Lavie, 2014), from the Java program that pycocoevalcap ships.

Java aligns each item. The corpus score is computed here, so that a bootstrap needs no further calls.
"""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from qgkit.api import QgkitError
from qgkit.api.metrics import Array, Item

# The program's parameters for English, and its weights for exact, stem, synonym and paraphrase matches.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# The columns of its statistics. Counts come in pairs: the hypothesis's, then the reference's.
WORDS, FUNCTION_WORDS, STAGES, CHUNKS, MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)

JAVA_OPTIONS = ("-Xmx2G", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.language=en")


class CocoMeteor:
    description = "METEOR as in published figures: shared words, counting stems, synonyms and paraphrases."
    signature = "meteor:1.5|language:en|norm:yes"

    def __init__(self, options: object) -> None:
        self._process: subprocess.Popen[str] | None = None
        package = find_spec("pycocoevalcap")
        if not (package and package.submodule_search_locations):
            raise QgkitError("the metric 'coco-meteor' needs pycocoevalcap. Run `pip install 'qgkit[coco]'`.")
        # macOS has a `java` even where Java is not installed, so finding one is not enough.
        java = shutil.which("java")
        if not java or subprocess.run([java, *JAVA_OPTIONS, "-version"], capture_output=True).returncode:
            raise QgkitError(
                "the metric 'coco-meteor' needs a working `java` on the PATH. Install a Java runtime (on "
                "Debian, `apt install default-jre-headless`), or remove it from evaluate.metrics."
            )
        jar = Path(next(iter(package.submodule_search_locations)), "meteor", "meteor-1.5.jar")
        self._command = [java, *JAVA_OPTIONS, "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]

    def statistics(self, items: Sequence[Item]) -> Array:
        rows = np.array([self._compute_alignment_statistics(item) for item in items])
        # A question that matches whole and in order is not fragmented at all.
        rows[(rows[:, MATCHED] == rows[:, WORDS]).all(axis=1) & (rows[:, CHUNKS] == 1), CHUNKS] = 0
        return rows

    def aggregate(self, totals: Array) -> Mapping[str, Array]:
        function_words = totals[..., FUNCTION_WORDS]
        lengths = DELTA * (totals[..., WORDS] - function_words) + (1 - DELTA) * function_words
        stages = totals[..., STAGES].reshape(*totals.shape[:-1], 4, 2, 2)  # stage, content or function, side
        matches = np.einsum("...skd,s,k->...d", stages, STAGE_WEIGHTS, [DELTA, 1 - DELTA])
        with np.errstate(divide="ignore", invalid="ignore"):
            precision, recall = np.moveaxis(matches / lengths, -1, 0)
            f_mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
            penalty = GAMMA * (totals[..., CHUNKS] / totals[..., MATCHED].mean(axis=-1)) ** BETA
        return {"coco-meteor": 100 * np.nan_to_num(f_mean * (1 - penalty))}

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None

    def _compute_alignment_statistics(self, item: Item) -> list[float]:
        if not self._process:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
                errors="replace",
                bufsize=1,
            )
        assert self._process.stdin and self._process.stdout
        # Line breaks end a request and `|||` divides it, so neither may reach Java inside a question.
        texts = (" ".join(text.replace("|||", " ").split()) for text in (*item.references, item.hypothesis))
        with suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(" ||| ".join(["SCORE", *texts]) + "\n")
            if (
                len(row := [float(count) for count in self._process.stdout.readline().split()])
                == MATCHED.stop
            ):
                return row
        self.close()
        raise QgkitError(
            f"the metric 'coco-meteor': the Java process exited while scoring {item.hypothesis[:80]!r}. "
            f"It needs up to 2 GB of memory. To see its output, run: {' '.join(self._command)}"
        )
