"""Invalid input exits with status 2, names the location and the fix, and writes nothing."""

import os
import subprocess
import sys

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from qgkit import QgkitError
from qgkit.experiment.sweep import apply_overrides, read_experiments

INVALID_INPUTS = [
    ("epoch = 3", [], ["experiment.toml", "train.epoch:", "Did you mean 'epochs'?"]),
    ("[decoding]\nbeams = 2", [], ["decoding: unknown key", "'decode'"]),
    ("batch_size = '8'", [], ["train.batch_size", "expected an integer"]),
    ("batch_size = 0", [], ["train", "batch_size", ">= 1"]),
    ("optimizer = “sgd”", [], ["experiment.toml", "line 14", "straight quotes"]),
    ("[decode]\nstrategy = 'beams'", [], ["decode.strategy", "Did you mean 'beam'?"]),
    ("[evaluate]\nmetrics = ['rouge']", [], ["evaluate", "Did you mean 'rouge-l'?"]),
    ("[tagger]\nas_input = 'no'", [], ["tagger.as_input", "true or false"]),
    ("[rules]\nfiles = ['broken.rules']", [], ["broken.rules", "2"]),
    ("[rules]\nfiles = ['absent.rules']", [], ["absent.rules", "no such file"]),
    (
        "[rules]\nfiles = ['entity.rules']\nweights = {mention_entity = 1}",
        [],
        ["rules.weights", "'mentions_entity'"],
    ),
    ("[rules]\nfiles = ['typo/entity.rules']", [], ["typo", "no such file"]),
    ("[decode]\nsplice_judge = 'gpt2'", [], ["decode.splice_judge", "were removed", "Delete this key"]),
    ("", ["--out", "elsewhere"], ["--out takes one value"]),
    ("seed = 1", [], ["train.seed", "above the first table"]),
    ("", ["--set", "epochs=1"], ["as train.epochs"]),
    ("[tagger]\nas_imput = false", [], ["tagger 'privacy'", "Did you mean 'as_input'?"]),
    ('[rules]\nfiles = ["my\\test.rules"]', [], ["rules.files.0", "forward slashes"]),
    ("[sweep]\nseed = 3", [], ["sweep.seed", "a list"]),
    ("[sweep]\n'model.hiden_size' = [8]", [], ["model.hiden_size", "'hidden_size'"]),
    (f"[sweep]\nseed = {list(range(40))}\n'train.epochs' = {list(range(40))}", [], ["1,600 runs", "1,000"]),
    ("", ["--set", "model.name=gru-atention"], ["model.name", "Did you mean 'gru-attention'?"]),
    ("", ["--set", "model.name=hf"], ["model.checkpoint", "required"]),
    ("", ["--set", "data.train=absent.csv"], ["absent.csv", "no such file"]),
    ("", ["--set", "seed.x=1", "--set", "epochs"], ["key=value"]),
]


@pytest.mark.parametrize(("toml", "arguments", "expected"), INVALID_INPUTS)
def test_error_names_location_and_fix(cli, experiment, tmp_path, toml, arguments, expected):
    (tmp_path / "broken.rules").write_text("rule short:\n    length <= <= 3\n")
    result = cli("run", experiment(toml), "--out", tmp_path / "run", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    for part in expected:
        assert part in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "arguments", [["--help"], ["plugins"], ["rules", "check", "dissertation.rules"], ["run"]]
)
def test_light_commands_and_errors_import_no_heavy_modules(arguments, experiment):
    arguments = [*arguments, str(experiment("epoch = 3"))] if arguments == ["run"] else arguments
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "qgkit", *arguments], capture_output=True, text=True
    )
    assert result.returncode == (2 if "run" in arguments else 0)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not imported & {"torch", "transformers", "nltk", "matplotlib", "scipy"}


KEYS = st.sampled_from(
    """seed data data.train data.train.passages data.split model model.name
    model.hidden_size model.vectors tagger tagger.name tagger.as_input tagger.file rules
    rules.files rules.weights rules.weights.x train train.epochs train.trackers decode
    decode.strategy evaluate evaluate.metrics evaluate.options sweep sweep.seed sweep.runs
    sweep.model.name sweep.data.train""".split()  # noqa: SIM905
)
WORDS = st.sampled_from(["", "gru", "lexicon", "name", "bleu", "a.b", "~nobody/x", "\0", "x" * 300])
VALUES = st.recursive(
    WORDS | st.booleans() | st.integers(-2, 2**63 - 1) | st.floats() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=400)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_arbitrary_experiment_round_trips_or_raises_qgkit_error(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    try:
        path.write_text(
            tomli_w.dumps(apply_overrides({"data": {"name": "sample"}, "model": {"name": "gru"}}, changes))
        )
        experiments = read_experiments(path, {})
    except QgkitError as error:
        assert str(error)
        return
    for experiment in experiments.values():
        path.write_text(experiment.to_toml())
        assert read_experiments(path, {})[""].to_toml() == experiment.to_toml()


@pytest.mark.parametrize(
    "arguments",
    [
        ["tag", "text", "--tagger", "privacy", "--tagger=dissertation"],
        ["generate", "run", "-", "--count", "1", "--count", "2"],
        ["compare", "run", "--baseline", "a", "--baseline", "b"],
        ["rules", "check", "entity.rules", "--tagger", "privacy", "--tagger", "dissertation"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_repeated_single_value_option_is_rejected(cli, arguments):
    result = cli(*arguments)
    assert result.exit_code == 2 and "takes one value, but was given 2 times" in result.stderr


def test_stdout_escapes_unencodable_characters():
    command = [sys.executable, "-m", "qgkit", "tag", "See https://example.com/privacy/данные now."]
    stdout = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp437:strict"})
    assert rb"\u0434" in stdout


def test_repeated_set_concatenates_lists_and_warns_about_scalars(cli, experiment, tmp_path):
    assignments = [
        *("rules.files=entity.rules", 'rules.files=["no-stutter.rules"]'),
        *("model.name=gru", "model.name=constant"),
    ]
    result = cli("run", experiment(), "--out", tmp_path / "run", *(f"--set={item}" for item in assignments))
    assert "model.name is set twice: 'constant' overrides 'gru'" in result.stderr
    assert "Rule mentions_entity" in result.stdout and "Rule no_stutter" in result.stdout
