"""int8 decoding against fp32, and the selection of `decode.precision`."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from qgkit.api.batch import Sources
from qgkit.api.vocabulary import Source
from qgkit.devices import prepare_for_search, select_search_precision
from qgkit_plugins.models.pretrained.int8 import Int8Linear, Int8OutputLayer, _InputQuantizer

pytestmark = pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="needs AVX2")

CPU = torch.device("cpu")
PASSAGES = ["We keep your data for 30 days, and then we delete it.", "We sell logs.", "No."]


def compute_relative_errors(actual, expected):
    return (actual - expected).norm(dim=-1) / expected.norm(dim=-1)


@pytest.mark.parametrize("width", [96, 20, 7])
def test_linear_layer_is_close_to_fp32_for_rows_of_any_scale(width):
    torch.manual_seed(0)
    weight, bias = torch.randn(40, width), torch.randn(40) * 1e-4
    inputs = torch.randn(2, 3, width) * torch.tensor([1e-3, 1, 1e5])[:, None]
    layer = Int8Linear(weight, bias, _InputQuantizer())
    assert compute_relative_errors(layer(inputs), inputs @ weight.T + bias).max() < 0.025
    assert layer(inputs * 0).allclose(bias)


def test_largest_products_do_not_saturate():
    inputs = torch.zeros(70, 128).index_fill(1, torch.arange(0, 128, 32), 1)  # constant once rotated
    torch.testing.assert_close(
        Int8Linear(inputs, None, _InputQuantizer())(inputs), inputs @ inputs.T, rtol=1e-4, atol=0
    )


@pytest.mark.parametrize("scale", [1, 0.01])
def test_output_layer_has_exact_highest_logits(scale):
    torch.manual_seed(0)
    weight, bias, inputs = torch.randn(500, 64) * scale, torch.randn(500), torch.randn(1, 5, 64)
    actual, expected = Int8OutputLayer(weight, bias, _InputQuantizer())(inputs), inputs @ weight.T + bias
    is_high = expected > expected.amax(-1, True) - 5
    torch.testing.assert_close(actual[is_high], expected[is_high], atol=1e-4, rtol=1e-5)
    assert compute_relative_errors(actual, expected).max() < 0.025


@pytest.mark.hub
@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "checkpoint"),
    [("t5", "google-t5/t5-small"), ("t5", "google/flan-t5-small"), ("causal-lm", "openai-community/gpt2")],
)
def test_optimized_model_steps_like_the_stored_one(
    build_model, tiny_checkpoint, monkeypatch, name, checkpoint
):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    monkeypatch.setattr("qgkit_plugins.models.pretrained.sparse_matrix._MAX_DENSITY", 1)
    stored = build_model(name, checkpoint=tiny_checkpoint(checkpoint))
    sources = Sources.collate([stored.vocabulary.passages.encode(Source(text)) for text in PASSAGES], 0, CPU)

    def compute_logits(model):
        state, results = model.start(sources), []
        for rows in ([0, 1, 2], [0, 2], [0, 0, 1], [2]):
            logits, state = model.step(model.select(state, torch.tensor(rows)), torch.arange(len(rows)) + 100)
            results.append(logits)
        return torch.cat(results)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: 64)  # selects padded attention and dense products
        expected = compute_logits(stored)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    for precision, tolerance in (("fp32", 1e-5), ("int8", 0.1)):
        prepare_for_search(model := deepcopy(stored), precision)
        assert any(isinstance(module, nn.Linear) for module in model.network.lm_head.modules()) == (
            precision == "fp32"
        )
        assert compute_relative_errors(compute_logits(model), expected).max() < tolerance


@pytest.mark.hub
def test_int8_is_selected_only_where_it_runs(build_model, tiny_checkpoint, monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    t5, bart = (
        build_model("hf", checkpoint=tiny_checkpoint(name))
        for name in ("google-t5/t5-small", "facebook/bart-large-cnn")
    )
    assert [select_search_precision(t5, CPU, each) for each in ("auto", "fp32")] == ["int8", "fp32"]
    assert (
        select_search_precision(t5, torch.device("cuda"), "auto")
        == select_search_precision(bart, CPU, "auto")
        == "auto"
    )
    assert "int8" not in caplog.text
    assert select_search_precision(bart, CPU, "int8") == "auto" and "does not support" in caplog.text
