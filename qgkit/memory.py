"""Recognition of out-of-memory errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from qgkit.errors import QgkitError

# torch raises RuntimeError for each: the CPU allocator on POSIX and on Windows, CUDA, cuBLAS and cuDNN.
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|not enough memory|out of memory|_ALLOC(ATION)?_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Report an out-of-memory error that splitting the batch could not avoid."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise QgkitError(
            "Out of memory. Saved checkpoints are intact, and the same command resumes. In training, set "
            "train.gradient_checkpointing = true or lower model.max_source_tokens. In decoding, lower "
            "decode.samples or decode.beams. Otherwise, choose a smaller model."
        ) from None
