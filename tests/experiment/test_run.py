import json
import shutil
import tomllib

import pytest
from filelock import FileLock

import qgkit
from qgkit.experiment import fitting
from qgkit.experiment.plan import ExperimentPlanner
from qgkit.experiment.sweep import read_experiments
from qgkit.text.words import split_words


@pytest.mark.slow
def test_quickstart_outperforms_shuffled_control(quickstart):
    metrics = json.loads((quickstart / "metrics.json").read_text())
    assert metrics["test"]["row"]["bleu-4"] > metrics["controls"]["shuffled"]["row"]["bleu-4"] + 5
    assert metrics["test"]["distinct"] >= 8
    assert metrics["train"]["questions_per_second"] > 0
    written = {path.name for path in quickstart.iterdir()} - {".lock"}
    assert written == {
        "run.json",
        "experiment.toml",
        "model",
        "predictions.jsonl",
        "metrics.json",
        "report.html",
    }
    assert (quickstart / "model" / "tagger" / "file.csv").is_file()
    assert tomllib.loads((quickstart / "experiment.toml").read_text())["train"]["max_gradient_norm"] == 1


def test_finished_run_is_reported_without_retraining(cli, experiment, tmp_path, fit_calls):
    first, second = (cli("run", experiment(), "--out", tmp_path / "run") for _ in range(2))
    assert len(fit_calls) == 1
    assert "bleu-4" in first.stdout and first.stdout == second.stdout


def test_changed_inputs_are_rejected_without_overwrite(cli, experiment, tmp_path):
    cli("init", tmp_path / "files")
    data, rules = tmp_path / "files" / "sample.jsonl", tmp_path / "files" / "privacy.rules"
    path = experiment(f"[rules]\nfiles = ['{rules}']")
    command = ["run", path, "--out", tmp_path / "run", "--set", f"data.train={data}"]
    assert cli(*command).exit_code == 0
    finished = (tmp_path / "run" / "metrics.json").read_text()

    assert "different train.epochs" in cli(*command, "--set", "train.epochs=1").stderr
    rules.write_text(rules.read_text() + "\nrule short: length < 9\n")
    data.write_text(data.read_text().replace("you", "they"))
    refused = cli(*command)
    assert refused.exit_code == 2 and "different data, rules" in refused.stderr
    assert (tmp_path / "run" / "metrics.json").read_text() == finished
    assert cli(*command, "--overwrite").exit_code == 0
    assert "short" in qgkit.load(tmp_path / "run").metrics["test"]["rules"]


def test_overwrite_keeps_model_on_decode_change_and_on_invalid_model(cli, experiment, tmp_path, fit_calls):
    command = ["run", experiment(), "--out", tmp_path / "run"]
    cli(*command)
    assert "decode and score its model again" in cli(*command, "--set", "decode.strategy=beam").stderr
    assert cli(*command, "--set", "decode.strategy=beam", "--overwrite").exit_code == 0
    failed = cli(*command, "--overwrite", "--set", "model.name=t5", "--set", "model.checkpoint=./absent")
    assert failed.exit_code == 2 and "absent" in failed.stderr
    run = qgkit.load(tmp_path / "run")
    assert (len(fit_calls), run.decode.strategy, len(run.predictions)) == (1, "beam", 8)


@pytest.mark.hub
def test_local_checkpoint_identity_depends_on_content(experiment, tmp_path, tiny_checkpoint):
    def get_identity(directory):
        overrides = {"model.name": "t5", "model.checkpoint": directory}
        with ExperimentPlanner() as planner:
            return planner.create_plan(read_experiments(experiment(), overrides)[""]).manifest.identity

    original = tiny_checkpoint("google-t5/t5-small")
    copy = shutil.copytree(original, tmp_path / "copy")
    assert get_identity(copy) == get_identity(original)
    (copy / "model.safetensors").write_bytes(b"other weights")
    assert get_identity(copy) != get_identity(original)


def test_lexicon_edit_during_training_does_not_affect_run(experiment, tmp_path, monkeypatch):
    lexicon, fit = tmp_path / "terms.csv", fitting.fit_model
    lexicon.write_text("phrase,label\ncookies,TRACKER\n")
    monkeypatch.setattr(
        fitting, "fit_model", lambda *given: lexicon.write_text("phrase,label\nwe,US\n") and fit(*given)
    )
    run = qgkit.run(experiment("[tagger]\nname = 'lexicon'\nfile = 'terms.csv'"), tmp_path / "run")
    assert run.reader.preprocessor.tagger.labels == ("TRACKER",)


def test_out_of_vocabulary_hard_rule_is_rejected_before_training(experiment, tmp_path, fit_calls):
    (tmp_path / "a.rules").write_text('hard rule exotic: question has "zanzibar"')
    with pytest.raises(qgkit.QgkitError, match=r"unsatisfiable for every training passage.*exotic"):
        qgkit.run(experiment("[rules]\nfiles = 'a.rules'"), tmp_path / "run")
    assert not fit_calls


def test_overrides_narrow_sweep(experiment):
    path = experiment("[sweep]\nseed = [0, 1, 2]\ntrain.epochs = [1, 2]")
    narrowed = read_experiments(path, {"sweep.seed": [1], "train": {"epochs": 5}})
    assert list(narrowed) == ["seed=1,train.epochs=5"]


def test_non_run_directory_is_never_overwritten(cli, experiment, tmp_path):
    path = experiment()
    before = path.read_text()
    result = cli("run", path, "--out", tmp_path, "--overwrite")
    assert result.exit_code == 2 and "would be overwritten" in result.stderr
    assert path.read_text() == before


def test_locked_run_directory_is_rejected(cli, experiment, tmp_path):
    with FileLock(tmp_path / "run" / ".lock"):
        assert "another process" in cli("run", experiment(), "--out", tmp_path / "run").stderr


def test_sweep_reuses_model_across_decode_options_and_resumes(cli, experiment, tmp_path, fit_calls):
    path = experiment(
        """[sweep]
        seed = [0, 1]
        [[sweep.runs]]
        name = "greedy"
        decode.strategy = "greedy"
        [[sweep.runs]]
        name = "wide beam"
        decode.strategy = "beam"
        "decode.beams" = 5
        """
    )
    runs = qgkit.run(path, tmp_path / "sweep")
    assert list(runs) == ["greedy,seed=0", "greedy,seed=1", "wide-beam,seed=0", "wide-beam,seed=1"]
    assert runs["wide-beam,seed=1"].decode.beams == 5
    assert (
        runs["wide-beam,seed=1"].training == runs["greedy,seed=1"].training != runs["greedy,seed=0"].training
    )
    shutil.rmtree(tmp_path / "sweep" / "wide-beam,seed=0")
    qgkit.run(path, tmp_path / "sweep")
    assert len(fit_calls) == 2
    table = cli("compare", tmp_path / "sweep").stdout
    assert "wide-beam" in table and "seed=" not in table


@pytest.mark.hub
@pytest.mark.parametrize("name", ["gru", "nqg", "t5", "hf", "bank", "constant", "retrieval"])
def test_every_model_runs_with_tags_and_soft_and_hard_rules(experiment, tmp_path, tiny_checkpoint, name):
    (tmp_path / "a.rules").write_text('use "dissertation.rules"\nhard rule how: word(first) = "how"')
    options = {
        "nqg": {"model.hidden_size": 32, "model.variant": "paragraph"},
        "t5": {"model.checkpoint": tiny_checkpoint("google-t5/t5-small")},
        "hf": {"model.checkpoint": tiny_checkpoint("facebook/bart-large-cnn")},
        "retrieval": {"model.neighbours": 40},
    }.get(name, {})
    path = experiment("[tagger]\n[rules]\nfiles = ['a.rules']\n[decode]\nmax_tokens = 14")
    run = qgkit.run(path, tmp_path / "run", {"model.name": name, "train.epochs": 1, **options})
    assert [split_words(item.questions[0].text)[0] for item in run.predictions] == ["how"] * 8


def test_input_independent_model_triggers_warning(cli, experiment, tmp_path):
    result = cli("run", experiment(), "--out", tmp_path / "run", "--set", "model.name=constant")
    [warning, *_] = qgkit.load(tmp_path / "run").metrics["warnings"]
    assert "ignore" in warning and warning in result.stdout
    assert "ignore" in (tmp_path / "run" / "report.html").read_text()


def test_leakage_leads_warnings_and_report_has_no_absolute_path(tmp_path):
    project = tmp_path / "project"
    (project / "data").mkdir(parents=True)
    row = "passage,question\n{} keeps the logs of your visits for thirty days.,Do you keep parities info?\n"
    (project / "data" / "train.csv").write_text(row.format("Acme"))
    (tmp_path / "test.csv").write_text(row.format("Globex"))
    (project / "a.toml").write_text(
        'model.name = "constant"\n'
        'data = {train = "data/train.csv", valid = "../test.csv", test = "../test.csv"}'
    )
    run = qgkit.run(project / "a.toml", tmp_path / "run")
    assert run.metrics["data"]["test_passages_in_train"] == 1
    assert run.metrics["warnings"][0].startswith("1 of 1 test passages are duplicates")
    assert run.predictions[0].questions[0].text == "Do you keep parities info?"
    report = (run.path / "report.html").read_text()
    assert "data/train.csv" in report and tmp_path.name not in report and "The run beats" not in report
