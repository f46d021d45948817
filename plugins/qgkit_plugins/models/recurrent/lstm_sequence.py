"""A bidirectional LSTM over sequences of different lengths, without packing.

Packing has data-dependent shapes, and on a CPU its backward pass takes time quadratic in the length. So
padding is marked by one more input, whose fixed weights close the input gate and open the forget gate: the
cell state passes through it unchanged.
"""

import warnings

import torch
from torch import Tensor, nn

from qgkit.api.ragged import Ragged
from qgkit_plugins.models.dropout import apply_dropout

_GATE_WEIGHT = 50.0

# cuDNN copies the weights into one buffer. They are assembled anew for each call anyway.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous", module=__name__)


def run_bilstm(lstm: nn.LSTM, inputs: Tensor, layout: Ragged) -> tuple[Tensor, Tensor, Tensor]:
    """Return the states (P, S, 2H), which are undefined at padding; and h and c, each (2L, P, H)."""
    size, states = lstm.hidden_size, inputs.float()
    is_padding = (~layout.mask)[..., None].float()
    passages, last_positions = torch.arange(len(states), device=states.device), layout.mask.sum(1) - 1
    padding_weights = states.new_zeros(4 * size, 1)  # for the input, forget, cell and output gates
    padding_weights[:size].fill_(-_GATE_WEIGHT)
    padding_weights[size : 2 * size].fill_(_GATE_WEIGHT)
    zeros = states.new_zeros(2, len(states), size)
    hidden, cells = [], []
    for layer in range(lstm.num_layers):
        weights = []
        for input_weight, *other_weights in lstm.all_weights[2 * layer : 2 * layer + 2]:
            weights += [torch.cat([input_weight, padding_weights], dim=1), *other_weights]
        marked = torch.cat(
            [apply_dropout(states, lstm.dropout, lstm.training and layer > 0), is_padding], dim=-1
        )
        # Under autocast, cuDNN would compute in fp16, with no loss scaling.
        with torch.autocast(states.device.type, enabled=False):
            states, _, c = torch.lstm(
                marked, (zeros, zeros), weights, True, 1, 0.0, lstm.training, True, True
            )
        hidden += [states[passages, last_positions, :size], states[:, 0, size:]]
        cells.append(c)
    return states, torch.stack(hidden), torch.cat(cells)
