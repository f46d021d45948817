"""Scores a finished run's predictions again, since a bootstrap needs statistics for every passage."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qgkit.api.metrics import Array
from qgkit.data.passages import Prediction
from qgkit.errors import QgkitError, prefix_errors
from qgkit.evaluation.cases import Protocol, build_cases
from qgkit.evaluation.options import EvaluateOptions
from qgkit.evaluation.outputs import read_predictions
from qgkit.evaluation.runs import FinishedRun
from qgkit.evaluation.scorer import MetricScorer
from qgkit.evaluation.system_statistics import SystemStatistics
from qgkit.files import read_json
from qgkit.options import structure_options


class ScoredRun(NamedTuple):
    predictions: list[Prediction]  # one for each case of `statistics`
    statistics: SystemStatistics


class RunScorer(ExitStack):
    """A context manager that owns the metrics. With `paired`, it rejects runs that cannot be paired."""

    def __init__(
        self, metrics: Sequence[str], protocol: Protocol, paired: bool, allows_spelling_fixes: bool
    ) -> None:
        super().__init__()
        self._metrics, self._protocol = list(dict.fromkeys(metrics)), protocol
        self._paired, self._allows_spelling_fixes = paired, allows_spelling_fixes
        self._scorers: dict[str, MetricScorer] = {}
        self._first_inputs: dict[str, tuple[Path, object]] = {}

    def score_run(self, run: FinishedRun) -> ScoredRun:
        predictions = read_predictions(run.files.predictions)
        if not predictions:
            raise QgkitError(f"{run.files.predictions}: this file is empty. Restore it, or repeat the run.")
        scorer = self._get_scorer(run)
        scorer.set_spelling_fixes(self._allows_spelling_fixes and run.manifest.fix_spelling)
        if self._paired:
            self._validate_pairing(run, scorer, predictions)
        predictions = scorer.select_scored_predictions(predictions)
        stored_names = [name for name in scorer.row_metrics if name in run.metrics["signatures"]]
        recorded = {name: self._read_statistics(run, name) for name in stored_names if name in self._metrics}
        with prefix_errors(run.directory):
            statistics = scorer.compute_statistics(
                build_cases(predictions), self._protocol, self._metrics, recorded
            )
        if missing_names := [name for name in self._metrics if name not in statistics.tables]:
            raise QgkitError(
                f"{run.directory}: no test passage has a reference, which {missing_names[0]} needs."
            )
        return ScoredRun(predictions, statistics)

    def _get_scorer(self, run: FinishedRun) -> MetricScorer:
        """A run's options apply only to its own metrics, so a judge that it names is never called."""
        names = [name for name in self._metrics if name in run.metrics["signatures"]]
        stored_options = run.evaluate_table.get("options", {})
        table = {
            **run.evaluate_table,
            "metrics": self._metrics or EvaluateOptions().metrics,
            "options": {name: stored_options[name] for name in names if name in stored_options},
            "group_by": (),
        }
        with prefix_errors(run.directory):
            options = structure_options(EvaluateOptions, table, "evaluate")
        if repr(options) not in self._scorers:
            self._scorers[repr(options)] = self.enter_context(closing(MetricScorer(options)))
        return self._scorers[repr(options)]

    def _read_statistics(self, run: FinishedRun, metric_name: str) -> Array:
        path = run.files.statistics
        try:
            return np.array(read_json(path)[metric_name][self._protocol], dtype=float)
        except KeyError, TypeError, ValueError:
            raise QgkitError(
                f"{path}: it has no valid table for '{metric_name}'. Restore it, or repeat the run."
            ) from None

    def _validate_pairing(
        self, run: FinishedRun, scorer: MetricScorer, predictions: Sequence[Prediction]
    ) -> None:
        """Runs pair by passage, so they may use different fields."""
        references: dict[str, list[str]] = defaultdict(list)
        for prediction in predictions:
            passage = prediction.passage
            references[passage.text] += (scorer.normalize(reference.text) for reference in passage.references)
        test_data = {text: sorted(texts) for text, texts in references.items()}
        for name, value in {"signatures": scorer.signatures, "test data": test_data}.items():
            first_directory, expected = self._first_inputs.setdefault(name, (run.directory, value))
            if value != expected:
                details = f"\n  {expected}\n  {value}\n" if name == "signatures" else " "
                raise QgkitError(
                    f"{first_directory} and {run.directory} have different {name}, so their scores cannot be "
                    f"paired.{details}Compare them separately, or pass --unpaired for a table without tests."
                )
