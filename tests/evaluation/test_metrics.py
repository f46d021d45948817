import os
import random
import re
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
lazy from nltk.translate.meteor_score import meteor_score
lazy from rouge_score.rouge_scorer import RougeScorer

from qgkit import QgkitError
from qgkit.api.metrics import Item
from qgkit.data.passages import Prediction, Question
from qgkit.data.reading import read_passages
from qgkit.evaluation.evaluator import Evaluator
from qgkit.evaluation.options import EvaluateOptions
from qgkit.evaluation.scorer import MetricScorer
from qgkit.registry import create_plugin

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")


def build_sentence_strategy(min_length):
    return st.lists(st.sampled_from(["a", "b", "c", "?"]), min_size=min_length, max_size=9).map(" ".join)


corpora = st.lists(
    st.builds(
        Item,
        build_sentence_strategy(0),
        st.lists(build_sentence_strategy(1), min_size=1, max_size=3).map(tuple),
    ),
    min_size=1,
)


def compute_scores(metric, items):
    totals = np.sum(metric.statistics(items), axis=0, dtype=float)
    return [float(score) for score in metric.aggregate(totals).values()]


def create_coco_scorer(name):
    return getattr(pytest.importorskip(f"pycocoevalcap.{name.lower()}.{name.lower()}"), name)()


def compute_coco_scores(scorer, items):
    references = {index: list(item.references) for index, item in enumerate(items)}
    hypotheses = {index: [item.hypothesis] for index, item in enumerate(items)}
    return (100 * np.atleast_1d(scorer.compute_score(references, hypotheses)[0])).tolist()


@pytest.fixture(scope="module")
def java_scorer():
    pytest.importorskip("pycocoevalcap")
    with closing(MetricScorer(EvaluateOptions(("bleu", "coco-meteor", "coco-rouge-l")))) as scorer:
        scorer.set_spelling_fixes(True)
        yield scorer


@pytest.fixture(scope="module")
def coco_scorers():
    return [create_coco_scorer("Bleu"), create_coco_scorer("Meteor"), create_coco_scorer("Rouge")]


@pytest.fixture(scope="module")
def policyqa(shared_data):
    return read_passages(shared_data / "policyqa" / "test.json")


@pytest.fixture
def wordnet(shared_data, monkeypatch):
    monkeypatch.setattr("nltk.data.path", [str((shared_data / "nltk_data").resolve())])


@given(corpora)
def test_bleu_matches_pycocoevalcap(items):
    assert compute_scores(create_plugin("metric", "bleu"), items) == pytest.approx(
        compute_coco_scores(create_coco_scorer("Bleu"), items), abs=1e-9
    )


@given(corpora)
def test_coco_rouge_matches_pycocoevalcap(items):
    assert compute_scores(create_plugin("metric", "coco-rouge-l"), items) == pytest.approx(
        compute_coco_scores(create_coco_scorer("Rouge"), items)
    )


@pytest.mark.parametrize("stem", [False, True])
def test_rouge_matches_rouge_score(stem):
    items = [Item("who shares my data ?", ("do you share data ?", "who sees it ?")), Item("", ("why ?",))]
    items += [Item("don't e-mail a_b 3.5 cookies ?", ("do not mail b 5 cookie ?",))]
    scorer = RougeScorer(["rougeL"], use_stemmer=stem)
    expected = [scorer.score_multi(item.references, item.hypothesis)["rougeL"].fmeasure for item in items]
    assert compute_scores(create_plugin("metric", "rouge-l", {"stem": stem}), items) == pytest.approx(
        [100 * np.mean(expected)]
    )


@pytest.mark.parametrize(
    ("hypothesis", "reference", "expected"),
    [
        ("как долго ?", "как долго ?", 100),
        ("как долго ?", "как часто ?", 50),
        ("你们出售吗 ?", "你们保存吗 ?", 60),
        ("कितने दिन ?", "कितने दान ?", 50),
        ("größe ?", "grüße ?", 0),
    ],
)
def test_rouge_scores_non_ascii_scripts(hypothesis, reference, expected):
    metric = create_plugin("metric", "rouge-l")
    assert compute_scores(metric, [Item(hypothesis, (reference,))]) == pytest.approx([expected])


def test_meteor_matches_nltk(wordnet):
    items = [Item("do you keep my car keys ?", ("who holds my auto key ?", "do you ?")), Item("", ("why ?",))]
    expected = [meteor_score(map(str.split, item.references), item.hypothesis.split()) for item in items]
    assert compute_scores(create_plugin("metric", "meteor"), items) == pytest.approx(
        [100 * np.mean(expected)]
    )


@needs_java
@pytest.mark.slow
def test_policyqa_test_scores_match_pycocoevalcap(policyqa, java_scorer, compute_scores, coco_scorers):
    def normalize_text(text):
        text = re.sub(r"\binfo\b", "information", text.lower().replace("parities", "parties"))
        return " ".join(text.replace("’", "'").replace("?", " ?").split())

    generator = random.Random(0)
    questions = [
        generator.choice(generator.choice([passage, generator.choice(policyqa)]).references).text
        for passage in policyqa
    ]
    questions[::50] = [""] * len(questions[::50])
    passage_items = [
        Item(
            normalize_text(question),
            tuple(normalize_text(reference.text) for reference in passage.references),
        )
        for question, passage in zip(questions, policyqa, strict=True)
    ]
    rows = [Item(item.hypothesis, (reference,)) for item in passage_items for reference in item.references]
    assert len(rows) == 4152
    actual = compute_scores(
        [
            Prediction(passage, (Question(text, 1),))
            for text, passage in zip(questions, policyqa, strict=True)
        ],
        java_scorer,
    )
    for protocol, items in {"row": rows, "passage": passage_items}.items():
        expected = [score for scorer in coco_scorers for score in compute_coco_scores(scorer, items)]
        assert list(actual[protocol].values()) == pytest.approx(expected, abs=1e-9)


@needs_java
def test_constant_question_reproduces_documented_scores(
    policyqa, java_scorer, compute_scores, make_predictions
):
    row = compute_scores(
        make_predictions(lambda _: ["What do you collect or use my information?"], policyqa), java_scorer
    )["row"]
    assert [round(row[name], 2) for name in ("bleu-4", "coco-meteor", "coco-rouge-l")] == [6.43, 18.27, 35.20]


@needs_java
@pytest.mark.parametrize("delimiter", ["\n", "\r\n", "\u2028", "\x85", " ||| ", "|||"])
def test_coco_meteor_sanitizes_protocol_delimiters(
    delimiter, java_scorer, compute_scores, make_predictions, passages
):
    def compute_meteor(separator):
        def insert_separator(text):
            return text.replace(" ", separator, 1)

        modified_passages = [
            evolve(
                passage,
                references=tuple(
                    evolve(item, text=insert_separator(item.text)) for item in passage.references
                ),
            )
            for passage in passages
        ]
        return compute_scores(
            make_predictions(lambda _: [insert_separator("Do you keep my data?")], modified_passages),
            java_scorer,
        )["row"]["coco-meteor"]

    assert compute_meteor(delimiter) == pytest.approx(compute_meteor(" "))


@needs_java
@pytest.mark.slow
def test_meteor_variants_have_distinct_names_and_signatures(
    wordnet, java_scorer, compute_scores, simulate_model
):
    nltk_scorer = MetricScorer(EvaluateOptions(("meteor",)))
    nltk, java = (compute_scores(simulate_model(0.5), scorer)["row"] for scorer in (nltk_scorer, java_scorer))
    assert "coco-meteor" not in nltk and "meteor" not in java
    assert abs(nltk["meteor"] - java["coco-meteor"]) > 5
    assert (
        "nltk:" in nltk_scorer.signatures["meteor"] and "meteor:1.5" in java_scorer.signatures["coco-meteor"]
    )


def test_missing_wordnet_error_suggests_download(monkeypatch):
    monkeypatch.setattr("nltk.data.path", [])
    with pytest.raises(QgkitError, match=r"nltk\.downloader wordnet"):
        Evaluator(EvaluateOptions(("meteor",)))


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Put a shell script on the PATH as the only `java`."""
    pytest.importorskip("pycocoevalcap")
    monkeypatch.setenv("PATH", str(tmp_path))

    def install_script(script):
        (tmp_path / "java").write_text(f'#!/bin/sh\ncase "$*" in *-version) exit 0;; esac\n{script}\n')
        (tmp_path / "java").chmod(0o755)

    return install_script


def test_missing_java_raises_only_for_coco_meteor(fake_java, simulate_model):
    with pytest.raises(QgkitError, match="Install a Java runtime"):
        Evaluator(EvaluateOptions(("coco-meteor",)))
    with Evaluator(EvaluateOptions()) as evaluator:
        assert evaluator.evaluate_predictions(simulate_model()).metrics["test"]["row"]["bleu-4"] > 0


def test_java_process_exit_raises_error(fake_java, simulate_model):
    fake_java("exit 1")
    with (
        Evaluator(EvaluateOptions(("coco-meteor",))) as evaluator,
        pytest.raises(QgkitError, match="Java process exited"),
    ):
        evaluator.evaluate_predictions(simulate_model())


def test_java_process_starts_lazily_and_closes_on_exception(fake_java, simulate_model, passages, tmp_path):
    pid_file = tmp_path / "started"
    fake_java(f'echo $$ >> "{pid_file}"\nwhile read line; do echo {"1 " * 23}; done')
    with pytest.raises(KeyboardInterrupt), Evaluator(EvaluateOptions(("coco-meteor",))) as evaluator:
        assert not pid_file.exists()
        evaluator.evaluate_predictions(simulate_model(), passages, passages)
        raise KeyboardInterrupt
    (process,) = pid_file.read_text().split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(process), 0)


def test_evaluate_options_import_no_heavy_modules():
    program = (
        "import sys, qgkit.cli.evaluate, qgkit.cli.compare, qgkit.evaluation.options as options;"
        "options.EvaluateOptions(); print(*{'numpy', 'nltk', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
