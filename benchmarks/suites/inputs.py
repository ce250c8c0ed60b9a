"""Seeded inputs that the suites and the peer comparison share."""

from __future__ import annotations  # so that the suites load against commits that lack a name

import math

import torch
from torch import Tensor

import rntk_verify as rv


def normal(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def path_problem(members: int, size: int, scale: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
    """W_0, Q and N̂. At scale 1 the last two have a spectral norm near 2."""
    q, n = ((m + m.mT) * scale / math.sqrt(2 * size) for m in normal(2, members, size, size))
    return torch.linalg.qr(normal(members, size, size, seed=1)).Q.contiguous(), q, n


def regression(
    count: int, dim: int = 3, depth: int = 5, seed: int = 0
) -> tuple[rv.ResidualNTK, Tensor, Tensor, Tensor]:
    """A kernel, uniform points, noisy labels, and up to 2000 test points."""
    kernel, x = rv.ResidualNTK(depth), rv.sample_sphere(count, dim, seed=seed)
    y = rv.add_noise(rv.rkhs_target(kernel, dim)(x), 0.5, seed=seed)
    return kernel, x, y, rv.sample_sphere(min(max(count, 200), 2000), dim, seed=9)


def network_training(
    count: int, width: int, seed: int = 0
) -> tuple[rv.ResidualNetwork, Tensor, Tensor, Tensor, Tensor]:
    """A network of depth 2, points, labels of RKHS norm 4.4, test points, and the limit kernel's
    eigenvalues.
    """
    kernel, x, y, x_new = regression(count, depth=2, seed=seed)
    y = 4.4 * y / (y @ torch.linalg.solve(kernel(x), y)).sqrt()
    return rv.ResidualNetwork(3, width, 2, seed=seed), x, y, x_new, torch.linalg.eigvalsh(kernel(x))
