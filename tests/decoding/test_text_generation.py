"""`Rules.generate` on transformers models, against their own `generate` and the checker."""

from functools import cache

import pytest
import torch
lazy from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import qgkit

pytestmark = pytest.mark.hub
PROMPTS = ["Ask about cookies:", "Ask one short question about the logs that we keep:"]
PASSAGES = ["We set cookies.", "We keep logs."]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def rules():
    return qgkit.Rules.parse('hard rule r: question has {"cookies", "logs"} & passage and word(last) = "?"')


@pytest.fixture(scope="module")
def load_model(tiny_checkpoint):
    def load_tiny_model(name):
        model_class = AutoModelForCausalLM if name == SMOLLM else AutoModelForSeq2SeqLM
        path = tiny_checkpoint(name)
        return model_class.from_pretrained(path), AutoTokenizer.from_pretrained(path)

    return cache(load_tiny_model)


@pytest.mark.parametrize("name", [SMOLLM, "google-t5/t5-small", "facebook/bart-large-cnn"])
def test_generate_satisfies_rules_and_restores_training_mode(name, rules, load_model):
    model, tokenizer = load_model(name)
    for strategy in ("beam", "greedy", "sample"):
        texts = rules.generate(model.train(), tokenizer, PROMPTS, 6, PASSAGES, strategy=strategy)
        assert [rules.check(*pair)["r"] for pair in zip(texts, PASSAGES, strict=True)] == [True, True]
        assert all(module.training for module in model.modules())


def test_greedy_text_equals_transformers_where_rules_do_not_bind(load_model):
    model, tokenizer = load_model(SMOLLM)
    rules = qgkit.Rules.parse('hard rule r: not question has "xylophone concerto"')
    actual = rules.generate(model.eval(), tokenizer, PROMPTS, max_new_tokens=5, strategy="greedy")
    for prompt, text in zip(PROMPTS, actual, strict=True):
        inputs = tokenizer(prompt, return_tensors="pt")
        output = model.generate(
            **inputs, max_new_tokens=4, suppress_tokens=list(tokenizer.added_tokens_decoder)
        )
        assert text == tokenizer.decode(output[0, inputs.input_ids.shape[1] :])


@pytest.mark.parametrize("strategy", ["greedy", "sample"])
def test_predicate_filters_finished_texts_in_batches(strategy, load_model, monkeypatch):
    batch_sizes = []

    class EvenLength:
        def evaluate(self, questions, rows):
            batch_sizes.append(len(questions))
            return [len(question) % 2 == 0 for question in questions]

    monkeypatch.setattr("qgkit.rules.language.sets.create_plugin", lambda *_: EvenLength())
    rules = qgkit.Rules.parse('hard rule r: predicate("even-length")')
    texts = rules.generate(*load_model("google-t5/t5-small"), PROMPTS * 2, 4, strategy=strategy, seed=0)
    assert [len(text) % 2 for text in texts] == [0] * 4 and max(batch_sizes) >= 4


def test_samples_differ_between_equal_prompts_and_follow_torch_seed(load_model):
    rules, results = qgkit.Rules.parse("hard rule r: length <= 9"), []
    for _ in range(2):
        torch.manual_seed(0)
        results.append(rules.generate(*load_model("google-t5/t5-small"), ["Ask:"] * 2, 4, strategy="sample"))
    assert results[0] == results[1] and len(set(results[0])) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompts": "Ask:"}, "prompts must be a list"),
        ({"prompts": ["", "Ask:"]}, r"prompts\[0\] has 0 tokens"),
        ({"prompts": ["Ask:", "a " * 9000]}, r"prompts\[1\] has 9,00\d tokens"),
        ({"passages": PASSAGES[:1]}, "one passage for each of the 2 prompts"),
        ({"passages": None}, "'r' uses `passage`"),
        ({"passages": ["We set cookies.", "Nothing."]}, r"prompts\[1\]: .*'r'"),
        ({"max_new_tokens": 1}, "max_new_tokens"),
        ({"num_beams": 2}, "beams"),
        ({"count": 2}, "does not take count"),
    ],
)
def test_generate_rejects_invalid_arguments(arguments, message, rules, load_model):
    with pytest.raises(qgkit.QgkitError, match=message):
        rules.generate(*load_model(SMOLLM), **{"prompts": PROMPTS, "passages": PASSAGES} | arguments)
