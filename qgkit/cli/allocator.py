"""Tunes memory management for the commands that run models. A library must not do this to its host."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from unmapping large blocks, which the kernel would zero again for the next tensor."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def configure_training_memory() -> None:
    """Limit oneDNN's kernel cache. Must be called before the first matrix product.

    Training rarely repeats a shape, and 1,024 cached kernels fragment the heap, which costs T5-small a
    gigabyte.
    """
    keep_freed_memory()
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")
