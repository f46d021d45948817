"""Builds the chosen metrics and runs them on scoring cases."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np

from qgkit.api.metrics import Array, Item, Metric, RowItem
from qgkit.data.passages import Prediction
from qgkit.data.preprocessing import normalize_question
from qgkit.errors import QgkitError
from qgkit.evaluation.cases import PROTOCOLS, Protocol, ScoringCase
from qgkit.evaluation.options import EvaluateOptions
from qgkit.evaluation.system_statistics import ItemTable, SystemStatistics
from qgkit.options import structure_options
from qgkit.registry import get_registry


class MetricScorer:
    """Caches statistics by item, since both references and outputs repeat."""

    def __init__(self, options: EvaluateOptions) -> None:
        self._split_question_mark = options.split_question_mark
        self._metrics: dict[str, Metric] = {}
        with ExitStack() as stack:
            for name in dict.fromkeys(options.metrics):
                spec = get_registry().get_spec("metric", name)
                table = options.options.get(name, {})
                self._metrics[name] = spec.load()(
                    structure_options(spec.options, table, f"evaluate.options.{name}")
                )
                if close := getattr(self._metrics[name], "close", None):
                    stack.callback(close)
            self.close = stack.pop_all().close
        self.row_metrics = [
            name for name, item in self._metrics.items() if getattr(item, "reads_rows", False)
        ]
        self.reference_metrics = [
            name for name, metric in self._metrics.items() if getattr(metric, "needs_references", True)
        ]
        self.requires_references = len(self.reference_metrics) == len(self._metrics)
        self._statistics_cache: dict[str, dict[Any, Array]] = {name: {} for name in self._metrics}
        self.set_spelling_fixes(False)

    def set_spelling_fixes(self, enabled: bool) -> None:
        """Choose whether `normalize` applies PolicyQA's spelling fixes, and update `signatures`."""
        self.normalize: Callable[[str], str] = cache(
            partial(normalize_question, split_question_mark=self._split_question_mark, fix_spelling=enabled)
        )
        question_mark = "split" if self._split_question_mark else "kept"
        suffix = f"case:lower|spelling:{'fixed' if enabled else 'kept'}|question-mark:{question_mark}"
        self.signatures = {
            name: f"{name}|{metric.signature}|{suffix}" for name, metric in self._metrics.items()
        }

    def select_scored_predictions(self, predictions: Sequence[Prediction]) -> list[Prediction]:
        """Drop the predictions that no metric can score, unless that is all of them."""
        scored = [item for item in predictions if item.passage.references or not self.requires_references]
        return scored or list(predictions)

    def compute_statistics(
        self,
        cases: Sequence[ScoringCase],
        protocol: Protocol,
        metric_names: Sequence[str] | None = None,
        recorded: Mapping[str, Array] = frozendict(),
    ) -> SystemStatistics:
        """Omit a metric that needs references if no case has one. `recorded` replaces a metric's values."""

        @cache
        def list_items(needs_references: bool) -> list[tuple[int, int, RowItem]]:
            return [
                (case_index, *pair)
                for case_index, case in enumerate(cases)
                for pair in case.iterate_items(protocol, needs_references, self.normalize)
            ]

        tables = {}
        for name in self._metrics if metric_names is None else metric_names:
            if entries := list_items(name in self.reference_metrics):
                case_indices, row_indices, items = zip(*entries, strict=True)
                values = recorded[name] if name in recorded else self._compute_values(name, items)
                if values.ndim != 2 or len(values) != len(items):
                    raise QgkitError(
                        f"the statistics of the metric '{name}' have the shape {values.shape}, and "
                        f"{len(items):,} items need ({len(items)}, K)."
                    )
                tables[name] = ItemTable(
                    self._metrics[name], values, np.array(case_indices), np.array(row_indices)
                )
        return SystemStatistics(tables, [case.passage for case in cases])

    def _compute_values(self, name: str, row_items: tuple[RowItem, ...]) -> Array:
        metric: Any = self._metrics[name]
        cached = self._statistics_cache[name]
        if name in self.row_metrics:
            # An item's statistics may depend on the other items, so they are cached together.
            if row_items not in cached:
                cached[row_items] = np.asarray(metric.statistics(row_items), dtype=float)
            return cached[row_items]
        items = [Item(item.hypothesis, item.references) for item in row_items]
        if uncached := [item for item in dict.fromkeys(items) if item not in cached]:
            cached.update(zip(uncached, np.asarray(metric.statistics(uncached), dtype=float), strict=True))
        return np.array([cached[item] for item in items])

    def compute_protocol_statistics(self, cases: Sequence[ScoringCase]) -> dict[str, SystemStatistics]:
        return {protocol: self.compute_statistics(cases, protocol) for protocol in PROTOCOLS}
