"""`qgkit compare`"""

from pathlib import Path
from typing import Any

import click

from qgkit.cli.shared import PATH
lazy from qgkit.evaluation.comparison import build_comparison
lazy from qgkit.evaluation.comparison_formats import (
    format_as_csv,
    format_as_markdown,
    format_as_text,
    format_differences_as_markdown,
    print_differences,
)


@click.command("compare")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option("--baseline", metavar="NAME", help="The run to test the others against.  [default: the first]")
@click.option("--protocol", type=click.Choice(["row", "passage"]), default="row", show_default=True)
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Instead of those the runs share.")
@click.option("--all-scores", is_flag=True, help="Show every score of a metric, such as BLEU-1 to 3.")
@click.option("--unpaired", is_flag=True, help="Allow different test data or signatures, and test nothing.")
@click.option(
    "--group-by", multiple=True, metavar="FIELD", help="Add the scores for each value of this field."
)
@click.option(
    "--examples",
    "example_count",
    type=click.IntRange(min=0),
    metavar="N",
    help="Show the N pairs of questions that differ most.  [default: 6 for two runs as text]",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "md", "markdown", "csv"]),
    default="text",
    show_default=True,
)
def compare_runs(
    runs: tuple[Path, ...], unpaired: bool, output_format: str, example_count: int | None, **options: Any
) -> None:
    """Compare runs, with intervals and paired tests.

    Each RUN is the directory of a run or of a sweep. Runs that differ only in their seed share a row.
    """
    if output_format == "csv" and example_count:
        raise click.UsageError("--examples needs --format text or md.")
    if output_format != "text":
        example_count = example_count or 0
    results, differences = build_comparison(runs, paired=not unpaired, example_count=example_count, **options)
    if output_format == "text":
        click.echo(format_as_text(results), nl=False)
        print_differences(differences)
    elif output_format == "csv":
        click.echo(format_as_csv(results), nl=False)
    else:
        click.echo(format_as_markdown(results) + format_differences_as_markdown(differences), nl=False)
