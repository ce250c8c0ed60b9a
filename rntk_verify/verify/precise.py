"""The kernel and the W path in 40-digit arithmetic, to confirm counterexamples. Slow: for small cases."""

import functools
from collections.abc import Callable
from typing import Any

import mpmath
import torch
from torch import Tensor

from rntk_verify.kernels.base import AngleKernel
from rntk_verify.kernels.residual_ntk import ResidualNTK

DIGITS = 40
MAX_OPERATIONS = 2_000_000


class TooLargeToConfirm(Exception):
    pass


def precise_kernel(
    depth: int, branch_scale: float, branch_factor: Callable[[int], Any] | None = None
) -> AngleKernel:
    """Eq. 5 of Lai et al., term by term. `branch_factor(l)` replaces (1 + a²)^(l−1) in K_l."""
    weight = ResidualNTK(depth, branch_scale).branch_weight

    @functools.cache
    def value(theta: float) -> float:
        a2 = mpmath.mpf(branch_scale) ** 2
        k, total = mpmath.cos(theta), mpmath.mpf(0)
        for level in range(1, depth + 1):
            variance = (1 + a2) ** (level - 1)
            c = max(-1, min(1, k / variance))
            kappa0 = 1 - mpmath.acos(c) / mpmath.pi
            kappa1 = c * kappa0 + mpmath.sqrt(1 - c * c) / mpmath.pi
            total = total * (1 + a2 * kappa0) + variance * kappa1 + k * kappa0
            k += a2 * (branch_factor(level) if branch_factor else variance) * kappa1
        return float(total / (2 * depth * variance))

    def at_angle(theta: Tensor) -> Tensor:
        _require_small(theta.numel() * depth)
        with mpmath.workdps(DIGITS):
            return theta.new_tensor([value(angle) for angle in theta.flatten().tolist()]).view(
                theta.shape
            )

    eps = torch.finfo(torch.float64).eps
    # An angle between two points is good to a few eps, which the kernel's slope then magnifies.
    return AngleKernel(at_angle, error=eps, gram_error=8 * eps * (1 + weight * depth))


def precise_path(w0: Tensor, q: Tensor, n: Tensor, steps: int = 25) -> Tensor:
    """`isospectral_path`, with each W_i rounded once."""
    w0, q, n = torch.broadcast_tensors(w0, q, n)
    _require_small(steps * w0.numel() * w0.shape[-1])
    if w0.ndim > 2:
        return torch.stack([precise_path(*member, steps) for member in zip(w0, q, n, strict=True)])
    with mpmath.workdps(DIGITS):
        w, left, right = (mpmath.matrix(matrix.tolist()) for matrix in (w0, q, n))
        path = [w]
        for _ in range(steps):
            product = w.T * left * w * right
            path.append(w := w * mpmath.expm((product - product.T) / steps))
        return _rounded(path, w0)


def precise_expm1(batch: Tensor) -> Tensor:
    _require_small(batch.numel() * batch.shape[-1])
    with mpmath.workdps(DIGITS):
        return _rounded(
            [mpmath.expm(mpmath.matrix(a)) - mpmath.eye(len(a)) for a in batch.tolist()], batch
        )


def _rounded(matrices: list[Any], like: Tensor) -> Tensor:
    return like.new_tensor(
        [[[float(entry) for entry in row] for row in matrix.tolist()] for matrix in matrices]
    )


def _require_small(operations: int) -> None:
    if operations > MAX_OPERATIONS:
        raise TooLargeToConfirm(
            f"the case is too large to repeat in {DIGITS} digits; a smaller one would settle it"
        )
