import json
import random
from statistics import fmean

import pytest

from qgkit import QgkitError
from qgkit.api.conformance import MetricConformance
from qgkit.data.passages import Passage, Reference
from qgkit.data.reading import group_rows
from qgkit.evaluation.cases import ScoringCase
from qgkit.evaluation.controls import shuffle_questions
from qgkit.evaluation.evaluator import Evaluator
from qgkit.evaluation.options import EvaluateOptions
from qgkit.options import structure_options
from qgkit_plugins.metrics.bleu import Bleu


def make_passage(text, *references):
    return Passage(text, tuple(Reference(*reference.split("#")) for reference in references))


def test_row_protocol_averages_references_and_passage_protocol_takes_best(compute_scores, make_predictions):
    test_passages = [make_passage("one", "a b?", "c d?", "c d?"), make_passage("two", "a x?")]
    scores = compute_scores(make_predictions(lambda _: ["A b?", "c d?"], test_passages))
    assert scores["row"]["rouge-l"] == pytest.approx(100 * (1 + 0 + 0 + 0.5) / 4)
    assert scores["passage"]["rouge-l"] == pytest.approx(100 * (1 + 0.5) / 2)


def test_outputs_and_references_share_normalization(compute_scores, make_predictions):
    test_passages = [make_passage("p", "do third parties get the user's data ?")]
    scores = compute_scores(
        make_predictions(lambda _: ["Do third parties get the USER’s data?"], test_passages)
    )
    assert scores["row"]["bleu-4"] == pytest.approx(100)


@pytest.mark.parametrize(("split", "score", "signed"), [(True, 50, "split"), (False, 0, "kept")])
def test_split_question_mark_changes_score_and_signature(make_predictions, split, score, signed):
    with Evaluator(EvaluateOptions(("coco-rouge-l",), split_question_mark=split)) as evaluator:
        metrics = evaluator.evaluate_predictions(
            make_predictions(lambda _: ["Who?"], [make_passage("p", "Why?")])
        ).metrics
    assert metrics["test"]["row"]["coco-rouge-l"] == pytest.approx(score)
    assert metrics["signatures"]["coco-rouge-l"].endswith(f"question-mark:{signed}")


def test_passage_without_question_scores_as_empty(evaluator, make_predictions):
    test_passages = [
        make_passage("asked", "Why?#a"),
        make_passage("silent", "Why?#a"),
        make_passage("no references"),
    ]
    metrics = evaluator.evaluate_predictions(
        make_predictions(lambda item: [] if item.text == "silent" else ["Why?"], test_passages)
    ).metrics
    test = metrics["test"]
    assert (test["row"]["rouge-l"], test["types"]["precision@1"], test["no_question"]) == (50, 0.5, 1)
    assert "1 of 2 passages got no question, and score as empty." in metrics["warnings"]
    assert "1 of 3 passages have no reference, and are not scored." in metrics["warnings"]


def test_empty_predictions_produce_valid_json(evaluator, make_predictions, passages):
    metrics = evaluator.evaluate_predictions(
        make_predictions(lambda _: []), passages, passages, lambda texts, _: [{"rule": True}] * len(texts)
    ).metrics
    assert json.loads(json.dumps(metrics, allow_nan=False))["test"]["row"]["bleu-4"] == 0


def test_passages_without_references_get_rule_rates_and_a_warning(evaluator, make_predictions):
    predictions = make_predictions(lambda item: [f"Why {item.text}?"], [make_passage("p"), make_passage("q")])
    metrics = evaluator.evaluate_predictions(
        predictions, check=lambda texts, _: [{"p": "p" in text} for text in texts]
    ).metrics
    assert (metrics["test"]["row"], metrics["test"]["rules"]) == ({}, {"p": 0.5})
    assert metrics["warnings"] == [
        'No passage has a reference, so none is scored. Add "answerability" to evaluate.metrics.'
    ]


def test_each_distinct_item_is_scored_once(monkeypatch, simulate_model, passages):
    seen, statistics = [], Bleu.statistics
    monkeypatch.setattr(Bleu, "statistics", lambda self, items: seen.extend(items) or statistics(self, items))
    with Evaluator(EvaluateOptions(("bleu",))) as evaluator:
        evaluator.evaluate_predictions(simulate_model(), passages, passages)
    assert len(seen) == len(set(seen)) > 0


def test_input_dependent_model_has_no_warnings(evaluator, simulate_model, passages):
    assert evaluator.evaluate_predictions(simulate_model(), passages, passages).metrics["warnings"] == []


def test_constant_model_triggers_warnings(evaluator, make_predictions, passages):
    metrics = evaluator.evaluate_predictions(
        make_predictions(lambda _: ["Who else receives my data?"]), passages, passages
    ).metrics
    ignores, constant, shuffled = metrics["warnings"]
    assert "ignores its input" in ignores
    assert (
        "does not beat the constant control" in constant and "does not beat the shuffled control" in shuffled
    )
    assert metrics["test"]["diversity"] == {"effective": 1, "most_common_share": 1}


def test_random_model_triggers_warning(evaluator, simulate_model):
    runs = [
        evaluator.evaluate_predictions(simulate_model(accuracy=0, seed=seed)).metrics for seed in range(20)
    ]
    assert min(run["test"]["distinct"] for run in runs) > 5
    assert sum("ignores its input" in " ".join(run["warnings"]) for run in runs) >= 19


@pytest.mark.parametrize("sizes", [[1, 1], [1] * 50, [3, 3], [5, 1, 2, 4], [6, 1, 2]])
def test_shuffle_questions_moves_every_question_to_another_passage(sizes):
    cases = [
        ScoringCase(str(passage), (f"{passage} {row}",), ())
        for passage, size in enumerate(sizes)
        for row in range(size)
    ]
    shuffled = shuffle_questions(cases)
    assert all(case.questions[0].split()[0] != case.passage for case in shuffled)
    if 2 * max(sizes) <= sum(sizes):
        assert sorted(case.questions for case in shuffled) == sorted(case.questions for case in cases)


def test_constant_control_maximizes_validation_score(evaluator, compute_scores, make_predictions, passages):
    generator = random.Random(1)
    words = ["do", "you", "keep", "share", "my", "data", "how", "long", "records", "with", "children", "is"]
    questions = [" ".join(generator.sample(words, generator.randint(3, 8))) + "?" for _ in range(150)]
    valid, test = passages[1::4], passages[2::4]

    def compute_mean_score(question):
        row = compute_scores(make_predictions(lambda _: [question], valid))["row"]
        return fmean([row["bleu-4"], row["rouge-l"]])

    best = max(questions, key=compute_mean_score)
    control = evaluator.evaluate_predictions(
        make_predictions(lambda _: ["Why?"], test), [make_passage("p", *questions)], valid
    ).metrics["controls"]["constant"]
    assert control == {
        "question": best,
        **compute_scores(make_predictions(lambda _: [best], test)),
    }


def test_type_precision_and_recall_match_expected_values(evaluator, make_predictions):
    train = [make_passage("t", "Do you sell data?#sale", "Do you sell data?#sale", "Is it encrypted?#safety")]
    test_passages = [
        make_passage("one", "Do you sell data?#sharing", "How long is it kept?#time"),
        make_passage("two", "Who buys it?#sale"),
        make_passage("untyped", "Why?"),
    ]
    generated = {
        "one": ["How long?", "For how long?", "Encrypted?", "Zebras?"],  # time, time, safety, none
        "two": ["Is it encrypted?", "Do you sell data?"],  # safety, sale
        "untyped": ["Why?"],
    }
    assert evaluator.evaluate_predictions(
        make_predictions(lambda item: generated[item.text], test_passages), train
    ).metrics["test"]["types"] == {
        "precision@1": (1 + 0) / 2,
        "recall@1": (1 / 2 + 0) / 2,
        "precision@5": (2 / 4 + 1 / 2) / 2,
        "recall@5": (1 / 2 + 1) / 2,
    }


def test_type_scores_require_typed_references(evaluator, make_predictions, simulate_model):
    assert evaluator.evaluate_predictions(simulate_model()).metrics["test"]["types"] == {
        "precision@1": 1,
        "recall@1": 1,
    }
    assert (
        "types"
        not in evaluator.evaluate_predictions(
            make_predictions(lambda _: ["Why?"], [make_passage("p", "Why?")])
        ).metrics["test"]
    )


def test_rules_are_checked_on_unnormalized_text(evaluator, make_predictions):
    def check_rules(questions, rows):
        pairs = zip(questions, rows, strict=True)
        return [
            {"verbatim": text == "My info?", "children": "children" in row.passage} for text, row in pairs
        ]

    metrics = evaluator.evaluate_predictions(
        make_predictions(lambda _: ["My info?", "other"]), check=check_rules
    ).metrics
    assert metrics["test"]["rules"] == {"verbatim": 1, "children": 0.25}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"metrics": ["blue"]}, "Did you mean 'bleu'"),
        ({"metrics": []}, "metrics is empty"),
        ({"metric": "bleu"}, "Did you mean 'metrics'"),
        ({"options": {"meteor": {}}}, "'meteor' is not in metrics"),
        ({"options": {"rouge-l": {"stems": True}}}, "evaluate.options.rouge-l.stems: unknown key"),
        ({"options": {"rouge-l": 3}}, "evaluate.options.rouge-l: expected a table"),
        ({"options": 3}, "evaluate.options: expected a table"),
    ],
)
def test_invalid_evaluate_options_raise_error(table, message):
    with pytest.raises(QgkitError, match=message):
        Evaluator(structure_options(EvaluateOptions, table, "evaluate"))


def test_metric_receives_its_options(make_predictions):
    options = structure_options(
        EvaluateOptions, {"metrics": "rouge-l", "options": {"rouge-l": {"stem": True}}}
    )
    with Evaluator(options) as evaluator:
        predictions = make_predictions(lambda _: ["Sharing?"], [make_passage("p", "Shared?")])
        assert evaluator.evaluate_predictions(predictions).metrics["test"]["row"] == {"rouge-l": 100}


@pytest.mark.parametrize(
    ("question_type", "expected", "signature"),
    [
        ("Data Retention|||Retention Period|||Limited", 100, "spelling:fixed"),
        ("economics", 50, "spelling:kept"),
    ],
)
def test_spelling_fixes_apply_only_to_policyqa(
    evaluator, make_predictions, question_type, expected, signature
):
    test_passages = [make_passage("p", f"Which parities?#{question_type}")]
    metrics = evaluator.evaluate_predictions(
        make_predictions(lambda _: ["Which parties?"], test_passages)
    ).metrics
    assert metrics["test"]["row"]["rouge-l"] == expected
    assert signature in metrics["signatures"]["rouge-l"]


def evaluate_with(metrics, *arguments):
    with Evaluator(EvaluateOptions(metrics)) as evaluator:
        return evaluator.evaluate_predictions(*arguments)


def test_lower_is_better_reverses_warnings_and_constant_selection(plugin_metrics, make_predictions, passages):
    perfect = make_predictions(lambda item: [item.references[0].text])
    metrics = evaluate_with(("error-rate",), perfect, passages, passages).metrics
    assert metrics["warnings"] == [] and metrics["definitions"]["error-rate"]["lower_is_better"]
    train, valid = [make_passage("t", "Why not?", "How long?")], [make_passage("v", "How long is it?")]
    metrics = evaluate_with(("error-rate",), make_predictions(lambda _: ["Why?"]), train, valid).metrics
    assert metrics["controls"]["constant"]["question"] == "How long?"
    assert any("does not beat the constant control on error-rate" in text for text in metrics["warnings"])


def test_metric_without_references_scores_every_passage_once(plugin_metrics, make_predictions):
    test_passages = [make_passage("a cat", "Cat?", "Cat?", "Cat?"), make_passage("a dog")]
    evaluation = evaluate_with(
        ("rouge-l", "mentions-topic"), make_predictions(lambda _: ["cat?"], test_passages)
    )
    assert evaluation.metrics["test"]["row"] == {"rouge-l": 100, "mentions-topic": 50}
    assert [item.scores for item in evaluation.predictions] == [
        {"rouge-l": 100, "mentions-topic": 100},
        {"mentions-topic": 0},
    ]
    assert (
        "1 of 2 passages have no reference, and are not scored by rouge-l." in evaluation.metrics["warnings"]
    )


def test_field_that_varies_within_a_passage_is_withheld_from_metrics(plugin_metrics, make_predictions):
    def create_row(text, topic):
        fields = frozendict(topic=topic)
        return Passage(text, (Reference("Why?", fields=fields),), metadata=fields)

    rows = [
        create_row("about cats", "fur"),
        create_row("about dogs", "fur"),
        create_row("about dogs", "tails"),
    ]
    for count, expected in [(2, 100), (3, 0)]:
        predictions = make_predictions(lambda _: ["fur?"], group_rows(rows[:count]))
        assert (
            evaluate_with(("mentions-topic",), predictions).metrics["test"]["row"]["mentions-topic"]
            == expected
        )


@pytest.mark.parametrize("reads_answer", [True, False])
def test_swapped_control_detects_a_model_that_ignores_fields(evaluator, make_predictions, reads_answer):
    examples = [
        Passage(f"story{index}", (Reference(f"story{index} {answer}"),), fields=frozendict(answer=answer))
        for index in range(12)
        for answer in "abc"
    ]
    predictions = make_predictions(
        lambda item: [f"{item.text} {item.fields['answer'] if reads_answer else 'a'}"], examples
    )
    metrics = evaluator.evaluate_predictions(predictions).metrics
    assert (metrics["test"]["passages"], metrics["test"]["examples"]) == (12, 36)
    assert metrics["controls"]["shuffled"]["row"]["rouge-l"] <= 50
    assert any("ignores the rows' fields" in text for text in metrics["warnings"]) != reads_answer


def test_scores_by_type_use_only_that_types_rows(evaluator, simulate_model, compute_scores):
    predictions = simulate_model(0.5)
    groups = evaluator.evaluate_predictions(predictions).metrics["test"]["groups"]["type"]
    assert len(groups) == 4
    for name, group in groups.items():
        expected = compute_scores([item for item in predictions if item.passage.references[0].type == name])[
            "row"
        ]
        assert group["scores"] == pytest.approx({key: expected[key] for key in ("bleu-4", "rouge-l")})


def test_distance_uses_the_closest_reference(plugin_metrics, make_predictions):
    predictions = make_predictions(lambda _: ["How long?"], [make_passage("p", "How long?", "Why not?")])
    scores = evaluate_with(("error-rate",), predictions).metrics["test"]
    assert (scores["row"]["error-rate"], scores["passage"]["error-rate"]) == (50, 0)


@pytest.mark.parametrize("name", ["error-rate", "mentions-topic"])
def test_conformance_kit_accepts_error_rates_and_row_metrics(plugin_metrics, name):
    suite = type("Suite", (MetricConformance,), {"name": name})
    suite().test_scores_are_percentages_that_rank_the_reference_highest()
