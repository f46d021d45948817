"""Options and checks that `faq`, `review` and `compare-policies` share."""

from collections.abc import Callable, Iterable
from pathlib import Path

import click

from qgkit.cli.shared import PATH, add_assignments_option
from qgkit.errors import QgkitError
lazy from qgkit.faq.questions.user_supplied import read_questions
lazy from qgkit.registry import DEFAULT_ANSWER_SELECTOR

type CommandFunction = Callable[..., None]


def add_answer_selector_options(command: CommandFunction) -> CommandFunction:
    command = add_assignments_option(
        "--answer-selector-option", "answer_selector_options", "An option of that answer selector."
    )(command)
    return click.option(
        "--answer-selector",
        metavar="NAME",
        default=lambda: DEFAULT_ANSWER_SELECTOR,
        help="The plugin that chooses the answers.  [default: local]",
    )(command)


add_questions_option = click.option(
    "--questions", "question_files", type=PATH, multiple=True, help="A file of questions, one per line."
)
add_skip_pages_option = click.option(
    "--skip-unreadable-pages", is_flag=True, help="Continue past PDF pages that have no text layer."
)


def read_question_files(paths: Iterable[Path]) -> list[str]:
    return [question for path in paths for question in read_questions(path)]


def check_output_path(output_path: Path, input_paths: Iterable[Path]) -> None:
    if output_path.is_dir() or not output_path.parent.is_dir():
        raise QgkitError(f"{output_path}: cannot be written. --out must be a file in an existing directory.")
    if any(is_same_file(output_path, path) for path in input_paths):
        raise QgkitError(f"{output_path}: this is also an input file, which --out would overwrite.")


def is_same_file(path: Path, other_path: Path | None) -> bool:
    return other_path is not None and path.exists() and other_path.exists() and path.samefile(other_path)
