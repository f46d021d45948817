"""`qgkit tag`"""

lazy import json

import click

from qgkit.cli.shared import add_tagger_options
lazy from qgkit.tagging import Tagger


@click.command("tag")
@click.argument("text")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with character offsets.")
@add_tagger_options
def tag_text(text: str, as_json: bool, tagger: Tagger) -> None:
    """Show the entities that a tagger finds in TEXT."""
    mentions = tagger.mentions(text)
    if as_json:
        click.echo(json.dumps([{"text": text[m.start : m.end], **m._asdict()} for m in mentions]))
        return
    width = max((len(mention.label) for mention in mentions), default=0)
    for start, end, label in mentions:
        click.echo(f"{label:<{width}}  {' '.join(text[start:end].split())}")
    if not mentions:
        click.echo("No entities found.", err=True)
