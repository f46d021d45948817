"""Groups of unequal size, stored contiguously."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
import torch
from torch import Tensor

from qgkit.devices import copy_to_device


class RaggedCapacity(NamedTuple):
    """Fixed sizes for a `Ragged`, so that different batches have the same tensor shapes."""

    group_count: int
    width: int
    item_count: int


@attrs.define(init=False, eq=False)
class Ragged:
    """Moves N items in G groups between the flat layout (N, ...) and the padded one (G, width, ...).

    It describes tokens in questions, questions in passages, or beams in passages. The sizes stay on the
    host, so that no use of it waits for the device.

    With a `capacity`, the flat layout ends in padding items. Each occupies an unused slot, where `mask` is
    false. `sizes` is then empty, because a CUDA graph would keep the values of the batch that it captured.
    """

    sizes: list[int]
    width: int
    mask: Tensor  # (G, width): true where there is an item
    group: Tensor  # (N,): each item's group
    position: Tensor  # (N,): each item's index in its group
    slots: Tensor  # (N,): each item's index among G × width
    _is_dense: bool

    def __init__(
        self, sizes: Sequence[int], device: torch.device, capacity: RaggedCapacity | None = None
    ) -> None:
        group_count, self.width, item_count = capacity or (len(sizes), max(sizes), sum(sizes))
        mask = np.zeros((group_count, self.width), bool)
        mask[: len(sizes)] = np.arange(self.width) < np.array(sizes)[:, None]
        slots = np.concatenate([np.flatnonzero(mask), np.flatnonzero(~mask)])[:item_count]
        self.group, self.position, self.slots = copy_to_device([*divmod(slots, self.width), slots], device)
        self.mask = copy_to_device(mask, device)
        self.sizes = [] if capacity else list(sizes)
        self._is_dense = not capacity and item_count == mask.size

    @classmethod
    def from_size(cls, group_count: int, size: int, device: torch.device) -> Ragged:
        """Build a layout of equal groups with no copy from the host, which a CUDA graph could not capture."""
        layout, slots = object.__new__(cls), torch.arange(group_count * size, device=device)
        mask = torch.ones(group_count, size, dtype=torch.bool, device=device)
        layout.__attrs_init__([size] * group_count, size, mask, slots // size, slots % size, slots, True)
        return layout

    @classmethod
    def of_groups(cls, group: Tensor, group_count: int) -> Ragged:
        """Build the layout from each item's group, in ascending order. Some groups may be empty."""
        return cls(group.bincount(minlength=group_count).tolist(), group.device)

    def pad(self, flat: Tensor, value: float = 0) -> Tensor:
        if not self._is_dense:
            flat = flat.new_full((self.mask.numel(), *flat.shape[1:]), value).index_copy_(0, self.slots, flat)
        return flat.unflatten(0, self.mask.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self._is_dense else flat.index_select(0, self.slots)
