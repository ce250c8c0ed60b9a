"""40-digit arithmetic, to confirm counterexamples. Slow: for small cases."""

from typing import Any

import mpmath
from torch import Tensor

DIGITS = 40
MAX_OPERATIONS = 2_000_000


def precise_expm1(batch: Tensor) -> Tensor:
    """exp(A) − I for each matrix A of a batch, rounded once."""
    require_small(batch.numel() * batch.shape[-1])
    with mpmath.workdps(DIGITS):
        matrices = [mpmath.expm(mpmath.matrix(a)) - mpmath.eye(len(a)) for a in batch.tolist()]
        return rounded(matrices, batch)


def rounded(matrices: list[Any], like: Tensor) -> Tensor:
    return like.new_tensor([[list(map(float, row)) for row in m.tolist()] for m in matrices])


def require_small(operations: int) -> None:
    if operations > MAX_OPERATIONS:
        raise ValueError(
            f"the case is too large to repeat in {DIGITS} digits; a smaller one would settle it"
        )
