"""Two of T5's layers, with backward passes that make fewer passes over memory than autograd's."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional


def apply_rms_norm(hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    if hidden.is_cpu:  # where torch has no fused kernel
        return _RmsNorm.apply(hidden, weight, epsilon)
    return functional.rms_norm(hidden, weight.shape, weight, epsilon)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(hidden, dim=1, keepdim=True)
        scale = length.square_().div_(len(weight)).add_(epsilon).rsqrt_()
        ctx.save_for_backward(hidden, weight, scale)
        return (hidden * scale).mul_(weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """Layer norm's fused gradient at a mean of zero, plus the part that it takes off for centring."""
        hidden, weight, scale = ctx.saved_tensors
        hidden_gradient, weight_gradient, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, hidden, weight.shape, torch.zeros_like(scale), scale, weight, None, (True, True, False)
        )
        return hidden_gradient.add_((gradient @ weight)[:, None] * scale / len(weight)), weight_gradient, None


class TiedEmbedding(torch.autograd.Function):
    """The rows for `ids`, and the whole matrix as an output layer in `dtype`. They share one gradient."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, ids: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(ids)
        return weight.index_select(0, ids), weight.detach().to(dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, row_gradient: Tensor, matrix_gradient: Tensor) -> tuple[Tensor, None, None]:
        gradient, (ids,) = matrix_gradient.to(row_gradient.dtype), ctx.saved_tensors
        if gradient.is_cpu:
            return gradient.index_add_(0, ids, row_gradient), None, None
        # On a GPU, `index_add_` sums in a nondeterministic order.
        return gradient.index_put_((ids,), row_gradient, accumulate=True), None, None
