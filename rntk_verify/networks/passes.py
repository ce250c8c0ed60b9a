"""Forward and backward passes through the residual blocks, and the tangent kernel that they give.

The passes ask only for products with each weight matrix, so the dense network and the sampler share
them. Vectors are rows. Each block's output is divided by √(1 + a²), so that depth cannot overflow.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from rntk_verify.kernels.recursion import branch_weight
from rntk_verify.memory import allocate

_BLOCK = 512  # rows; products of this size stay in the cache


class Weight(Protocol):
    """A matrix M that is applied once forward and then once backward.

    Its results may be overwritten.
    """

    inputs: Tensor  # the rows that `forward` got, or others with the same Gram matrix

    def forward(self, rows: Tensor) -> Tensor:
        """M·x for each row x."""

    def backward(self, rows: Tensor) -> Tensor:
        """Mᵀ·y for each row y."""


class Factors(NamedTuple):
    """The gradient of output i for one weight matrix is scale·outer(left[..., i, :], right[i]): eq.
    16.
    """

    scale: float
    left: Tensor
    right: Tensor


def output_scale(depth: int, branch_scale: float, normalized: bool) -> float:
    """What v·α_L is multiplied by: it gives eq. 3 as printed, or that divided by √S, S = 2La²(1 +
    a²)^(L−1).
    """
    if normalized:
        return math.hypot(1, 1 / branch_scale) / math.sqrt(2 * depth)
    return float(torch.tensor(math.hypot(1, branch_scale), dtype=torch.float64) ** depth)


class ResidualPass:
    """α_l = (α_{l−1} + a·V·relu(√(2/m)·W·α_{l−1})/√m)/√(1 + a²), for each (W, V) of `blocks`."""

    def __init__(
        self,
        blocks: Sequence[tuple[Weight, Weight]],
        branch_scale: float,
        width: int,
        stream: Tensor,
    ) -> None:
        self.blocks = blocks
        self.skip = 1 / math.hypot(1, branch_scale)
        self.gain = math.sqrt(2 * branch_weight(branch_scale)) / width
        self.active: list[Tensor] = []
        for inner, outer in blocks:
            hidden = inner.forward(stream).relu_()
            self.active.append(hidden > 0)
            stream = outer.forward(hidden).mul_(self.gain).add_(stream, alpha=self.skip)
        self.output = stream

    def gradients(self, readout: Tensor) -> Iterator[Factors]:
        """Factors for V_L, W_L, …, V_1, W_1 of the outputs readout·α_L.

        `readout` has shape (m,) or (k, m).
        """
        delta = readout[..., None, :].expand(*readout.shape[:-1], *self.output.shape).contiguous()
        for level, (inner, outer) in reversed(list(enumerate(self.blocks))):
            yield Factors(self.gain, delta, outer.inputs)
            gamma = outer.backward(delta).mul_(self.active[level])
            yield Factors(self.gain, gamma, inner.inputs)
            if level:
                delta = inner.backward(gamma).mul_(self.gain).add_(delta, alpha=self.skip)


def gram_of_gradients(first: Iterable[Factors], second: Iterable[Factors] | None = None) -> Tensor:
    """Σ ⟨∇f(x_i), ∇f(y_j)⟩ over weight matrices, as (n, k, n′, k): ⟨a·bᵀ, c·dᵀ⟩ = (a·c)(b·d).

    Without `second`, y = x: only one triangle of blocks is computed, and the result is exactly
    symmetric.
    """
    total = None
    for one, other in (
        ((f, f) for f in first) if second is None else zip(first, second, strict=True)
    ):
        (n, m), n_other, k = one.left.shape[-2:], len(other.right), one.left.shape[:-2].numel()
        if total is None:
            total = allocate((n, k, n_other, k), one.left).zero_()
        side = max(1, _BLOCK // k)
        for top in range(0, n, side):
            for left in range(top if second is None else 0, n_other, side):
                rows, columns = slice(top, top + side), slice(left, left + side)
                rights = one.right[rows] @ other.right[columns].T
                lefts = (
                    one.left[..., rows, :].reshape(-1, m)
                    @ other.left[..., columns, :].reshape(-1, m).T
                )
                lefts = lefts.view(k, len(rights), k, -1).permute(1, 0, 3, 2)
                total[rows, :, columns].addcmul_(
                    lefts, rights[:, None, :, None], value=one.scale * other.scale
                )
    assert total is not None
    if second is None:
        square = total.view(n * k, n * k).triu_()
        square += square.triu(1).T
    return total
