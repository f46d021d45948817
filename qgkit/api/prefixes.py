"""The distinct prefixes of each passage's questions. Tokens that complete the same one share their logits."""

from collections.abc import Sequence
from typing import Self

import attrs
import torch
from torch import Tensor

from qgkit.api.ragged import Ragged
from qgkit.devices import copy_to_device


@attrs.frozen
class Prefixes:
    """U prefixes, in passage order, each after its parent. About a sixth of PolicyQA's tokens repeat one."""

    of_token: Tensor  # (N,): the prefix that each input token completes
    token: Tensor  # (U,): the first of the N to complete each prefix
    layout: Ragged  # prefixes in passages
    parents: Sequence[int]  # each prefix without its last token, or -1

    @classmethod
    def collate(cls, inputs: Sequence[Sequence[Sequence[int]]], device: torch.device) -> Self:
        """`inputs` holds, for each passage, the ids that each question feeds the decoder."""
        of_token: list[int] = []
        first_tokens: list[int] = []
        parents: list[int] = []
        sizes = []
        for questions in inputs:
            children: dict[tuple[int, int], int] = {}
            for ids in questions:
                prefix = -1
                for token in ids:
                    parent, prefix = prefix, children.setdefault((prefix, token), len(parents))
                    if prefix == len(parents):
                        parents.append(parent)
                        first_tokens.append(len(of_token))
                    of_token.append(prefix)
            sizes.append(len(children))
        layout = Ragged(sizes, device)
        return cls(copy_to_device(of_token, device), copy_to_device(first_tokens, device), layout, parents)
