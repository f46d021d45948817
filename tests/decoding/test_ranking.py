import pytest
from pycocoevalcap.rouge.rouge import Rouge

from qgkit.data.passages import Question
from qgkit.decoding.filtering import QuestionFilter
from qgkit.decoding.mbr import ReferenceDistribution
from qgkit.decoding.meanings import MeaningIndex
from qgkit.decoding.options import DecodeOptions
from qgkit.decoding.ranking import Ranker
from qgkit.registry import create_plugin
from qgkit.rules.ruleset import RuleSet

TYPES = {
    "do you sell my data ?": "sale",
    "is my data for sale ?": "sale",
    "how long do you keep it ?": "keep",
}
CANDIDATES = [
    Question("How long do you keep it?", 0.4),
    Question("Do you sell my data?", 0.35),
    Question("Is my data for sale?", 0.25),
]


def rank_candidates(frequent=None, **options):
    return Ranker(MeaningIndex(TYPES), frequent or {}).rank_candidates(
        [CANDIDATES], DecodeOptions(**options)
    )[0]


@pytest.mark.parametrize("changed", [{}, {"recall_weight": 2.0}])
def test_expected_rouge_equals_reference_scorer(changed):
    distribution, scorer = dict(zip(TYPES, (0.5, 0.3, 0.2), strict=True)), Rouge()
    scorer.beta = changed.get("recall_weight", scorer.beta)
    exact = [
        sum(share * scorer.calc_score([text], [other]) for other, share in distribution.items())
        for text in TYPES
    ]
    options = DecodeOptions(utility="rouge-l", **changed)
    assert ReferenceDistribution(distribution).compute_expected_utility(
        list(TYPES), options
    ) == pytest.approx(exact)


def test_expected_ngram_utility_equals_manual_calculation():
    # "a b" matches both words and one pair of "a b c", whose n-grams number 3, 2, 1 and 0.
    by_order = [2.44 * 2 / (2 + 1.44 * 3), 2.44 * 1 / (1 + 1.44 * 2), 0, 0]
    results = ReferenceDistribution({"a b c": 1}).compute_expected_utility(
        ["a b"], DecodeOptions(utility="ngrams")
    )
    assert results == pytest.approx([sum(by_order) / 4])


def test_rank_candidates_deduplicates_by_meaning():
    assert rank_candidates(strategy="beam", count=3) == CANDIDATES[:2]


def test_meaning_score_sums_wording_probabilities():
    ranked = rank_candidates(strategy="mbr", utility="meaning", count=3)
    assert [question.text for question in ranked] == ["Do you sell my data?", "How long do you keep it?"]
    assert [question.score for question in ranked] == pytest.approx([0.6, 0.4])


def test_specificity_penalizes_frequent_training_questions():
    frequent = {"Do you sell my data?": 9, "Is my data for sale?": 9}
    assert rank_candidates(frequent, strategy="mbr", specificity=0)[0].text == "Do you sell my data?"
    assert rank_candidates(frequent, strategy="mbr", specificity=0.5)[0].text == "How long do you keep it?"


def test_classify_uses_content_words_without_types():
    same, reworded, other = MeaningIndex({}).classify(
        ["Do you share my data?", "Is information shared?", "Who do you share with?"]
    )
    assert same == reworded != other


def test_mbr_discounts_improbable_candidates():
    candidates = [Question("a b c d", 0.5), Question("e f g h", 0.49), Question("a b c d e f g h", 0.01)]
    [[best]] = Ranker(MeaningIndex({}), {}).rank_candidates([candidates], DecodeOptions(strategy="mbr"))
    assert best.text == "a b c d"


@pytest.mark.hub
def test_answerability_prefers_the_question_that_the_passage_answers():
    options = DecodeOptions(strategy="mbr", utility="answerability")
    passages = ["We keep your data for thirty days.", "We never sell your data to anyone."]
    ranked = Ranker(MeaningIndex({}), {}).rank_candidates([CANDIDATES[:2]] * 2, options, passages)
    assert [questions[0].text for questions in ranked] == [each.text for each in CANDIDATES[:2]]


def test_deferred_check_replaces_a_violating_winner():
    rules = RuleSet.parse('hard rule r: not question has "keep"', create_plugin("tagger", "privacy"))
    question_filter, texts = QuestionFilter(str, rules), [each.text for each in CANDIDATES]
    assert question_filter.accept_texts(texts, [""] * 3) == [None, *texts[1:]]
    assert question_filter.accept_texts(texts, [""] * 3, defers_check=True) == texts
    ranked = Ranker(MeaningIndex({}), {}).rank_candidates(
        [CANDIDATES], DecodeOptions(), [""], question_filter.is_valid
    )
    assert ranked == [[CANDIDATES[1]]]
