"""`qgkit plugins`."""

import json
import logging
from typing import Any

import click

lazy from qgkit.options import get_defaults
lazy from qgkit.registry import KINDS, get_registry

logger = logging.getLogger(__name__)


@click.command("plugins")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_plugins(as_json: bool) -> None:
    """List the installed plugins of each kind, with their options."""
    listing: dict[str, Any] = {
        f"{kind}s": [
            {
                "name": spec.name,
                "package": package,
                "summary": spec.summary,
                "options": get_defaults(spec.options),
            }
            for registered_kind, spec, package in get_registry().registrations
            if registered_kind == kind
        ]
        for kind in KINDS
    }
    for problem in get_registry().problems:
        logger.warning("%s", problem)
    if as_json:
        click.echo(json.dumps(listing | {"problems": get_registry().problems}, indent=2))
        return
    formatter = click.HelpFormatter()
    for heading, plugins in listing.items():
        if not plugins:
            continue
        with formatter.section(heading.replace("_", " ").capitalize()):
            formatter.write_dl([(plugin["name"], _format_description(plugin)) for plugin in plugins])
    click.echo(formatter.getvalue(), nl=False)


def _format_description(plugin: dict[str, Any]) -> str:
    options = [
        key if value is None else f"{key}={json.dumps(value)}" for key, value in plugin["options"].items()
    ]
    text = f"{plugin['summary'].rstrip('.')} (from {plugin['package']})."
    return f"{text} Options: {', '.join(options)}" if options else text
