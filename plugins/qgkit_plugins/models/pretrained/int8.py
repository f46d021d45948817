"""Linear layers in int8 on an x86 CPU, through the oneDNN kernel that torch ships.

Weights have a scale for each output, and activations one for each token, so no calibration data is needed.
Both are first multiplied by a Hadamard matrix, in blocks. That leaves their product unchanged, and spreads a
transformer's outlier features over a block.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from qgkit_plugins.models.pretrained.sparse_matrix import SparsePattern

_BLOCK_SIZE = 32
_ZERO_POINT = 128  # the fast kernels multiply unsigned activations by signed weights
_EXACT_LOGIT_MARGIN = 6.0  # covers the tokens with at least 1/400 of the best token's probability


class Int8Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, quantizer: _InputQuantizer) -> None:
        """`weight` is (outputs, inputs)."""
        super().__init__()
        weight = _rotate_blocks(weight.float())
        self._scales = _compute_row_scales(weight, _measure_weight_limit())[:, 0]
        integers = weight.div_(self._scales[:, None]).round_()
        # The kernel is faster with the zero point folded into its bias.
        self._offsets = -_ZERO_POINT * integers.sum(1) * self._scales
        self._weight = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        self._bias, self._quantizer = bias, quantizer

    def forward(self, inputs: Tensor) -> Tensor:
        integers, row_scales = self._quantizer.quantize_input(inputs)
        outputs = _multiply_integers(integers, self._weight, self._scales, self._offsets).mul_(row_scales)
        return (outputs if self._bias is None else outputs.add_(self._bias)).view(*inputs.shape[:-1], -1)


class Int8OutputLayer(Int8Linear):
    """Recomputes the highest logits in fp32. Their rounding errors are a constant bias among close tokens."""

    def __init__(self, weight: Tensor, bias: Tensor | None, quantizer: _InputQuantizer) -> None:
        super().__init__(weight, bias, quantizer)
        self._exact_weight = weight

    def forward(self, inputs: Tensor) -> Tensor:
        logits = (outputs := super().forward(inputs)).flatten(0, -2)
        pattern = SparsePattern.find_entries_above(logits, logits.amax(1, True) - _EXACT_LOGIT_MARGIN)
        if pattern is None:
            return nn.functional.linear(inputs, self._exact_weight, self._bias)
        exact = pattern.sample_product(inputs.flatten(0, -2), self._exact_weight)
        logits[pattern.rows, pattern.columns] = (
            exact if self._bias is None else exact + self._bias[pattern.columns]
        )
        return outputs


class _InputQuantizer:
    """Remembers its last input, since a query, a key and a value projection read the same one in turn."""

    def __init__(self) -> None:
        self._last: tuple[Tensor | None, tuple[Tensor, ...]] = (None, ())

    def quantize_input(self, inputs: Tensor) -> tuple[Tensor, ...]:
        last_inputs, result = self._last
        if inputs is not last_inputs:
            rotated = _rotate_blocks(inputs.flatten(0, -2))
            scales = _compute_row_scales(rotated, _ZERO_POINT - 1)
            # Casting truncates, hence the 0.5. torch vectorizes these two casts, but not the direct one.
            integers = rotated.mul_(scales.reciprocal()).add_(_ZERO_POINT + 0.5).short().to(torch.uint8)
            self._last = inputs, (result := (integers, scales))
        return result


def quantize_linear_layers(network: Any, excluded_suffixes: tuple[str, ...] = ()) -> None:
    """Replace each linear layer whose name has none of `excluded_suffixes` by an `Int8Linear`."""
    quantizer, output_layer = _InputQuantizer(), network.get_output_embeddings()
    for name in [name for name, _ in network.named_modules() if not name.endswith(excluded_suffixes)]:
        if isinstance(module := network.get_submodule(name), nn.Linear | Conv1D):
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            bias = None if module.bias is None else module.bias.detach()
            layer_class = Int8OutputLayer if module is output_layer else Int8Linear
            network.set_submodule(name, layer_class(weight.detach(), bias, quantizer))


def _rotate_blocks(matrix: Tensor) -> Tensor:
    size = math.gcd(matrix.shape[1], _BLOCK_SIZE)
    return (matrix.reshape(-1, size) @ _build_hadamard_matrix(size)).view(matrix.shape)


@cache
def _build_hadamard_matrix(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1, device="cpu")
    butterfly = torch.tensor([[1.0, 1.0], [1.0, -1.0]], device="cpu") / math.sqrt(2)
    return torch.kron(butterfly, _build_hadamard_matrix(size // 2))


def _compute_row_scales(matrix: Tensor, limit: int) -> Tensor:
    return torch.maximum(matrix.amax(1, True), matrix.amin(1, True).neg_()).clamp_min_(1e-20).div_(limit)


def _multiply_integers(inputs: Tensor, weight: Tensor, scales: Tensor, offsets: Tensor | None) -> Tensor:
    zero_points = _create_zero_points(len(scales))
    return torch.ops.onednn.qlinear_pointwise.default(
        inputs, 1.0, 0, weight, scales, zero_points, offsets, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def _create_zero_points(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.long, device="cpu")


@cache
def _measure_weight_limit() -> int:
    """Without VNNI, the kernel adds pairs of products in 16 bits, which saturate unless weights have 7."""
    inputs = torch.full((64, 64), 255, dtype=torch.uint8, device="cpu")
    weight = torch.ops.onednn.qlinear_prepack(torch.full_like(inputs, 127, dtype=torch.int8), None)
    products = _multiply_integers(inputs, weight, torch.ones(64, device="cpu"), None)
    return 127 if products.eq(64 * 255 * 127).all() else 64
