"""A comparison as text, Markdown or CSV."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import groupby

import attrs
from rich import box
from rich.table import Column, Table

from qgkit.data.passages import Passage
from qgkit.evaluation.comparison import ComparisonResult
from qgkit.evaluation.differences import QuestionDifference, ScoredQuestion
from qgkit.evaluation.summary import create_console, format_passage
from qgkit.evaluation.tables import sanitize_line
from qgkit.text.markup import escape_markdown

_HEADER = ("score", "run", "seeds", "mean", "95% interval", "difference", "95% interval", "p", "seed error")


def format_as_text(results: Sequence[ComparisonResult]) -> str:
    """Return an aligned table whose columns are never truncated or wrapped."""
    rows = [_HEADER, *map(_format_cells, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for previous, row in zip([_HEADER, *rows], rows, strict=False):
        if row[0] != previous[0]:
            lines.append("")
        aligned = (
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, "<<>>>>>>>", widths, strict=True)
        )
        lines.append("  ".join(aligned).rstrip())
    return "\n".join(lines) + "\n"


def format_as_markdown(results: Sequence[ComparisonResult]) -> str:
    rows: list[Sequence[str]] = [_HEADER, ["---"] * 2 + ["---:"] * 7]
    for score, run, *values in map(_format_cells, results):
        rows.append([*(escape_markdown(name) for name in (score, run)), *values])
    return _join_markdown_rows(rows)


def print_differences(differences: Sequence[QuestionDifference]) -> None:
    console = create_console()
    for names, group in groupby(differences, key=lambda difference: tuple(difference.outputs)):
        console.print("\n" + sanitize_line(f"Where {names[0]} and {names[1]} differ most"), style="bold")
        for difference in group:
            table = Table(
                *(Column(sanitize_line(name), ratio=1, overflow="fold") for name in names),
                box=box.SIMPLE_HEAD,
                expand=True,
            )
            table.add_row(*(sanitize_line(output.question) for output in difference.outputs.values()))
            table.add_row(*map(_format_scores, difference.outputs.values()), style="dim")
            console.print("\n" + _format_context(difference.passage), style="dim")
            console.print(table)


def format_differences_as_markdown(differences: Sequence[QuestionDifference]) -> str:
    tables = []
    for names, group in groupby(differences, key=lambda difference: tuple(difference.outputs)):
        rows = [["passage", *map(escape_markdown, names)], ["---"] * 3]
        for passage, outputs in group:
            cells = (f"{output.question} ({_format_scores(output)})" for output in outputs.values())
            rows.append([escape_markdown(sanitize_line(text)) for text in (_format_context(passage), *cells)])
        tables.append("\n" + _join_markdown_rows(rows))
    return "".join(tables)


def _format_context(passage: Passage) -> str:
    references = [f"reference: {sanitize_line(reference.text)}" for reference in passage.references[:1]]
    return "\n".join([format_passage(passage, 300), *references])


def _format_scores(output: ScoredQuestion) -> str:
    return ", ".join(f"{name} {score:.1f}" for name, score in output.scores.items())


def _join_markdown_rows(rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def format_as_csv(results: Sequence[ComparisonResult]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(attrs.fields_dict(ComparisonResult))
    writer.writerows(map(_escape_csv_cell, attrs.astuple(result)) for result in results)
    return buffer.getvalue()


def _format_cells(result: ComparisonResult) -> tuple[str, ...]:
    return (
        sanitize_line(result.score),
        sanitize_line(result.run),
        str(result.seeds),
        f"{result.mean:.2f}" + ("" if result.spread is None else f" ± {result.spread:.2f}"),
        "" if result.low is None else f"{result.low:.2f} to {result.high:.2f}",
        "" if result.difference is None else f"{result.difference:+z.2f}",
        "" if result.p is None else f"{result.difference_low:+z.2f} to {result.difference_high:+z.2f}",
        "" if result.p is None else f"{result.p:.3f}",
        "" if result.seed_error is None else f"{result.seed_error:.2f}",
    )


def _escape_csv_cell(value: object) -> object:
    """Prefix an apostrophe where a spreadsheet would evaluate `value` as a formula."""
    if isinstance(value, str):
        return re.sub(r"^(?=[=+@-])", "'", sanitize_line(value))
    return round(value, 6) if isinstance(value, float) else value
