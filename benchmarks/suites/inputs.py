"""Seeded inputs that the suites and the peer comparison share."""

import math

import torch
from torch import Tensor


def normal(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def path_problem(members: int, size: int, scale: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
    """W_0, Q and N̂. At scale 1 the last two have a spectral norm near 2."""
    q, n = ((m + m.mT) * scale / math.sqrt(2 * size) for m in normal(2, members, size, size))
    return torch.linalg.qr(normal(members, size, size, seed=1)).Q.contiguous(), q, n
