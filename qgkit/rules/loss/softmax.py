"""The only floating-point work on (N, V): one softmax, reduced to the cross-entropy and each mask's mass.

It uses no matrix product, so TF32 cannot affect it. On a CPU it runs in chunks that stay in the cache.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_CHUNK_SIZE = 1 << 18  # logits, on a CPU
# Below this mass the loss saturates, but its gradient still lowers the forbidden logits.
_MIN_MASS = 1e-30


def reduce_softmax(logits: Tensor, targets: Tensor, masks: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy (N,) of `targets`, and the log of the mass (M, N) inside each mask (N, V)."""
    with torch.autocast(logits.device.type, enabled=False):
        return _SoftmaxReduction.apply(logits, targets, *masks)


def _list_chunks(logits: Tensor) -> list[slice]:
    size = max(_CHUNK_SIZE // logits.shape[1] if logits.is_cpu else len(logits), 1)
    return [slice(start, start + size) for start in range(0, len(logits), size)]


class _SoftmaxReduction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, *masks: Tensor) -> tuple[Tensor, Tensor]:
        dtype = torch.promote_types(logits.dtype, torch.float32)
        probabilities = logits.new_empty(logits.shape, dtype=dtype)
        nll, totals = probabilities.new_empty(2, len(logits))
        masses = probabilities.new_empty(len(masks), len(logits))
        for rows in _list_chunks(logits):
            chunk = logits[rows].to(dtype)
            p = torch.softmax(chunk, 1, out=probabilities[rows])
            # Relative to the most probable token, since the target's probability may have underflowed.
            nll[rows] = chunk.amax(1) - chunk.gather(1, targets[rows, None])[:, 0] - p.amax(1).log()
            if masks:
                # The same summation as the masses', so that a mask that forbids nothing has a mass of 1.
                totals[rows] = p.sum(1)
            for index, mask in enumerate(masks):
                masses[index, rows] = mask[rows].view(torch.uint8).to(dtype).mul_(p).sum(1)
        masses = (masses / totals).clamp(_MIN_MASS, 1)
        ctx.dtype = logits.dtype
        ctx.save_for_backward(targets, probabilities, masses, *masks)
        return nll.clone(), masses.log()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_nll: Tensor, d_log_masses: Tensor) -> tuple[Tensor | None, ...]:
        """∇nll = p - onehot(target), and ∇log Z = p (mask / Z - 1)."""
        targets, probabilities, masses, *masks = ctx.saved_tensors
        shift, scales = (d_nll - d_log_masses.sum(0))[:, None], (d_log_masses / masses)[..., None]
        result = torch.empty_like(probabilities, dtype=ctx.dtype)
        for rows in _list_chunks(probabilities):
            p, factor, target = probabilities[rows], shift[rows], targets[rows, None]
            for scale, mask in zip(scales, masks, strict=True):
                factor = mask[rows].view(torch.uint8).to(p.dtype).mul_(scale[rows]).add_(factor)
            torch.mul(p, factor, out=result[rows])
            # Subtracted before rounding to `ctx.dtype`, since the two terms nearly cancel.
            difference = p.gather(1, target) * factor.expand_as(p).gather(1, target) - d_nll[rows, None]
            result[rows].scatter_(1, target, difference.to(ctx.dtype))
        return result, None, *[None] * len(masks)
