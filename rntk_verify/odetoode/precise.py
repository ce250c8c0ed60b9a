"""The W path in 40 digits, to confirm counterexamples. Slow: for small cases."""

import mpmath
import torch
from torch import Tensor

from rntk_verify.numerics.precise import DIGITS, require_small, rounded


def precise_path(w0: Tensor, q: Tensor, n: Tensor, steps: int = 25) -> Tensor:
    """`isospectral_path`, with each W_i rounded once."""
    w0, q, n = torch.broadcast_tensors(w0, q, n)
    require_small(steps * w0.numel() * w0.shape[-1])
    if w0.ndim > 2:
        return torch.stack([precise_path(*member, steps) for member in zip(w0, q, n, strict=True)])
    with mpmath.workdps(DIGITS):
        w, left, right = (mpmath.matrix(matrix.tolist()) for matrix in (w0, q, n))
        path = [w]
        for _ in range(steps):
            product = w.T * left * w * right
            path.append(w := w * mpmath.expm((product - product.T) / steps))
        return rounded(path, w0)
