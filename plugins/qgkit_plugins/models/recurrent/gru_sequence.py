"""A GRU over whole sequences, with a backward pass that suits a CPU.

Autograd differentiates each time step separately, weight gradients included. Only the gradient of the state
has to be sequential, so here all else is computed once for the whole sequence.
"""

from math import gcd
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def run_gru(gru: nn.GRU, inputs: Tensor) -> Tensor:
    """Return the states (P, S, H) of a one-layer, batch-first GRU that starts from zero."""
    # Under autocast, cuDNN would compute in fp16, with no loss scaling.
    with torch.autocast(inputs.device.type, enabled=False):
        if not inputs.is_cpu:
            return gru(inputs.float())[0]
        input_weight, state_weight, input_bias, state_bias = gru.all_weights[0]
        input_gates = linear(inputs.float().transpose(0, 1), input_weight, input_bias)
        return _GruRecurrence.apply(input_gates, state_weight, state_bias).transpose(0, 1).contiguous()


def _split_column_blocks(matrix: Tensor) -> Tensor:
    """Return one block of columns for each thread, so that it stays in that core's cache between steps."""
    return torch.stack(matrix.chunk(gcd(matrix.shape[1], torch.get_num_threads()), 1))


def _view_as_block_operands(totals: Tensor, factors: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
    """View two (S, P, ...) tensors as (S, blocks, P, ...), for `total += factor @ blocks` at each step."""
    count = len(blocks)
    return totals.unflatten(2, (count, -1)).transpose(1, 2), factors[:, None].expand(-1, count, -1, -1)


class _GruRecurrence(torch.autograd.Function):
    """r, z = σ(x + W h);  n = tanh(xₙ + r ⊙ Wₙ h);  h' = n + z ⊙ (h − n). Tensors are (S, P, ...)."""

    @staticmethod
    def forward(ctx: Any, input_gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        size, transposed = weight.shape[1], _split_column_blocks(weight.T)
        # Filled in step by step: `gates` becomes r, z and Wₙ h, and `candidate` becomes n.
        gates, candidate = input_gates + bias, input_gates[..., 2 * size :].clone()
        gates[..., 2 * size :] = bias[2 * size :]
        states = candidate.new_zeros(len(candidate) + 1, *candidate.shape[1:])
        product = _view_as_block_operands(gates, states[:-1], transposed)
        parts = (*product, gates[..., : 2 * size], *gates.chunk(3, -1), candidate, states[:-1], states[1:])
        for sums, factor, reset_and_update, reset, update, state_gate, n, previous, following in zip(
            *parts, strict=True
        ):
            sums += torch.bmm(factor, transposed)
            reset_and_update.sigmoid_()
            torch.lerp(n.addcmul_(reset, state_gate).tanh_(), previous, update, out=following)
        ctx.save_for_backward(gates, candidate, states, weight)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gates, candidate, states, weight = ctx.saved_tensors
        reset, update, state_gate = gates.chunk(3, -1)
        # The derivative of h' by each gate's pre-activation. The loop multiplies these by the gradient of h'.
        d_candidate = (1 - update) * (1 - candidate * candidate)
        d_update = (states[:-1] - candidate) * update * (1 - update)
        d_gates = torch.stack(
            [d_candidate * state_gate * reset * (1 - reset), d_update, d_candidate * reset], dim=2
        )
        state_gradient = torch.cat([torch.zeros_like(output_gradient[:1]), output_gradient])
        blocks = _split_column_blocks(weight)
        product = _view_as_block_operands(state_gradient[:-1], d_gates.flatten(2), blocks)
        parts = (
            *product,
            d_gates,
            update,
            state_gradient[:-1],
            state_gradient[1:],
            state_gradient[1:, :, None],
        )
        for total, factor, sums, update_gate, previous, following, broadcast in reversed(
            list(zip(*parts, strict=True))
        ):
            sums.mul_(broadcast)
            previous.addcmul_(following, update_gate)
            total += torch.bmm(factor, blocks)
        gate_gradient = d_gates.flatten(2).flatten(0, 1)
        input_gradient = torch.cat(
            [d_gates[:, :, 0], d_gates[:, :, 1], d_candidate * state_gradient[1:]], dim=-1
        )
        return input_gradient, gate_gradient.T @ states[:-1].flatten(0, 1), gate_gradient.sum(0)
