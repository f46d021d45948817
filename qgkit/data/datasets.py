"""The data sets that `[data] name` selects."""

import hashlib
import logging
from pathlib import Path

lazy import pooch

from qgkit.errors import QgkitError

logger = logging.getLogger(__name__)

SAMPLE = Path(__file__).parents[1] / "starter" / "sample.jsonl"

POLICYQA_URL = (
    "https://raw.githubusercontent.com/wasiahmad/PolicyQA/775538bc6d932e9d0dd16975d4373659cf8964fe/data/"
)
POLICYQA_FILES = {
    "train": ("train.json", "git-blob:aec731244ecf09b3fe42dc82197952e9d11a199e"),
    "valid": ("dev.json", "sha256:5ced8cbe6617c132999a57b3ab910fc242501357fc99cbc5a1802f0a1b9ce4bf"),
    "test": ("test.json", "sha256:92929068b7dffa1843f81d661f23da86a64f4a35ffae59fa8d78878277ab9a7f"),
}


def get_dataset_file(name: str | None, split: str) -> Path | None:
    """Return the file for `split` (`train`, `valid` or `test`) of the data set `name`, if it has one."""
    if name == "policyqa":
        return _download_file(split, *POLICYQA_FILES[split])
    return SAMPLE if (name, split) == ("sample", "train") else None


def _matches_checksum(path: Path, checksum: str) -> bool:
    """Pooch cannot check a git blob id, which hashes the length too, so both kinds are checked here."""
    content = path.read_bytes()
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
    return checksum in (f"git-blob:{blob.hexdigest()}", f"sha256:{hashlib.sha256(content).hexdigest()}")


def _download_file(split: str, filename: str, checksum: str) -> Path:
    url = POLICYQA_URL + filename
    cache = pooch.create(pooch.os_cache("qgkit"), POLICYQA_URL, env="QGKIT_CACHE", registry={filename: None})
    path = Path(cache.abspath) / filename

    def download_and_verify(url: str, temporary_path: str, cache: pooch.Pooch) -> None:
        pooch.HTTPDownloader(timeout=30)(url, temporary_path, cache)
        if not _matches_checksum(Path(temporary_path), checksum):
            raise ValueError(f"the response does not match its checksum, {checksum}")

    try:
        if path.exists() and not _matches_checksum(path, checksum):
            logger.warning("%s fails its checksum, so it will be downloaded again.", path)
            path.unlink()
        return Path(cache.fetch(filename, downloader=download_and_verify))
    except (OSError, ValueError) as error:
        raise QgkitError(
            f"{url} could not be downloaded: {error}.\nTry again, or fetch it yourself and either save it as "
            f'{path} or set {split} = "{filename}" under [data].'
        ) from None
