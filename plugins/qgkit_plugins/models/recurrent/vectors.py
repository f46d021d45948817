"""Pretrained word vectors from a file in GloVe's format."""

import logging
from collections.abc import Container
from pathlib import Path

import torch
from torch import Tensor

from qgkit.api import QgkitError, read_lines

logger = logging.getLogger("qgkit.plugins")


def read_vectors(path: Path, embedding_size: int, vocabulary: Container[str]) -> dict[str, Tensor]:
    """Return the vectors of the lowercase words in `vocabulary`. Lowercase entries take precedence."""
    vectors: dict[str, Tensor] = {}
    for line_number, line in enumerate(read_lines(path), 1):
        word, *fields = line.split(maxsplit=1) or [""]
        key = word.lower()
        if key not in vocabulary or (key in vectors and word != key):
            continue
        try:
            values = [float(value) for value in "".join(fields).split()]
        except ValueError:
            continue  # GloVe has a few entries with spaces in them, such as "at name@domain.com"
        if line_number == 1 and len(values) == 1 and word.isdigit():
            continue  # the word2vec and fastText header: vector count and dimension
        if len(values) != embedding_size:
            raise QgkitError(
                f"{path}, line {line_number}: this vector has {len(values)} numbers, but "
                f"model.embedding_size is {embedding_size}. Set it to the vectors' dimension."
            )
        vectors[key] = torch.tensor(values)
    if not vectors:
        raise QgkitError(f"{path}: no line has a word of the training vocabulary followed by a vector.")
    logger.info("Read vectors for %d words from %s.", len(vectors), path.name)
    return vectors
