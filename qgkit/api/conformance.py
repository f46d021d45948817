"""Test suites for plugin authors. Subclass one in a test file, set `name`, and run pytest:

class TestMyModel(ModelConformance):
    name = "my-model"
    options = {"hidden_size": 16}
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest
lazy import torch

from qgkit.api.baselines import Baseline, TrainingData
from qgkit.api.metrics import Item, RowItem
from qgkit.api.vocabulary import Source
from qgkit.data.passages import Passage, Reference
from qgkit.options import structure_options
from qgkit.registry import create_plugin, get_registry
from qgkit.tagging import Mention
from qgkit.text.words import split_words
lazy from qgkit.api.batch import Batch, BatchShape
lazy from qgkit.api.models import Seq2Seq

_QUESTIONS_BY_PASSAGE = {
    "We share your data with partners, who help us to run the service and to pay for it.": [
        "Do you share my data?",
        "Who do you share my data with?",
    ],
    "We keep your data.": ["Do you keep my data?"],
    "You can delete your data, and we keep no copy.": [
        "Can I delete my data?",
        "Do you keep my data?",
        "Who can I share my data with?",
    ],
}
# Each question occurs twice, so that its words reach a vocabulary's minimum count.
_DATA = TrainingData(
    [
        Passage(text, tuple(map(Reference, questions * 2)))
        for text, questions in _QUESTIONS_BY_PASSAGE.items()
    ],
    ["CONTENT"],
)
_SOURCES = [
    Source(text, [Mention(offset := text.index("data"), offset + 4, "CONTENT")])
    for text in _QUESTIONS_BY_PASSAGE
]
_QUESTIONS = list(_QUESTIONS_BY_PASSAGE.values())
# Each is a sequence of `rows` arguments by decoding step, which starts with one row for each question.
_ALL_QUESTIONS = {0: [0, 0, 1, 2, 2, 2]}
_SELECTIONS = {
    "reorder rows without changing their count": _ALL_QUESTIONS
    | {3: [1, 0, 2, 5, 3, 4], 4: [1, 0, 2, 4, 3, 5]},
    "repeat and drop rows in one call": _ALL_QUESTIONS | {3: [1, 1, 2, 3, 5, 5], 4: [0, 1, 1, 3, 3, 4]},
    "repeat rows, and drop whole passages": _ALL_QUESTIONS | {3: [0, 0, 1, 2, 2, 4, 5, 5], 4: [6, 5], 5: [1]},
    "repeat and drop passages before the first step": {0: [0, 0, 2]},
}
_PICKLE_SUFFIXES = {".pt", ".pth", ".bin", ".pkl", ".pickle", ".ckpt", ".joblib"}


class _PluginConformance:
    name: ClassVar[str]
    options: ClassVar[Mapping[str, Any]] = {}


class _StoredModelConformance(_PluginConformance):
    def get_implementation(self) -> Any:
        return get_registry().get_spec("model", self.name).load()

    def get_options(self) -> Any:
        return structure_options(get_registry().get_spec("model", self.name).options, self.options, "model")

    @pytest.fixture
    def model(self) -> Any:
        return self.build_model()

    def build_model(self) -> Any:
        torch.manual_seed(0)
        model = self.get_implementation().build(self.get_options(), _DATA)
        return _perturb_weights(model) if isinstance(model, Seq2Seq) else model

    def reload_model(self, model: Any, directory: Path) -> Any:
        model.save(directory)
        pickles = [path.name for path in directory.rglob("*") if path.suffix in _PICKLE_SUFFIXES]
        assert not pickles, f"loading {pickles} could execute code. Save with safetensors or JSON."
        return type(model).load(self.get_options(), directory)


class BaselineConformance(_StoredModelConformance):
    def test_propose_returns_scored_questions_for_each_source(self, model: Baseline) -> None:
        proposals = model.propose(_SOURCES)
        assert len(proposals) == len(_SOURCES) and all(proposals), (
            "propose must return one non-empty list per source."
        )
        for questions in proposals:
            assert all(question.text and question.score >= 0 for question in questions), (
                f"propose returned an empty text or a negative score: {questions}"
            )
            assert sum(question.score for question in questions) <= 1 + 1e-6, (
                "a source's scores sum to more than 1. Normalize them in propose."
            )

    def test_save_and_load_preserve_proposals(self, model: Baseline, tmp_path: Path) -> None:
        assert self.reload_model(model, tmp_path).propose(_SOURCES) == model.propose(_SOURCES), (
            "proposals differ after save and load. save probably omits some state that build computes."
        )


class ModelConformance(_StoredModelConformance):
    def test_token_table_decodes_encoded_questions(self, model: Seq2Seq) -> None:
        codec = model.vocabulary.questions
        for question in _DATA.questions:
            decoded = b"".join(codec.table.texts[token] for token in codec.encode(question)).decode()
            assert split_words(decoded) == split_words(question), (
                f"{question!r} decodes as {decoded!r}. table.texts must hold each token's bytes, "
                "with a leading space if the token starts a word."
            )

    def test_forward_is_independent_of_batch_composition(self, model: Seq2Seq) -> None:
        unbatched_scores = [
            _compute_scores(model, _create_batch(model, [source], [[question]]))
            for source, questions in zip(_SOURCES, _QUESTIONS, strict=True)
            for question in questions
        ]
        _assert_scores_close(
            _compute_scores(model, _create_batch(model)),
            torch.cat(unbatched_scores),
            "forward scores a question differently in a batch than alone. It probably attends to or pools "
            "over padding (use sources.layout.mask), or applies dropout in evaluation mode.",
        )

    def test_step_matches_forward(self, model: Seq2Seq) -> None:
        _check_decoding(
            model,
            {},
            "step does not match forward. Either forward reads later tokens (it lacks a causal mask), or "
            "step does not carry its position or hidden state forward.",
        )

    def test_select_reorders_repeats_and_drops_rows(self, model: Seq2Seq) -> None:
        for description, selections in _SELECTIONS.items():
            _check_decoding(
                model,
                selections,
                f"select does not {description}. If test_step_matches_forward passes, select must index "
                "every per-row tensor of the state with rows, even if len(rows) equals the row count.",
            )

    def test_static_shapes_give_the_same_scores(self, model: Seq2Seq) -> None:
        if not model.supports_static_shapes:
            return
        batch = _create_batch(model)
        _assert_scores_close(
            _compute_scores(model, _create_batch(model, is_padded=True))[: len(batch.targets)],
            _compute_scores(model, batch),
            "forward scores a padded batch differently. A model with allocate_state must mask the padding.",
        )
        _check_decoding(
            model,
            {0: [0, 1, 2], 3: [0, 1, 2]},
            "step does not match forward on the state that allocate_state returns.",
            is_allocated=True,
        )

    def test_trainable_parameters_get_finite_gradients(self, model: Seq2Seq) -> None:
        _compute_gradients(model)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                assert parameter.grad is not None, (
                    f"forward does not use {name}. Remove it, or set requires_grad=False."
                )
                assert parameter.grad.isfinite().all(), (
                    f"the gradient of {name} is not finite. Look for log(0) or a fully masked softmax."
                )

    def test_forward_is_finite_under_bf16_autocast(self, model: Seq2Seq) -> None:
        with torch.autocast("cpu", torch.bfloat16):
            assert _compute_scores(model, _create_batch(model)).isfinite().all(), (
                "forward is not finite in bf16. Compute logarithms and normalization in float32."
            )

    def test_save_and_load_preserve_scores(self, model: Seq2Seq, tmp_path: Path) -> None:
        reloaded = self.reload_model(model, tmp_path).eval()
        loaded_state = reloaded.state_dict()
        changed_names = [
            name
            for name, tensor in model.state_dict().items()
            if not tensor.equal(loaded_state.get(name, tensor))
        ]
        _assert_scores_close(
            _compute_scores(reloaded, _create_batch(reloaded)),
            _compute_scores(model, _create_batch(model)),
            "scores differ after save and load, which do not restore "
            f"{', '.join(changed_names[:5]) or 'the vocabulary or some state outside state_dict()'}.",
            tolerance=1e-5,
        )
        reloaded.optimize_for_inference()
        _check_decoding(reloaded, {}, "step does not match forward after optimize_for_inference.")


def _create_batch(
    model: Seq2Seq, sources: Any = _SOURCES, questions: Any = _QUESTIONS, is_padded: bool = False
) -> Batch:
    vocabulary = model.vocabulary
    ids = [[vocabulary.questions.encode(question) for question in group] for group in questions]
    encoded = list(map(vocabulary.passages.encode, sources))
    shape = (
        BatchShape(*(size + 1 for size in BatchShape.measure_shape(encoded, ids, vocabulary)))
        if is_padded
        else None
    )
    return Batch.collate(encoded, ids, vocabulary, torch.device("cpu"), shape)


def _compute_logits(model: Seq2Seq, batch: Batch) -> torch.Tensor:
    logits = model(batch)
    assert logits.ndim == 2 and len(logits) == len(batch.targets), (
        f"forward returned shape {tuple(logits.shape)}, expected ({len(batch.targets)}, V). "
        "Flatten padded logits with batch.questions.unpad."
    )
    return logits


def _compute_scores(model: Seq2Seq, batch: Batch) -> torch.Tensor:
    with torch.no_grad():
        return _compute_logits(model, batch).float().log_softmax(-1).gather(1, batch.targets[:, None])[:, 0]


def _compute_gradients(model: Seq2Seq) -> None:
    batch = _create_batch(model)
    model.train().zero_grad()
    torch.nn.functional.cross_entropy(_compute_logits(model, batch), batch.targets).backward()


def _perturb_weights(model: Seq2Seq) -> Seq2Seq:
    """Add noise to each weight that training would update, and return `model` in evaluation mode.

    Initial values hide faults: an unsaved LayerNorm reloads as it was, and a zero-initialized layer hides
    everything upstream of it, which gets its first gradient in the second iteration.
    """
    for _ in range(2):
        _compute_gradients(model)
        for parameter in model.parameters():
            if parameter.grad is not None:
                scale = 0.1 * (float(parameter.data.std(correction=0)) or 1.0)
                parameter.data += scale * torch.randn_like(parameter) * (parameter.grad != 0)
    return model.eval()


def _check_decoding(
    model: Seq2Seq, selections: Mapping[int, Sequence[int]], message: str, is_allocated: bool = False
) -> None:
    """Compare `step` with `forward`, calling `select` with `selections[time]` before each listed step."""
    batch = _create_batch(model)
    layout = batch.questions
    inputs, targets, expected = map(layout.pad, (batch.inputs, batch.targets, _compute_scores(model, batch)))
    # At the first step, a passage's rows are assigned its questions in order.
    passages = list(selections.get(0, range(len(_SOURCES))))
    first_question = batch.passages.group.tolist().index
    questions = [
        first_question(passage) + passages[:row].count(passage) for row, passage in enumerate(passages)
    ]
    with torch.no_grad():
        state = model.start(batch.sources)
        if is_allocated:
            state = model.allocate_state(state, 1, layout.width)
        for time in range(min(layout.sizes)):
            if time in selections:
                state = model.select(state, torch.tensor(selections[time]))
                questions = [questions[row] for row in selections[time]] if time else questions
            logits, state = model.step(state, inputs[questions, time])
            assert logits.shape[:-1] == (len(questions),), (
                f"step returned shape {tuple(logits.shape)}, expected ({len(questions)}, V)."
            )
            scores = logits.log_softmax(-1).gather(1, targets[questions, time, None])[:, 0]
            _assert_scores_close(scores, expected[questions, time], message)


def _assert_scores_close(
    actual: torch.Tensor, expected: torch.Tensor, message: str, tolerance: float = 2e-4
) -> None:
    assert torch.allclose(actual, expected, atol=5 * tolerance, rtol=tolerance), (
        f"{message} Log-probabilities differ by up to {(actual - expected).abs().max():.2g}."
    )


class TaggerConformance(_PluginConformance):
    example: ClassVar[str | None] = None  # a text in which the tagger must find at least one mention

    @pytest.fixture
    def tagger(self) -> Any:
        return create_plugin("tagger", self.name, self.options)

    def test_labels_and_phrases_are_valid_in_rules(self, tagger: Any) -> None:
        assert tagger.labels, "labels is empty."
        for label in tagger.labels:
            assert label.isidentifier(), (
                f"the label {label!r} is not an identifier, so rules cannot use it as a set."
            )
            assert all(map(split_words, tagger.phrases(label))), (
                f"phrases({label!r}) has a phrase without words."
            )

    def test_mentions_are_sorted_disjoint_and_in_bounds(self, tagger: Any) -> None:
        assert not self.example or tagger.mentions(self.example), (
            f"no mention was found in example={self.example!r}."
        )
        phrases = [phrase for label in tagger.labels for phrase in sorted(tagger.phrases(label))[:3]]
        example = self.example or (
            "On 3 May 2024, Ada Lovelace of Acme Ltd in London paid $20 for 30 days of data. "
            f"Write to ada@acme.example or see https://acme.example about {', '.join(phrases)}."
        )
        for text in (example, f"İ ﬁ 🙂\n{example} {example}", "", " ?"):
            previous_end = 0
            for start, end, label in tagger.mentions(text):
                assert label in tagger.labels, (
                    f"mentions returned the label {label!r}, which is not in labels."
                )
                assert previous_end <= start < end <= len(text), (
                    f"the mention ({start}, {end}) of {text!r} is empty, unsorted, overlapping or out of "
                    "bounds. Offsets must index the original text, not a lowercased or encoded copy."
                )
                previous_end = end


class MetricConformance(_PluginConformance):
    def test_scores_are_percentages_that_rank_the_reference_highest(self) -> None:
        metric, reference = create_plugin("metric", self.name, self.options), "how long do you keep my data ?"
        references = (reference,) if getattr(metric, "needs_references", True) else ()
        reads_rows = getattr(metric, "reads_rows", False)
        passage, fields = "We keep your data for 30 days.", frozendict(answer="30 days")
        items = [
            RowItem(text, references, text, passage, fields) if reads_rows else Item(text, references)
            for text in (reference, "why ?", "")
        ]
        try:
            statistics = np.asarray(metric.statistics(items), dtype=float)
            assert reads_rows or np.allclose(statistics[1:], metric.statistics(items[1:])), (
                "an item's statistics depend on the other items. Move corpus-level arithmetic to aggregate."
            )
            scores = metric.aggregate(statistics)
        finally:
            getattr(metric, "close", lambda: None)()
        assert metric.signature and scores, "signature and the result of aggregate must not be empty."
        for name, (exact, unrelated, empty) in scores.items():
            message = (
                f"{name} is {exact} for the reference, {unrelated} for an unrelated question and {empty} "
                "for an empty one."
            )
            assert all(0 <= score < np.inf for score in (exact, unrelated, empty)), (
                f"{message} Scores must be finite and not negative."
            )
            if references and getattr(metric, "lower_is_better", False):
                assert exact < unrelated, f"{message} lower_is_better is set, so lower must be better."
            elif references:
                assert 100 + 1e-6 >= exact > unrelated >= empty, (
                    f"{message} Scores must be in [0, 100], and higher must be better."
                )
