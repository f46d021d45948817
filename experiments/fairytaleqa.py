"""The control data and the table for fairytaleqa.toml.

python experiments/fairytaleqa.py shuffle-answers test.jsonl > shuffled.jsonl
python experiments/fairytaleqa.py tabulate test.jsonl RUN...
"""

import json
import random
from pathlib import Path
from statistics import fmean

import click

import qgkit
from qgkit.data.reading import read_passages
from qgkit.data.rows import ColumnNames
from qgkit.fields import Row
from qgkit.registry import create_plugin

RULES_FILE = Path(__file__).with_name("fairytaleqa-soft.rules")
PATH = click.Path(exists=True, path_type=Path)


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("data", type=PATH)
def shuffle_answers(data: Path) -> None:
    """Print the rows of DATA, each with the answer of another row."""
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    order = random.Random(0).sample(range(len(rows)), len(rows))
    donors = dict(zip(order, [*order[1:], order[0]], strict=True))
    for index, row in enumerate(rows):
        click.echo(json.dumps(row | {"answer": rows[donors[index]]["answer"]}))


@main.command()
@click.argument("data", type=PATH)
@click.argument("runs", type=PATH, nargs=-1, required=True)
def tabulate(data: Path, runs: tuple[Path, ...]) -> None:
    """Print ROUGE-L and each rule's violation rate, on the rows of DATA that all of RUNS have predicted."""
    rules, metric = qgkit.Rules.load(RULES_FILE), create_plugin("metric", "rouge-l")
    # A row is identified by its passage and reference, since the controls change or omit its answer.
    outputs = {
        run.name: {
            (item.passage.text, reference.text): item.questions[0].text if item.questions else ""
            for item in qgkit.load(run).predictions
            for reference in item.passage.references
        }
        for run in runs
    }
    rows: list[tuple[Row, str]] = [
        (passage.row, reference.text)
        for passage in read_passages(data, ColumnNames(fields=("answer", "skill")))
        for reference in passage.references
        if all((passage.text, reference.text) in questions for questions in outputs.values())
    ]
    outputs["references"] = {(row.passage, reference): reference for row, reference in rows}
    click.echo(f"{len(rows):,} rows\n\n| Run | ROUGE-L | {' | '.join(rules.names)} |")
    click.echo("|---" * (2 + len(rules.names)) + "|")
    for name, questions in outputs.items():
        cases = [(questions[row.passage, reference], row, reference) for row, reference in rows]
        score = 100 * fmean(metric.similarity(question, reference) for question, _, reference in cases)
        verdicts = [rules.check(question, row) for question, row, _ in cases]
        rates = (f"{fmean(not verdict[rule] for verdict in verdicts):.1%}" for rule in rules.names)
        click.echo(f"| {name} | {score:.1f} | {' | '.join(rates)} |")


if __name__ == "__main__":
    main()
