"""`qgkit faq`."""

import logging
from pathlib import Path
from typing import Any

import click

from qgkit.cli import faq_options
from qgkit.cli.shared import PATH
from qgkit.errors import QgkitError
lazy from qgkit.cli.allocator import keep_freed_memory
lazy from qgkit.documents.reading import read_policy
lazy from qgkit.faq.checksums import check_replaceable
lazy from qgkit.faq.formats import infer_format
lazy from qgkit.faq.incremental_update import summarize_update
lazy from qgkit.faq.pipeline import is_faq_file, make_faq

logger = logging.getLogger(__name__)


@click.command("faq")
@click.argument("documents", type=PATH, nargs=-1, required=True)
@click.option("--run", type=PATH, help="A trained run, to add the questions that it asks.")
@click.option(
    "--count", type=int, help="The number of entries.  [default: 20, or one for each of --questions]"
)
@faq_options.add_questions_option
@click.option("--rules", type=PATH, multiple=True, help="A file of hard rules for every question.")
@click.option("--out", "output_paths", type=PATH, multiple=True, help="Write here rather than to stdout.")
@click.option(
    "--format",
    type=click.Choice(["html", "md", "json", "squad"], case_sensitive=False),
    help="[default: by --out's extension, else md]",
)
@click.option("--overwrite", is_flag=True, help="Replace --out even if it has been edited.")
@click.option(
    "--previous-faq",
    type=PATH,
    help="The JSON for an earlier version of the policy, to carry its review over.",
)
@click.option("--check", is_flag=True, help="Exit 1 if a change to the policy still needs review.")
@faq_options.add_answer_selector_options
@faq_options.add_skip_pages_option
@click.option("--list-omitted", is_flag=True, help="Print the text that is not read as part of the policy.")
def create_faq(
    documents: tuple[Path, ...],
    question_files: tuple[Path, ...],
    output_paths: tuple[Path, ...],
    format: str | None,
    overwrite: bool,
    check: bool,
    list_omitted: bool,
    **options: Any,
) -> None:
    """Turn a privacy policy into a FAQ whose answers quote it.

    DOCUMENTS are a policy and any addenda, in HTML, Markdown, PDF, DOCX or plain text. A single document
    can also be the JSON of a FAQ, which is rechecked after review and rendered.
    """
    previous_faq, is_recheck = options["previous_faq"], is_faq_file(documents[0])
    if check and not (previous_faq or is_recheck):
        raise QgkitError("--check requires --previous-faq, or a FAQ's JSON as the document.")
    formats = {path: format or infer_format(path) for path in output_paths}
    for path, output_format in formats.items():
        faq_options.check_output_path(path, [*documents, *options["rules"], *question_files])
        if output_format != "json":
            faq_options.check_output_path(path, filter(None, [previous_faq]))
        # `save` checks again. This check fails before minutes of model time.
        if not (overwrite or is_recheck or faq_options.is_same_file(path, previous_faq)):
            check_replaceable(path)
    if list_omitted:
        _print_omissions(documents, options["skip_unreadable_pages"])
        if not (output_paths or check):
            return
    keep_freed_memory()
    faq = make_faq(documents, questions=faq_options.read_question_files(question_files) or None, **options)
    for path, output_format in formats.items():
        faq.save(path, output_format, overwrite=overwrite)
        entries = [entry for entry in faq.entries if entry.is_published or output_format == "json"]
        logger.info("Wrote %d entries to %s.", len(entries), path)
    prints_faq = not output_paths and (format is not None or not check)
    if prints_faq:
        click.echo(faq.render(format or "md").encode(), nl=False)
    if unconfirmed := [
        question for question in faq.unanswered_questions if question not in faq.confirmed_unanswered
    ]:
        logger.info("No answer was found for (unpublished until confirmed):\n  %s", "\n  ".join(unconfirmed))
    if faq.unanswered_topics:
        logger.info("Topics with no answer: %s.", "; ".join(faq.unanswered_topics))
    if previous_faq or check:
        click.echo(summarize_update(faq), err=prints_faq)
    if previous_faq and not (output_paths or check):
        logger.info("%s was not changed. Pass --out to save the update.", previous_faq)
    if check and any(entry.has_unreviewed_change for entry in faq.entries):
        raise click.exceptions.Exit(1)


def _print_omissions(paths: tuple[Path, ...], skip_unreadable_pages: bool) -> None:
    for path in paths:
        omissions = read_policy(path, skip_unreadable_pages=skip_unreadable_pages).omissions
        logger.info("%s: %d omissions.", path, len(omissions))
        for omission in omissions:
            click.echo(f"{omission.reason}: {' '.join(omission.text.split())}")
