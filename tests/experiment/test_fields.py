import json
import random

import pytest
import torch
from safetensors.torch import load_file

import qgkit
from qgkit.api import QgkitError
from qgkit.data.reading import read_passages
from qgkit.data.rows import ColumnNames

COLORS = ("red", "green", "blue", "black")
EXPERIMENT = """
[data]
train = "rows.jsonl"
[model]
name = "gru-attention"
hidden_size = 32
embedding_size = 16
dropout = 0.0
prompt_template = "{passage} answer {answer}"
[train]
epochs = 25
batch_size = 8
learning_rate = 0.02
[decode]
strategy = "greedy"
"""


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def base_run(tmp_path_factory):
    """A run whose question is determined by the answer alone."""
    directory, rng = tmp_path_factory.mktemp("fields"), random.Random(0)
    passages = [" ".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(20)]
    rows = [
        {"id": f"{index}-{color}", "passage": passage, "question": f"What is {color}?", "answer": color}
        | {"email": "private@example.com"}
        for index, passage in enumerate(passages)
        for color in COLORS
    ]
    write_lines(directory / "rows.jsonl", rows)
    (directory / "experiment.toml").write_text(EXPERIMENT)
    return qgkit.run(directory / "experiment.toml", directory / "run")


@pytest.fixture
def run_experiment(tmp_path):
    def run_toml(text, **overrides):
        (tmp_path / "experiment.toml").write_text(text)
        return qgkit.run(tmp_path / "experiment.toml", tmp_path / "run", overrides)

    return run_toml


def test_model_conditions_on_field_and_predictions_carry_only_fields_in_use(base_run):
    lines = [json.loads(line) for line in (base_run.path / "predictions.jsonl").read_text().splitlines()]
    assert len(lines) == 8
    assert base_run.metrics["data"]["test"] == {"passages": 2, "questions": 8}
    for line in lines:
        assert set(line) == {"id", "passage", "answer", "questions", "references"}
        assert line["id"].endswith(line["answer"])
        assert [line["questions"][0]["text"]] == line["references"] == [f"What is {line['answer']}?"]
    reread = read_passages(base_run.path / "predictions.jsonl", ColumnNames(fields=("answer",)))
    assert [passage.fields["answer"] for passage in reread] == [line["answer"] for line in lines]


def test_generate_accepts_mappings_and_reports_missing_field(base_run):
    rows = [{"passage": "a b c d e f", "answer": color, "id": index} for index, color in enumerate(COLORS)]
    predictions = base_run.generate(rows)
    assert [item.questions[0].text for item in predictions] == [f"What is {color}?" for color in COLORS]
    assert [item.passage.id for item in predictions] == [0, 1, 2, 3]
    assert base_run.generate(rows[1])[0].questions[0].text == "What is green?"
    with pytest.raises(QgkitError, match=r"passages\[1\]: the row has no field 'answer'"):
        base_run.generate([rows[0], "a b c"])


def test_generate_command_keeps_rows_that_differ_in_a_field(base_run, cli, tmp_path):
    path = tmp_path / "input.csv"
    path.write_text("ID,Passage,Answer\n1,a b c d e f,red\n2,a b c d e f,blue\n3,a b c d e f,red\n")
    lines = [json.loads(line) for line in cli("generate", base_run.path, path).stdout.splitlines()]
    actual = [(line["id"], line.get("ids"), line["questions"][0]["text"]) for line in lines]
    assert actual == [("1", ["1", "3"], "What is red?"), ("2", None, "What is blue?")]


def test_oversize_field_gives_reason_and_does_not_stop_other_rows(base_run):
    rows = [{"passage": "a b c d e f", "answer": answer} for answer in ("red " * 500, "red")]
    oversize, normal = base_run.generate(rows)
    assert not oversize.questions
    assert "max_source_tokens" in oversize.reason
    assert normal.questions


def test_unused_answer_column_is_reported_once(base_run, cli, tmp_path):
    path = tmp_path / "experiment.toml"
    path.write_text(f"[data]\ntrain = '{base_run.path.parent}/rows.jsonl'\n[model]\nname = 'constant'")
    result = cli("run", path, "--out", tmp_path / "run")
    assert result.stderr.count("model.prompt_template") == 1
    # The held-out passages do not depend on the fields in use.
    expected = list(dict.fromkeys(item.passage.text for item in base_run.predictions))
    assert [item.passage.text for item in qgkit.load(tmp_path / "run").predictions] == expected


def test_hard_rule_reads_field_that_template_does_not_use(base_run, tmp_path):
    (rules := tmp_path / "a.rules").write_text("hard rule covers: question has all row.keywords")
    rows = [
        {"passage": "a b c d e f", "answer": "red", "keywords": words} for words in ("blue", ["is", "black"])
    ]
    first, second = (item.questions[0].text.lower() for item in base_run.generate(rows, rules=rules))
    assert "blue" in first
    assert "black" in second


def test_field_of_soft_rule_is_not_needed_for_generation(base_run, run_experiment, tmp_path):
    (tmp_path / "a.rules").write_text("rule private: not question has row.email")
    run = run_experiment(
        f"[data]\ntest = '{base_run.path.parent}/rows.jsonl'\nmax_test_passages = 2\n"
        f"[model]\ninit_from_run = '{base_run.path}'\n[rules]\nfiles = 'a.rules'\n[train]\nepochs = 0\n"
        "[decode]\nstrategy = 'sample'\ntemperature = 5.0"
    )
    assert run.metrics["test"]["rules"] == {"private": 1.0}
    rows = [
        {"passage": item.passage.text, "answer": item.passage.fields["answer"]} for item in run.predictions
    ]
    expected = [[question.text for question in item.questions] for item in run.predictions]
    assert [[question.text for question in item.questions] for item in run.generate(rows)] == expected


def test_retrieval_reads_template(base_run, run_experiment):
    run = run_experiment(
        f"[data]\ntrain = '{base_run.path.parent}/rows.jsonl'\n"
        "[model]\nname = 'retrieval'\nneighbours = 1\nprompt_template = '{answer} {passage}'"
    )
    assert all(item.questions[0].text == item.passage.references[0].text for item in run.predictions)


def test_init_from_run_inherits_settings_and_scores_test_alone(base_run, run_experiment, tmp_path):
    write_lines(tmp_path / "test.jsonl", [{"passage": "a b c d e f", "answer": color} for color in COLORS])
    run = run_experiment(
        f"[data]\ntest = 'test.jsonl'\n[model]\ninit_from_run = '{base_run.path}'\n[train]\nepochs = 0"
    )
    assert [item.questions[0].text for item in run.predictions] == [f"What is {color}?" for color in COLORS]
    assert run.ranker.question_counts == base_run.ranker.question_counts
    actual, expected = (load_file(each.path / "model" / "model.safetensors") for each in (run, base_run))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.hidden_size": 64}, "model.hidden_size: it is 64, .* has 32"),
        ({"model.name": "gru"}, "model.name: it is 'gru'"),
        ({"tagger.as_input": True}, "tagger.as_input: it is True"),
        ({"data.preprocessing": "chapter-4"}, "data.preprocessing"),
        ({"model.init_from_run": "missing"}, "model.init_from_run: .* not a run directory"),
        ({"model.prompt_template": "{answer}"}, "model.prompt_template: it must contain {passage} once"),
        ({"model.prompt_template": "{anser} {passage}"}, "line 1: .* no field 'anser'.* 'answer'"),
        ({"model.prompt_template": "{answer} " * 500 + "{passage}"}, "leaves no token"),
        ({"data.train": "passages.txt", "model.prompt_template": "{passage}"}, "has a soft rule"),
    ],
)
def test_invalid_continuation_is_rejected(base_run, run_experiment, tmp_path, overrides, message):
    (tmp_path / "passages.txt").write_text("a b c\n")
    text = f"[data]\ntrain = '{base_run.path.parent}/rows.jsonl'\n[model]\ninit_from_run = '{base_run.path}'"
    with pytest.raises(QgkitError, match=message):
        run_experiment(text, **overrides)
    assert not (tmp_path / "run" / "run.json").exists()


def test_base_run_cannot_be_overwritten_by_its_continuation(base_run):
    overrides = {"model.init_from_run": base_run.path}
    with pytest.raises(QgkitError, match="also an output"):
        qgkit.run(base_run.path.parent / "experiment.toml", base_run.path, overrides, overwrite=True)


@pytest.mark.parametrize(
    ("model", "epochs", "message"),
    [
        ("name = 'gru'", 0, "built from training questions"),
        ("name = 'constant'", 0, "built from training questions"),
        ("name = 't5'", 1, "train.epochs = 0"),
        ("name = 't5'\nprefix = 'ask: '\nprompt_template = '{passage}'", 0, "model.prefix"),
    ],
)
def test_invalid_run_without_training_data_is_rejected(run_experiment, tmp_path, model, epochs, message):
    (tmp_path / "test.txt").write_text("a b c\n")
    with pytest.raises(QgkitError, match=message):
        run_experiment(f"[data]\ntest = 'test.txt'\n[model]\n{model}\n[train]\nepochs = {epochs}")
