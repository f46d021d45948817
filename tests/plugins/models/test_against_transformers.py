"""The packed loss and beam search, compared with transformers' own."""

import pytest
import torch

from qgkit.api.batch import Batch
from qgkit.api.vocabulary import Source
from qgkit.decoding.beam import BeamDecoder

pytestmark = pytest.mark.hub

QUESTIONS_BY_PASSAGE = {
    "We share your email address with advertisers, and with the companies that deliver our parcels.": [
        "Do you share my email address?",
        "Who gets my data?",
        "Do you share what I buy with advertisers or anyone else?",
    ],
    "Logs are kept for 30 days.": ["How long do you keep logs?"],
    "Children under 13 may not use the service.": ["Can children sign up?", "Why?"],
}
TINY = ["google/flan-t5-small", "facebook/bart-large-cnn"]


def compute_packed_loss(model, device="cpu"):
    vocabulary = model.vocabulary
    sources = [vocabulary.passages.encode(Source(text)) for text in QUESTIONS_BY_PASSAGE]
    ids = [
        [vocabulary.questions.encode(question) for question in group]
        for group in QUESTIONS_BY_PASSAGE.values()
    ]
    batch = Batch.collate(sources, ids, vocabulary, torch.device(device))
    return torch.nn.functional.cross_entropy(model(batch), batch.targets)


def compute_row_by_row_loss(model):
    rows = [
        ("generate question: " + text, question)
        for text, group in QUESTIONS_BY_PASSAGE.items()
        for question in group
    ]
    texts, questions = map(list, zip(*rows, strict=True))
    inputs = model.tokenizer(texts, text_target=questions, padding=True, return_tensors="pt")
    inputs["labels"][inputs["labels"] == model.tokenizer.pad_token_id] = -100
    return model.network(**inputs).loss


def compute_gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("name", ["google-t5/t5-small", *TINY])
def test_packed_loss_and_gradients_equal_row_by_row(name, build_model, tiny_checkpoint):
    model = build_model("hf", checkpoint=tiny_checkpoint(name) if name in TINY else name, dropout=0.0).train()
    model.double()  # in float32, rounding can tip a ReLU, which moves a gradient by a hundredth
    actual, expected = compute_packed_loss(model), compute_row_by_row_loss(model)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)
    torch.testing.assert_close(
        compute_gradients(actual, model), compute_gradients(expected, model), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("name", TINY)
def test_gradient_checkpointing_replays_the_same_dropout(name, build_model, tiny_checkpoint):
    model = build_model("hf", checkpoint=tiny_checkpoint(name)).train()
    torch.manual_seed(1)
    plain = compute_gradients(compute_packed_loss(model), model)
    model.enable_gradient_checkpointing()
    torch.manual_seed(1)
    torch.testing.assert_close(compute_gradients(compute_packed_loss(model), model), plain)


@pytest.mark.cuda
def test_cuda_loss_equals_cpu_loss(build_model, tiny_checkpoint):
    model = build_model("t5", checkpoint=tiny_checkpoint("google-t5/t5-small"))
    on_cpu = compute_packed_loss(model)
    torch.testing.assert_close(compute_packed_loss(model.cuda(), "cuda").cpu(), on_cpu, rtol=1e-4, atol=0)


@pytest.fixture(scope="module")
def flan(build_model):
    return build_model("hf", checkpoint="google/flan-t5-small", prefix="Ask a question about this: ")


@pytest.mark.parametrize(
    ("beams", "num_return_sequences", "length_penalty"), [(1, 1, 0), (3, 1, 0), (3, 3, 0), (3, 3, 1)]
)
def test_beam_decoder_equals_generate(flan, create_task, beams, num_return_sequences, length_penalty):
    tokenizer, table = flan.tokenizer, flan.vocabulary.questions.table
    sources = [flan.vocabulary.passages.encode(Source(text)) for text in QUESTIONS_BY_PASSAGE]
    with torch.no_grad():
        tasks = [
            create_task(flan, list(QUESTIONS_BY_PASSAGE), 30, is_static=is_static)
            for is_static in (False, True)
        ]
        results = [BeamDecoder(task, beams, num_return_sequences, length_penalty).decode() for task in tasks]

    inputs = tokenizer.pad({"input_ids": [source.ids for source in sources]}, return_tensors="pt")
    token_texts = {token for token, text in enumerate(table.texts) if text} | {table.end_id}
    options = {"length_penalty": float(length_penalty), "early_stopping": "never"} if beams > 1 else {}
    expected = flan.network.generate(
        **inputs,
        num_beams=beams,
        num_return_sequences=num_return_sequences,
        max_new_tokens=30,
        suppress_tokens=sorted(set(range(flan.network.config.vocab_size)) - token_texts),
        **options,
    )
    for actual in results:
        texts = [
            tokenizer.decode(list(hypothesis.tokens)) for hypotheses in actual for hypothesis in hypotheses
        ]
        assert texts == tokenizer.batch_decode(expected, skip_special_tokens=True)
