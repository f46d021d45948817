"""A few padded shapes that hold all the batches of a run, so that each needs only one CUDA graph."""

from qgkit.api.batch import BatchShape

# Below these widths, padding costs less than another graph.
_MIN_SOURCE_WIDTH = 128
_MIN_QUESTION_WIDTH = 32


class ShapeBuckets:
    """Batches are grouped by their two widths. A bucket's other sizes are the largest reserved in it."""

    def __init__(self) -> None:
        self._shapes: dict[tuple[int, int], BatchShape] = {}

    def reserve_shape(self, shape: BatchShape) -> BatchShape:
        """Return the padded shape for `shape`, enlarging its bucket if necessary."""
        key = (
            max(shape.source_width - 1, _MIN_SOURCE_WIDTH - 1).bit_length(),
            max(shape.question_width - 1, _MIN_QUESTION_WIDTH - 1).bit_length(),
        )
        self._shapes[key] = BatchShape(
            *map(max, map(_round_up, shape), self._shapes.get(key, shape), strict=True)
        )
        return self._shapes[key]


def _round_up(size: int) -> int:
    """Return the next multiple of 8 with at most three significant bits, so that a bucket seldom grows."""
    step = max(1 << max(size.bit_length() - 3, 0), 8)
    return -(-size // step) * step
