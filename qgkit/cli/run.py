"""`qgkit run`."""

import os
from pathlib import Path
from typing import Any

import click

from qgkit.cli.shared import PATH, add_assignments_option
lazy from qgkit.cli.allocator import configure_training_memory
lazy from qgkit.evaluation.summary import print_summary
lazy from qgkit.experiment.pipeline import iterate_runs


@click.command("run")
@click.argument("experiment", type=PATH)
@click.option("--out", type=PATH, help="The run directory.  [default: runs/<the experiment's name>]")
@add_assignments_option("--set", "settings", "Override a key of the experiment, as in train.epochs=2.")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the run in that directory. Its model is kept if only decoding or scoring has changed.",
)
def run_experiment(experiment: Path, out: Path | None, settings: dict[str, Any], overwrite: bool) -> None:
    """Train, decode, score and report. Run it again to resume."""
    configure_training_memory()
    for name, run in iterate_runs(experiment, out, settings, overwrite):
        if os.environ.get("RANK", "0") == "0":  # under a launcher, one process prints
            if name:
                click.echo(f"\n{name}")
            print_summary(run.metrics, run.predictions)
            click.echo(f"The report is {run.path / 'report.html'}", err=True)
