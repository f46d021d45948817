"""Loads Hugging Face checkpoints from safetensors, without running any code from the hub.

A checkpoint is a directory, a hub name, or `name@revision`. transformers is only ever given a directory:
given a name, it sends a repository that has no safetensors to the hub's conversion service.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

lazy import torch
lazy from huggingface_hub import snapshot_download
lazy from safetensors import SafetensorError
lazy from transformers import AutoConfig, AutoTokenizer
lazy from transformers.utils import logging as transformers_logging

from qgkit.errors import QgkitError
from qgkit.files import read_text
lazy from qgkit.devices import get_default_device

logger = logging.getLogger(__name__)

type FileGroups = Sequence[Sequence[str]]  # glob patterns; a directory needs one match from each group

_SHARD_INDEX = "model.safetensors.index.json"
_CONFIG_FILES = ("config.json",)
_WEIGHT_FILES = ("model.safetensors", "model*-of-*.safetensors")
_VOCABULARY_FILES = ("tokenizer.json", "*vocab*.json", "vocab.txt", "*.model", "*.spm", "*.tokenizer")
_OPTIONAL_FILES = (
    *(_SHARD_INDEX, "generation_config.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "merges.txt", "bpe.codes", "dict.txt", "chat_template.jinja"),
)
_REQUIRED_FILES = (_CONFIG_FILES, _WEIGHT_FILES, _VOCABULARY_FILES)
# On CUDA, their constructors download a kernel from the hub regardless of `use_kernels`.
_HUB_KERNEL_MODEL_TYPES = ("mra", "rwkv", "yoso")


class PinnedCheckpoint(NamedTuple):
    name: str  # on the hub, or an absolute path
    revision: str  # a commit hash, or `sha256:` and the digest of a directory's weights


def pin_checkpoint(checkpoint: str) -> PinnedCheckpoint:
    """Identify the weights that `checkpoint` now refers to."""
    if not (directory := Path(checkpoint)).is_dir():
        with _translate_load_errors(checkpoint):
            snapshot = _resolve_checkpoint(checkpoint, _REQUIRED_FILES, _OPTIONAL_FILES)
        return PinnedCheckpoint(checkpoint.partition("@")[0], Path(snapshot).name)
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _WEIGHT_FILES for path in directory.glob(pattern)):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return PinnedCheckpoint(str(directory.resolve()), f"sha256:{digest.hexdigest()}")


def locate_pinned_checkpoint(pinned: PinnedCheckpoint) -> str:
    """Return a checkpoint with the weights that were pinned. Raise if a directory no longer has them."""
    if not pinned.revision.startswith("sha256:"):
        return f"{pinned.name}@{pinned.revision}"
    if not Path(pinned.name).is_dir() or pin_checkpoint(pinned.name).revision != pinned.revision:
        raise QgkitError(
            f"The base checkpoint '{pinned.name}' is missing, or its weights have changed since the adapter "
            "was trained. Restore it, or set base_model_name_or_path in adapter_config.json to its new path."
        )
    return pinned.name


def load_config(checkpoint: str) -> Any:
    """Return the transformers config of `checkpoint`, without downloading its weights."""
    with _translate_load_errors(checkpoint):
        directory = _resolve_checkpoint(checkpoint, [_CONFIG_FILES])
        return AutoConfig.from_pretrained(directory, trust_remote_code=False)


def load_checkpoint(auto_class: Any, checkpoint: str, **arguments: Any) -> tuple[Any, Any]:
    """Return the network and tokenizer of `checkpoint`. `arguments` go to `auto_class.from_pretrained`."""
    with _translate_load_errors(checkpoint):
        directory = _resolve_checkpoint(checkpoint, _REQUIRED_FILES, _OPTIONAL_FILES)
        config = arguments.get("config") or load_config(directory)
        _check_no_code_or_pickles(config, Path(directory))
        # Either can name a hub repository, from which transformers would import a kernel.
        config._attn_implementation = config._experts_implementation = None
        arguments = {"dtype": torch.float32, **arguments, "config": config, "output_loading_info": True}
        network, loading_info = auto_class.from_pretrained(
            directory, trust_remote_code=False, use_kernels=False, use_safetensors=True, **arguments
        )
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        # Without its files, transformers builds a tokenizer that encodes every word as unknown.
        filenames = tokenizer.vocab_files_names.values()
        if filenames and not _contains_any(directory, [*_VOCABULARY_FILES, *filenames]):
            raise ValueError("it has no tokenizer files.")
    if missing_keys := sorted(key for key in loading_info["missing_keys"] if "pooler" not in key):
        message = "%s lacks %d weight(s), such as %s; they are randomly initialized."
        logger.warning(message, checkpoint, len(missing_keys), missing_keys[0])
    return network, tokenizer


def save_checkpoint(network: Any, tokenizer: Any, directory: Path) -> None:
    with _suppress_transformers_output():
        network.save_pretrained(directory)
        tokenizer.save_pretrained(directory)


def enable_checkpointing(network: Any, **arguments: Any) -> None:
    """Enable gradient checkpointing. Later releases of transformers 5 deprecate the second method name."""
    enable = (
        getattr(network, "activation_checkpointing_enable", None) or network.gradient_checkpointing_enable
    )
    enable({"use_reentrant": False, **arguments})


def get_process_device() -> torch.device:
    """Return this process's device, even before the trainer has selected a GPU for each `LOCAL_RANK`."""
    device = get_default_device()
    if device.type == "cuda" and (local_rank := int(os.environ.get("LOCAL_RANK", -1))) >= 0:
        return torch.device("cuda", local_rank % torch.cuda.device_count())
    return device


def iterate_configs(config: Any) -> Iterator[Any]:
    """Yield `config` and its nested configs, such as the encoder's and decoder's of a composite model."""
    yield config
    for name in config.sub_configs:
        if nested_config := getattr(config, name, None):
            yield from iterate_configs(nested_config)


def find_cached_snapshot(
    checkpoint: str, required: FileGroups = _REQUIRED_FILES, optional: Sequence[str] = _OPTIONAL_FILES
) -> str:
    """Return the cached snapshot of `checkpoint` if it is complete, else `checkpoint`. Makes no request."""
    with suppress(OSError, ValueError):  # not cached, interrupted while downloading, or not a hub name
        directory = _download_snapshot(checkpoint, required, optional, local_files_only=True)
        if all(_contains_any(directory, patterns) for patterns in required):
            return directory
    return checkpoint


def _resolve_checkpoint(checkpoint: str, required: FileGroups, optional: Sequence[str] = ()) -> str:
    """Return the directory of `checkpoint`, downloading the `required` and `optional` files if needed."""
    if Path(checkpoint).is_dir():
        return checkpoint
    if checkpoint.startswith((".", "/", "~")):
        raise QgkitError(f"The checkpoint '{checkpoint}' is not a directory. Check the path.")
    if (directory := find_cached_snapshot(checkpoint, required, optional)) != checkpoint:
        return directory
    try:
        return _download_snapshot(checkpoint, required, optional)
    except Exception as error:  # the HTTP client's transport errors do not derive from `OSError`
        raise OSError(str(error) or repr(error)) from error


def _download_snapshot(
    checkpoint: str, required: FileGroups, optional: Sequence[str], local_files_only: bool = False
) -> str:
    name, _, revision = checkpoint.partition("@")
    return snapshot_download(
        name,
        revision=revision or None,
        allow_patterns=[*chain(*required), *optional],
        ignore_patterns="*/*",
        local_files_only=local_files_only,
        max_workers=1,  # reuses one connection; the weights dominate the download time
    )


def _contains_any(directory: str, patterns: Iterable[str]) -> bool:
    return any(any(Path(directory).glob(pattern)) for pattern in patterns)


def _check_no_code_or_pickles(config: Any, directory: Path) -> None:
    for part in iterate_configs(config):
        if part.model_type in _HUB_KERNEL_MODEL_TYPES:
            raise ValueError(f"model_type '{part.model_type}' downloads and runs a kernel from the hub.")
        for key in ("quantization_config", "transformers_weights"):
            if getattr(part, key, None):
                raise ValueError(f"its config sets {key}, which can load a kernel or a pickle.")
    if (index_path := directory / _SHARD_INDEX).is_file():
        for shard in json.loads(read_text(index_path))["weight_map"].values():
            if not shard.endswith(".safetensors"):
                raise ValueError(f"{_SHARD_INDEX} lists {shard}, which is not a safetensors file.")


@contextmanager
def _translate_load_errors(checkpoint: str) -> Iterator[None]:
    try:
        with _suppress_transformers_output():
            yield
    except (ImportError, OSError, ValueError, SafetensorError) as error:
        hint = (
            "Install the package that it requires."
            if isinstance(error, ImportError)
            else "Check the name, the revision and the network, or pass a directory with safetensors "
            "weights. qgkit never runs a checkpoint's own code."
        )
        cause = str(error).strip().partition("\n")[0]
        raise QgkitError(f"The checkpoint '{checkpoint}' could not be loaded: {cause}\n{hint}") from None


@contextmanager
def _suppress_transformers_output() -> Iterator[None]:
    had_progress_bar = transformers_logging.is_progress_bar_enabled()
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_progress_bar:
            transformers_logging.enable_progress_bar()
