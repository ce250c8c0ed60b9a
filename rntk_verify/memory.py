"""Refuse work that cannot fit, and allocate large results quickly."""

import math

import numpy as np
import psutil
import torch
from torch import Tensor

ALWAYS_FITS = 2**27  # Asking the system costs more than a small computation.
HUGE_PAGES_FROM = 2**22


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    available = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            available = min(available, max(0, cap - process.memory_info().vms))
    return available


def require_memory(size: float, device: torch.device, what: str) -> None:
    """Raise `MemoryError`, before anything is taken, if `size` bytes are not free on `device`."""
    if size > ALWAYS_FITS and size > (available := available_bytes(device)):
        raise MemoryError(f"{what} needs {size / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB are free on {device}")


def allocate(shape: tuple[int, ...], like: Tensor, what: str = "a working array") -> Tensor:
    """An uninitialised tensor with the dtype and device of `like`."""
    size = math.prod(shape) * like.element_size()
    require_memory(size, like.device, what)
    if size < HUGE_PAGES_FROM or like.device.type != "cpu":
        return like.new_empty(shape)
    # NumPy asks for huge pages and torch does not: filling torch's memory takes several times longer.
    buffer = np.empty(size + 64, dtype=np.uint8)
    offset = -buffer.ctypes.data % 64
    return torch.frombuffer(buffer.data, dtype=like.dtype, count=math.prod(shape), offset=offset).view(shape).detach()
