"""Formats `metrics.json` into the rows that the terminal summary and the report share."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from qgkit.evaluation.cases import PROTOCOLS
from qgkit.evaluation.controls import beats_control
from qgkit.fields import FieldValue


class ScoreRow(NamedTuple):
    name: str
    score: float
    controls: tuple[float, ...]
    sign: int  # -1 if lower is better

    @property
    def fails_to_beat_controls(self) -> bool:
        return not all(beats_control(self.score, control, self.sign) for control in self.controls)


def get_score_signs(metrics: Mapping[str, Any]) -> dict[str, int]:
    """Return -1 for each score that is better when lower, and 1 for the others."""
    definitions = metrics.get("definitions", {}).values()
    lower_names = {name for item in definitions if item["lower_is_better"] for name in item["scores"]}
    return {name: -1 if name in lower_names else 1 for name in metrics["test"]["row"]}


def build_score_tables(metrics: Mapping[str, Any]) -> dict[str, list[ScoreRow]]:
    """Return each protocol's rows. `passage` is omitted if it only repeats `row`."""
    controls, signs = metrics["controls"].values(), get_score_signs(metrics)
    tables: dict[str, list[ScoreRow]] = {
        protocol: [
            ScoreRow(name, score, tuple(control[protocol][name] for control in controls), signs[name])
            for name, score in metrics["test"][protocol].items()
        ]
        for protocol in PROTOCOLS
    }
    if tables["passage"] == tables["row"]:
        del tables["passage"]
    return tables if tables["row"] else {}


def list_group_score_names(groups: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys(name for group in groups.values() for name in group["scores"]))


def format_question_statistics(metrics: Mapping[str, Any]) -> dict[str, str]:
    """Return the diversity and type statistics, formatted and keyed by title."""
    test = metrics["test"]
    scope = f"{test['passages']:,} passages"
    if test.get("examples", test["passages"]) != test["passages"]:
        scope = f"{test['examples']:,} examples of {scope}"
    return {
        "Distinct questions": f"{test['distinct']:,} for {scope}",
        "Most common question": f"{test['diversity']['most_common_share']:.0%} of them",
        **{
            f"Type {name.replace('@', ' at ')}": f"{score:.2f}"
            for name, score in test.get("types", {}).items()
        },
    }


def format_percentage(rate: float) -> str:
    """Format `rate`, never rounding a rate below 1 up to 100%."""
    return "100%" if rate == 1 else f"{min(rate, 0.999):.1%}"


def format_satisfaction(estimate: Mapping[str, Any]) -> str:
    """Format a sampled satisfaction rate, with its interval if it has one."""
    rate = format_percentage(estimate["satisfaction"])
    if estimate.get("low") is None:
        return rate
    return f"{rate} ({format_percentage(estimate['low'])} to {format_percentage(estimate['high'])})"


def get_sampled_satisfaction(metrics: Mapping[str, Any], rule: str) -> dict[str, Any]:
    """Return the rule's satisfaction by the model's own samples, as far as measured: `before` and `after`."""
    stages = metrics.get("train", {}).get("satisfaction") or {}
    return {stage: stages[stage][rule] for stage in ("before", "after") if rule in (stages.get(stage) or {})}


def format_field(value: FieldValue) -> str:
    return value if isinstance(value, str) else "; ".join(value)


def sanitize_line(text: str) -> str:
    """Return `text` on one line, without control characters."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
