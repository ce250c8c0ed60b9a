"""Keep matrix products accurate, and leave the user's torch settings as they were."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def working_dtype(values: Tensor) -> torch.dtype:
    """The cheapest dtype whose matrix products are at least as exact as `values`, and as float32.

    Where float32 products have been switched to TF32 or bfloat16, or autocast is on, that is
    float64.
    """
    backend = torch.backends.cuda if values.is_cuda else torch.backends.mkldnn
    reduced = backend.matmul.fp32_precision not in ("none", "ieee")
    if values.dtype == torch.float64 or reduced or torch.is_autocast_enabled(values.device.type):
        return torch.float64
    return torch.float32


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No TF32, bfloat16 or autocast in the block: for code whose dtype is not ours to choose."""
    backends: Any = torch.backends
    libraries = backends.cuda, backends.cudnn
    products, layers = libraries if device.type == "cuda" else [backends.mkldnn] * 2
    switches = products.matmul, layers.conv, layers.rnn
    reduced = [(s, s.fp32_precision) for s in switches if s.fp32_precision not in ("none", "ieee")]
    try:
        for switch, _ in reduced:
            switch.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for switch, setting in reduced:
            switch.fp32_precision = setting


def epsilon(values: Tensor) -> float:
    return torch.finfo(values.dtype).eps


def apparent_epsilon(rows: Tensor) -> Tensor:
    """For each row, the eps of the coarsest dtype that holds it: `.double()` adds no digits."""
    found = rows.new_full(rows.shape[:-1], epsilon(rows), dtype=torch.float64)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        fits = (rows.to(dtype) == rows).all(dim=-1)
        found = torch.maximum(found, fits * torch.finfo(dtype).eps)
    return found
