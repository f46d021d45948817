"""Token selection from a large vocabulary.

`topk` and `multinomial` are slow over tens of thousands of columns. Both selections here have two levels:
among blocks of tokens, with one vectorized pass, and then within the selected blocks.
"""

import torch
from torch import Tensor

BLOCK_SIZE = 128
_BISECTION_STEPS = 14  # resolves a probability to about 0.1%


def compute_blocked_log_softmax(logits: Tensor) -> Tensor:
    """Return fp32 log-probabilities, padded with -inf to a multiple of `BLOCK_SIZE` columns."""
    if padding := -logits.shape[1] % BLOCK_SIZE:
        logits = torch.nn.functional.pad(logits, (0, padding), value=-torch.inf)
    return logits.log_softmax(-1, dtype=torch.float32)


def select_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return each row's `k` highest scores and their tokens, in descending order."""
    blocks = scores.unflatten(1, (-1, BLOCK_SIZE))
    if k >= blocks.shape[1]:
        return scores.topk(min(k, scores.shape[1]))
    top_blocks = blocks.amax(-1).topk(k).indices
    rows = torch.arange(len(scores), device=scores.device)[:, None]
    values, indices = blocks[rows, top_blocks].flatten(1).topk(k)
    return values, top_blocks.gather(1, indices // BLOCK_SIZE) * BLOCK_SIZE + indices % BLOCK_SIZE


def truncate_to_nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """Keep each row's most probable tokens up to a mass of `top_p`, and renormalize.

    The smallest probability to keep is found by bisection, which is several times as fast as sorting.
    """
    # The tokens below this bound have a mass of less than 1 - top_p.
    low = torch.full_like(probabilities[:, :1], (1 - top_p) / probabilities.shape[1])
    high = probabilities.amax(1, keepdim=True)
    for _ in range(_BISECTION_STEPS):
        middle = (low * high).sqrt()
        is_enough = (probabilities * (probabilities >= middle)).sum(1, keepdim=True) >= top_p
        low, high = middle.where(is_enough, low), high.where(is_enough, middle)
    nucleus = probabilities * (probabilities >= low)
    return nucleus.div_(nucleus.sum(1, keepdim=True))


def sample_tokens(probabilities: Tensor, rows: Tensor, uniform: Tensor) -> Tensor:
    """Sample a token for each of `rows` of `probabilities`, from `uniform` (len(rows), 2)."""
    blocks = probabilities.unflatten(1, (-1, BLOCK_SIZE))
    block = _invert_cdf(blocks.sum(-1).cumsum(-1).index_select(0, rows), uniform[:, 0])
    probabilities = blocks.flatten(0, 1).index_select(0, rows * blocks.shape[1] + block)
    return block * BLOCK_SIZE + _invert_cdf(probabilities.cumsum(-1), uniform[:, 1])


def _invert_cdf(cumulative: Tensor, uniform: Tensor) -> Tensor:
    # The target lies in (0, total], so an entry with no mass is never the first to reach it.
    target = (1 - uniform[:, None]) * cumulative[:, -1:]
    # A fully masked row is NaN, for which the index is arbitrary.
    return torch.searchsorted(cumulative, target)[:, 0].clamp_max_(cumulative.shape[1] - 1)
