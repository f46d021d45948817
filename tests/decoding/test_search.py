"""Each search against enumeration of every question that a tiny model can ask."""

import math
from collections import Counter
from itertools import product

import attrs
import pytest
import torch
lazy from transformers import TemperatureLogitsWarper, TopPLogitsWarper

from qgkit.api import Passage, Reference
from qgkit.api.baselines import TrainingData
from qgkit.api.batch import Batch
from qgkit.api.vocabulary import Source, TokenTable
from qgkit.decoding.batching import BatchLimits
from qgkit.decoding.beam import BeamDecoder
from qgkit.decoding.constraints import ConstraintCompiler
from qgkit.decoding.filtering import QuestionFilter
from qgkit.decoding.options import DecodeOptions
from qgkit.decoding.sampling import SamplingDecoder
from qgkit.decoding.search import Search, SearchRequest
from qgkit.decoding.token_selection import (
    compute_blocked_log_softmax,
    sample_tokens,
    select_top_k,
    truncate_to_nucleus,
)
from qgkit.registry import create_plugin
from qgkit.rules.ruleset import RuleSet

PASSAGES = ["x", "y x y", "y y"]
MAX_TOKENS = 5
WORDS = (4, 5, 6)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def model(build_model):
    data = TrainingData([Passage("x x y y", (Reference("a b c"),))])
    model = build_model("gru-attention", data, hidden_size=8, embedding_size=8)
    for weight in model.parameters():
        weight.normal_()
    model.output.bias[:3] = -100  # the tokens that have no text
    return model


@pytest.fixture(params=[False, True], ids=["dynamic", "static"])
def build_task(request, model, create_task):
    return lambda passages=PASSAGES, max_tokens=MAX_TOKENS, rules="": create_task(
        model, passages, max_tokens, rules, is_static=request.param
    )


def collate_questions(model, passage, questions):
    source = model.vocabulary.passages.encode(Source(passage))
    return Batch.collate([source], [questions], model.vocabulary, torch.device("cpu"))


def enumerate_questions(model, passage):
    """Return the log-probability of every question that fits, by teacher forcing."""
    questions = [ids for length in range(1, MAX_TOKENS) for ids in product(WORDS, repeat=length)]
    batch = collate_questions(model, passage, questions)
    scores = model(batch).log_softmax(-1).gather(1, batch.targets[:, None])[:, 0]
    return dict(zip(questions, batch.questions.pad(scores).sum(1).tolist(), strict=True))


@pytest.mark.parametrize("length_penalty", [0, 1, 2])
def test_exhaustive_beam_equals_enumeration(model, build_task, length_penalty):
    results = BeamDecoder(build_task(), 200, 3, length_penalty).decode()
    for passage, hypotheses in zip(PASSAGES, results, strict=True):
        exact = enumerate_questions(model, passage)
        expected = sorted(exact, key=lambda ids: -exact[ids] / (len(ids) + 1) ** length_penalty)[:3]
        assert dict(hypotheses) == pytest.approx({ids: exact[ids] for ids in expected}, abs=1e-4)
        assert [hypothesis.tokens for hypothesis in hypotheses] == expected


def test_samples_follow_model_distribution(model, build_task):
    sample_count = 20_000
    results = SamplingDecoder(build_task(), sample_count, [1, 2, 3]).decode()
    for passage, samples in zip(PASSAGES, results, strict=True):
        exact, counts = enumerate_questions(model, passage), Counter(sample.tokens for sample in samples)
        assert dict(samples) == pytest.approx({ids: exact[ids] for ids in counts}, abs=1e-4)
        # The end cannot come first, so the first step is renormalized. The longest are forced to end.
        batch = collate_questions(model, passage, [[]])
        normalizer = 1 - model(batch).softmax(-1)[0, batch.targets[0]].item()
        for ids, log_probability in exact.items():
            if len(ids) < MAX_TOKENS - 1:
                expected = math.exp(log_probability) / normalizer
                assert counts[ids] / sample_count == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize(
    ("formula", "is_satisfied"),
    [('question has "c"', lambda ids: 6 in ids), ('not question has "a"', lambda ids: 4 not in ids)],
)
@pytest.mark.parametrize("has_lookahead", [False, True])
def test_weighted_samples_converge_to_rejection_sampling(
    model, build_task, formula, is_satisfied, has_lookahead
):
    assert model.vocabulary.questions.encode("a b c") == list(WORDS)
    model.output.bias[3:] = 0
    model.output.weight.mul_(0.2)  # otherwise the weights have too much variance for 20,000 samples
    task = build_task(rules=f"hard rule r: {formula}")
    decoder = SamplingDecoder(add_lookahead(task) if has_lookahead else task, 20_000, [1, 2, 3])
    samples = decoder.draw_samples()
    drawn = decoder.list_hypotheses(samples.tokens, samples.log_probabilities)
    for passage, hypotheses, weights in zip(PASSAGES, drawn, samples.log_weights.exp(), strict=True):
        exact = {
            ids: math.exp(p) for ids, p in enumerate_questions(model, passage).items() if is_satisfied(ids)
        }
        assert weights.mean().item() == pytest.approx(sum(exact.values()), rel=0.05)
        actual = Counter()
        for hypothesis, weight in zip(hypotheses, (weights / weights.sum()).tolist(), strict=True):
            actual[hypothesis.tokens] += weight
        assert set(actual) <= set(exact)
        assert sum(abs(actual[ids] - p / sum(exact.values())) for ids, p in exact.items()) / 2 < 0.04


def test_temperature_and_top_p_equal_transformers_warpers(model, build_task):
    model.output.weight.mul_(0.2)
    batch = collate_questions(model, "x", [[]])
    scores = model(batch).index_fill(1, batch.targets, -torch.inf)  # the end token cannot come first
    expected = TopPLogitsWarper(0.9)(None, TemperatureLogitsWarper(2.0)(None, scores)).softmax(-1)[0]
    tokens = SamplingDecoder(build_task(["x"], 2), 10_000, [1], 2.0, 0.9).draw_samples().tokens
    assert (tokens[0, :, 0].bincount(minlength=len(expected)) / 10_000).tolist() == pytest.approx(
        expected.tolist(), abs=0.02
    )


@pytest.mark.parametrize("top_p", [1e-6, 0.5, 0.95])
def test_nucleus_equals_transformers_warper(top_p):
    scores = 3 * torch.randn(4, 300, generator=torch.manual_seed(0))
    expected = TopPLogitsWarper(top_p)(None, scores).softmax(-1)
    torch.testing.assert_close(truncate_to_nucleus(scores.softmax(-1), top_p), expected)


def test_every_end_token_adds_its_probability(model, build_task, monkeypatch):
    codec = model.vocabulary.questions
    batch = collate_questions(model, "x", [[5]])
    probabilities = model(batch).softmax(-1)
    expected = probabilities[0, 5] * probabilities[1, [codec.table.end_id, 4]].sum()
    monkeypatch.setitem(vars(codec), "table", TokenTable(codec.table.texts, [codec.table.end_id, 4]))
    [hypotheses] = BeamDecoder(build_task(["x"], 2), 3, 3).decode()
    assert set(dict(hypotheses)) == {(5,), (6,)}
    assert dict(hypotheses)[5,] == pytest.approx(expected.log().item(), abs=1e-4)


def test_sample_strategy_under_rules_approaches_rejection_sampling(model):
    model.output.bias[3:] = 0
    model.output.weight.mul_(0.2)
    rules = RuleSet.parse('hard rule r: question has "c"', create_plugin("tagger", "privacy"))
    options = DecodeOptions(strategy="sample", max_tokens=MAX_TOKENS, seed=0)
    search = Search(
        model, options, ConstraintCompiler(rules, model.vocabulary.questions), QuestionFilter(str)
    )
    source = model.vocabulary.passages.encode(Source("x"))
    results = search.find_candidates([SearchRequest(source, "x", str(index)) for index in range(600)])
    exact = {ids: math.exp(p) for ids, p in enumerate_questions(model, "x").items() if 6 in ids}
    actual = Counter(result.questions[0].text.split().index("c") for result in results)
    for index in range(MAX_TOKENS - 1):
        expected = sum(p for ids, p in exact.items() if ids.index(6) == index) / sum(exact.values())
        assert actual[index] / len(results) == pytest.approx(expected, abs=0.06)


def test_samples_are_independent_of_batch(build_task):
    batched = SamplingDecoder(build_task(), 8, [1, 2, 3]).decode()[1]
    [single] = SamplingDecoder(build_task(PASSAGES[1:2]), 8, [2]).decode()
    assert [sample.tokens for sample in single] == [sample.tokens for sample in batched]


def test_end_token_is_forced_at_max_tokens(model, build_task):
    model.output.bias[model.vocabulary.questions.table.end_id] = -100
    assert len(BeamDecoder(build_task(max_tokens=64), 1).decode()[0][0].tokens) == 63


def add_lookahead(task, **options):
    constraints = task.constraints.add_lookahead(task.max_tokens, torch.device("cpu"), **options)
    return attrs.evolve(task, constraints=constraints)


def test_lookahead_finds_best_satisfying_question_where_plain_beams_stall(model, build_task):
    [required] = model.vocabulary.questions.encode("c")
    model.output.bias[required], model.output.bias[model.vocabulary.questions.table.end_id] = -15, 15
    task = build_task(rules='hard rule topic: question has "c"')
    assert BeamDecoder(task, 2).decode() == [[], [], []]
    for passage, [hypothesis] in zip(PASSAGES, BeamDecoder(add_lookahead(task), 2).decode(), strict=True):
        satisfying = {ids: p for ids, p in enumerate_questions(model, passage).items() if required in ids}
        assert hypothesis.tokens == max(satisfying, key=satisfying.get)


def test_passage_without_pending_constraint_gets_plain_beam_search(model, build_task):
    task = add_lookahead(build_task(rules='hard rule topic: passage has "x" -> question has "c"'))
    assert task.constraints.lookahead.is_pending.tolist() == [True, True, False]
    actual, expected = (BeamDecoder(each, 2, 2).decode()[2] for each in (task, build_task()))
    assert dict(actual) == pytest.approx(dict(expected), abs=1e-5)


@pytest.mark.hub
@pytest.mark.parametrize(
    "formula", ['question has "cookies"', 'question has "keep" -> question has "cookies"']
)
def test_lookahead_inserts_required_word_before_question_mark(build_model, create_task, formula):
    questions = [Reference("do you keep logs ?")] * 50 + [Reference("do you keep cookies ?")]
    model = build_model("bank", TrainingData([Passage("x", tuple(questions))]))
    task = add_lookahead(create_task(model, ["x"], 10, f"hard rule r: {formula}"), is_pessimistic=True)
    [[hypothesis]] = BeamDecoder(task, 2).decode()
    assert list(hypothesis.tokens) == model.vocabulary.questions.encode("do you keep cookies ?")


@pytest.mark.hub
def test_list_penalty_avoids_comma_between_required_words(build_model, create_task):
    questions = [Reference("why logs , cookies ?")] * 3 + [Reference("why logs and cookies ?")]
    model = build_model("bank", TrainingData([Passage("x", tuple(questions))]))
    task = add_lookahead(
        create_task(model, ["x"], 8, 'hard rule r: question has "logs" and question has "cookies"'),
        is_pessimistic=True,
    )
    [[hypothesis]] = BeamDecoder(task, 2, list_penalty=20).decode()
    assert list(hypothesis.tokens) == model.vocabulary.questions.encode("why logs and cookies ?")


@pytest.mark.parametrize("k", [1, 4, 100])
def test_select_top_k_equals_topk(k):
    scores = compute_blocked_log_softmax(torch.randn(5, 3000, generator=torch.manual_seed(0)))
    torch.testing.assert_close(select_top_k(scores, k), tuple(scores.topk(k)))


def test_sample_tokens_never_selects_zero_probability():
    scores = torch.full((1, 512), -torch.inf)
    scores[0, [130, 300]] = torch.tensor([-200.0, -201.0])
    uniform = torch.tensor([[0.0, 0.0], [1 - 2**-24, 1 - 2**-24]])
    assert sample_tokens(scores.softmax(-1), torch.zeros(2, dtype=torch.long), uniform).tolist() == [300, 130]


@pytest.mark.parametrize(("free_gigabytes", "expected"), [(0, 1), (0.1, 7), (1, 76), (80, 1310)])
def test_batch_size_follows_available_device_memory(model, monkeypatch, free_gigabytes, expected):
    monkeypatch.setattr(
        "qgkit.decoding.batching.get_available_memory", lambda _: int(free_gigabytes * 0.96e9)
    )
    monkeypatch.setattr(torch.Tensor, "device", torch.device("cuda"))
    assert BatchLimits.estimate_limits(model, 64).count_fitting_passages([100] * 5000, 3) == expected
