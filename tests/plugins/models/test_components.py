import math

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from qgkit import QgkitError
from qgkit.api import Mention, Passage, Reference
from qgkit.api.baselines import TrainingData
from qgkit.api.batch import Sources
from qgkit.api.ragged import Ragged
from qgkit.api.vocabulary import Source
from qgkit.decoding.beam import BeamDecoder
from qgkit.decoding.filtering import QuestionFilter
from qgkit.decoding.options import DecodeOptions
from qgkit.decoding.search import Search, SearchRequest
from qgkit_plugins.models.baselines import RetrievalBaseline
from qgkit_plugins.models.dropout import apply_dropout, replace_dropout
from qgkit_plugins.models.options import RetrievalOptions
from qgkit_plugins.models.pretrained.sparse_relu import apply_sparse_feed_forward
from qgkit_plugins.models.recurrent.gru_sequence import run_gru
from qgkit_plugins.models.recurrent.lstm_sequence import run_bilstm

DATA = TrainingData(
    [
        Passage("We keep data. We keep logs.", (Reference("Do you keep data?", "keep"),) * 3),
        Passage(
            "We sell data.", (Reference("Is my IP kept?", "keep"), Reference("Do you sell data?", "sell"))
        ),
    ],
    ["CONTENT"],
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_apply_dropout_matches_rate_and_preserves_mean(dtype):
    torch.manual_seed(0)
    dropped = apply_dropout(torch.ones(2000, 2001, dtype=dtype), 0.1, training=True).double()
    assert (dropped == 0).double().mean() == pytest.approx(0.1, abs=0.003)
    assert dropped.mean() == pytest.approx(1, abs=0.0006)


def test_replace_dropout_preserves_evaluation_mode():
    replace_dropout(network := torch.nn.Sequential(torch.nn.Dropout(0.5)).eval())
    assert network(torch.ones(100)).eq(1).all()


def test_word_vocabulary_preserves_most_frequent_spelling_and_tags(build_model):
    vocabulary = build_model("gru", DATA).vocabulary
    token_texts = [
        vocabulary.questions.table.texts[token] for token in vocabulary.questions.encode("IS MY ip kept?")
    ]
    assert token_texts == [b" is", b" my", b" IP", b" kept", b" ?"]
    assert vocabulary.passages.encode(Source("We keep data.", [Mention(8, 12, "CONTENT")])).tags == [
        0,
        0,
        1,
        0,
        0,
    ]


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_glove_vectors_are_loaded(build_model, tmp_path, frozen, header):
    (tmp_path / "glove.txt").write_text(f"{header}Data 9 9\ndata 0.5 -1\nkeep a@b.c 7 7\n\nzebra 1 1\n")
    model = build_model(
        "nqg", DATA, vectors=str(tmp_path / "glove.txt"), embedding_size=2, freeze_vectors=frozen
    )
    for embedding, codec in (
        (model.source_embedding, model.vocabulary.passages),
        (model.target_embedding, model.vocabulary.questions),
    ):
        assert embedding.weight[codec.words.id_of("data")].tolist() == [0.5, -1]
        assert embedding.weight.requires_grad != frozen


def test_vector_size_mismatch_error_names_line_and_key(build_model, tmp_path):
    (tmp_path / "glove.txt").write_text("zebra 1 1\ndata 0.5 -1\n")
    with pytest.raises(QgkitError, match=r"line 2.*2 numbers.*model.embedding_size is 128"):
        build_model("gru", DATA, vectors=str(tmp_path / "glove.txt"))


@pytest.mark.parametrize("replace", [True, False])
def test_nqg_replaces_an_unknown_word_with_one_from_the_passage(build_model, replace):
    model = build_model("nqg", DATA, hidden_size=8, replace_unknown=replace)
    model.output.bias.data[model.vocabulary.questions.unknown_id] = 50
    request = SearchRequest(model.vocabulary.passages.encode(Source("Zanzibar")), "")
    search = Search(model, DecodeOptions(max_tokens=2), None, QuestionFilter(str.strip))
    assert (search.find_candidates([request])[0].questions[0].text == "Zanzibar") == replace


@torch.no_grad()
def test_bank_wording_probability_is_proportional_to_training_count(build_model, create_task):
    model = build_model("bank", DATA)
    [results] = BeamDecoder(create_task(model, ["Anything."], 10), 10, 10).decode()
    texts = model.vocabulary.questions.table.texts
    probabilities = {
        b"".join(texts[t] for t in one.tokens).strip(): math.exp(one.log_probability) for one in results
    }
    assert probabilities.keys() == {b"do you keep data ?", b"is my IP kept ?", b"do you sell data ?"}
    assert sum(probabilities.values()) == pytest.approx(1)
    assert probabilities[b"do you keep data ?"] == pytest.approx(
        3 * probabilities[b"is my IP kept ?"], rel=1e-4
    )


def test_retrieval_merges_passages_that_preprocessing_made_equal():
    passages = [Passage("we keep logs.", (Reference(question),)) for question in ("why?", "how long?")]
    model = RetrievalBaseline.build(RetrievalOptions(), TrainingData(passages))
    [questions] = model.propose([Source("we keep logs.")])
    assert {question.text: question.score for question in questions} == {"why?": 0.5, "how long?": 0.5}


def test_hf_rejects_encoder_only_checkpoint(build_model):
    with pytest.raises(QgkitError, match="not an encoder-decoder"):
        build_model("hf", checkpoint="sentence-transformers/all-MiniLM-L6-v2")


def test_run_gru_equals_torch_outputs_and_gradients():
    torch.manual_seed(0)
    gru, inputs = torch.nn.GRU(5, 7, batch_first=True), torch.randn(3, 11, 5, requires_grad=True)
    direction, wrt = torch.randn(3, 11, 7), [inputs, *gru.parameters()]
    actual, expected = run_gru(gru, inputs), gru(inputs)[0]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(states, wrt, direction) for states in (actual, expected))
    )


def test_adding_labels_preserves_untied_output_layer(build_model):
    data = TrainingData((), [f"LABEL{number}" for number in range(40)])
    plain, tagged = (build_model("hf", item, checkpoint="google/flan-t5-small") for item in (None, data))
    assert torch.equal(tagged.network.lm_head.weight[:32100], plain.network.lm_head.weight[:32100])


def test_run_bilstm_equals_packed_lstm():
    torch.manual_seed(0)
    lstm, layout = torch.nn.LSTM(5, 4, 2, bidirectional=True), Ragged([3, 40, 1], torch.device("cpu"))
    inputs = torch.randn(3, 40, 5)
    packed, (h, c) = lstm(pack_padded_sequence(inputs, layout.sizes, batch_first=True, enforce_sorted=False))
    results = []
    for states, *final in (run_bilstm(lstm, inputs, layout), (pad_packed_sequence(packed, True)[0], h, c)):
        outputs = [layout.unpad(states), *final]
        compute_gradients = torch.autograd.grad(
            sum(output.sin().sum() for output in outputs), lstm.parameters()
        )
        results.append([*outputs, *compute_gradients])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_gru_attention_equals_bahdanau_formula(build_model):
    model = build_model("gru-attention", DATA, hidden_size=8)
    torch.nn.init.normal_(model.energy.weight, std=5)
    source = model.vocabulary.passages.encode(Source("We keep data."))
    state = model.start(Sources.collate([source], 0, torch.device("cpu")))
    states, last = state.memory.values[0], state.hidden[0]
    weights = model.energy(torch.tanh(model.query(last) + model.key(states))).softmax(0)
    features, _ = model.advance_state(state, model.target_embedding.weight[:1])
    torch.testing.assert_close(features[:, 8:], weights.T @ states)


def test_sparse_feed_forward_equals_dense_with_its_gradients(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)
    first, second = (torch.nn.Linear(*sizes, bias=False).double() for sizes in ((8, 300), (300, 8)))
    first.weight.data[:, 0] = -0.3
    inputs = torch.randn(70, 8, dtype=torch.double).index_fill(1, torch.tensor(0), 3)
    inputs[[0, 5, 69], 0] = 100  # rows with no active unit
    parameters = [inputs.requires_grad_(), first.weight, second.weight]
    outputs = (
        apply_sparse_feed_forward(inputs, first(inputs), first, second, lambda values: values * 2),
        second(first(inputs).relu() * 2),
    )
    torch.testing.assert_close(
        *((each, torch.autograd.grad(each.sin().sum(), parameters)) for each in outputs)
    )
    assert apply_sparse_feed_forward(inputs, -first(inputs), first, second, torch.clone) is None
