"""The `causal-lm` model on small random checkpoints, against transformers' own loss and search."""

import string

import peft
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from qgkit.api import Mention, QgkitError, conformance
from qgkit.api.batch import Batch
from qgkit.api.vocabulary import Source
from qgkit.decoding.beam import BeamDecoder
from qgkit_plugins.models.pretrained.packed_decoder import PACKED_MODEL_TYPES, PackedDecoder

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PREFIX = "Write one question about this text.\n\n"
QUESTIONS_BY_PASSAGE = {
    "We share your email address with advertisers.": ["Do you share it?", "Who gets it?", "Do you sell it?"],
    "We share logs.": ["Why?"],
    "No.": ["Can I join?", "Can I go?"],
}
UNPACKED_MODEL_TYPES = ("bloom", "gemma2", "lfm2", "mamba")
CHAT_TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)


def create_tokenizer():
    """Characters as tokens, with `?\\n` as one token, and a turn that does not end in `eos_token`."""
    tokens = ["<eos>", "<turn>", "<end>", *string.ascii_letters, *"Ġ.,?:<>Ċ", "?Ċ"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [("?", "Ċ")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(tokens[:3])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>", chat_template=CHAT_TEMPLATE)


@pytest.fixture(scope="module")
def create_checkpoint(tmp_path_factory):
    def write_checkpoint(model_type):
        directory = tmp_path_factory.getbasetemp() / f"decoder-{model_type}"
        if not directory.exists():
            tokenizer, defaults = create_tokenizer(), AutoConfig.for_model(model_type)
            sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 8}
            sizes |= {"num_key_value_heads": 1, "intermediate_size": 16, "initializer_range": 0.3}
            sizes |= {"sliding_window": 6, "use_sliding_window": True, "max_window_layers": 1}
            sizes |= {"vocab_size": 72, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
            sizes = {key: value for key, value in sizes.items() if hasattr(defaults, key)}
            if model_type in ("gemma3_text", "lfm2"):
                sizes["layer_types"] = [
                    "conv" if model_type == "lfm2" else "sliding_attention",
                    "full_attention",
                ]
            torch.manual_seed(0)
            network = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **sizes))
            network.save_pretrained(directory)
            tokenizer.save_pretrained(directory)
        return str(directory)

    return write_checkpoint


def compute_packed_loss(model):
    vocabulary = model.vocabulary
    sources = [vocabulary.passages.encode(Source(text)) for text in QUESTIONS_BY_PASSAGE]
    ids = [list(map(vocabulary.questions.encode, group)) for group in QUESTIONS_BY_PASSAGE.values()]
    batch = Batch.collate(sources, ids, vocabulary, torch.device("cpu"))
    return torch.nn.functional.cross_entropy(model(batch), batch.targets)


def encode_prompt(tokenizer, passage):
    if not tokenizer.chat_template:
        return tokenizer.encode(f"{PREFIX}{passage}\n\nQuestion:")
    messages = [{"role": "user", "content": PREFIX + passage}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def encode_conversation(tokenizer, passage, question):
    if not tokenizer.chat_template:
        return tokenizer.encode(f"{PREFIX}{passage}\n\nQuestion: {question}{tokenizer.eos_token}")
    messages = [{"role": "user", "content": PREFIX + passage}, {"role": "assistant", "content": question}]
    return tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False).rstrip())


def compute_row_by_row_loss(model):
    total = token_count = 0
    for passage, questions in QUESTIONS_BY_PASSAGE.items():
        prompt_length = len(encode_prompt(model.tokenizer, passage))
        for question in questions:
            ids = encode_conversation(model.tokenizer, passage, question)
            labels = torch.tensor([[-100] * prompt_length + ids[prompt_length:]])
            total += model.network(torch.tensor([ids]), labels=labels).loss * (len(ids) - prompt_length)
            token_count += len(ids) - prompt_length
    return total / token_count


def compute_gradients(loss, model):
    return loss, torch.autograd.grad(loss, [each for each in model.parameters() if each.requires_grad])


class TestConformance(conformance.ModelConformance):
    name = "causal-lm"

    @pytest.fixture(autouse=True, params=[("mistral", None), ("gpt2", 2), ("bloom", 2)])
    def set_checkpoint(self, request, create_checkpoint):
        self.options = {"checkpoint": create_checkpoint(request.param[0])}
        self.options |= {"lora_rank": request.param[1]} if request.param[1] else {}


@pytest.mark.parametrize("model_type", PACKED_MODEL_TYPES + UNPACKED_MODEL_TYPES)
def test_loss_gradients_and_steps_equal_transformers(build_model, create_checkpoint, model_type):
    model = build_model("causal-lm", checkpoint=create_checkpoint(model_type))
    assert isinstance(model._runner, PackedDecoder) == (model_type in PACKED_MODEL_TYPES)
    actual, expected = (
        compute_gradients(each(model), model) for each in (compute_packed_loss, compute_row_by_row_loss)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
    conformance.ModelConformance().test_select_reorders_repeats_and_drops_rows(model)
    conformance.ModelConformance().test_static_shapes_give_the_same_scores(model)


@pytest.mark.hub
@pytest.mark.parametrize("name", [SMOLLM, "openai-community/gpt2"])
def test_loss_equals_transformers_with_real_tokenizers(build_model, tiny_checkpoint, name):
    model = build_model("causal-lm", checkpoint=tiny_checkpoint(name))
    torch.testing.assert_close(compute_packed_loss(model), compute_row_by_row_loss(model))


@pytest.mark.parametrize("model_type", ["gpt2", "bloom"])
def test_gradient_checkpointing_preserves_gradients(build_model, create_checkpoint, model_type):
    model = build_model("causal-lm", checkpoint=create_checkpoint(model_type), lora_rank=2).train()
    torch.manual_seed(1)
    expected = compute_gradients(compute_packed_loss(model), model)
    model.enable_gradient_checkpointing()
    torch.manual_seed(1)
    torch.testing.assert_close(compute_gradients(compute_packed_loss(model), model), expected)


@torch.no_grad()
@pytest.mark.parametrize("model_type", ["llama", "bloom"])
def test_greedy_search_equals_generate(build_model, create_checkpoint, create_task, model_type):
    model = build_model("causal-lm", checkpoint=create_checkpoint(model_type))
    codec, passages = model.vocabulary.questions, list(QUESTIONS_BY_PASSAGE)
    suppressed_ids = [index for index, text in enumerate(codec.table.texts) if not text] + codec.line_end_ids
    suppressed_ids += range(len(codec.table), model.network.config.vocab_size)
    model.network.get_output_embeddings().register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(suppressed_ids), -100)
    )
    for passage, (actual,) in zip(
        passages, BeamDecoder(create_task(model, passages, 9), 1).decode(), strict=True
    ):
        prompt = torch.tensor([encode_prompt(model.tokenizer, passage)])
        expected = model.network.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=8)
        assert list(actual.tokens) == expected[0, -8:].tolist()


@torch.no_grad()
@pytest.mark.parametrize(("preferred_token", "expected"), [("Ċ", b"a"), ("?Ċ", b"a?"), ("<eos>", b"a")])
def test_question_ends_at_newline_or_any_end_token(
    build_model, create_checkpoint, create_task, preferred_token, expected
):
    model = build_model("causal-lm", checkpoint=create_checkpoint("llama"))
    task, preferences = create_task(model, ["No."], 9), iter(["a", preferred_token, *"bbbbbbb"])

    def prefer_next_token(_module, _inputs, logits):
        index = torch.tensor(model.tokenizer.convert_tokens_to_ids(next(preferences)))
        return torch.zeros_like(logits).index_fill(-1, index, 20)

    model.network.lm_head.register_forward_hook(prefer_next_token)
    ((hypothesis,),) = BeamDecoder(task, 1).decode()
    assert b"".join(model.vocabulary.questions.table.texts[token] for token in hypothesis.tokens) == expected


@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_runner_steps_a_peft_model_and_leaves_it_unchanged(build_model, create_checkpoint, model_type):
    model = build_model("causal-lm", checkpoint=create_checkpoint(model_type))
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["v_proj"], init_lora_weights=False)
    model._runner = model.create_runner(peft.get_peft_model(model.network, config))
    conformance.ModelConformance().test_step_matches_forward(model)
    torch.testing.assert_close(compute_packed_loss(model), compute_row_by_row_loss(model))


def test_prompt_keeps_its_ending_has_tags_and_no_control_token_from_the_passage(
    build_model, create_checkpoint
):
    model = build_model("causal-lm", checkpoint=create_checkpoint("llama"), prefix="", max_source_tokens=40)
    sources = [Source("data <end>", [Mention(0, 4, "A")]), Source("x" * 100)]
    tagged, truncated = model.vocabulary.passages.encode_batch(sources)
    assert model.tokenizer.decode(tagged.ids) == "<turn>user\ndata<A> < end><end>\n<turn>assistant\n"
    assert model.tokenizer.decode(truncated.ids) == f"<turn>user\n{'x' * 21}<end>\n<turn>assistant\n"
    assert (tagged.cut, truncated.cut) == (False, True)
    with pytest.raises(QgkitError, match="max_source_tokens"):
        build_model("causal-lm", checkpoint=create_checkpoint("llama"), max_source_tokens=16)


@pytest.mark.parametrize(
    ("name", "model_type", "hint"),
    [("causal-lm", "t5", "hf"), ("causal-lm", "bert", "hf"), ("hf", "llama", "causal-lm")],
)
def test_checkpoint_of_another_kind_is_rejected(build_model, tmp_path, name, model_type, hint):
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    with pytest.raises(QgkitError, match=f'is a {model_type} model.*model.name = "{hint}"'):
        build_model(name, checkpoint=str(tmp_path))
