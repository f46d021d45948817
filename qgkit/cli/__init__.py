"""The `qgkit` command. Results go to stdout; progress, logs and errors go to stderr."""

import io
import logging
import sys
from collections import Counter
from pkgutil import resolve_name
from typing import Any

import click

from qgkit.errors import QgkitError

# Each command's object in the module `qgkit.cli.<name>`, which is imported on first use.
COMMANDS = {
    "init": "write_starter_files",
    "run": "run_experiment",
    "generate": "generate_questions",
    "faq": "create_faq",
    "review": "review_faq",
    "compare-policies": "compare_policy_files",
    "evaluate": "evaluate_outputs",
    "compare": "compare_runs",
    "rules": "dispatch_rules_command",
    "tag": "tag_text",
    "plugins": "list_plugins",
}


class _UserError(click.ClickException):
    exit_code = 2


def _reject_repeated_options(command: click.Command, arguments: list[str]) -> None:
    """Click keeps only the last value of an option that is not declared `multiple`."""
    context = click.Context(command, resilient_parsing=True)
    _, remaining, occurrences = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(occurrences).items():
        if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            raise QgkitError(f"{option.opts[0]} takes one value, but was given {count} times. Pass it once.")
    if (
        isinstance(command, click.Group)
        and remaining
        and (subcommand := command.get_command(context, remaining[0]))
    ):
        _reject_repeated_options(subcommand, remaining[1:])


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = f"qgkit.cli.{cmd_name.replace('-', '_')}"
        return resolve_name(f"{module}:{COMMANDS[cmd_name]}") if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _reject_repeated_options(command, arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except QgkitError as error:
            raise _UserError(str(error)) from None


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="qgkit")
def main() -> None:
    """Train models to ask the questions a privacy policy answers."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale's encoding may lack a character
    logger = logging.getLogger("qgkit")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
