import json

import pytest

from qgkit.api.answerability import AnswerabilityScorer
from qgkit.api.metrics import RowItem
from qgkit.registry import create_plugin

STORY = "The king wept because his dog had died. When morning came, the queen baked a cake for the miller."
QUESTIONS = {
    STORY: "Why did the king weep?",
    "We keep server logs for 30 days, and then delete them.": "How long do you keep server logs?",
    "A fisherman, who had seven sons, lived by the sea.": "Who had seven sons?",
}


class KeywordSelector:
    """Selects the candidates that contain the question's last word."""

    def __init__(self, options):
        pass

    def select_answers(self, queries, candidates):
        return [
            {
                index: 1.0
                for index, item in enumerate(candidates)
                if query.question.split()[-1][:-1] in item.text
            }
            for query in queries
        ]

    def get_threshold(self, query):
        return 0.5


@pytest.fixture
def score_pairs(register_plugin):
    register_plugin("answer_selector", "keyword", KeywordSelector)

    def score_with_keywords(pairs, fields=frozendict(), **options):
        metric = create_plugin("metric", "answerability", {"selector": "keyword", **options})
        return metric.score_items(
            [RowItem(text.lower(), (), text, passage, fields) for passage, text in pairs]
        )

    return score_with_keywords


@pytest.mark.parametrize(
    "question",
    [
        "The king wept because his dog had died?",
        "the KING wept, as his dog had died ?",
        "When morning came, the queen baked a cake?",
        "Why the king wept because his dog had died?",
        "Baked a cake for the miller?",
        "dog?",
        "",
    ],
)
def test_copied_text_scores_zero_even_if_the_selector_accepts_it(score_pairs, question):
    assert score_pairs([(STORY, question), (STORY, "Who had a dog?")]) == [0, 1]


def test_question_that_other_passages_answer_scores_zero(score_pairs):
    passages = [f"We keep data of kind{index}." for index in range(6)]
    constant = [(passage, "What about data?") for passage in passages]
    assert score_pairs(constant) == [0] * 6
    assert score_pairs(constant, contrast_passages=0) == [1] * 6
    assert (
        score_pairs([(passage, f"What is kind{index}?") for index, passage in enumerate(passages)]) == [1] * 6
    )


def test_scores_do_not_depend_on_item_order(score_pairs):
    pairs = [
        (f"Clause {index} covers {'data' if index % 3 else 'fees'}.", "Which data?") for index in range(30)
    ]
    scores = score_pairs(pairs)
    assert scores == score_pairs(pairs[::-1])[::-1] and 0 < sum(scores) < 20


def test_check_answer_can_be_disabled(score_pairs):
    pairs, fields = [(STORY, "Who had a dog?")], {"answer": "the miller"}
    assert (score_pairs(pairs, fields), score_pairs(pairs, fields, check_answer=False)) == ([0], [1])


@pytest.mark.hub
def test_local_judge_accepts_only_a_passages_own_question():
    scorer = AnswerabilityScorer()
    for passage, own_question in QUESTIONS.items():
        scores = scorer.score_questions(passage, [*QUESTIONS.values(), "What happened next?"])
        assert [score > 0.5 for score in scores] == [
            *(text == own_question for text in QUESTIONS.values()),
            False,
        ]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("a cake", "What did the queen bake?"),
        ("His dog had died.", "Why did the king weep?"),
        ("the queen", "Who baked a cake?"),
    ],
)
def test_local_judge_requires_the_rows_answer(answer, expected):
    questions = ["What did the queen bake?", "Why did the king weep?", "Who baked a cake?"]
    scores = AnswerabilityScorer().score_questions({"passage": STORY, "answer": answer}, questions)
    assert [text for text, score in zip(questions, scores, strict=True) if score > 0.5] == [expected]


@pytest.mark.hub
def test_evaluate_defaults_to_answerability_without_references(cli, tmp_path):
    (tmp_path / "passages.txt").write_text("\n".join(QUESTIONS))
    (tmp_path / "questions.txt").write_text("\n".join(QUESTIONS.values()))
    result = cli("evaluate", tmp_path / "questions.txt", "--data", tmp_path / "passages.txt", "--json")
    metrics = json.loads(result.stdout)
    assert (
        metrics["test"]["row"]["answerability"]
        > 75
        > 15
        > metrics["controls"]["shuffled"]["row"]["answerability"]
    )


@pytest.mark.hub
def test_run_scores_test_passages_without_references(cli, tmp_path):
    (tmp_path / "train.jsonl").write_text(
        "".join(
            json.dumps({"passage": passage, "question": text}) + "\n" for passage, text in QUESTIONS.items()
        )
    )
    (tmp_path / "test.txt").write_text("\n".join(f"{passage} The end." for passage in QUESTIONS))
    (tmp_path / "experiment.toml").write_text(
        'data = {train = "train.jsonl", valid = "train.jsonl", test = "test.txt"}\n'
        'model = {name = "retrieval"}\nevaluate = {metrics = ["answerability", "bleu"]}'
    )
    result = cli("run", tmp_path / "experiment.toml", "--out", tmp_path / "run")
    assert result.exit_code == 0, result.stderr
    scores = json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]["row"]
    assert list(scores) == ["answerability"] and scores["answerability"] > 75
    assert f"{scores['answerability']:.2f}" in cli("compare", tmp_path / "run").stdout
