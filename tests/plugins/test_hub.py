"""Checkpoint loading, against an in-process mock of the hub's HTTP API and an empty cache."""

import hashlib
import json
import shutil
from pathlib import Path

import httpx2
import huggingface_hub
import pytest
import torch
from huggingface_hub.utils._http import default_client_factory
from transformers import AutoModel, BertConfig, BertModel, BertTokenizer, EncoderDecoderConfig, YosoConfig

from qgkit.api import QgkitError
from qgkit.api.hub import get_process_device, load_checkpoint, load_config

NAME = "acme/tiny"
OLD_COMMIT, MAIN_COMMIT = "a" * 40, "b" * 40
SIZES = {"vocab_size": 6, "hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 4}


def write_checkpoint(directory, layer_count=1, **save_options):
    BertModel(BertConfig(**SIZES, num_hidden_layers=layer_count)).save_pretrained(directory, **save_options)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "data"]
    BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    return directory


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


class MockHub:
    """Serves `NAME` from one directory for each commit, and records the URL of every request."""

    def __init__(self, directory):
        self.commits = {
            OLD_COMMIT: write_checkpoint(directory / "old", layer_count=1),
            MAIN_COMMIT: write_checkpoint(directory / "main", layer_count=2),
        }
        self.urls = []

    def handle_request(self, request):
        self.urls.append(request.url)
        match request.url.path.replace(NAME, "repository").split("/")[1:]:
            case ["api", "models", "repository", "revision", "main" | "v1" as revision]:
                return httpx2.Response(
                    200, json={"id": NAME, "sha": OLD_COMMIT if revision == "v1" else MAIN_COMMIT}
                )
            case ["api", "models", "repository", "tree", commit]:
                entries = [
                    {"type": "file", "path": path.name, "size": path.stat().st_size, "oid": hash_file(path)}
                    for path in self.commits[commit].iterdir()
                ]
                return httpx2.Response(200, json=entries)
            case ["repository", "resolve", commit, filename]:
                path = self.commits[commit] / filename
                headers = {"X-Repo-Commit": commit, "ETag": hash_file(path)}
                return httpx2.Response(200, headers=headers, content=path.read_bytes())
        return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})


def hash_file(path):
    return hashlib.sha1(path.read_bytes()).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    mock_hub = MockHub(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    transport = httpx2.MockTransport(mock_hub.handle_request)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
    yield mock_hub
    huggingface_hub.set_client_factory(default_client_factory)


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "checkpoint")


@pytest.mark.parametrize(("suffix", "layer_count"), [("", 2), ("@v1", 1), (f"@{OLD_COMMIT}", 1)])
def test_load_checkpoint_downloads_revision_once(hub, suffix, layer_count):
    for is_cached in (False, True):
        hub.urls.clear()
        network, tokenizer = load_checkpoint(AutoModel, NAME + suffix)
        assert (len(network.encoder.layer), tokenizer.encode("data")) == (layer_count, [2, 5, 3])
        assert bool(hub.urls) != is_cached


def test_unknown_revision_raises_with_checkpoint_name(hub):
    with pytest.raises(QgkitError, match=f"'{NAME}@v9' could not be loaded"):
        load_config(f"{NAME}@v9")


def test_load_config_downloads_only_config(hub):
    assert load_config(NAME).num_hidden_layers == 2
    assert {Path(url.path).name for url in hub.urls if "/resolve/" in url.path} == {"config.json"}


@pytest.mark.parametrize("filename", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("has_file_listing", [True, False])
def test_incomplete_snapshot_is_repaired(hub, tmp_path, filename, has_file_listing):
    load_checkpoint(AutoModel, NAME)
    repository = tmp_path / "cache" / "models--acme--tiny"
    (path := repository / "snapshots" / MAIN_COMMIT / filename).unlink()
    if not has_file_listing:  # as in a cache that transformers filled
        shutil.rmtree(repository / "trees")
    assert load_checkpoint(AutoModel, NAME)[1].encode("data") == [2, 5, 3]
    assert path.is_file()


def test_sharded_checkpoint_is_downloaded(hub, tmp_path):
    hub.commits[MAIN_COMMIT] = write_checkpoint(tmp_path / "sharded", max_shard_size="2KB")
    expected = BertModel.from_pretrained(tmp_path / "sharded", use_kernels=False).state_dict()
    assert not (tmp_path / "sharded" / "model.safetensors").exists()
    torch.testing.assert_close(load_checkpoint(AutoModel, NAME)[0].state_dict(), expected)


def test_pickle_only_repository_is_rejected_without_download_or_conversion(hub):
    (weights := hub.commits[MAIN_COMMIT] / "model.safetensors").rename(weights.with_name("pytorch_model.bin"))
    (weights.parent / "modeling.py").write_text("raise SystemExit")
    with pytest.raises(QgkitError, match=r"no file named model\.safetensors"):
        load_checkpoint(AutoModel, NAME)
    assert {url.host for url in hub.urls} == {httpx2.URL(huggingface_hub.constants.ENDPOINT).host}
    assert not [url for url in hub.urls if url.path.endswith((".bin", ".py", "/discussions"))]


def test_hub_kernels_stay_disabled_in_training_mode(checkpoint, hub):
    update_json(checkpoint / "config.json", attn_implementation="acme/kernel")
    network, _ = load_checkpoint(AutoModel, str(checkpoint))
    assert not network.train().use_kernels
    assert (network.config._attn_implementation, hub.urls) == ("sdpa", [])


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [
        (YosoConfig(), "model_type 'yoso' downloads and runs a kernel"),
        (BertConfig(quantization_config={"quant_method": "eetq"}), "sets quantization_config"),
    ],
)
def test_nested_config_that_loads_kernel_is_rejected(checkpoint, encoder, cause):
    EncoderDecoderConfig.from_encoder_decoder_configs(encoder, BertConfig()).save_pretrained(checkpoint)
    with pytest.raises(QgkitError, match=cause):
        load_checkpoint(AutoModel, str(checkpoint))


def test_shard_index_that_lists_pickle_is_rejected(checkpoint):
    (checkpoint / "model.safetensors").unlink()
    index = {"metadata": {}, "weight_map": {"pooler.dense.bias": "shard.bin"}}
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(QgkitError, match=r"shard\.bin, which is not a safetensors file"):
        load_checkpoint(AutoModel, str(checkpoint))


def test_checkpoint_without_tokenizer_files_is_rejected(checkpoint):
    (checkpoint / "tokenizer.json").unlink()
    with pytest.raises(QgkitError, match="no tokenizer files"):
        load_checkpoint(AutoModel, str(checkpoint))


def test_missing_tokenizer_dependency_raises_with_package_name(checkpoint, monkeypatch):
    def raise_import_error(*args, **kwargs):
        raise ImportError("\nMarianTokenizer requires the SentencePiece library.\nSee its instructions.")

    monkeypatch.setattr(BertTokenizer, "from_pretrained", raise_import_error)
    with pytest.raises(QgkitError, match=r"SentencePiece library\.\nInstall"):
        load_checkpoint(AutoModel, str(checkpoint))


@pytest.mark.parametrize(
    ("gpu_count", "local_rank", "expected"),
    [(0, "1", "cpu"), (4, "-1", "cuda:0"), (4, "3", "cuda:3"), (1, "3", "cuda:0")],
)
def test_get_process_device_follows_local_rank(monkeypatch, gpu_count, local_rank, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert get_process_device() == torch.device(expected)
