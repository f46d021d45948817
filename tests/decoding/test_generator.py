import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest
import torch

import qgkit
from qgkit.data.passages import Passage
from qgkit.decoding.sources import attach_context
from qgkit.devices import get_default_device

STRATEGIES = ["greedy", "beam", "sample", "mbr"]
FOUR_RULES = """
hard rule opening: word(first) in {"do", "can"}
hard rule banned: not question has {"my data", "personal"}
hard rule on_topic: passage has {"cookies", "children"} -> question has ({"cookies", "children"} & passage)
hard rule no_stutter_at_all: forall i: word(i) != word(i + 1)
"""


@pytest.fixture(scope="module")
def run(quickstart):
    return qgkit.load(quickstart)


@pytest.fixture(scope="module")
def passages(run):
    return [prediction.passage.text for prediction in run.predictions]


def test_generate_reproduces_stored_predictions(cli, quickstart):
    stored = quickstart / "predictions.jsonl"
    assert cli("generate", quickstart, stored).stdout == stored.read_text()


def test_generate_prints_distinct_passages_in_input_order(cli, quickstart, tmp_path):
    (tmp_path / "in.csv").write_text("Text\nWe use  cookies.\nWe sell data.\nWe use  cookies.\n")
    result = cli(
        "generate", quickstart, tmp_path / "in.csv", "--count", 2, "--set", "data.passage_column=Text"
    )
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["passage"], len(line["questions"])) for line in lines] == [
        ("We use  cookies.", 2),
        ("We sell data.", 2),
    ]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_generate_returns_distinct_meanings_or_a_reason(run, passages, strategy):
    for prediction in run.generate(passages[:4], count=12, strategy=strategy):
        scores = [question.score for question in prediction.questions]
        assert scores == sorted(scores, reverse=True) and 0 <= scores[-1] <= scores[0] <= 1
        assert len(set(run.meanings.classify([question.text for question in prediction.questions]))) == len(
            scores
        )
        assert (len(scores) == 12) != bool(prediction.reason)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_generate_satisfies_four_hard_rules(run, passages, tmp_path, strategy):
    (tmp_path / "four.rules").write_text(FOUR_RULES)
    rules = qgkit.Rules.parse(FOUR_RULES)
    for prediction in run.generate(passages, count=2, rules=tmp_path / "four.rules", strategy=strategy):
        assert prediction.questions
        for question in prediction.questions:
            assert all(rules.check(question.text, prediction.passage.text).values())


def test_required_word_is_inserted_before_question_mark(run, tmp_path):
    (tmp_path / "r.rules").write_text('hard rule topic: question has "cookies"')
    [prediction] = run.generate(
        "We keep your records for two years.", rules=[tmp_path / "r.rules"], strategy="greedy"
    )
    text = prediction.questions[0].text
    assert "cookies" in text.lower() and text.count("?") == 1 and len(text.split()) < 14


def test_unsatisfiable_passage_returns_reason(run, tmp_path):
    (tmp_path / "r.rules").write_text('hard rule grounded: question has ({"cookies"} & passage)')
    met, unmet, empty = run.generate(["We use cookies.", "We sell data.", " "], rules=[tmp_path / "r.rules"])
    assert met.questions and not met.reason
    assert not unmet.questions and "grounded" in unmet.reason
    assert not empty.questions and "empty" in empty.reason


def test_generate_rejects_files_without_hard_rules(run, tmp_path):
    (tmp_path / "r.rules").write_text("rule short: length < 5")
    with pytest.raises(qgkit.QgkitError, match="no rule here is hard"):
        run.generate("We use cookies.", rules=[tmp_path / "r.rules"])


def test_generate_reads_last_window_of_long_passage(run):
    start = "We keep your records for two years, and then we delete them. " * 31
    end = "Our service is not for children under 13, and we do not knowingly collect their data. " * 20
    [whole] = run.generate(start + end, count=3)
    [alone] = run.generate(end)
    assert run.meanings.classify([alone.questions[0].text])[0] in run.meanings.classify(
        [q.text for q in whole.questions]
    )


def test_stream_accepts_infinite_input(run):
    endless = attach_context(Passage(f"We keep logs for {days} days.") for days in count())
    assert len(list(islice(run.stream(endless), 3))) == 3


def test_concurrent_calls_equal_sequential_calls(run, passages, tmp_path):
    for length in range(4, 7):
        (tmp_path / f"{length}.rules").write_text(f"hard rule short: length <= {length}")

    def generate_with_rules(path):
        return run.generate(passages[:6], rules=path, strategy="greedy")

    paths = sorted(tmp_path.iterdir()) * 3
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(generate_with_rules, paths)) == list(map(generate_with_rules, paths))


@pytest.mark.parametrize("strategy", ["greedy", "sample", "mbr"])
def test_truncated_question_has_reason(run, strategy):
    complete, truncated = (run.generate("We keep logs.", max_tokens=n, strategy=strategy)[0] for n in (64, 3))
    assert complete.reason is None and "decode.max_tokens = 3" in truncated.reason


def test_passage_without_known_words_has_reason(run):
    predictions = run.generate(["Мы храним журналы.", "我们保留日志", "\u200b", "Мы keep журналы."])
    assert ["vocabulary" in (each.reason or "") for each in predictions] == [True, True, False, False]
    assert predictions[2].reason == "The passage is empty."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"passages": {"passage": ["We keep logs."]}}, "passages: .* not dict"),
        ({"passages": b"We keep logs."}, "passages: .* not bytes"),
        ({"passages": None}, "passages: .* not NoneType"),
        ({"passages": ["We keep logs.", float("nan")]}, r"passages\[1\]: .* not nan"),
        ({"passages": [{"text": "We keep logs."}]}, r"passages\[0\]: there is no 'passage'"),
        (
            {"passages": "We keep logs.", "rules": qgkit.Rules.parse("hard rule r: length < 9")},
            "rules: .*Rules",
        ),
        ({"passages": "We keep logs.", "rules": [None]}, "rules: .*None"),
    ],
)
def test_invalid_argument_error_names_parameter(run, arguments, message):
    with pytest.raises(qgkit.QgkitError, match=message):
        run.generate(**arguments)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory.",
        "CUBLAS_STATUS_ALLOC_FAILED when calling",
        "DefaultCPUAllocator: not enough memory",
    ],
)
def test_out_of_memory_splits_batch_and_returns_same_questions(run, passages, monkeypatch, message):
    expected = [each.questions[0].text for each in run.generate(passages[:7])]
    model_class, max_passages = type(run._model), 2
    start = model_class.start

    def start_with_memory_limit(self, sources):
        if len(sources.ids) > max_passages:
            raise RuntimeError(message)
        return start(self, sources)

    monkeypatch.setattr(model_class, "start", start_with_memory_limit)
    assert [each.questions[0].text for each in run.generate(passages[:7])] == expected
    max_passages = 0
    with pytest.raises(qgkit.QgkitError, match="Out of memory"):
        run.generate(passages)


def test_hard_rules_apply_to_copied_words(experiment, tmp_path):
    run = qgkit.run(
        experiment(), tmp_path / "run", {"model.name": "nqg", "model.hidden_size": 8, "train.epochs": 0}
    )
    run._model.output.bias.data[run._model.vocabulary.questions.unknown_id] = 50

    def generate_question(formula):
        (tmp_path / "r.rules").write_text(f"hard rule r: {formula}")
        [prediction] = run.generate("Zendesk", rules=tmp_path / "r.rules", strategy="greedy", max_tokens=2)
        return prediction.questions[0].text

    assert generate_question("length < 9") == generate_question('question has "zendesk"') == "Zendesk"
    assert generate_question('not question has "zendesk"') != "Zendesk"


def test_accelerate_use_cpu_hides_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    assert get_default_device().type == "cpu"


def test_sampling_is_deterministic_for_a_seed(run, passages):
    first, again, other = (run.generate(passages, strategy="sample", seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_generate_uses_training_column_names(cli, experiment, tmp_path):
    rows = "".join(f'Bake it at {n}0°F.,"Is 350°F ""hot""?"\n' for n in range(30))
    (tmp_path / "own.csv").write_text(f"Step,Ask\n{rows}", encoding="utf-8")
    data = {"train": tmp_path / "own.csv", "passage_column": "Step", "question_column": "Ask"}
    qgkit.run(experiment(), tmp_path / "run", {"data": data, "train.epochs": 8, "train.batch_size": 2})
    lines = cli("generate", tmp_path / "run", tmp_path / "own.csv").stdout.splitlines()
    assert [json.loads(line)["questions"][0]["text"] for line in lines] == ['Is 350°F "hot"?'] * 30
