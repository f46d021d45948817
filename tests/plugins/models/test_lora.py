"""LoRA adapters: their gradients, their files, and whole runs."""

import json
import re
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

import qgkit
from qgkit.api import Mention, QgkitError
from qgkit.api.baselines import TrainingData
from qgkit.api.batch import Batch
from qgkit.api.hub import PinnedCheckpoint, locate_pinned_checkpoint, pin_checkpoint
from qgkit.api.vocabulary import Source
from qgkit_plugins.models.options import T5Options

pytestmark = pytest.mark.hub

SMOLLM, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
RULES = 'rule short: length <= 12\nhard rule opening: word(first) in {"do", "who"}\n'


def create_batch(model):
    vocabulary = model.vocabulary
    source, question = (
        vocabulary.passages.encode(Source("We keep logs.")),
        vocabulary.questions.encode("Why?"),
    )
    return Batch.collate([source], [[question]], vocabulary, torch.device("cpu"))


def compute_reference_logits(network, batch):
    if network.config.is_encoder_decoder:
        return network(input_ids=batch.sources.ids, decoder_input_ids=batch.inputs[None]).logits[0]
    return network(torch.cat([batch.sources.ids[0], batch.inputs[1:]])[None]).logits[0, -len(batch.inputs) :]


def randomize_adapters(network):
    for name, parameter in network.named_parameters():
        if "lora_" in name:
            torch.nn.init.normal_(parameter, std=0.05)


def test_packed_t5_gives_every_adapter_the_gradient_that_transformers_does(build_model, tiny_checkpoint):
    model = build_model("t5", checkpoint=tiny_checkpoint(T5))
    targets = ["q", "k", "v", "o", "wi", "wo", "lm_head", "embed_tokens"]
    with pytest.warns(UserWarning, match="tie_word_embeddings"):
        peft.get_peft_model(model.network, peft.LoraConfig(r=2, target_modules=targets))
    randomize_adapters(model.eval())
    batch, parameters = create_batch(model), [each for each in model.parameters() if each.requires_grad]
    actual, expected = (
        torch.autograd.grad(torch.nn.functional.cross_entropy(logits, batch.targets), parameters)
        for logits in (model(batch), compute_reference_logits(model.network, batch))
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)


@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "checkpoint", "auto_class"),
    [("hf", "facebook/bart-large-cnn", AutoModelForSeq2SeqLM), ("causal-lm", SMOLLM, AutoModelForCausalLM)],
)
def test_stored_adapter_opens_in_peft_and_merges(
    build_model, tiny_checkpoint, tmp_path, name, checkpoint, auto_class
):
    model = build_model(name, checkpoint=tiny_checkpoint(checkpoint), lora_rank=2)
    randomize_adapters(model)
    expected = model(batch := create_batch(model))
    model.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"adapter_config.json", "adapter_model.safetensors"}
    base = auto_class.from_pretrained(peft.PeftConfig.from_pretrained(tmp_path).base_model_name_or_path)
    assert not torch.allclose(compute_reference_logits(base, batch), expected, atol=1e-3)
    opened = peft.PeftModel.from_pretrained(base, tmp_path)
    torch.testing.assert_close(compute_reference_logits(opened, batch), expected, atol=1e-4, rtol=1e-4)
    model.optimize_for_inference()
    assert not any("lora_" in name for name in model.state_dict())
    torch.testing.assert_close(model(batch), expected, atol=1e-4, rtol=1e-4)


def test_hub_checkpoint_is_pinned_to_its_commit():
    pinned = pin_checkpoint(T5)
    assert pinned.name == T5 and len(bytes.fromhex(pinned.revision)) == 20
    assert pin_checkpoint(locate_pinned_checkpoint(pinned)) == pinned
    assert locate_pinned_checkpoint(PinnedCheckpoint("a/b", "0c")) == "a/b@0c"


def test_load_rejects_another_rank_and_a_changed_base(build_model, tiny_checkpoint, tmp_path):
    base, directory = shutil.copytree(tiny_checkpoint(T5), tmp_path / "base"), tmp_path / "adapter"
    model = build_model("t5", checkpoint=str(base), lora_rank=2)
    model.save(directory)
    with pytest.raises(QgkitError, match=r"model\.lora_rank is 4.*has rank 2"):
        type(model).load(T5Options(lora_rank=4), directory)
    weights = {name: tensor * 2 for name, tensor in load_file(base / "model.safetensors").items()}
    save_file(weights, base / "model.safetensors")
    with pytest.raises(QgkitError, match="weights have changed"):
        type(model).load(T5Options(lora_rank=2), directory)


def test_tags_are_plain_text_that_the_base_tokenizer_can_spell(build_model, tiny_checkpoint):
    model = build_model(
        "t5", TrainingData((), ["CONTENT"]), checkpoint=tiny_checkpoint(T5), lora_rank=2, prefix=""
    )
    source = model.vocabulary.passages.encode(Source("We keep data", [Mention(8, 12, "CONTENT")]))
    assert model.tokenizer.decode(source.ids) == "We keep data[CONTENT]</s>"


def test_causal_lm_run_with_tags_and_rules_decodes_under_every_strategy(
    experiment, tiny_checkpoint, tmp_path
):
    (tmp_path / "run.rules").write_text(RULES)
    overrides = {"model.name": "causal-lm", "model.checkpoint": tiny_checkpoint(SMOLLM), "model.lora_rank": 2}
    overrides |= {
        "tagger.as_input": True,
        "rules.files": ["run.rules"],
        "decode.max_tokens": 6,
        "train.epochs": 1,
    }
    overrides |= {f"data.max_{split}_passages": 2 for split in ("train", "valid", "test")}
    run = qgkit.run(experiment(), tmp_path / "run", overrides)
    assert json.loads((run.path / "model" / "adapter_config.json").read_text())["r"] == 2
    assert all(
        tensor.any() for tensor in load_file(run.path / "model" / "adapter_model.safetensors").values()
    )
    for strategy in ("greedy", "beam", "sample", "mbr"):
        (prediction,) = run.generate("We keep your data.", strategy=strategy, samples=4)
        assert re.match(r"\W*(do|who)\b", prediction.questions[0].text.lower())


def test_run_refuses_to_overwrite_its_adapter_base(experiment, tiny_checkpoint, tmp_path):
    overrides = {"model.name": "t5", "model.checkpoint": tiny_checkpoint(T5), "train.epochs": 0}
    overrides |= {"decode.max_tokens": 4, "data.max_test_passages": 2}
    base = qgkit.run(experiment(), tmp_path / "base", overrides).path
    adapter_overrides = {"model.init_from_run": str(base), "model.lora_rank": 2}
    adapter = qgkit.run(experiment(), tmp_path / "adapter", overrides | adapter_overrides).path
    for source in ({"model.init_from_run": str(adapter)}, {"model.checkpoint": str(base / "model")}):
        with pytest.raises(QgkitError, match="needs its base"):
            qgkit.run(experiment(), base, overrides | {"model.lora_rank": 2} | source, overwrite=True)
    assert qgkit.load(adapter).generate("We keep logs.")
