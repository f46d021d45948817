"""The metrics' sufficient statistics for one system, from which any subset or resample is scored."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qgkit.api.metrics import Array, Metric
from qgkit.evaluation.cases import ALL_ROWS


class ItemTable(NamedTuple):
    metric: Metric
    values: Array  # (items, K)
    case_indices: NDArray[np.intp]  # (items,)
    row_indices: NDArray[np.intp]  # (items,), within the case

    def sum_by_group(self, group_indices: NDArray[np.intp], group_count: int) -> Array:
        totals = np.zeros((group_count, self.values.shape[1]))
        np.add.at(totals, group_indices, self.values)
        return totals

    def aggregate_totals(self, totals: Array, main_only: bool) -> dict[str, Array]:
        """Return the named scores. They are NaN where `totals` sums no item."""
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = list(self.metric.aggregate(totals).items())
        return dict(scores[-1:] if main_only else scores)


class SystemStatistics:
    def __init__(self, tables: dict[str, ItemTable], passages: Sequence[str]) -> None:
        """`tables` is keyed by metric name, and `passages` has the text of each case."""
        self.tables = tables
        indices = {text: index for index, text in enumerate(sorted(set(passages)))}
        self.passage_count = len(indices)
        self._passage_indices = np.array([indices[text] for text in passages], np.intp)

    @cached_property
    def signs(self) -> dict[str, int]:
        """For each score, -1 if lower is better and 1 otherwise."""
        return {
            name: -1 if getattr(table.metric, "lower_is_better", False) else 1
            for table in self.tables.values()
            for name in table.aggregate_totals(table.values.sum(0), main_only=False)
        }

    def compute_scores(self, main_only: bool = False) -> dict[str, float]:
        scores = self.compute_weighted_scores(np.ones(self.passage_count), main_only)
        return {name: float(score) for name, score in scores.items()}

    def compute_weighted_scores(self, weights: Array, main_only: bool = False) -> dict[str, Array]:
        """Return each score, with shape (...), for `weights` (..., passages) in the order of their texts."""
        return {
            name: score
            for table, totals in zip(self.tables.values(), self._passage_totals, strict=True)
            for name, score in table.aggregate_totals(weights @ totals, main_only).items()
        }

    @cached_property
    def _passage_totals(self) -> list[Array]:
        return [
            table.sum_by_group(self._passage_indices[table.case_indices], self.passage_count)
            for table in self.tables.values()
        ]

    def compute_case_scores(self) -> list[dict[str, float]]:
        """Return each case's main scores, without those for which it has no item."""
        scores: list[dict[str, float]] = [{} for _ in self._passage_indices]
        for table in self.tables.values():
            totals = table.sum_by_group(table.case_indices, len(scores))
            for name, values in table.aggregate_totals(totals, main_only=True).items():
                for index in np.unique(table.case_indices).tolist():
                    scores[index][name] = float(values[index])
        return scores

    def compute_subset_scores(self, rows: Sequence[tuple[int, int]]) -> dict[str, float]:
        """Return the main scores of `rows`, which are pairs of a case index and a row index."""
        keys = {*rows, *((case_index, ALL_ROWS) for case_index, _ in rows)}
        scores: dict[str, float] = {}
        for table, item_indices in zip(self.tables.values(), self._item_indices, strict=True):
            if indices := sorted(item_indices[key] for key in keys if key in item_indices):
                totals = table.values[indices].sum(0)
                scores |= {name: float(value) for name, value in table.aggregate_totals(totals, True).items()}
        return scores

    @cached_property
    def _item_indices(self) -> list[dict[tuple[int, int], int]]:
        return [
            {key: index for index, key in enumerate(zip(cases.tolist(), rows.tolist(), strict=True))}
            for _, _, cases, rows in self.tables.values()
        ]
