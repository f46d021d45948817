"""Coordinates for the report's line charts. The template draws them as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from qgkit.evaluation.tables import format_percentage

# The axis is clipped if the late epochs, which are all but the first quarter, would span too little of it.
_MIN_LATE_FRACTION, _CLIPPED_LATE_FRACTION = 0.15, 0.5


class CurvePoint(NamedTuple):
    epoch: float
    label: str  # the formatted value
    x: float  # from 0 at the left to 1
    y: float  # from 0 at the bottom to 1
    is_clipped: bool = False  # whether the value is above the axis
    interval: tuple[float, float] | None = None  # in units of `y`


class LineChart(NamedTuple):
    title: str
    points: list[CurvePoint]
    ticks: list[str]  # the top, the middle and the bottom of the axis
    kept_point: CurvePoint | None
    is_logarithmic: bool = False


def build_learning_curves(training: Mapping[str, Any]) -> list[LineChart]:
    charts = []
    for key, title in {"train_loss": "Training loss", "valid_perplexity": "Validation perplexity"}.items():
        values = {row["epoch"]: row[key] for row in training.get("history") or () if _is_finite(row.get(key))}
        if values:
            charts.append(_build_loss_chart(title, values, training.get("best_epoch")))
    return charts


def build_rule_curves(training: Mapping[str, Any]) -> list[LineChart]:
    """Epoch 0 is the model before training."""
    before = (training.get("satisfaction") or {}).get("before") or {}
    series: dict[str, dict[float, Mapping[str, Any]]] = {}
    rows: list[Mapping[str, Any]] = [{"epoch": 0, "rules": before}, *(training.get("history") or ())]
    for row in rows:
        for rule, estimate in row.get("rules", {}).items():
            if _is_finite(estimate.get("satisfaction")):
                series.setdefault(rule, {})[row["epoch"]] = estimate
    charts = []
    for rule, estimates in series.items():
        scale_epoch = _create_scale(min(estimates), max(estimates))
        points = [
            CurvePoint(
                epoch,
                format_percentage(estimate["satisfaction"]),
                scale_epoch(epoch),
                estimate["satisfaction"],
                interval=None if estimate.get("low") is None else (estimate["low"], estimate["high"]),
            )
            for epoch, estimate in estimates.items()
        ]
        charts.append(
            LineChart(rule, points, ["100%", "50%", "0%"], _find_point(points, training.get("best_epoch")))
        )
    return charts


def _build_loss_chart(title: str, values: Mapping[float, float], kept_epoch: float | None) -> LineChart:
    is_logarithmic = min(values.values()) > 0
    transform, invert = (math.log, math.exp) if is_logarithmic else (float, float)
    heights = list(map(transform, values.values()))
    low, high = min(heights), max(heights)
    late_range = max(heights[len(heights) // 4 :]) - low
    if 0 < late_range < _MIN_LATE_FRACTION * (high - low):
        high = low + late_range / _CLIPPED_LATE_FRACTION
    scale_epoch, scale_height = _create_scale(min(values), max(values)), _create_scale(low, high)
    points = [
        CurvePoint(epoch, f"{value:.4g}", scale_epoch(epoch), min(1, scale_height(height)), height > high)
        for (epoch, value), height in zip(values.items(), heights, strict=True)
    ]
    ticks = [f"{invert(height):.4g}" for height in (high, (low + high) / 2, low)]
    return LineChart(title, points, ticks, _find_point(points, kept_epoch), is_logarithmic)


def _find_point(points: Sequence[CurvePoint], epoch: float | None) -> CurvePoint | None:
    return next((point for point in points if point.epoch == epoch), None)


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _create_scale(low: float, high: float) -> Callable[[float], float]:
    """Return the linear map from [low, high] to [0, 1]."""
    return lambda value: (value - low) / (high - low) if high > low else 0.5
