"""Products with a sparse matrix on a CPU, through `embedding_bag`'s kernels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Above this share of nonzero entries, dense products are faster.
_MAX_DENSITY = 0.12


class SparsePattern(NamedTuple):
    """The positions of a matrix's nonzero entries, in row order."""

    rows: Tensor
    columns: Tensor
    offsets: Tensor  # the index of each row's first entry

    @classmethod
    def from_entries(cls, rows: Tensor, columns: Tensor, row_count: int) -> SparsePattern:
        return cls(rows, columns, torch.searchsorted(rows, torch.arange(row_count, device="cpu")))

    @classmethod
    def find_entries_above(cls, matrix: Tensor, threshold: Tensor | float) -> SparsePattern | None:
        """Return the entries that exceed `threshold` or are NaN, or None if they are not sparse."""
        # NumPy finds them in less than half of torch's time.
        mask = np.less_equal(
            matrix.numpy(), threshold.numpy() if isinstance(threshold, Tensor) else threshold
        )
        indices = np.flatnonzero(np.logical_not(mask, out=mask))
        if len(indices) > _MAX_DENSITY * mask.size:
            return None
        rows = indices // mask.shape[1]
        columns = indices - rows * mask.shape[1]
        return cls.from_entries(torch.from_numpy(rows), torch.from_numpy(columns), len(mask))

    def get_flat_indices(self, column_count: int) -> Tensor:
        return self.columns.add(self.rows, alpha=column_count)

    def transpose_entries(self, column_count: int) -> tuple[SparsePattern, Tensor]:
        """Return the transpose's pattern, and the index that each of its entries has in this one."""
        # A stable sort of 16-bit keys is a radix sort.
        keys = self.columns.numpy().astype(np.min_scalar_type(column_count))
        order = torch.from_numpy(np.argsort(keys, kind="stable"))
        return self.from_entries(self.columns[order], self.rows[order], column_count), order

    def multiply_dense(self, values: Tensor, dense: Tensor) -> Tensor:
        """Return `matrix @ dense`, where `values` are the matrix's entries."""
        return functional.embedding_bag(
            self.columns, dense.contiguous(), self.offsets, mode="sum", per_sample_weights=values
        )

    def sample_product(self, left: Tensor, right: Tensor) -> Tensor:
        """Return these entries of `left @ right.T`."""
        return torch.ops.aten._embedding_bag_per_sample_weights_backward(
            left.contiguous(), right.contiguous(), self.columns, self.offsets, self.rows, 0
        )
