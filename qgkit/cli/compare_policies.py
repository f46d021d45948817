"""`qgkit compare-policies`."""

import logging
from pathlib import Path
from typing import Any

import click

from qgkit.cli import faq_options
from qgkit.cli.shared import PATH
from qgkit.errors import QgkitError
lazy from qgkit.cli.allocator import keep_freed_memory
lazy from qgkit.faq import policy_comparison
lazy from qgkit.faq.pipeline import normalize_questions
lazy from qgkit.registry import create_plugin

logger = logging.getLogger(__name__)


@click.command("compare-policies")
@click.argument("documents", type=PATH, nargs=-1, required=True)
@faq_options.add_questions_option
@click.option(
    "--out", "output_paths", type=PATH, multiple=True, help="A .csv or .html file.  [default: stdout]"
)
@faq_options.add_answer_selector_options
@faq_options.add_skip_pages_option
def compare_policy_files(
    documents: tuple[Path, ...],
    question_files: tuple[Path, ...],
    output_paths: tuple[Path, ...],
    answer_selector: str,
    answer_selector_options: dict[str, Any],
    skip_unreadable_pages: bool,
) -> None:
    """Ask several companies' policies the same questions.

    Each of DOCUMENTS is one company's policy, or the JSON of its FAQ. If one cannot be read, the others are
    still compared, and the exit status is 1.
    """
    if not question_files:
        raise QgkitError("--questions is required. Pass a file with one question per line.")
    questions = normalize_questions(faq_options.read_question_files(question_files))
    for path in output_paths:
        faq_options.check_output_path(path, [*documents, *question_files])
        if path.suffix.lower() not in policy_comparison.RENDERERS:
            raise QgkitError(f"{path}: --out must end in .csv or .html.")
    selector = create_plugin("answer_selector", answer_selector, answer_selector_options)
    keep_freed_memory()
    comparison = policy_comparison.compare_policies(documents, questions, selector, skip_unreadable_pages)
    for path in output_paths:
        policy_comparison.save_comparison(comparison, path)
        logger.info("Wrote %d questions by %d policies to %s.", len(questions), len(comparison.columns), path)
    if not output_paths:
        click.echo(policy_comparison.render_csv(comparison).encode(), nl=False)
    if comparison.errors:
        raise click.exceptions.Exit(1)
