"""Device and precision selection."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

log = logging.getLogger(__name__)

# cuDNN's kernel is left out: it builds a plan for every new shape, and nearly every batch has one.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def get_default_device() -> torch.device:
    is_cpu_forced = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes")
    if torch.cuda.is_available() and not is_cpu_forced:
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def select_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Return bf16 where the hardware computes it natively, else fp32. Never fp16, in which T5 overflows."""
    if precision != "auto":
        return {"bf16": torch.bfloat16, "fp32": torch.float32}[precision]
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def create_autocast_context(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Compute in `dtype`, with the attention kernels that suit variable shapes."""
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16),
        sdpa_kernel(ATTENTION_BACKENDS) if device.type == "cuda" else nullcontext(),
    ):
        yield


def copy_to_device(array: Any, device: torch.device) -> torch.Tensor:
    """Copy a NumPy array asynchronously. A blocking copy would wait for every kernel queued on `device`."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def get_available_memory(device: torch.device) -> int:
    """Return the bytes that can still be allocated on the CUDA `device`, including torch's cached blocks."""
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


def select_search_precision(model: Any, device: torch.device, precision: str) -> str:
    """Resolve "auto" to "int8" where that is faster and as good, and "int8" to "auto" where it cannot run."""
    has_kernel = (
        device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()
    )
    if precision == "int8" and not (has_kernel and model.supports_int8):
        cause = (
            "this model does not support it" if has_kernel else "it needs an x86 CPU with AVX2, and no GPU"
        )
        log.warning('decode.precision = "int8" is ignored: %s.', cause)
        return "auto"
    # With AMX, bf16 products are too fast for int8 to repay the quantization of its inputs.
    if precision == "auto" and has_kernel and model.prefers_int8 and not torch.cpu._is_amx_tile_supported():
        return "int8"
    return precision


def prepare_for_search(model: Any, precision: str = "auto") -> torch.dtype:
    """Move a trained model to the default device, and cast its matrices once rather than at every use."""
    device = get_default_device()
    use_int8 = (precision := select_search_precision(model, device, precision)) == "int8"
    dtype = torch.float32 if use_int8 else select_dtype(device, precision)
    model.eval().requires_grad_(False).optimize_for_inference(use_int8)
    for module in model.to(device).modules():
        if isinstance(module, torch.nn.Linear):
            # A new parameter, so that an embedding that is tied to it keeps full precision.
            module.weight = torch.nn.Parameter(module.weight.to(dtype), requires_grad=False)
    return dtype
