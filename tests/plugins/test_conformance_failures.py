"""The conformance suites reject faulty plugins, with a message that names the cause."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from qgkit.api import Mention
from qgkit.api.conformance import ModelConformance, TaggerConformance
from qgkit.api.models import WordModel
from qgkit.api.word_options import WordOptions
from qgkit.api.word_vocabulary import WordVocabulary


class RunningSumModel(WordModel):
    """A correct model. Its state is one vector for each row, and it relies on a zero padding embedding."""

    def __init__(self, options, vocabulary):
        super().__init__(options, vocabulary)
        self.source_embedding = nn.Embedding(vocabulary.source_size, 8, padding_idx=0)
        self.target_embedding = nn.Embedding(vocabulary.target_size, 8)
        self.norm = nn.LayerNorm(8)
        self.output = nn.Linear(8, vocabulary.target_size)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary.target_size))

    def start(self, sources):
        return self.source_embedding(sources.ids).sum(1)

    def select(self, state, rows):
        return state[rows]

    def step(self, state, tokens):
        state = state + self.target_embedding(tokens)
        return self.compute_logits(state), state

    def forward(self, batch):
        embedded = self.target_embedding(batch.questions.pad(batch.inputs))
        states = self.start(batch.sources)[batch.passages.group, None] + self.pool_prefixes(embedded)
        return batch.questions.unpad(self.compute_logits(states))

    def pool_prefixes(self, embedded):
        return embedded.cumsum(1)

    def compute_logits(self, states):
        return self.output(self.norm(states)) + self.output_bias


class UnsavedNormModel(RunningSumModel):
    omitted_prefix = "norm"

    def save(self, directory):
        self.vocabulary.save(directory)
        state = {
            name: tensor
            for name, tensor in self.state_dict().items()
            if not name.startswith(self.omitted_prefix)
        }
        save_file(state, directory / "weights.safetensors")

    @classmethod
    def load(cls, options, directory):
        model = cls(options, WordVocabulary.load(directory, options.max_source_tokens))
        model.load_state_dict(load_file(directory / "weights.safetensors"), strict=False)
        return model


class UnsavedBiasModel(UnsavedNormModel):
    omitted_prefix = "output_bias"


class EqualCountSelectModel(RunningSumModel):
    def select(self, state, rows):
        return state if len(rows) == len(state) else state[rows]


class SortingSelectModel(RunningSumModel):
    def select(self, state, rows):
        return state[rows.sort().values]


class PermutationOnlySelectModel(RunningSumModel):
    def select(self, state, rows):
        return state[rows.argsort().argsort() if len(rows) == len(state) else rows]


class NonCausalModel(RunningSumModel):
    def pool_prefixes(self, embedded):
        return embedded.sum(1, keepdim=True).expand_as(embedded)


class UnmaskedPaddingModel(RunningSumModel):
    def start(self, sources):
        return self.source_embedding(sources.ids).mean(1)


class UnusedParameterModel(RunningSumModel):
    def compute_logits(self, states):
        return self.output(self.norm(states))


def create_suite(model_class):
    suite = ModelConformance()
    suite.get_implementation, suite.get_options = lambda: model_class, WordOptions
    return suite


def collect_failures(model_class, directory):
    suite, failures = create_suite(model_class), []
    for name in (name for name in dir(suite) if name.startswith("test_")):
        arguments = [directory] if "save" in name else []
        try:
            getattr(suite, name)(suite.build_model(), *arguments)
        except AssertionError as error:
            failures.append(str(error))
    return failures


def test_model_conformance_accepts_correct_model(tmp_path):
    assert collect_failures(RunningSumModel, tmp_path) == []


@pytest.mark.parametrize(
    ("model_class", "cause"),
    [
        (UnsavedNormModel, "do not restore norm.weight, norm.bias."),
        (UnsavedBiasModel, "do not restore output_bias."),
        (EqualCountSelectModel, "select does not reorder rows"),
        (SortingSelectModel, "select does not reorder rows"),
        (PermutationOnlySelectModel, "select does not repeat and drop rows"),
        (NonCausalModel, "lacks a causal mask"),
        (UnmaskedPaddingModel, "pools over padding"),
        (UnusedParameterModel, "does not use output_bias"),
    ],
)
def test_model_conformance_rejects_faulty_model_with_cause(model_class, cause, tmp_path):
    assert cause in "\n".join(collect_failures(model_class, tmp_path))


class LowercasedOffsetTagger:
    labels = ("LAST",)

    def phrases(self, label):
        return ()

    def mentions(self, text):
        return [Mention(len(text) - 1, len(text.lower()), "LAST")] if text else []


def test_tagger_conformance_rejects_wrong_offsets_without_example():
    with pytest.raises(AssertionError, match="must index the original text"):
        TaggerConformance().test_mentions_are_sorted_disjoint_and_in_bounds(LowercasedOffsetTagger())
