"""`qgkit generate`."""

from pathlib import Path
from typing import Any
lazy import json

import click
lazy import attrs

from qgkit.cli.shared import PATH, add_assignments_option
from qgkit.errors import QgkitError
lazy from qgkit.cli.allocator import keep_freed_memory
lazy from qgkit.data.reading import report_unused_answers, stream_passages
lazy from qgkit.data.rows import ColumnNames
lazy from qgkit.decoding.sources import attach_context
lazy from qgkit.experiment.stored import load

_COLUMN_KEYS = ("data.passage_column", "data.question_column", "data.document_column", "data.type_column")


@click.command("generate")
@click.argument("directory", metavar="RUN", type=PATH)
@click.argument("source", metavar="INPUT", type=PATH)
@click.option("--count", type=int, help="Questions for each passage, differing in meaning.")
@click.option("--rules", type=PATH, multiple=True, help="A file of hard rules to add to the run's own.")
@add_assignments_option(
    "--set", "settings", "Override a key of the experiment, as in decode.strategy=sample."
)
def generate_questions(
    directory: Path, source: Path, count: int | None, rules: tuple[Path, ...], settings: dict[str, Any]
) -> None:
    """Write questions for each distinct passage in INPUT, as JSON Lines.

    INPUT is a data file, a .txt file with one passage a line, or - for such lines on stdin. Rows that
    differ in a field that the prompt template or a hard rule uses get their own questions.
    """
    keep_freed_memory()
    run = load(directory)
    column_overrides = ColumnNames(*(settings.pop(key, None) for key in _COLUMN_KEYS))
    columns = run.get_input_columns(rules)
    if column_overrides.overrides:
        columns = attrs.evolve(column_overrides, fields=columns.fields)
    if "seed" in settings:
        settings["decode.seed"] = settings.pop("seed")
    for key in settings:
        if not key.startswith("decode."):
            raise QgkitError(f"--set {key}: a trained run takes only seed, decode.* and data.*_column.")
    decode = {key.removeprefix("decode."): value for key, value in settings.items()}
    if count is not None:
        decode["count"] = count
    passages = report_unused_answers(stream_passages(source, columns), "train a run with")
    for prediction in run.stream(attach_context(passages), rules, **decode):
        click.echo(json.dumps(prediction.to_json()))
