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
from rntk_verify.networks.factors import Gram, Product, Share, mirror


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

    def share(self) -> Share:
        left = self.left[(None,) * (3 - self.left.ndim)][:, :, None]
        product = Product(left, self.right[None, :, None], self.scale)
        return Share(left.shape[-1], [lambda: product])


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
    pairs = ((f, f) for f in first) if second is None else zip(first, second, strict=True)
    for one, other in pairs:
        if total is None:
            k = one.left.shape[:-2].numel()
            total = allocate((len(one.right), k, len(other.right), k), one.left).zero_()
            gram = Gram(total.permute(1, 0, 3, 2), upper=second is None)
        share = one.share()
        gram.add([(share, share if other is one else other.share())])
    assert total is not None
    if second is None:
        mirror(gram.out)
    return total
