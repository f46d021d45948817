"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

lazy from qgkit.options import parse_assignments
lazy from qgkit.registry import create_plugin

PATH = click.Path(path_type=Path)


def add_tagger_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--tagger` and `--tagger-option`, and pass the command the built `tagger`."""

    @click.option(
        "--tagger", default="privacy", show_default=True, help="The tagger that defines the labels."
    )
    @add_assignments_option("--tagger-option", "tagger_options", "An option of that tagger.")
    @wraps(command)
    def invoke_with_tagger(tagger: str, tagger_options: dict[str, Any], **arguments: Any) -> None:
        command(tagger=create_plugin("tagger", tagger, tagger_options), **arguments)

    return invoke_with_tagger


def add_assignments_option(flag: str, name: str, help_text: str) -> Any:
    """Add the repeatable option `flag KEY=VALUE`, and pass the command its values as the dict `name`."""
    return click.option(
        flag,
        name,
        multiple=True,
        metavar="KEY=VALUE",
        callback=lambda _context, _option, assignments: parse_assignments(assignments),
        help=help_text,
    )
