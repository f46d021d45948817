"""`report.html`: a self-contained page."""

import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from qgkit.evaluation.curves import build_learning_curves, build_rule_curves
from qgkit.evaluation.evaluator import Evaluation
from qgkit.evaluation.report_data import build_report_data
from qgkit.evaluation.tables import (
    build_score_tables,
    format_percentage,
    format_question_statistics,
    get_sampled_satisfaction,
    list_group_score_names,
)
from qgkit.registry import DEFAULT_ANSWER_SELECTOR
from qgkit.rules.language.syntax import Rule
from qgkit.tagging import Mention
from qgkit.text.markup import create_template_environment

_TRAINING_STATISTICS = {
    "best_epoch": ("Kept epoch", "{}"),
    "best_valid_perplexity": ("Its validation perplexity", "{:.2f}"),
    "seconds": ("Training time", "{:,.0f} s"),
    "questions_per_second": ("Questions per second", "{:,.1f}"),
    "cut_passages": ("Passages truncated to fit the model", "{:,}"),
    "downweighted_references": ("References downweighted by rules", "{:,}"),
}
_TAG_EXAMPLE_COUNT = 3


class ReportSource(NamedTuple):
    """What produced the predictions."""

    name: str
    find_mentions: Callable[[str], Sequence[Mention]]
    rules: Sequence[Rule] = ()
    experiment_toml: str = ""  # empty for another system's output
    data_names: Sequence[str] = ()  # where there is no experiment to name the data


def render_report(evaluation: Evaluation, source: ReportSource) -> str:
    environment = create_template_environment("qgkit.evaluation")
    environment.filters |= {
        "percent": format_percentage,
        "score_names": list_group_score_names,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    metrics, settings = evaluation.metrics, tomllib.loads(source.experiment_toml)
    data, training = build_report_data(evaluation, source.find_mentions), metrics.get("train", {})
    return environment.get_template("report.html").render(
        source=source,
        settings=settings,
        model_name=_format_model_name(settings.get("model", {})) or source.name,
        data_name=_format_data_name(settings.get("data", {})) or ", ".join(source.data_names),
        metrics=metrics,
        score_tables=build_score_tables(metrics),
        question_statistics=format_question_statistics(metrics),
        run_statistics=dict(_format_run_statistics(metrics)),
        sampled_satisfaction={
            rule.name: get_sampled_satisfaction(metrics, rule.name) for rule in source.rules
        },
        learning_curves=build_learning_curves(training),
        rule_curves=build_rule_curves(training),
        tag_examples=_find_tag_examples(data["passages"]),
        data=data,
    )


def report_shared_judge(metrics: dict[str, Any], strategy: str, utility: str) -> None:
    """Add a warning to `metrics` if the judge of `answerability` also ranked the candidates."""
    is_default_judge = f"|selector:{DEFAULT_ANSWER_SELECTOR}|" in metrics["signatures"].get(
        "answerability", ""
    )
    if is_default_judge and (strategy, utility) == ("mbr", "answerability"):
        metrics["warnings"].append(
            "The same judge ranked the candidates and scored answerability, so that score is optimistic. "
            "Read the other scores and the questions too."
        )


def _format_model_name(model: Mapping[str, Any]) -> str:
    checkpoint = f" ({model['checkpoint']})" if model.get("checkpoint") else ""
    return model.get("name", "") + checkpoint


def _format_data_name(data: Mapping[str, Any]) -> str:
    names = {
        split: PurePath(path["passages"] if isinstance(path, dict) else path).name
        for split in ("train", "test")
        if (path := data.get(split))
    }
    test_name = names.get("test")
    if main_name := data.get("name") or names.get("train"):
        return f"{main_name}, tested on {test_name}" if test_name else main_name
    return test_name or ""


def _format_run_statistics(metrics: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    data, train = metrics.get("data", {}), metrics.get("train", {})
    for split, title in {"train": "Training data", "valid": "Validation data", "test": "Test data"}.items():
        if data.get(split, {}).get("passages"):
            yield title, "{passages:,} passages, {questions:,} questions".format_map(data[split])
    if "test_passages_in_train" in data:
        yield "Test passages with a near duplicate in training", f"{data['test_passages_in_train']:,}"
    for key, (title, template) in _TRAINING_STATISTICS.items():
        if train.get(key) is not None:
            yield title, template.format(train[key])


def _find_tag_examples(passages: Sequence[Sequence[tuple[str, str | None]]]) -> dict[str, list[str]]:
    """Return each label's most frequent mentions."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for text, label in (segment for segments in passages for segment in segments):
        if label:
            counts[label][text.lower()] += 1
    return {
        label: [text for text, _ in counts[label].most_common(_TAG_EXAMPLE_COUNT)] for label in sorted(counts)
    }
