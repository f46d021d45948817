"""The decoding step and the training step can be captured: proved by tracing on a CPU, and run on a GPU."""

from collections import Counter
from copy import deepcopy

import attrs
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import qgkit
from qgkit.api import Passage, Reference
from qgkit.api.baselines import TrainingData
from qgkit.api.batch import BatchShape
from qgkit.api.vocabulary import Source
from qgkit.cuda_graphs import GraphRunner, copy_tensors, iterate_leaves
from qgkit.decoding.beam import BeamDecoder
from qgkit.decoding.constraints import ConstraintCompiler
from qgkit.decoding.filtering import QuestionFilter
from qgkit.decoding.options import DecodeOptions
from qgkit.decoding.sampling import SamplingDecoder
from qgkit.decoding.search import Search, SearchRequest
from qgkit.registry import create_plugin
from qgkit.rules.ruleset import RuleSet
from qgkit.training.examples import encode_examples
from qgkit.training.loss import SampledTarget, TrainingLoss
from qgkit.training.options import TrainOptions
from qgkit.training.processes import ProcessGroup
from qgkit.training.trainer import Trainer

QUESTIONS = {
    "We set cookies, and we keep logs for a year.": ["Do you set cookies?", "Do you keep logs?", "Why?"],
    "We sell data.": ["Do you sell my data to anyone?"],
    "Zendesk keeps your email address.": ["Who keeps my email address?", "Do you keep my data?"],
}
PASSAGES = [Passage(text, tuple(map(Reference, questions * 2))) for text, questions in QUESTIONS.items()]
RULES = """
hard rule opening: word(first) in {"do", "who"}
hard rule topic: question has {"cookies", "email address", "data"} & passage
hard rule no_stutter: forall i: word(i) != word(i + 1)
"""
DECODERS = {
    "greedy": lambda task: BeamDecoder(task, 1),
    "beam": lambda task: BeamDecoder(task, 3, 2, length_penalty=1.0),
    "lookahead": lambda task: BeamDecoder(add_lookahead(task), 2, length_penalty=1.0, list_penalty=1.0),
    "sampling": lambda task: SamplingDecoder(add_lookahead(task), 4, [1, 2, 3], 0.8, 0.9, True),
}


@pytest.fixture(
    params=[
        "gru",
        "gru-attention",
        "nqg",
        *(pytest.param(name, marks=pytest.mark.hub) for name in ("t5", "causal-lm")),
    ]
)
def model(request, build_model, tiny_checkpoint):
    if request.param == "t5":
        return build_model("t5", checkpoint=tiny_checkpoint("google-t5/t5-small"), dropout=0.0)
    if request.param == "causal-lm":
        checkpoint = tiny_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")
        return build_model("causal-lm", checkpoint=checkpoint, dropout=0.0, lora_rank=2)
    options = {"variant": "paragraph"} if request.param == "nqg" else {}
    return build_model(request.param, TrainingData(PASSAGES), hidden_size=8, dropout=0.0, **options)


def add_lookahead(task):
    device = next(task.model.parameters()).device
    return attrs.evolve(task, constraints=task.constraints.add_lookahead(task.max_tokens, device))


def create_trainer(model, device="cpu", **options):
    rules = RuleSet.parse(f'{RULES} reward r: 1 * question has "data"', create_plugin("tagger", "privacy"))
    loss = TrainingLoss(model.train(), rules, torch.float32)
    sources = [model.vocabulary.passages.encode(Source(text)) for text in QUESTIONS]
    examples = encode_examples(PASSAGES, sources, model.vocabulary, str)
    for index, example in enumerate(examples):
        options_by_sample = {"rule_index": index, "is_complete": index > 0, "max_tokens": 12 + index}
        weights = {"score_weight": index - 0.5, "log_mass_weight": index + 0.5}
        example.targets.append(
            SampledTarget(example.targets[0].ids, "", None, 0.0, **weights, **options_by_sample)
        )
    return Trainer(loss, TrainOptions(**options), ProcessGroup(torch.device(device))), examples


def iterate_tensors(tree):
    return (leaf for leaf in iterate_leaves(tree) if isinstance(leaf, torch.Tensor))


class OperatorTrace(TorchDispatchMode):
    """Records the operators of `function(inputs)`. As in a CUDA graph, only tensor values can change."""

    def __init__(self, function, inputs):
        super().__init__()
        self.inputs, self.calls = list(iterate_tensors(inputs)), []
        with self:
            self.outputs = list(iterate_tensors(function(inputs)))

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        self.calls.append((operator, arguments, keywords or {}, result))
        return result

    @torch.no_grad()
    def replay(self, inputs):
        values = dict(zip(map(id, self.inputs), iterate_tensors(inputs), strict=True))
        for operator, *call, result in self.calls:
            arguments, keywords = tree_map_only(torch.Tensor, lambda each: values.get(id(each), each), call)
            new_result = operator(*arguments, **keywords)
            values.update(zip(map(id, iterate_tensors(result)), iterate_tensors(new_result), strict=True))
        return [values.get(id(output), output) for output in self.outputs]


@torch.no_grad()
@pytest.mark.parametrize("name", DECODERS)
def test_traced_decoding_step_equals_eager_step(model, create_task, name):
    decoder = DECODERS[name](create_task(model, list(QUESTIONS), 8, RULES, is_static=True))
    state = decoder.step(decoder.create_state())
    replay = OperatorTrace(decoder.step, deepcopy(state)).replay
    for _ in range(7):
        actual, state = replay(deepcopy(state)), decoder.step(state)
        torch.testing.assert_close(actual, list(iterate_tensors(state)), equal_nan=True)
    # Fake tensors have no values, so a read-back or a data-dependent shape raises.
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake_state = tree_map_only(torch.Tensor, mode.from_tensor, state)
        shapes = [tensor.shape for tensor in iterate_tensors(decoder.step(fake_state))]
    assert shapes == [tensor.shape for tensor in iterate_tensors(state)]


@torch.no_grad()
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_static_decoding_equals_dynamic_decoding(model, create_task, device, caplog):
    tasks = [
        create_task(model.to(device), list(QUESTIONS), 10, RULES, is_static) for is_static in (False, True)
    ]
    for create_decoder in DECODERS.values():
        expected, actual = (create_decoder(task).decode() for task in tasks)
        assert list(map(dict, actual)) == [pytest.approx(dict(each), abs=2e-3) for each in expected]
    assert "capture failed" not in caplog.text


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("strategy", ["beam", "sample"])
@pytest.mark.parametrize("model", ["nqg", pytest.param("t5", marks=pytest.mark.hub)], indirect=True)
def test_batches_in_one_shape_bucket_share_a_graph(model, device, strategy):
    runner, capture_count = GraphRunner(), Counter()
    capture_graph = runner.capture_graph if device == "cuda" else lambda function: function
    runner.capture_graph = lambda function: capture_count.update([strategy]) or capture_graph(function)
    rules = RuleSet.parse(
        'hard rule r: passage has "keep" -> question has "logs"', create_plugin("tagger", "privacy")
    )
    texts = ["We keep logs.", "We sell data.", "You keep my email address.", "We set cookies for a year."]
    requests = [SearchRequest(model.vocabulary.passages.encode(Source(text)), text) for text in texts]
    words = frozenset({*request.source.words for request in requests if model.copies_words})
    compiler = ConstraintCompiler(rules, model.vocabulary.questions, words)
    options = DecodeOptions(strategy=strategy, max_tokens=5, seed=0)
    for batch in (requests[:2], requests[2:], requests[1:3]):
        expected, actual = (
            Search(
                model.to(device), options, compiler, QuestionFilter(str), graph_runner=each
            ).find_candidates(batch)
            for each in (None, runner)
        )
        assert [[question.text for question in each.questions] for each in actual] == [
            [question.text for question in each.questions] for each in expected
        ]
    # A sample that stalls is retried, by a beam search with its own graph.
    assert capture_count[strategy] == 1 or strategy == "sample"


def test_traced_padded_gradient_equals_eager_packed_gradient(model, monkeypatch):
    trainer, examples = create_trainer(model)
    loss, parameters = trainer.loss, [each for each in model.parameters() if each.requires_grad]
    shape = BatchShape(*(size + 1 for size in loss.measure_shape(examples)))

    def compute_gradients(inputs):
        value, totals = loss.compute_loss(inputs)
        return totals, torch.autograd.grad(value, parameters)

    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # oneDNN's LSTM workspace cannot be traced
        loss.collate_batch(examples, examples, shape)  # the rules' tables grow to their final capacity
        traced_inputs = loss.collate_batch(examples[1:2], examples, shape)
        replay = OperatorTrace(compute_gradients, traced_inputs).replay
        for batch in (examples, examples[::-2], examples[2:]):
            expected = list(iterate_tensors(compute_gradients(loss.collate_batch(batch, batch))))
            copy_tensors(traced_inputs, loss.collate_batch(batch, batch, shape))
            torch.testing.assert_close(replay(traced_inputs), expected, atol=1e-5, rtol=1e-4)


def test_training_step_reads_no_tensor_value(model, monkeypatch):
    """Meta tensors have no values, so a read-back or a data-dependent shape raises."""
    trainer, examples = create_trainer(model, optimizer="sgd")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(GraphRunner, "capture_graph", lambda *_: None)
    model.to("meta")
    trainer = Trainer(trainer.loss, trainer.options, ProcessGroup(torch.device("meta")))
    trainer.optimizer.param_groups[0]["fused"] = False  # torch has no fused kernel for this device
    trainer.graph_runner, trainer.options = GraphRunner(), attrs.evolve(trainer.options, max_gradient_norm=0)
    for batch in (examples, examples[:1]):
        assert trainer.run_step(batch, 0.5).is_meta
    assert any(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.cuda
def test_graph_training_equals_eager_training(model, caplog):
    results = []
    for use_graphs in (False, True):
        trainer, examples = create_trainer(deepcopy(model), "cuda", optimizer="sgd", learning_rate=0.1)
        trainer.graph_runner = trainer.graph_runner if use_graphs else None
        totals = [
            trainer.run_step(batch, 0.5) for batch in (examples[:1], examples, examples[1:], examples[:1])
        ]
        validation = [trainer.validate([examples, examples[:2]]) for _ in range(2)]
        results.append((totals, validation, trainer.loss.state_dict()))
    torch.testing.assert_close(*results, atol=2e-3, rtol=2e-3)
    assert "capture failed" not in caplog.text


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["gru-attention", "nqg", "t5"])
def test_cuda_run_is_repeatable(experiment, tmp_path, name, caplog):
    overrides = {
        "model.name": name,
        "train.precision": "bf16",
        "train.batch_size": 8,
        "train.learning_rate": 3e-4,
    }
    runs = [qgkit.run(experiment(), tmp_path / str(index), overrides) for index in range(2)]
    assert runs[0].training["history"] == runs[1].training["history"]
    assert runs[0].predictions == runs[1].predictions
    assert "capture failed" not in caplog.text


@pytest.mark.cuda
def test_uncapturable_function_runs_eagerly(caplog):
    runner, inputs = GraphRunner(), [torch.arange(3, device="cuda") * scale for scale in (1, 2, 3)]
    assert [runner.run(lambda tensor: tensor.sum().item(), each, "key") for each in inputs] == [3, 6, 9]
    assert "capture failed" in caplog.text
    assert torch.rand(2, device="cuda").isfinite().all()


def test_copy_tensors_copies_nested_tensors_and_rejects_changed_constants():
    destination = ({"a": [torch.zeros(1)]}, None, 3)
    copy_tensors(destination, ({"a": [torch.ones(1)]}, None, 3))
    assert destination[0]["a"][0].item() == 1
    with pytest.raises(ValueError, match="changes from 3 to 4"):
        copy_tensors(destination, (*destination[:2], 4))
