"""`qgkit review`."""

from functools import cache, partial
from pathlib import Path
from threading import Thread
from typing import Any
lazy import getpass
lazy import webbrowser

import click

from qgkit.cli import faq_options
from qgkit.cli.shared import PATH
lazy from qgkit.faq.review_server import create_review_server
lazy from qgkit.registry import create_plugin


@click.command("review")
@click.argument("faq_path", metavar="FAQ.json", type=PATH)
@click.option("--reviewer", help="The name to record.  [default: your login name]")
@click.option("--port", type=click.IntRange(0, 65535), help="[default: any free port]")
@click.option("--no-browser", is_flag=True, help="Only print the page's URL.")
@faq_options.add_answer_selector_options
def review_faq(
    faq_path: Path,
    reviewer: str | None,
    port: int | None,
    no_browser: bool,
    answer_selector: str,
    answer_selector_options: dict[str, Any],
) -> None:
    """Review a FAQ in the browser. Each decision is saved to FAQ.json at once."""
    get_selector = cache(partial(create_plugin, "answer_selector", answer_selector, answer_selector_options))
    server, url = create_review_server(faq_path, reviewer or getpass.getuser(), get_selector, port or 0)
    click.echo(url)
    click.echo(f"Reviewing {faq_path}. Press Ctrl+C to stop.", err=True)
    if not no_browser:  # a text-mode browser would block until it exits
        Thread(target=webbrowser.open, args=[url], daemon=True).start()
    server.serve_forever()
