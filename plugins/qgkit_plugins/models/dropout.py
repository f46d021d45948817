"""Dropout that is cheap on a CPU, where torch's `bernoulli_` takes a quarter of a T5 step.

A mask is a slice of one long random sequence, at a random offset, so it costs one random number.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVEL_COUNT = 2**16
_OFFSET_COUNT = 2**22


def apply_dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    if not training or rate == 0:
        return values
    if values.device.type != "cpu":
        return functional.dropout(values, rate)
    # Drawn by torch, so that `manual_seed` and gradient checkpointing replay the same mask.
    start, size = int(torch.randint(_OFFSET_COUNT, (), device="cpu")), values.numel()
    masks = _build_mask_sequence(
        _OFFSET_COUNT + max(_OFFSET_COUNT, 1 << size.bit_length()), rate, values.dtype
    )
    return values * masks[start : start + size].view(values.shape)


@lru_cache(maxsize=8)
def _build_mask_sequence(length: int, rate: float, dtype: torch.dtype) -> Tensor:
    # bf16 rounds the scale, so the rate follows the rounded scale and the mean stays exact.
    scale = torch.tensor(1 / (1 - rate), dtype=dtype).item()
    draws = np.random.default_rng(0).integers(_LEVEL_COUNT, size=length, dtype=np.uint16)
    return torch.from_numpy(draws >= round(_LEVEL_COUNT * (1 - 1 / scale))).to(dtype).mul_(scale)


class _SliceDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return apply_dropout(input, self.p, self.training)


def replace_dropout(network: nn.Module) -> None:
    for name, module in list(network.named_modules()):
        if type(module) is nn.Dropout:
            network.set_submodule(name, _SliceDropout(module.p).train(module.training))
