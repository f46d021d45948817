"""A ReLU feed-forward layer that skips the inactive units, which are about 96% of T5-small's.

Of the six matrix products in its forward and backward passes, only the first is dense. The result is exact.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from qgkit_plugins.models.pretrained.sparse_matrix import SparsePattern

# Finding the active units takes one thread, and dense products use all.
_MAX_THREADS = 8
# Fewer rows do not repay transposing the output weight.
_MIN_ROWS_TO_TRANSPOSE = 64


def apply_sparse_feed_forward(
    inputs: Tensor,
    activations: Tensor,
    input_layer: Any,
    output_layer: Any,
    apply_dropout: Callable[[Tensor], Tensor],
) -> Tensor | None:
    """Return `output_layer(dropout(relu(activations)))`, or None where dense products are needed or faster.

    `activations` is `input_layer(inputs)`.
    """
    has_gradient, activations = torch.is_grad_enabled(), activations.detach()
    # A layer with an adapter has another type, and must be called.
    layers = (input_layer, output_layer) if has_gradient else (output_layer,)
    is_supported = (
        activations.is_cpu
        and activations.dtype != torch.bfloat16
        and torch.get_num_threads() <= _MAX_THREADS
        and all(type(layer) is nn.Linear for layer in layers)
        and (len(inputs) >= _MIN_ROWS_TO_TRANSPOSE or output_layer.weight.T.is_contiguous())
    )
    if not is_supported or (pattern := SparsePattern.find_entries_above(activations, 0)) is None:
        return None
    values = activations.flatten().index_select(0, pattern.get_flat_indices(activations.shape[1]))
    if not has_gradient:
        return pattern.multiply_dense(apply_dropout(values), output_layer.weight.T)
    scales = apply_dropout(torch.ones_like(values))
    return _SparseFeedForward.apply(
        inputs, input_layer.weight, output_layer.weight, values * scales, scales, *pattern
    )


class _SparseFeedForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        inputs, input_weight, output_weight, values, scales, *pattern = tensors
        output_rows = output_weight.T.contiguous()
        ctx.save_for_backward(inputs, input_weight, output_rows, values, scales, *pattern)
        return SparsePattern(*pattern).multiply_dense(values, output_rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, input_weight, output_rows, values, scales, *entries = ctx.saved_tensors
        pattern = SparsePattern(*entries)
        value_gradient = scales * pattern.sample_product(gradient, output_rows)
        transposed, order = pattern.transpose_entries(len(input_weight))
        return (
            pattern.multiply_dense(value_gradient, input_weight),
            transposed.multiply_dense(value_gradient[order], inputs),
            transposed.multiply_dense(values[order], gradient).T,
            *(None,) * 5,
        )
