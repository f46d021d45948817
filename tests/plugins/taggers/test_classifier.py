import json

import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertForTokenClassification, pipeline

from qgkit.errors import QgkitError
from qgkit.registry import create_plugin

NER = "dslim/bert-base-NER"
pytestmark = pytest.mark.hub

TEXT = "Angela Merkel visited Deutsche Bank in New York, then flew to Ouagadougou. "


@pytest.fixture(scope="module")
def tagger():
    return create_plugin("tagger", "hf", {"checkpoint": NER})


@pytest.fixture
def tiny_classifier(tmp_path):
    """A checkpoint that labels every token `Side effect`, with a window of 16 tokens."""
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = BertConfig(**sizes, max_position_embeddings=16, id2label={0: "O", 1: "S-Side effect"})
    network = BertForTokenClassification(config)
    network.classifier.bias.data = torch.tensor([0.0, 100.0])
    network.save_pretrained(tmp_path / "tiny")
    AutoTokenizer.from_pretrained(NER).save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def test_mentions_match_transformers_pipeline(tagger):
    entities = pipeline("token-classification", NER, aggregation_strategy="first")(TEXT)
    assert len(entities) == 4
    assert list(tagger.mentions(TEXT)) == [
        (entity["start"], entity["end"], entity["entity_group"]) for entity in entities
    ]
    assert set(tagger.labels) == {"PER", "ORG", "LOC", "MISC"}
    assert not tagger.mentions("")


def test_mentions_cover_text_longer_than_window(tagger):
    text = "We keep the logs for a month and then we delete them. " * 45 + TEXT
    assert [text[start:end] for start, end, _ in tagger.mentions(text)][-2:] == ["New York", "Ouagadougou"]


def test_overlapping_windows_tag_each_word_once(tiny_classifier):
    words = [f"antidisestablishment{number}" for number in range(40)]
    text = " ".join(words)
    mentions = create_plugin("tagger", "hf", {"checkpoint": str(tiny_classifier)}).mentions(text)
    assert [(text[start:end], label) for start, end, label in mentions] == [
        (word, "SIDE_EFFECT") for word in words
    ]


def test_saved_tagger_loads_without_original_checkpoint(tiny_classifier, tmp_path):
    original = create_plugin("tagger", "hf", {"checkpoint": str(tiny_classifier)})
    options = original.save(tmp_path / "saved")
    tiny_classifier.rename(tmp_path / "gone")
    assert type(original)(options).mentions(TEXT) == original.mentions(TEXT) != ()


def test_tagger_rejects_pickled_weights(tiny_classifier):
    torch.save(
        BertForTokenClassification.from_pretrained(tiny_classifier).state_dict(),
        tiny_classifier / "pytorch_model.bin",
    )
    (tiny_classifier / "model.safetensors").unlink()
    with pytest.raises(QgkitError, match="safetensors"):
        create_plugin("tagger", "hf", {"checkpoint": str(tiny_classifier)})


def test_tagger_does_not_execute_checkpoint_code(tiny_classifier):
    (tiny_classifier / "own.py").write_text(f"open({str(tiny_classifier / 'ran')!r}, 'w')")
    (tiny_classifier / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    )
    with pytest.raises(QgkitError, match="never runs"):
        create_plugin("tagger", "hf", {"checkpoint": str(tiny_classifier)})
    assert not (tiny_classifier / "ran").exists()


def test_tagger_rejects_checkpoint_without_token_classifier():
    with pytest.raises(QgkitError, match="is not a token classifier"):
        create_plugin("tagger", "hf", {"checkpoint": "google-t5/t5-small"})


def test_tagger_moves_network_to_process_device(tiny_classifier, monkeypatch):
    monkeypatch.setattr("qgkit_plugins.taggers.classifier.get_process_device", lambda: torch.device("meta"))
    assert create_plugin("tagger", "hf", {"checkpoint": str(tiny_classifier)})._network.device.type == "meta"
