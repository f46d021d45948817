import csv
import io
import json
import shutil
from statistics import fmean, stdev

import numpy as np
import pytest
import tomli_w
lazy from scipy.stats import bootstrap, ttest_ind

from qgkit.api.metrics import RowMetric
from qgkit.data.passages import Passage, Prediction, Question, Reference
from qgkit.evaluation.comparison import compare
from qgkit.evaluation.evaluator import Evaluator
from qgkit.evaluation.options import EvaluateOptions
from qgkit.evaluation.outputs import read_predictions
from qgkit.experiment.run_directory import RunDirectory
from qgkit.run_files import RunManifest


@pytest.fixture
def save_run(tmp_path):
    def save_run(name, predictions, model="gru", seed=0, rules="digest", fix_spelling=False, **evaluate):
        directory = tmp_path / name
        directory.mkdir(parents=True)
        with Evaluator(EvaluateOptions(**evaluate)) as evaluator:
            evaluation = evaluator.evaluate_predictions(predictions)
        (directory / "metrics.json").write_text(json.dumps(evaluation.metrics))
        (directory / "statistics.json").write_text(json.dumps(evaluation.statistics))
        identity = {"seed": seed, "model.name": model, "decode.seed": seed, "rules": rules}
        manifest = RunManifest(identity, fix_spelling=fix_spelling)
        RunDirectory(directory).start_run([], manifest, tomli_w.dumps({"evaluate": evaluate}))
        lines = (json.dumps(prediction.to_json()) + "\n" for prediction in predictions)
        (directory / "predictions.jsonl").write_text("".join(lines))
        return directory

    return save_run


def filter_by_score(score, results):
    return [result for result in results if result.score == score]


def test_predictions_round_trip(save_run, simulate_model):
    predictions = [*simulate_model(), Prediction(Passage("Line\u2028break."), (), "no question passed")]
    assert read_predictions(save_run("run", predictions) / "predictions.jsonl") == predictions


def test_identical_runs_have_zero_difference(save_run, simulate_model, tmp_path):
    run = save_run("run", simulate_model(0.6))
    copy = shutil.copytree(run, tmp_path / "copy")
    tested = [result for result in compare([run, copy], all_scores=True) if result.p is not None]
    assert len(tested) == 5
    assert {(r.run, r.difference, r.difference_low, r.difference_high, r.p) for r in tested} == {
        ("copy", 0, 0, 0, 1)
    }


def test_pairing_ignores_passage_order(save_run, simulate_model):
    _, other = filter_by_score(
        "rouge-l",
        compare([save_run("a", simulate_model(0.6)), save_run("b", simulate_model(0.6)[::-1], "t5")]),
    )
    assert (other.difference_low, other.difference_high, other.p) == (0, 0, 1)


def test_intervals_match_scipy(save_run, simulate_model, compute_scores):
    systems = simulate_model(0.2, seed=1), simulate_model(1, seed=2)
    _, result = filter_by_score(
        "rouge-l", compare([save_run("a", systems[0]), save_run("b", systems[1], "t5")], protocol="passage")
    )
    worse, better = (
        np.array([compute_scores([one])["passage"]["rouge-l"] for one in item]) for item in systems
    )
    for actual, values in [
        ((result.low, result.high), better),
        ((result.difference_low, result.difference_high), better - worse),
    ]:
        expected = bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
        assert actual == pytest.approx(tuple(expected), abs=2)
    assert result.difference == pytest.approx(np.mean(better - worse))
    assert result.p < 0.01


def test_sweep_seeds_are_grouped(save_run, simulate_model, compute_scores, tmp_path, cli):
    for model, accuracy in {"gru": 0.3, "t5": 0.9}.items():
        for seed in range(3):
            save_run(f"sweep/{model},seed={seed}", simulate_model(accuracy, seed), model, seed)
    (save_run("sweep/unfinished", simulate_model()) / "metrics.json").unlink()
    gru, t5 = filter_by_score("bleu-4", compare([tmp_path / "sweep"], baseline="t5"))
    expected = [compute_scores(simulate_model(0.3, seed))["row"]["bleu-4"] for seed in range(3)]
    assert (gru.run, gru.seeds, t5.run, t5.p) == ("gru", 3, "t5", None)
    assert (gru.mean, gru.spread) == pytest.approx((fmean(expected), stdev(expected)))
    result = cli("compare", tmp_path / "sweep")
    assert f"{gru.mean:.2f} ± {gru.spread:.2f}" in result.stdout
    baseline_scores = [compute_scores(simulate_model(0.9, seed))["row"]["bleu-4"] for seed in range(3)]
    assert gru.seed_error == pytest.approx(gru.difference / ttest_ind(expected, baseline_scores).statistic)
    assert "seed error" in result.stdout and f" {gru.seed_error:.2f}\n" in result.stdout
    assert "unfinished has not finished" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--metric", "coco-rouge-l"]])
def test_different_signatures_are_rejected(save_run, simulate_model, cli, flags):
    result = cli(
        "compare",
        save_run("a", simulate_model()),
        save_run("b", simulate_model(), split_question_mark=False),
        *flags,
    )
    assert result.exit_code == 2 and "different signatures" in result.stderr


def test_different_test_data_requires_unpaired(save_run, simulate_model, cli):
    runs = save_run("a", simulate_model()), save_run("b", simulate_model()[1:], "t5")
    result = cli("compare", *runs)
    assert result.exit_code == 2 and "different test data" in result.stderr
    assert [(item.run, item.p) for item in filter_by_score("bleu-4", compare(runs, paired=False))] == [
        ("a", None),
        ("b", None),
    ]


def test_only_shared_metrics_are_compared(save_run, simulate_model, cli):
    runs = (
        save_run("a", simulate_model(), metrics=["bleu"]),
        save_run("b", simulate_model(), metrics=["rouge-l", "bleu"]),
    )
    assert {result.score for result in compare(runs) if result.low} == {"bleu-4"}
    assert (
        "no metric in common"
        in cli("compare", runs[0], save_run("c", simulate_model(), metrics=["rouge-l"])).stderr
    )


def test_compare_repeats_stored_warnings(save_run, make_predictions, cli):
    assert "ignores its input" in cli("compare", save_run("a", make_predictions(lambda _: ["Why?"]))).stderr


def test_run_names_are_escaped(save_run, simulate_model, cli):
    runs = save_run("a|<b>", simulate_model()), save_run("=1+1", simulate_model(0), "t5")
    first, second, *_ = csv.DictReader(io.StringIO(cli("compare", *runs, "--format", "csv").stdout))
    assert (first["run"], second["run"]) == ("a|<b>", "'=1+1")
    assert float(second["difference"]) < 0
    assert r"| bleu-4 | a\|&lt;b&gt; | 1 |" in cli("compare", *runs, "--format", "md").stdout


@pytest.mark.parametrize("content", [None, "{", "[]"])
@pytest.mark.parametrize("file", ["run.json", "metrics.json", "experiment.toml", "predictions.jsonl"])
def test_corrupt_run_error_names_file(save_run, simulate_model, cli, file, content):
    run = save_run("a", simulate_model())
    (run / file).write_text(content) if content else (run / file).unlink()
    result = cli("compare", run)
    assert result.exit_code == 2 and file in result.stderr


def test_runs_with_different_file_content_are_not_pooled(save_run, simulate_model):
    runs = (
        save_run("a", simulate_model(), rules="first"),
        save_run("b", simulate_model(), seed=1, rules="second"),
    )
    results = filter_by_score("bleu-4", compare(runs))
    assert [(result.run, result.seeds, result.seed_error) for result in results] == [
        ("a", 1, None),
        ("b", 1, None),
    ]


def test_compare_rejects_newer_format(save_run, simulate_model, cli):
    manifest = save_run("a", simulate_model()) / "run.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 2'))
    result = cli("compare", manifest.parent)
    assert result.exit_code == 2 and "format 2" in result.stderr


def test_spelling_fixes_apply_only_if_every_paired_run_used_them(save_run, make_predictions):
    predictions = make_predictions(lambda _: ["Info?"], [Passage("p", (Reference("Information?"),))])
    old, new = save_run("old", predictions, fix_spelling=True), save_run("new", predictions, "t5")
    assert [result.mean for result in filter_by_score("rouge-l", compare([old]))] == [100]
    assert [result.mean for result in filter_by_score("rouge-l", compare([old, new]))] == [0, 0]


def create_prediction(passage, question, reference, **fields):
    return Prediction(
        Passage(passage, (Reference(reference),), None, frozendict(fields)), (Question(question, 1),)
    )


def test_examples_alternate_between_largest_gains_and_losses(save_run, cli):
    outputs = {
        "Same.": ("a b c d", "a b c d"),
        "Small gain.": ("a b c x", "a b c d"),
        "Loss.": ("a b c d", "a b [bold]y|z"),
        "Large gain.": ("x y", "a b c d"),
    }
    runs = [
        save_run(
            name, [create_prediction(text, pair[index], "a b c d") for text, pair in outputs.items()], name
        )
        for index, name in enumerate(["gru", "t5"])
    ]
    text = cli("compare", *runs).stdout.partition("Where gru and t5 differ most")[2]
    assert [line for line in text.splitlines() if line in outputs] == ["Large gain.", "Loss.", "Small gain."]
    assert any("a b c d" in line and "a b [bold]y|z" in line for line in text.splitlines())
    markdown = cli("compare", *runs, "--format", "md", "--examples", 2).stdout
    assert r"a b \[bold\]y\|z" in markdown and "Small gain." not in markdown
    assert "differ most" not in cli("compare", *runs, "--examples", 0).stdout


def test_runs_with_and_without_a_field_are_paired_by_passage(save_run, cli):
    references = {"cat": "Who sat?", "mat": "On what?"}
    with_answer, without_answer = [], []
    for text in ("One.", "Two.", "Three."):
        with_answer += [create_prediction(text, item, item, answer=key) for key, item in references.items()]
        passage = Passage(text, tuple(map(Reference, references.values())))
        without_answer.append(Prediction(passage, (Question("Who sat?", 1),)))
    runs = save_run("a", without_answer), save_run("b", with_answer, "t5")
    _, result = filter_by_score("rouge-l", compare(runs))
    assert (result.difference, result.difference_low, result.difference_high) == (50, 50, 50)
    assert "answer: mat" in cli("compare", *runs).stdout


def test_interval_resamples_rows_of_one_passage_together(save_run):
    def compute_interval(name, row_count):
        predictions = [
            create_prediction(f"Passage {index}.", "ab"[index % 2], "a", answer=str(row))
            for index in range(10)
            for row in range(row_count)
        ]
        (result,) = filter_by_score("rouge-l", compare([save_run(name, predictions)]))
        return result.low, result.high

    assert compute_interval("repeated", 8) == pytest.approx(compute_interval("single", 1))


def test_metric_that_reads_rows_is_not_run_again(
    save_run, make_predictions, plugin_metrics, monkeypatch, cli
):
    run = save_run("a", make_predictions(lambda item: [item.text[:25]]), metrics=["mentions-topic"])
    expected = json.loads((run / "metrics.json").read_text())["test"]["row"]["mentions-topic"]
    monkeypatch.setattr(RowMetric, "statistics", lambda *_: pytest.fail("the metric was called"))
    assert filter_by_score("mentions-topic", compare([run]))[0].mean == pytest.approx(expected)
    for content in ("{}", '{"mentions-topic": {"row": [[1, 1]]}}'):
        (run / "statistics.json").write_text(content)
        result = cli("compare", run)
        assert result.exit_code == 2 and "statistics" in result.stderr


def test_group_by_adds_recorded_scores(save_run, simulate_model, cli):
    run = save_run("a", simulate_model())
    assert "rouge-l [type = sharing]" in cli("compare", run, "--group-by", "type").stdout
    assert "no scores by 'skill'" in cli("compare", run, "--group-by", "skill").stderr


def test_runs_without_scores_compare_recorded_values(save_run, make_predictions):
    predictions = make_predictions(lambda item: [item.text], [Passage("p"), Passage("q")])
    results = compare([save_run("a", predictions), save_run("b", predictions, "t5")])
    assert [(result.score, result.mean) for result in results] == [("distinct", 2)] * 2
