"""The `hf` model on small random checkpoints of each architecture, against transformers' own loss."""

import io
import json
import string

import pytest
import sentencepiece
import torch
import transformers
from transformers import AutoConfig, AutoModelForSeq2SeqLM, BertConfig, EncoderDecoderConfig
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from qgkit.api import Mention, QgkitError, conformance
from qgkit.api.baselines import TrainingData
from qgkit.api.batch import Batch, Sources
from qgkit.api.vocabulary import Source
from qgkit_plugins.models.options import PretrainedOptions
from qgkit_plugins.models.pretrained.shared_encoder import BART_MODEL_TYPES

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses", "ignore:Version v4.12")

CPU = torch.device("cpu")
PASSAGE, QUESTION = "We keep your data for 30 days.", "How long do you keep my data?"
CHARACTERS = string.ascii_letters + string.digits + ".,?:"
BART_SIZES = {"d_model": 16, "init_std": 0.3} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 16))
}


def write_sentencepiece_files(directory):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([CHARACTERS]), model_writer=model, model_type="char", minloglevel=2
    )
    (directory / "pieces.spm").write_bytes(model.getvalue())
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "▁", *CHARACTERS]
    (directory / "pieces.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    return str(directory / "pieces.spm"), str(directory / "pieces.json")


def create_tokenizer(architecture, directory):
    if architecture == "byt5":
        return transformers.ByT5Tokenizer()
    if architecture == "encoder-decoder":
        tokens = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *CHARACTERS,
            *(f"##{character}" for character in CHARACTERS),
        ]
        return transformers.BertTokenizer({token: index for index, token in enumerate(tokens)})
    pieces, vocabulary = write_sentencepiece_files(directory)
    if architecture == "m2m_100":
        languages = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
        return transformers.M2M100Tokenizer(vocabulary, pieces, additional_special_tokens=languages)
    if architecture == "mbart":
        return transformers.MBartTokenizer(
            [(token, -1.0) for token in json.loads((directory / "pieces.json").read_text())]
        )
    return transformers.MarianTokenizer(pieces, pieces, vocabulary)


def create_config(architecture, tokenizer):
    token_ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    vocab_size = max(tokenizer.get_vocab().values()) + 1
    if architecture == "byt5":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
        return transformers.T5Config(vocab_size=vocab_size, decoder_start_token_id=0, **sizes)
    if architecture == "encoder-decoder":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        parts = (BertConfig(vocab_size=vocab_size, **sizes) for _ in range(2))
        return EncoderDecoderConfig.from_encoder_decoder_configs(
            *parts, decoder_start_token_id=tokenizer.cls_token_id, pad_token_id=0
        )
    # Like mBART-cc25, the mbart checkpoint has no decoder_start_token_id.
    token_ids["decoder_start_token_id"] = None if architecture == "mbart" else tokenizer.eos_token_id
    if architecture == "m2m_100":
        token_ids |= {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}
    return AutoConfig.for_model(architecture, vocab_size=vocab_size, **BART_SIZES, **token_ids)


@pytest.fixture(scope="module")
def create_checkpoint(tmp_path_factory):
    def write_checkpoint(architecture):
        directory = tmp_path_factory.getbasetemp() / f"architecture-{architecture}"
        if not directory.exists():
            directory.mkdir()
            tokenizer = create_tokenizer(architecture, directory)
            torch.manual_seed(0)
            AutoModelForSeq2SeqLM.from_config(create_config(architecture, tokenizer)).save_pretrained(
                directory
            )
            tokenizer.save_pretrained(directory)
        return str(directory)

    return write_checkpoint


def compute_loss(model):
    vocabulary = model.vocabulary
    source, question = vocabulary.passages.encode(Source(PASSAGE)), vocabulary.questions.encode(QUESTION)
    batch = Batch.collate([source], [[question]], vocabulary, CPU)
    return torch.nn.functional.cross_entropy(model(batch), batch.targets).item()


class TestArchitecture(conformance.ModelConformance):
    name = "hf"

    @pytest.fixture(autouse=True, params=["byt5", "marian", "mbart", "m2m_100", "encoder-decoder"])
    def set_checkpoint(self, request, create_checkpoint):
        self.options = {"checkpoint": create_checkpoint(request.param)}

    def test_loss_matches_transformers(self, model):
        inputs = model.tokenizer("generate question: " + PASSAGE, text_target=QUESTION, return_tensors="pt")
        labels = inputs["labels"]
        logits = model.network(inputs["input_ids"], labels=labels).logits
        end = labels[0].tolist().index(model.vocabulary.questions.table.end_id) + 1
        expected = torch.nn.functional.cross_entropy(logits[0, :end], labels[0, :end])
        assert compute_loss(model) == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("architecture", BART_MODEL_TYPES)
@torch.no_grad()
def test_beams_share_cross_attention_cache_and_match_transformers(
    build_model, create_checkpoint, architecture
):
    model = build_model("hf", checkpoint=create_checkpoint(architecture))
    # Equal lengths leave no padding, so transformers passes no cross-attention mask.
    for texts in (["We keep data.", "No.", "We sell logs."], ["We keep data.", "We sell logs."]):
        codec = model.vocabulary.passages
        sources = Sources.collate([codec.encode(Source(text)) for text in texts], codec.pad_id, CPU)
        rows, tokens = torch.tensor([0, 0, 0, 1, 1]), torch.arange(5, 20).view(5, 3)
        state = model.select(model.start(sources), rows)
        for column in tokens.T:
            logits, state = model.step(state, column)
        expected = model.network(
            sources.ids[rows], sources.layout.mask[rows].long(), decoder_input_ids=tokens
        )
        torch.testing.assert_close(logits, expected.logits[:, -1], atol=1e-4, rtol=1e-4)
        assert {len(layer.keys) for layer in state.cache.cross_attention_cache.layers} == {len(texts)}


def test_mbart_starts_from_language_code_after_reload(build_model, create_checkpoint, tmp_path):
    model = build_model("hf", checkpoint=create_checkpoint("mbart"))
    model.save(tmp_path)
    reloaded = type(model).load(PretrainedOptions(checkpoint=""), tmp_path)
    assert model.tokenizer.convert_ids_to_tokens(reloaded.vocabulary.questions.start_ids) == ["en_XX"]


def test_dropout_option_applies_to_both_parts_of_composite_model(build_model, create_checkpoint):
    config = build_model("hf", checkpoint=create_checkpoint("encoder-decoder"), dropout=0.25).network.config
    assert config.encoder.hidden_dropout_prob == config.decoder.hidden_dropout_prob == 0.25


def test_every_adapter_of_composite_model_gets_a_gradient(build_model, create_checkpoint):
    model = build_model("hf", checkpoint=create_checkpoint("encoder-decoder"), lora_rank=2)
    conformance.ModelConformance().test_trainable_parameters_get_finite_gradients(model)


def test_tokenizer_with_separate_vocabularies_is_rejected(build_model, create_checkpoint, tmp_path):
    build_model("hf", checkpoint=create_checkpoint("marian")).save(tmp_path)
    pieces, vocabulary = write_sentencepiece_files(tmp_path)
    transformers.MarianTokenizer(
        pieces, pieces, vocabulary, vocabulary, separate_vocabs=True
    ).save_pretrained(tmp_path)
    with pytest.raises(QgkitError, match="separate_vocabs"):
        build_model("hf", checkpoint=str(tmp_path))


@pytest.mark.hub
@pytest.mark.parametrize("checkpoint", ["google/flan-t5-small", "google-t5/t5-small"])
@torch.no_grad()
def test_labels_beyond_spare_embeddings_preserve_initial_loss(build_model, checkpoint):
    expected = compute_loss(build_model("hf", checkpoint=checkpoint))
    model = build_model(
        "hf", TrainingData((), [f"LABEL{index}" for index in range(40)]), checkpoint=checkpoint
    )
    assert compute_loss(model) == pytest.approx(expected, abs=0.01)
    assert torch.pdist(model.network.get_input_embeddings().weight[-12:]).min() > 1


@pytest.mark.hub
def test_subword_source_has_text_and_target_id_of_each_token(build_model, tiny_checkpoint):
    model = build_model(
        "t5", TrainingData((), ["CONTENT"]), checkpoint=tiny_checkpoint("google-t5/t5-small"), prefix=""
    )
    source = model.vocabulary.passages.encode(Source("We keep data 日本", [Mention(8, 12, "CONTENT")]))
    assert [word for word in source.words if word][:4] == ["We", "keep", "data", "<CONTENT>"]
    assert source.words[source.ids.index(model.vocabulary.questions.unknown_id)] == "日本"
    assert source.target_ids[:3] == model.vocabulary.questions.encode("We keep data")
