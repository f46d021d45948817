"""`qgkit rules`: check, explain and mine .rules files."""

from pathlib import Path
from typing import Any
lazy import json

import click

from qgkit.cli import mine
from qgkit.cli.shared import PATH, add_tagger_options
lazy from qgkit.data.passages import Passage
lazy from qgkit.data.reading import read_passages
lazy from qgkit.data.records import ColumnNames
lazy from qgkit.rules.explain import ExampleQuestion, explain_rule
lazy from qgkit.rules.ruleset import RuleSet
lazy from qgkit.tagging import Tagger

_MAX_FAILING_EXAMPLES = 3


@click.group("rules")
def dispatch_rules_command() -> None:
    """Check, explain and mine .rules files."""


dispatch_rules_command.add_command(mine.print_mined_rules, "mine")


def _load_valid_rules(file: Path, tagger: Tagger) -> RuleSet:
    rules = RuleSet.load([file], tagger)
    rules.validate()
    return rules


@dispatch_rules_command.command("check")
@click.argument("file", type=PATH)
@click.option("--data", type=PATH, multiple=True, help="Report each rule's rate on this file's questions.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@add_tagger_options
def check_rules(file: Path, data: tuple[Path, ...], as_json: bool, tagger: Tagger) -> None:
    """Validate FILE, and evaluate its rules on your questions."""
    rules = _load_valid_rules(file, tagger)
    report: dict[str, dict[str, Any]] = {
        rule.name: {"kind": rule.kind, "weight": rule.weight} for rule in rules.rules
    }
    columns = ColumnNames(fields=tuple(sorted(rules.field_names)))
    passages = [passage for path in dict.fromkeys(data) for passage in read_passages(path, columns)]
    question_count = _add_satisfaction_rates(report, rules, passages) if data else None
    if as_json:
        click.echo(json.dumps({"questions": question_count, "rules": report}, indent=2))
        return
    click.echo(f"{file} is valid, with {len(report)} rule{'s' * (len(report) != 1)}.")
    for name, entry in report.items():
        line = f"{entry['kind']} {name}, weight {entry['weight']:g}"
        if question_count:
            line += f": {entry['rate']:.1%} of {question_count:,} questions satisfy it"
        click.echo(line)
        for example in entry.get("failing", ()):
            click.echo(f"    fails: {' '.join(example['question'].split())}")


def _add_satisfaction_rates(
    report: dict[str, dict[str, Any]], rules: RuleSet, passages: list[Passage]
) -> int:
    """Add each rule's rate and failing examples to `report`, and return the number of questions."""
    rows = [(reference.text, passage.row) for passage in passages for reference in passage.references]
    results = rules.check_batch([question for question, _ in rows], [row for _, row in rows])
    for name, entry in report.items():
        failing_rows = [row for row, result in zip(rows, results, strict=True) if not result[name]]
        examples = list(dict(failing_rows).items())[:_MAX_FAILING_EXAMPLES]
        entry["rate"] = (len(rows) - len(failing_rows)) / len(rows)
        entry["failing"] = [{"question": question, "passage": row.passage} for question, row in examples]
    return len(rows)


@dispatch_rules_command.command("explain")
@click.argument("file", type=PATH)
@add_tagger_options
def explain_rules(file: Path, tagger: Tagger) -> None:
    """Show each rule's route and size, with questions that pass and fail it."""
    rules = _load_valid_rules(file, tagger)
    for rule in rules.rules:
        result = explain_rule(rule, rules.sets)
        route = (
            "mask" if result.is_masked else "checker, on finished questions: no mask can enforce all of it"
        )
        click.echo(f"{rule.kind} {rule.name}, weight {rule.weight:g}\n    route:  {route}")
        if result.state_count:
            click.echo(
                f"    size:   {result.state_count:,} word-level states, {result.phrase_count:,} fixed phrases"
            )
        click.echo(f"    passes: {_format_example(result.satisfying_example)}")
        click.echo(f"    fails:  {_format_example(result.violating_example)}")


def _format_example(example: ExampleQuestion | None) -> str:
    if example is None:
        return "no short example found"
    values = {"passage": example.row.passage, **example.row.fields}
    context = " and ".join(f'the {name} "{value}"' for name, value in values.items() if value)
    return f'"{example.question}"' + (f" with {context}" if context else "")
