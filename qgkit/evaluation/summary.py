"""The terminal summary of a run."""

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from qgkit.data.passages import Passage, Prediction
from qgkit.evaluation.tables import (
    ScoreRow,
    build_score_tables,
    format_field,
    format_percentage,
    format_question_statistics,
    format_satisfaction,
    get_sampled_satisfaction,
    list_group_score_names,
    sanitize_line,
)

EXAMPLE_COUNT = 5
_MAX_PRINTED_GROUPS = 12


def print_summary(
    metrics: Mapping[str, Any], predictions: Sequence[Prediction], group_by: Collection[str] = ()
) -> None:
    """Scores by field are printed for each field in `group_by`, and for others that have few values."""
    console = create_console()
    for question, passage in _select_examples(predictions).items():
        console.print(format_passage(passage, 200), style="dim")
        console.print(f"  -> {sanitize_line(question)}\n", style="bold")
    if score_tables := build_score_tables(metrics):
        console.print(_build_score_table(score_tables, metrics["controls"]))
        for name, groups in metrics["test"].get("groups", {}).items():
            if name in group_by or len(groups) <= _MAX_PRINTED_GROUPS:
                console.print(_build_group_table(name, groups))
    statistics = format_question_statistics(metrics)
    for name, rate in metrics["test"]["rules"].items():
        statistics[f"Rule {name}"] = f"{format_percentage(rate)} satisfied" + "".join(
            f"\n{format_satisfaction(estimate)} of samples {stage} training"
            for stage, estimate in get_sampled_satisfaction(metrics, name).items()
        )
    if constant := metrics["controls"].get("constant"):
        statistics["Constant control"] = sanitize_line(constant["question"])
    grid = Table.grid(padding=(0, 2), pad_edge=True)
    for row in statistics.items():
        grid.add_row(*row)
    console.print(grid)
    for warning in metrics["warnings"]:
        console.print(f"\nWarning: {warning}", style="yellow", soft_wrap=True)


def create_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)  # users' text is not markup


def format_passage(passage: Passage, max_length: int) -> str:
    """Return the start of the passage, and a line for each field in use."""
    fields = (f"{name}: {format_field(value)}" for name, value in passage.fields.items())
    lines = (sanitize_line(text) for text in (passage.text, *fields))
    return "\n".join(textwrap.shorten(line, max_length, placeholder=" ...") for line in lines)


def _select_examples(predictions: Sequence[Prediction]) -> dict[str, Passage]:
    """Return evenly spaced distinct questions, each with its passage."""
    passages: dict[str, Passage] = {}
    for prediction in predictions:
        if prediction.questions:
            passages.setdefault(prediction.questions[0].text, prediction.passage)
    return dict(list(passages.items())[:: max(1, len(passages) // EXAMPLE_COUNT)][:EXAMPLE_COUNT])


def _create_table(text_headers: Iterable[str], number_headers: Iterable[str]) -> Table:
    text_columns = (Column(sanitize_line(header), overflow="fold") for header in text_headers)
    number_columns = (Column(header, justify="right", no_wrap=True) for header in number_headers)
    return Table(*text_columns, *number_columns, box=box.SIMPLE_HEAD)


def _build_score_table(score_tables: Mapping[str, Sequence[ScoreRow]], controls: Iterable[str]) -> Table:
    table = _create_table(["protocol", "score"], ["model", *controls])
    for protocol, rows in score_tables.items():
        for index, row in enumerate(rows):
            name = f"{row.name} (lower is better)" if row.sign < 0 else row.name
            table.add_row("" if index else protocol, name, *(f"{x:.2f}" for x in (row.score, *row.controls)))
    return table


def _build_group_table(field_name: str, groups: Mapping[str, Any]) -> Table:
    names = list_group_score_names(groups)
    table = _create_table([field_name], ["rows", *names])
    for value, group in groups.items():
        scores = (f"{group['scores'][name]:.2f}" if name in group["scores"] else "" for name in names)
        table.add_row(sanitize_line(value), f"{group['rows']:,}", *scores)
    return table
