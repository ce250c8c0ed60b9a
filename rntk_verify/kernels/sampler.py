"""Exact draws of the tangent kernel at initialisation, with no m×m matrix."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from rntk_verify.data.sphere import require_unit_rows
from rntk_verify.inputs import Array, as_rows, require_integer
from rntk_verify.kernels.residual_ntk import ResidualNTK
from rntk_verify.kernels.tangent import ResidualPass, gram_of_gradients, output_scale
from rntk_verify.memory import allocate, require_memory
from rntk_verify.precision import working_dtype
from rntk_verify.seeds import new_seed, standard_normal, stream, torch_stream

Noise: TypeAlias = Callable[[int], Tensor]  # that many fresh standard Gaussian vectors of one space, as rows


def rotated_noise(total: int, width: int, rng: np.random.Generator, like: Tensor) -> Noise:
    """Up to `total` Gaussian vectors of R^width, in the basis that Gram–Schmidt makes of them (Bartlett's form).

    They have at most `total` coordinates there, whatever the width.
    """
    rank = min(total, width)
    vectors = standard_normal(torch_stream(new_seed(rng), device=like.device), total, rank).tril_().to(like.dtype)
    vectors.diagonal().copy_(torch.from_numpy(np.sqrt(rng.chisquare(width - np.arange(rank)))))
    used = 0

    def take(count: int) -> Tensor:
        nonlocal used
        used += count
        return vectors[used - count : used]

    return take


class LazyGaussian:
    """A standard Gaussian matrix M, from the space of `source` to that of `target`, drawn only where it is used.

    For inputs X = QR, MX = GR with G = MQ fresh. On the rest of the space M is still unseen, so for Y = Q′R′,
    MᵀY = Q·GᵀY + (I − QQᵀ)·G′R′ with G′ fresh. X and Y hold the vectors as columns; the methods take rows.
    """

    def __init__(self, source: Noise, target: Noise) -> None:
        self.source, self.target = source, target

    def forward(self, rows: Tensor) -> Tensor:
        reflectors, scales = _householder(rows)
        rank = len(scales)
        self.inputs = reflectors[:rank].triu().T
        self.basis = allocate((rank, rows.shape[1]), rows)
        torch.linalg.householder_product(reflectors[:, :rank], scales, out=self.basis.T)
        self.images = self.target(rank)
        return _combine(self.inputs, self.images)

    def backward(self, rows: Tensor) -> Tensor:
        triangle = _householder(rows)[0][: len(rows)].triu()
        fresh = _combine(triangle.T, self.source(len(triangle)))
        return fresh.addmm_(rows @ _cast(self.images, rows).T - fresh @ self.basis.T, self.basis)


# These three write into `allocate`d memory: at large widths, page faults would otherwise double the time.
def _householder(rows: Tensor) -> tuple[Tensor, Tensor]:
    return torch.geqrf(rows.T, out=(allocate(rows.shape, rows).T, rows.new_empty(min(rows.shape))))


def _combine(coefficients: Tensor, noise: Tensor) -> Tensor:
    out = allocate((len(coefficients), noise.shape[1]), coefficients)
    return torch.mm(coefficients, _cast(noise, coefficients), out=out)


def _cast(noise: Tensor, like: Tensor) -> Tensor:
    return noise if noise.dtype == like.dtype else allocate(noise.shape, like).copy_(noise)


def sample_tangent_kernel(
    kernel: ResidualNTK, x: Array, width: int, seed: int = 0, *, normalized: bool = True
) -> Tensor:
    """The tangent kernel on `x` of one new `ResidualNetwork` with `kernel`'s depth and branch scale.

    The law is exactly the dense network's, at O(L·m·n²) time and O(L·m·n) memory for width m.
    A seed gives other draws on another kind of device. The result carries no gradient.

    >>> kernel, x = ResidualNTK(), torch.eye(3)
    >>> bool((sample_tangent_kernel(kernel, x, width=2**14) - kernel(x)).abs().max() < 0.2)
    True
    """
    if not isinstance(kernel, ResidualNTK):
        raise TypeError(f"kernel must be a ResidualNTK, got {type(kernel).__name__}")
    points = as_rows(x, "x").detach()
    require_unit_rows(points, "x")
    width, n, dtype = require_integer(width, "width"), len(points), working_dtype(points)
    depth, total = kernel.depth, (2 * kernel.depth + 1) * n + 1
    size = n * (depth + 6) * (dtype.itemsize + 5) * width + (2 * total * min(total, width) + 4 * n * n) * dtype.itemsize
    require_memory(size, points.device, f"a kernel draw on {n} points at width {width}")

    rng, rows = stream(seed, "tangent kernel"), points.to(dtype)
    generator = torch_stream(new_seed(rng), device=points.device)
    # Only the ReLU sees coordinates. The skip path is free to rotate, and so takes almost no room.
    skip = rotated_noise(total, width, rng, rows)

    def hidden(count: int) -> Tensor:
        return standard_normal(generator, count, width)

    blocks = [(LazyGaussian(skip, hidden), LazyGaussian(hidden, skip)) for _ in range(depth)]
    embedded = LazyGaussian(skip, skip).forward(rows) / math.sqrt(width)
    readout = skip(1)[0] * output_scale(depth, kernel.branch_scale, normalized)
    gradients = ResidualPass(blocks, kernel.branch_scale, width, embedded).gradients(readout)
    return gram_of_gradients(gradients).view(n, n).to(points.dtype)
