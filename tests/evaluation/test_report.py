import json
import re

import pytest

from qgkit.data.passages import Passage, Prediction, Question, Reference
from qgkit.evaluation.curves import build_learning_curves, build_rule_curves
from qgkit.evaluation.report import ReportSource, render_report, report_shared_judge
from qgkit.evaluation.summary import print_summary
from qgkit.evaluation.tables import format_percentage

MARKUP = '</script><img src=x>"[/bold] :smile: {{ 1 }}'


def render_test_report(evaluation, mentions=lambda _: []):
    return render_report(evaluation, ReportSource("run", mentions, (), "seed = 0"))


def test_report_and_summary_warn_about_constant_model(evaluator, make_predictions, passages, capsys):
    predictions = make_predictions(lambda _: ["Why?"])
    evaluation = evaluator.evaluate_predictions(predictions, passages, passages)
    print_summary(evaluation.metrics, predictions)
    for text in (render_test_report(evaluation), capsys.readouterr().out):
        assert "ignores its input" in text and "beats both controls" not in text
        assert f"{evaluation.metrics['controls']['constant']['row']['rouge-l']:.2f}" in text


def test_report_is_self_contained(evaluator, simulate_model, passages):
    html = render_test_report(evaluator.evaluate_predictions(simulate_model(), passages, passages))
    assert all(passage.text in html and passage.references[0].text in html for passage in passages)
    assert "beats both controls" in html
    assert not re.search(r"https?:|src=|url\(|@import", html)


def test_report_omits_columns_that_are_not_in_use(evaluator, make_predictions):
    fields = [frozendict(owner=f"private{index % 2}") for index in range(8)]
    rows = [
        Passage(str(index), (Reference("Why?", fields=item),), metadata=item)
        for index, item in enumerate(fields)
    ]
    assert "private" not in render_test_report(
        evaluator.evaluate_predictions(make_predictions(lambda _: ["Why?"], rows))
    )


def test_summary_prints_user_text_literally(evaluator, capsys):
    passage = Passage(MARKUP, (Reference(MARKUP, MARKUP),))
    predictions = [Prediction(passage, (Question(MARKUP + "\x1b[2J", 1),), MARKUP)]
    print_summary(evaluator.evaluate_predictions(predictions, [passage], [passage]).metrics, predictions)
    printed = capsys.readouterr().out
    assert f"-> {MARKUP}" in printed and "\x1b" not in printed


def test_curves_skip_missing_values_and_start_rules_before_training():
    history = [
        {
            "epoch": 1,
            "train_loss": 100,
            "valid_perplexity": float("inf"),
            "rules": {"r": {"satisfaction": 0.5}},
        },
        {"epoch": 2, "train_loss": 10, "valid_perplexity": 4, "rules": {"r": {"satisfaction": None}}},
        {"epoch": 3, "train_loss": 1, "valid_perplexity": None, "rules": {"r": {"satisfaction": 1.0}}},
    ]
    training = {"history": history, "satisfaction": {"before": {"r": {"satisfaction": 0.25}}}}
    charts = [*build_learning_curves(training), *build_rule_curves(training)]
    assert [[(point.epoch, round(point.y, 6)) for point in chart.points] for chart in charts] == [
        [(1, 1), (2, 0.5), (3, 0)],
        [(2, 0.5)],
        [(0, 0.25), (1, 0.5), (3, 1)],
    ]


@pytest.mark.parametrize(
    ("selector", "utility", "expected"),
    [("local", "answerability", 1), ("openai", "answerability", 0), ("local", "overlap", 0)],
)
def test_shared_judge_warning_needs_the_same_selector_in_both_roles(selector, utility, expected):
    metrics = {
        "signatures": {"answerability": f"answerability|selector:{selector}|contrast:2"},
        "warnings": [],
    }
    report_shared_judge(metrics, "mbr", utility)
    assert len(metrics["warnings"]) == expected


def test_summary_shows_distinct_questions(evaluator, simulate_model, capsys):
    print_summary(evaluator.evaluate_predictions(simulate_model()).metrics, simulate_model())
    printed_questions = re.findall(r"-> (.*)", capsys.readouterr().out)
    assert len(printed_questions) == len(set(printed_questions)) == 5


def test_run_reports_sampled_satisfaction_before_and_after_training(cli, experiment, tmp_path):
    (tmp_path / "short.rules").write_text("rule short: length <= 9")
    result = cli("run", experiment('[rules]\nfiles = "short.rules"'), "--out", tmp_path / "run")
    stages = json.loads((tmp_path / "run" / "metrics.json").read_text())["train"]["satisfaction"]
    report = (tmp_path / "run" / "report.html").read_text()
    for stage in ("before", "after"):
        rate, low, high = (
            format_percentage(stages[stage]["short"][key]) for key in ("satisfaction", "low", "high")
        )
        assert f"{rate} <small>{low} to {high}</small>" in report
        assert f"{rate} ({low} to {high}) of samples {stage} training" in result.stdout
