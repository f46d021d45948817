"""`qgkit evaluate`"""

import logging
from pathlib import Path
from typing import Any
lazy import json

import click

from qgkit.cli.faq_options import check_output_path
from qgkit.cli.shared import PATH, add_assignments_option, add_tagger_options
from qgkit.errors import QgkitError
lazy from qgkit.data.reading import group_rows, read_passages
lazy from qgkit.data.rows import ParallelFiles
lazy from qgkit.evaluation.evaluator import Evaluator, report_leakage
lazy from qgkit.evaluation.options import EvaluateOptions
lazy from qgkit.evaluation.outputs import read_outputs
lazy from qgkit.evaluation.report import ReportSource, render_report
lazy from qgkit.evaluation.summary import print_summary
lazy from qgkit.files import write_text
lazy from qgkit.options import structure_options
lazy from qgkit.rules.ruleset import RuleSet
lazy from qgkit.tagging import Tagger

logger = logging.getLogger(__name__)


def _add_files_option(name: str, help_text: str, required: bool = False) -> Any:
    return click.option(name, type=PATH, metavar="FILE", multiple=True, required=required, help=help_text)


@click.command("evaluate")
@click.argument("predictions", type=PATH)
@_add_files_option("--data", "The passages, with their references if any.", required=True)
@_add_files_option("--references", "Where --data is lines of text, their questions.")
@click.option("--column", metavar="NAME", help="The column or key of PREDICTIONS that holds its questions.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="[default: bleu and rouge-l, or answerability if the data has no references]",
)
@add_assignments_option(
    "--metric-option", "metric_options", "An option of a metric, as in rouge-l.stem=true."
)
@click.option("--group-by", multiple=True, metavar="FIELD", help="Also score each value of this column.")
@_add_files_option("--train", "Training data, for the constant control and the overlap check.")
@_add_files_option("--valid", "The data that the constant control is chosen on.")
@_add_files_option("--rules", "Also report how often these rules are satisfied.")
@click.option("--keep-question-mark", is_flag=True, help="Leave `?` attached to the last word.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores in the form of metrics.json.")
@click.option("--out", "report", type=PATH, metavar="FILE", help="Also write the HTML report to this file.")
@add_tagger_options
def evaluate_outputs(
    predictions: Path,
    data: tuple[Path, ...],
    references: tuple[Path, ...],
    column: str | None,
    metrics: tuple[str, ...],
    metric_options: dict[str, Any],
    group_by: tuple[str, ...],
    train: tuple[Path, ...],
    valid: tuple[Path, ...],
    rules: tuple[Path, ...],
    keep_question_mark: bool,
    as_json: bool,
    report: Path | None,
    tagger: Tagger,
) -> None:
    """Score any system's output beside the controls.

    PREDICTIONS is JSON Lines, CSV or TSV with passages and questions, or plain text with a line for each
    passage or for each row of the data. Each FILE option can be repeated.
    """
    if valid and not train:
        raise click.UsageError("--valid chooses among training questions, so it needs --train.")
    if references and len(references) != len(data):
        raise click.UsageError(
            f"{len(data)} --data file(s) need as many --references, not {len(references)}."
        )
    sources = list(map(ParallelFiles, data, references, strict=True)) if references else data
    if report:
        check_output_path(report, [predictions, *data, *references, *train, *valid, *rules])
    rule_set = RuleSet.load(rules, tagger)
    rule_set.validate()
    outputs = read_outputs(predictions, sources, column, rule_set.field_names)
    test_passages = [prediction.passage for prediction in outputs.predictions]
    has_references = any(passage.references for passage in test_passages)
    if not (metrics or has_references):
        logger.warning("No row of --data has a 'question' to compare with, so the metric is answerability.")
        metrics = ("answerability",)
    metrics = metrics or EvaluateOptions().metrics
    table = {
        "metrics": metrics,
        "options": _nest_metric_options(metric_options, metrics),
        "split_question_mark": not keep_question_mark,
        "group_by": group_by,
    }
    train_passages, valid_passages = (
        group_rows(passage for path in paths for passage in read_passages(path)) for paths in (train, valid)
    )
    with Evaluator(structure_options(EvaluateOptions, table)) as evaluator:
        if evaluator.requires_references and not has_references:
            raise QgkitError(
                f"{' and '.join(map(str, sources))}: it has no reference questions. Give each row a "
                "'question', or use --metric answerability, which needs none."
            )
        evaluation = evaluator.evaluate_predictions(
            outputs.predictions, train_passages, valid_passages, rule_set.check_batch, per_row=outputs.per_row
        )
    if train:
        report_leakage(evaluation.metrics, test_passages, train_passages)
    if report:
        source = ReportSource(
            predictions.name, tagger.mentions, rule_set.rules, data_names=[p.name for p in data]
        )
        write_text(report, render_report(evaluation, source))
    if as_json:
        click.echo(json.dumps(evaluation.metrics, indent=2))
    else:
        print_summary(evaluation.metrics, outputs.predictions, group_by)


def _nest_metric_options(assignments: dict[str, Any], metrics: tuple[str, ...]) -> dict[str, Any]:
    """Convert `METRIC.KEY` assignments to a table for each metric. With one metric, `KEY` is enough."""
    tables: dict[str, Any] = {}
    for dotted_key, value in assignments.items():
        *parents, key = dotted_key.split(".")
        if not parents or parents[0] not in metrics:
            if len(metrics) > 1:
                raise click.UsageError(
                    f"--metric-option {dotted_key}: the key must start with a chosen metric "
                    f"({', '.join(metrics)}), as in rouge-l.stem=true."
                )
            parents.insert(0, metrics[0])
        table = tables
        for parent in parents:
            if not isinstance(table := table.setdefault(parent, {}), dict):
                raise click.UsageError(f"--metric-option {dotted_key}: {parent} is also set to a value.")
        table[key] = value
    return tables
