import json
import re
import shutil
from pathlib import Path

import pytest
import torch
lazy from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import qgkit
from qgkit.evaluation.comparison import compare
from qgkit.experiment.plan import ExperimentPlanner
from qgkit.experiment.sweep import read_experiments
from qgkit.run_files import FORMAT_VERSION, RunManifest

PASSAGES = ["We keep your logs for 30 days, and then delete them.", "We never sell your data."]

# Written by version 0.1.0. They must always open, so they are never regenerated.
STORED_RUNS = Path(__file__).parent / "stored-runs"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_run_reproduces_predictions_and_scores(cli, version):
    run = qgkit.load(STORED_RUNS / f"format-{version}")
    regenerated = run.generate([prediction.passage for prediction in run.predictions])
    for before, after in zip(run.predictions, regenerated, strict=True):
        assert [question.text for question in after.questions] == [item.text for item in before.questions]
        assert after.questions[0].score == pytest.approx(before.questions[0].score, rel=1e-3)
    assert run.metrics["test"]["distinct"] == len({item.questions[0].text for item in regenerated}) > 1
    assert f"{run.metrics['test']['row']['bleu-4']:.2f}" in cli("compare", run.path).stdout


def test_moved_run_generates_without_source_files(cli, tmp_path):
    project_directory = tmp_path / "home"
    cli("init", project_directory)
    (project_directory / "terms.csv").write_text("phrase,label\ncookies,TRACKER\n")
    (project_directory / "first.txt").write_text("how\nwhat\n")
    (project_directory / "privacy.rules").write_text(
        'hard rule open: word(first) in file "first.txt"\nhard rule tracker: question has TRACKER'
    )
    overrides = {"tagger.name": "lexicon", "tagger.file": project_directory / "terms.csv", "train.epochs": 1}
    before = qgkit.run(project_directory / "experiment.toml", project_directory / "run", overrides).generate(
        PASSAGES
    )
    shutil.move(project_directory / "run", tmp_path / "moved")
    shutil.rmtree(project_directory)
    assert qgkit.load(tmp_path / "moved").generate(PASSAGES) == before
    assert "cookie" in before[0].questions[0].text.lower()


@pytest.fixture(scope="module")
def flan_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flan")
    (directory / "flan.toml").write_text(
        """data = {name = "sample", max_train_passages = 2, max_valid_passages = 2, max_test_passages = 2}
        model = {name = "hf", checkpoint = "google/flan-t5-small", prefix = "Ask a question about this: "}
        train = {epochs = 1, precision = "fp32"}"""
    )
    return qgkit.run(directory / "flan.toml", directory / "run")


@pytest.mark.hub
@pytest.mark.slow
def test_transformers_loads_stored_model_and_matches_output(flan_run):
    network = AutoModelForSeq2SeqLM.from_pretrained(flan_run.path / "model")
    tokenizer = AutoTokenizer.from_pretrained(flan_run.path / "model")
    inputs = tokenizer(
        network.config.task_specific_params["qgkit"]["prefix"] + PASSAGES[0], return_tensors="pt"
    )
    expected = tokenizer.decode(network.generate(**inputs, max_new_tokens=40)[0], skip_special_tokens=True)
    assert expected == flan_run.generate(PASSAGES[0])[0].questions[0].text
    assert expected.endswith("?")


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.hub
@pytest.mark.parametrize("route", ["pickle", "remote code"])
def test_loading_run_executes_no_code(experiment, tmp_path, tiny_checkpoint, route):
    overrides = {
        "model.name": "t5",
        "model.checkpoint": tiny_checkpoint("google-t5/t5-small"),
        "train.epochs": 0,
    }
    model = qgkit.run(experiment("[decode]\nmax_tokens = 2"), tmp_path / "run", overrides).path / "model"
    if route == "pickle":
        (model / "model.safetensors").unlink()
        torch.save(FileCreatingPickle(tmp_path / "ran"), model / "pytorch_model.bin")
    else:
        (model / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        config = {"model_type": "theirs", "auto_map": {"AutoConfig": "theirs.Config"}}
        (model / "config.json").write_text(json.dumps(config))
    with pytest.raises(qgkit.QgkitError, match="never runs a checkpoint's own code"):
        qgkit.load(tmp_path / "run").generate(PASSAGES)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("run.json", '"format": 1', '"format": 2', "format 2.*Upgrade qgkit"),
        ("experiment.toml", '"gru-attention"', '"theirs"', "no model named 'theirs' is installed"),
        ("model/vocabulary.json", "{", "", "corrupt|not valid JSON"),
    ],
)
def test_unloadable_run_error_names_cause(tmp_path, file, old, new, message):
    copy = shutil.copytree(STORED_RUNS / "format-1", tmp_path / "copy")
    (copy / file).write_text((copy / file).read_text().replace(old, new))
    with pytest.raises(qgkit.QgkitError, match=message):
        qgkit.load(copy).generate(PASSAGES)


@pytest.fixture
def splice_run(tmp_path):
    """A copy of the run with `decode.splice_judge`, and its experiment file without that key."""
    directory = shutil.copytree(STORED_RUNS / "format-1-splice-judge", tmp_path / "run")
    toml = (directory / "experiment.toml").read_text()
    (tmp_path / "upgraded.toml").write_text(re.sub(r"splice_judge = .*\n", "", toml))
    return directory, ["run", tmp_path / "upgraded.toml", "--out", directory]


def test_finished_splice_run_opens_with_warning(cli, splice_run):
    directory, command = splice_run
    expected = (directory / "metrics.json").read_text()
    for result in (cli(*command), cli("generate", directory, "-", input=PASSAGES[0])):
        assert result.exit_code == 0 and "decode.splice_judge is ignored" in result.stderr
    assert (directory / "metrics.json").read_text() == expected
    assert f"{json.loads(expected)['test']['row']['bleu-4']:.2f}" in cli("compare", directory).stdout


@pytest.mark.parametrize("finished", [False, True])
def test_splice_run_resumes_and_decodes_without_retraining(cli, splice_run, fit_calls, finished):
    directory, command = splice_run
    if not finished:
        (directory / "metrics.json").unlink()
    result = cli(*command, *["--overwrite"] * finished)
    assert result.exit_code == 0 and "splice_judge" not in result.stderr
    assert not fit_calls
    assert "spelling:fixed" in qgkit.load(directory).metrics["signatures"]["bleu"]
    assert {result.run for result in compare([STORED_RUNS / "format-1-splice-judge", directory])} == {
        "format-1-splice-judge",
        "run",
    }


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("seed", 1),
        ("data.preprocessing", "chapter-4"),
        ("model.hidden_size", 7),
        ("tagger.as_input", False),
        ("rules.downweight_references", False),
        ("train.warmup", 0.5),
        ("decode.beams", 7),
        ("evaluate.split_question_mark", False),
    ],
)
def test_manifest_without_key_equals_only_its_default(experiment, key, value):
    with ExperimentPlanner() as planner:
        default, changed = (
            planner.create_plan(read_experiments(experiment("[tagger]"), overrides)[""]).manifest
            for overrides in ({}, {key: value})
        )
    older = RunManifest({name: item for name, item in default.identity.items() if name != key})
    assert default.find_differences(older) == []
    assert changed.find_differences(older) == older.find_differences(changed) == [key]
