"""Pretrained text models for answer selection. Each is loaded on first use, and memoizes its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import batched, groupby
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
lazy import torch
lazy import transformers

lazy from qgkit.api.hub import load_checkpoint
lazy from qgkit.devices import get_default_device, select_dtype

_EMBEDDER_CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_TOKENS = 256
_BATCH_SIZE = 8
_MAX_CACHED_OUTPUTS = 100_000


class TextModel(ABC):
    auto_class_name: ClassVar[str]  # such as "AutoModel", in transformers

    def __init__(self, checkpoint: str) -> None:
        self.checkpoint = checkpoint
        self.output_cache: dict[tuple[str, ...], NDArray[np.float32]] = {}

    def predict(self, inputs: Sequence[tuple[str, ...]]) -> NDArray[np.float32]:
        """Return one output for each text or text pair in `inputs`."""
        if len(self.output_cache) > _MAX_CACHED_OUTPUTS:
            self.output_cache.clear()
        # A set difference with the cache's keys would iterate over the whole cache in every call.
        for batch_inputs in _batch_by_length({texts for texts in inputs if texts not in self.output_cache}):
            network, tokenizer = self._network_and_tokenizer
            columns = map(list, zip(*batch_inputs, strict=True))
            batch = tokenizer(
                *columns, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
            )
            with torch.inference_mode():
                outputs = self._compute_outputs(network, tokenizer, batch.to(network.device))
            self.output_cache.update(zip(batch_inputs, outputs.float().cpu().numpy(), strict=True))
        return np.array([self.output_cache[texts] for texts in inputs], np.float32)

    @abstractmethod
    def _compute_outputs(self, network: Any, tokenizer: Any, batch: Any) -> Any: ...

    @cached_property
    def _network_and_tokenizer(self) -> tuple[Any, Any]:
        device, auto_class = get_default_device(), getattr(transformers, self.auto_class_name)
        network, tokenizer = load_checkpoint(auto_class, self.checkpoint, dtype=select_dtype(device))
        return network.eval().to(device), tokenizer


class TextEmbedder(TextModel):
    auto_class_name = "AutoModel"

    def _compute_outputs(self, network: Any, tokenizer: Any, batch: Any) -> Any:
        states = network(**batch).last_hidden_state.float()
        return torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1))


def _batch_by_length(inputs: Iterable[tuple[str, ...]]) -> Iterator[tuple[tuple[str, ...], ...]]:
    """Batch inputs whose lengths are within a factor of two, to limit padding."""
    ordered = sorted(inputs, key=lambda texts: (len("".join(texts)), texts))
    for _, bucket in groupby(ordered, key=lambda texts: len("".join(texts)).bit_length()):
        yield from batched(bucket, _BATCH_SIZE, strict=False)


@cache
def get_embedder() -> TextEmbedder:
    return TextEmbedder(_EMBEDDER_CHECKPOINT)


def compute_similarities(row_texts: Iterable[str], column_texts: Iterable[str]) -> NDArray[np.float32]:
    """Return the cosine similarities of the texts' embeddings, as (rows, columns)."""
    rows, columns = (
        get_embedder().predict([(text,) for text in texts]) for texts in (row_texts, column_texts)
    )
    return rows @ columns.T if rows.size and columns.size else np.zeros((len(rows), len(columns)), np.float32)
