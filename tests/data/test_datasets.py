import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from qgkit.data import datasets
from qgkit.data.near_duplicates import count_leaked_passages
from qgkit.data.options import DataOptions
from qgkit.data.splits import load_splits
from qgkit.errors import QgkitError

CONTENT = b'[{"passage": "We keep logs.", "question": "What do you keep?"}]'
BLOB_ID = "958b2c7dc511ae8e8de239b5d65bf2414ee33053"  # from `git hash-object`
POLICYQA = DataOptions(name="policyqa")
OFFICIAL_FILES = dict(datasets.POLICYQA_FILES)


@pytest.fixture
def server_directory(tmp_path, monkeypatch):
    """The directory served by a local mock of PolicyQA's repository."""
    directory = tmp_path / "served"
    directory.mkdir()
    for part, (filename, _) in OFFICIAL_FILES.items():
        (directory / filename).write_bytes(CONTENT)
        checksum = (
            f"git-blob:{BLOB_ID}" if part == "train" else f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
        )
        monkeypatch.setitem(datasets.POLICYQA_FILES, part, (filename, checksum))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        monkeypatch.setattr(datasets, "POLICYQA_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("QGKIT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield directory
        server.shutdown()


def test_policyqa_files_are_downloaded_once(server_directory):
    first = load_splits(POLICYQA)
    assert first.train[0].text == "We keep logs."
    for path in server_directory.iterdir():
        path.unlink()
    assert load_splits(POLICYQA) == first


@pytest.mark.parametrize("filename", ["train.json", "test.json"])
def test_checksum_mismatch_is_rejected_and_not_cached(server_directory, tmp_path, filename):
    (server_directory / filename).write_bytes(CONTENT.replace(b"keep", b"sell"))
    with pytest.raises(QgkitError, match=f"{filename}.*does not match its checksum"):
        load_splits(POLICYQA)
    assert all(path.read_bytes() == CONTENT for path in (tmp_path / "cache").iterdir())


def test_corrupt_cache_is_downloaded_again(server_directory, tmp_path):
    first = load_splits(POLICYQA)
    (tmp_path / "cache" / "dev.json").write_bytes(CONTENT[:10])
    assert load_splits(POLICYQA) == first


def test_download_error_suggests_working_override(server_directory, tmp_path):
    own_copy = (server_directory / "train.json").rename(tmp_path / "train.json")
    with pytest.raises(QgkitError, match=r'(?s)404.*set train = "train.json"'):
        load_splits(POLICYQA)
    assert load_splits(DataOptions(name="policyqa", train=own_copy)).train[0].text == "We keep logs."


def test_official_files_match_checksums(server_directory, shared_data, monkeypatch):
    for part in ("valid", "test"):
        filename, _ = OFFICIAL_FILES[part]
        (server_directory / filename).write_bytes((shared_data / "policyqa" / filename).read_bytes())
        monkeypatch.setitem(datasets.POLICYQA_FILES, part, OFFICIAL_FILES[part])
    assert sum(len(passage.references) for passage in load_splits(POLICYQA).valid) == 3809


def test_every_sample_split_has_every_topic():
    splits = load_splits(DataOptions(name="sample"))
    assert count_leaked_passages(splits.test, splits.train) == 0
    for part in (splits.train, splits.valid, splits.test):
        assert len({reference.type.split(":")[0] for p in part for reference in p.references}) == 14
        assert min(len(passage.references) for passage in part) >= 2
