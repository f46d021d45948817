"""Every built-in plugin passes the suite that third parties are given."""

import shutil

import pytest
import torch
from torch import nn

from qgkit.api import Passage, Reference, conformance
from qgkit.api.adapter import adapt
from qgkit.api.baselines import TrainingData
from qgkit.api.batch import Sources
from qgkit.api.vocabulary import Source
from qgkit.api.word_options import WordOptions
from qgkit.api.word_vocabulary import END, PAD, UNKNOWN

SMALL_OPTIONS = {"hidden_size": 12, "embedding_size": 8}


def create_suite(base, name, options=None, **attributes):
    return type(name, (base,), {"name": name, "options": options or {}, **attributes})


TestGru = create_suite(conformance.ModelConformance, "gru", SMALL_OPTIONS)
TestAttentionGru = create_suite(conformance.ModelConformance, "gru-attention", SMALL_OPTIONS)
TestNqg = create_suite(conformance.ModelConformance, "nqg", SMALL_OPTIONS)
TestParagraphNqg = create_suite(conformance.ModelConformance, "nqg", SMALL_OPTIONS | {"variant": "paragraph"})
TestBank = pytest.mark.hub(create_suite(conformance.ModelConformance, "bank"))
TestConstant = create_suite(conformance.BaselineConformance, "constant")
TestRetrieval = create_suite(conformance.BaselineConformance, "retrieval")

POLICY = "We share data with third parties. See www.example.com."
TestPrivacy = create_suite(conformance.TaggerConformance, "privacy", example=POLICY)
TestDissertation = create_suite(conformance.TaggerConformance, "dissertation", example=POLICY)
TestTaggerWithoutExample = create_suite(conformance.TaggerConformance, "privacy")
TestClassifier = pytest.mark.hub(
    create_suite(
        conformance.TaggerConformance, "hf", {"checkpoint": "dslim/bert-base-NER"}, example="We are in Paris."
    )
)

TestBleu = create_suite(conformance.MetricConformance, "bleu")
TestRouge = create_suite(conformance.MetricConformance, "rouge-l")
TestCocoRouge = create_suite(conformance.MetricConformance, "coco-rouge-l")


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
class TestCocoMeteor(conformance.MetricConformance):
    name = "coco-meteor"


class TestMeteor(conformance.MetricConformance):
    name = "meteor"

    @pytest.fixture(autouse=True)
    def wordnet(self, shared_data, monkeypatch):
        monkeypatch.setattr("nltk.data.path", [str(shared_data / "nltk_data")])


class TestLexicon(conformance.TaggerConformance):
    name, example = "lexicon", "Take two aspirins."

    @pytest.fixture(autouse=True)
    def lexicon(self, tmp_path):
        (tmp_path / "drugs.csv").write_text("phrase,label\naspirin,DRUG\n")
        self.options = {"file": str(tmp_path / "drugs.csv")}


@pytest.mark.hub
class TestPretrained(conformance.ModelConformance):
    @pytest.fixture(
        autouse=True,
        params=[
            ("t5", "google-t5/t5-small", {}),
            ("t5", "google-t5/t5-small", {"lora_rank": 2}),
            ("hf", "google/flan-t5-small", {}),
            ("hf", "facebook/bart-large-cnn", {}),
        ],
    )
    def checkpoint(self, request, tiny_checkpoint):
        self.name, checkpoint, options = request.param
        self.options = {"checkpoint": tiny_checkpoint(checkpoint), **options}


class EmbeddingBagNetwork(nn.Module):
    def __init__(self, options, vocabulary):
        super().__init__()
        self.source = nn.EmbeddingBag(vocabulary.source_size, 8, padding_idx=0)
        self.tags = nn.EmbeddingBag(vocabulary.tag_size, 8, padding_idx=0)
        self.target = nn.Embedding(vocabulary.target_size, 8)
        self.copied = nn.EmbeddingBag(vocabulary.target_size, 8, padding_idx=0)
        self.output = nn.Linear(8, vocabulary.target_size)

    def forward(self, source, target, tags, target_ids):
        return self.output(
            (
                self.target(target).cumsum(1)
                + (self.source(source) + self.tags(tags) + self.copied(target_ids))[:, None]
            ).tanh()
        )


class TestAdapter(conformance.ModelConformance):
    def get_implementation(self):
        return adapt(EmbeddingBagNetwork)

    def get_options(self):
        return WordOptions()


def test_word_sources_have_words_and_their_question_vocabulary_ids(build_model):
    data = TrainingData([Passage("We keep data.", (Reference("Is data kept?"),))])
    vocabulary = build_model("gru", data, **SMALL_OPTIONS).vocabulary
    encoded = [vocabulary.passages.encode(Source(text)) for text in ("Zendesk kept Data", "data")]
    sources = Sources.collate(encoded, PAD, torch.device("cpu"))
    data_id, kept_id = vocabulary.questions.encode("data kept")
    assert sources.words == [["Zendesk", "kept", "Data", ""], ["data", ""]]
    assert sources.target_ids.tolist() == [[UNKNOWN, kept_id, data_id, END], [data_id, END, PAD, PAD]]
