"""The loss on the model's own samples, against enumeration over whole sequences."""

import itertools

import numpy as np
import pytest
import torch

import qgkit
from qgkit.api import Passage, Reference
from qgkit.api.adapter import adapt
from qgkit.api.baselines import TrainingData
from qgkit.api.vocabulary import Source
from qgkit.api.word_options import WordOptions
from qgkit.registry import create_plugin
from qgkit.rules.ruleset import RuleSet
from qgkit.training.examples import Example, Target
from qgkit.training.loss import TrainingLoss
from qgkit.training.options import TrainOptions
from qgkit.training.processes import ProcessGroup
from qgkit.training.sampler import ModelSampler
from qgkit.training.satisfaction import summarize_outcomes
from qgkit.training.teaching import RuleTeacher
from qgkit.training.trainer import Trainer

WORDS, PASSAGE, MAX_TOKENS, SAMPLE_COUNT = ["a", "b", "c"], "a b", 4, 8000
FORMULAS = [
    'question has "a b"',
    'not question has "c" and length >= 2',
    "forall i: word(i) != word(i + 1)",
    "word(first) = word(last) and length > 1",
    "count(i: word(i) in passage) = 2",
]


class BigramNetwork(torch.nn.Module):
    """Has logits for each position and previous token, and emits only words and a non-initial end token."""

    def __init__(self, options, vocabulary):
        super().__init__()
        table = vocabulary.questions.table
        self.table = torch.nn.Parameter(torch.randn(MAX_TOKENS, len(table), len(table)))
        self.bias = torch.tensor([0.0 if text else -1e4 for text in table.texts]).repeat(MAX_TOKENS, 1)
        self.bias[1:, table.end_id] = 0

    def forward(self, source, target):
        positions = torch.arange(target.shape[1])
        return self.table[positions, target] + self.bias[positions]


class EnumeratedProblem:
    def __init__(self, rules_text, has_references):
        torch.manual_seed(0)
        data = TrainingData([Passage(PASSAGE, (Reference(" ".join(WORDS)),))])
        self.model = adapt(BigramNetwork).build(WordOptions(), data)
        self.rules = RuleSet.parse(rules_text, create_plugin("tagger", "privacy"))
        loss, processes = (
            TrainingLoss(self.model, self.rules, torch.float32),
            ProcessGroup(torch.device("cpu")),
        )
        self.trainer = Trainer(loss, TrainOptions(), processes)
        sampler = ModelSampler(self.model, torch.float32, MAX_TOKENS)
        self.teacher = RuleTeacher(loss, sampler, processes, has_references, SAMPLE_COUNT, 0)
        targets = [Target(self.model.vocabulary.questions.encode("a"), "a", None)] * has_references
        self.batch = [Example(PASSAGE, self.model.vocabulary.passages.encode(Source(PASSAGE)), targets)]
        self.texts = [
            " ".join(each) for n in range(1, MAX_TOKENS) for each in itertools.product(WORDS, repeat=n)
        ]
        self.is_satisfied = torch.tensor([self.rules.is_satisfied_by(text, PASSAGE) for text in self.texts])

    def compute_log_probabilities(self):
        codec, totals = self.model.vocabulary.questions, []
        for ids in map(codec.encode, self.texts):
            scores = self.model.network(None, torch.tensor([[*codec.start_ids, *ids]]))[0].log_softmax(1)
            totals.append(scores[range(len(ids) + 1), [*ids, codec.table.end_id]].sum())
        return torch.stack(totals)

    def compute_gradient(self, with_samples=True):
        self.trainer.optimizer.zero_grad()
        self.trainer.compute_gradients(
            self.teacher.add_samples(self.batch, {}, "0") if with_samples else self.batch
        )
        return self.model.network.table.grad.clone()

    def assert_gradient_equals(self, actual, loss):
        [expected] = torch.autograd.grad(loss, self.model.network.table)
        assert (actual - expected).norm() < 0.08 * expected.norm()


@pytest.mark.parametrize("formula", FORMULAS)
def test_sampled_gradient_approaches_enumeration(formula):
    problem = EnumeratedProblem(f"rule r weight 3: {formula}", has_references=True)
    actual = problem.compute_gradient() - problem.compute_gradient(with_samples=False)
    log_probability = problem.compute_log_probabilities()[problem.is_satisfied].logsumexp(0)
    problem.assert_gradient_equals(actual, -3 * log_probability / 2)  # the reference has 2 tokens


@pytest.mark.parametrize("formula", FORMULAS[::2])
def test_regularization_weights_approach_rejection_sampling_from_initial_model(formula):
    problem = EnumeratedProblem(f"rule r: {formula}", has_references=False)
    expected = problem.compute_log_probabilities().masked_fill(~problem.is_satisfied, -torch.inf).softmax(0)
    problem.model.network.table.data += 0.5 * torch.randn_like(problem.model.network.table)
    [example] = problem.teacher.add_samples(problem.batch, {}, "0")
    weights = {tuple(target.ids): target.weight for target in example.targets if target.is_complete}
    actual = [
        weights.get(tuple(problem.model.vocabulary.questions.encode(text)), 0) for text in problem.texts
    ]
    assert (torch.tensor(actual) - expected).abs().sum() / 2 < 0.04


def test_reward_gradient_without_references_approaches_enumeration():
    gradients = []
    for weight in (1, 2):
        problem = EnumeratedProblem(f'reward r weight {weight}: 0.5 * question has "c"', has_references=False)
        gradients.append(problem.compute_gradient())
    reward = 0.5 * problem.compute_log_probabilities().softmax(0)[problem.is_satisfied].sum()
    problem.assert_gradient_equals(gradients[1] - gradients[0], -4 * reward / 16)


def test_samples_are_drawn_in_proportion_to_violations():
    problem = EnumeratedProblem(f"rule r: {FORMULAS[0]}", has_references=True)
    teacher = RuleTeacher(
        problem.trainer.loss, problem.teacher.sampler, problem.trainer.processes, True, 0, 2
    )
    counts = [
        sum(teacher.add_samples(problem.batch, {"r": rate}, str(seed)) != problem.batch for seed in range(40))
        for rate in (0, 0.1, 0.9)
    ]
    assert counts[0] == 0 and 2 < counts[1] < 20 and counts[2] == 40


@pytest.mark.parametrize(("has_references", "expected"), [(True, 1.0), (False, 0.25)])
def test_teaching_rate_factor_applies_only_without_references(has_references, expected):
    problem = EnumeratedProblem(f"rule r: {FORMULAS[0]}", has_references)
    problem.trainer.options = TrainOptions(learning_rate=1, teaching_rate_factor=0.25, schedule="constant")
    problem.teacher.sample_count = 2
    problem.trainer.run_step(problem.teacher.add_samples(problem.batch, {}, "0"), 0.5)
    assert problem.trainer.optimizer.param_groups[0]["lr"] == expected


def test_forced_start_tokens_are_not_question_text():
    problem = EnumeratedProblem('rule r: word(first) = "a"', has_references=True)
    model, codec = problem.model, problem.model.vocabulary.questions
    codec.start_ids = (*codec.start_ids, *codec.encode("c"))
    loss = TrainingLoss(model, problem.rules, torch.float32)
    totals = loss.compute_loss(loss.collate_batch(problem.batch, problem.batch))[1]
    scores = model.network(None, torch.tensor([codec.start_ids]))[0, 1].log_softmax(0)
    assert totals[-1].item() == pytest.approx(-scores[codec.encode("a")].item(), rel=1e-4)


def test_interval_covers_the_rate_of_correlated_samples():
    rng = np.random.default_rng(0)
    results = [summarize_outcomes(rng.random((40, 16)) < rng.beta(2, 1, (40, 1))) for _ in range(400)]
    assert 0.92 < np.mean([each["low"] < 2 / 3 < each["high"] for each in results]) < 0.98


@pytest.mark.slow
def test_passages_alone_teach_a_requirement(quickstart, tmp_path):
    passages = [each.passage.text for each in qgkit.load(quickstart).predictions]
    (tmp_path / "passages.txt").write_text("\n".join(passages))
    (tmp_path / "r.rules").write_text('rule need: question has "my"')
    (tmp_path / "experiment.toml").write_text(
        f'[data]\ntrain = "passages.txt"\n[model]\nname = "gru-attention"\ninit_from_run = "{quickstart}"\n'
        '[rules]\nfiles = ["r.rules"]\n[train]\nepochs = 4\n'
    )
    run = qgkit.run(tmp_path / "experiment.toml", tmp_path / "run")
    before, after = (run.training["satisfaction"][key]["need"] for key in ("before", "after"))
    assert before["high"] < 0.85 and after["satisfaction"] > 0.93
    texts = [
        each.questions[0].text
        for seed in range(8)
        for each in run.generate(passages, strategy="sample", seed=seed)
    ]
    assert np.mean([run.rules.check(text)["need"] for text in texts]) > 0.9 and len(set(texts)) > 10
