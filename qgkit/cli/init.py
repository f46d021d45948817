"""`qgkit init`"""

from pathlib import Path
lazy import shlex

import click

from qgkit.cli.shared import PATH
from qgkit.errors import QgkitError
lazy from qgkit.files import read_text, write_text

STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"
STARTER_FILES = ("experiment.toml", "privacy.rules", "sample.jsonl")


@click.command("init")
@click.argument("directory", metavar="[DIR]", type=PATH, default=".")
def write_starter_files(directory: Path) -> None:
    """Write an experiment, rules and sample data to start from. Nothing is overwritten."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise QgkitError(
            f"{directory}: cannot create the directory: {error.strerror}. Choose another."
        ) from None
    for name in STARTER_FILES:
        path = directory / name
        if path.exists() or path.is_symlink():
            click.echo(f"Kept {path}, which was already there.")
        else:
            write_text(path, read_text(STARTER_DIRECTORY / name))
            click.echo(f"Wrote {path}")
    click.echo(f"Next: qgkit run {shlex.quote(str(directory / STARTER_FILES[0]))}", err=True)
