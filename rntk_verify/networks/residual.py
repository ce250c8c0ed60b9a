"""The finite residual network and its tangent kernel."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from rntk_verify.inputs import (
    Array,
    as_rows,
    promote,
    require_finite,
    require_integer,
    require_placement,
)
from rntk_verify.kernels.residual_ntk import ResidualNTK
from rntk_verify.memory import require_memory
from rntk_verify.networks.factorised import Factorised
from rntk_verify.networks.passes import Factors, ResidualPass, gram_of_gradients, output_scale
from rntk_verify.precision import working_dtype
from rntk_verify.seeds import standard_normal, torch_stream


class DenseWeight:
    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix

    def forward(self, rows: Tensor) -> Tensor:
        self.inputs = rows
        return rows @ self.matrix.to(rows).T

    def backward(self, rows: Tensor) -> Tensor:
        return rows @ self.matrix.to(rows)


class Block(nn.Module):
    """The trained matrices of one layer: W is `inner` and V is `outer`."""

    def __init__(self, inner: Tensor, outer: Tensor) -> None:
        super().__init__()
        self.inner, self.outer = nn.Parameter(inner), nn.Parameter(outer)

    def weights(self) -> tuple[DenseWeight, DenseWeight]:
        return DenseWeight(self.inner), DenseWeight(self.outer)


class ResidualNetwork(nn.Module):
    """Eq. 3 of Lai et al., arXiv 2305.18506, with m = `width`, L = `depth`, a = `branch_scale`:

        α_0 = A·x/√m        α_l = α_{l−1} + a·V_l·relu(√(2/m)·W_l·α_{l−1})/√m        f = v·α_L

    All weights start standard normal; A and v are frozen. `mirrored` is eq. 13: the difference of
    two copies that start equal, over √2, so that f starts at 0. `normalized` divides f by √S, S =
    2La²(1 + a²)^(L−1), so that the tangent kernel tends to `limit_kernel` and not to S times it.
    Results have the input's dtype and device; `dtype` and `device` say how the weights are stored.
    A seed gives the same weights on every device; with `portable=False` the device draws its own,
    which spares their upload.

    >>> net = ResidualNetwork(dim=3, width=64)
    >>> net(torch.eye(3)).tolist(), tuple(net.tangent_kernel(torch.eye(3)).shape)
    ([0.0, 0.0, 0.0], (3, 3))
    """

    embedding: Tensor
    readout: Tensor
    linearisation = Factorised

    def __init__(
        self,
        dim: int = 3,
        width: int = 1000,
        depth: int = 5,
        branch_scale: float = 0.5,
        *,
        outputs: int | None = None,
        mirrored: bool = True,
        normalized: bool = True,
        seed: int = 0,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        portable: bool = True,
    ) -> None:
        super().__init__()
        self.limit_kernel = ResidualNTK(depth, branch_scale)
        self.depth, self.branch_scale = self.limit_kernel.depth, self.limit_kernel.branch_scale
        self.dim, self.width = require_integer(dim, "dim"), require_integer(width, "width")
        self.outputs = None if outputs is None else require_integer(outputs, "outputs")
        self.mirrored, self.normalized = mirrored, normalized
        copies = 2 if mirrored else 1
        count = self.width * (2 * copies * self.depth * self.width + self.dim + (self.outputs or 1))
        device = require_placement(dtype, device)
        require_memory(
            count * dtype.itemsize, device, f"a network of width {width} and depth {depth}"
        )

        generator = torch_stream(seed, "residual network", device="cpu" if portable else device)

        def draw(*shape: int) -> Tensor:
            return standard_normal(generator, *shape).to(device, dtype)

        self.register_buffer("embedding", draw(width, dim))
        first = [Block(draw(width, width), draw(width, width)) for _ in range(depth)]
        second = [
            Block(block.inner.detach().clone(), block.outer.detach().clone())
            for block in first * mirrored
        ]
        self.blocks = nn.ModuleList(first + second)
        self.register_buffer("readout", draw(width) if outputs is None else draw(outputs, width))

    def forward(self, x: Array) -> Tensor:
        """f(x), of shape (n,), or (n, k) with `outputs=k`."""
        points = as_rows(x, "x", self.dim)
        return self.read_out(self.passes(points)).to(points.dtype)

    def tangent_kernel(self, x: Array, y: Array | None = None) -> Tensor:
        """⟨∇f(x_i), ∇f(y_j)⟩ over the trained weights as they are now, from rank-one factors and no
        Jacobian.

        The shape is (n, n′), or (n, k, n′, k) with `outputs=k`. The result carries no gradient.
        """
        x = require_finite(as_rows(x, "x", self.dim), "x")
        x, other = promote(
            x=x, y=x if y is None else require_finite(as_rows(y, "y", self.dim), "y")
        )
        k, kept = self.outputs or 1, 3 * len(self.blocks) + 4 * (self.outputs or 1)
        count = 3 * len(x) * len(other) * k**2 + (len(x) + len(other)) * self.width * kept
        require_memory(
            count * working_dtype(x).itemsize, x.device, f"a {len(x)}×{len(other)} tangent kernel"
        )
        with torch.no_grad():
            second = None if y is None else self.gradients(self.passes(other))
            gram = gram_of_gradients(self.gradients(self.passes(x)), second)
        return (gram[:, 0, :, 0] if self.outputs is None else gram).to(x.dtype)

    def with_weights(self, weights: Sequence[Tensor]) -> "ResidualNetwork":
        """A network that holds `weights`, frozen, in place of `parameters()`, and shares A and v
        with this one.
        """
        other = copy.copy(self)
        nn.Module.__init__(other)  # The copy keeps the sizes, and gets registers of its own.
        other.blocks = nn.ModuleList(map(Block, weights[::2], weights[1::2])).requires_grad_(False)
        for name, buffer in self.named_buffers(recurse=False):
            other.register_buffer(name, buffer)
        return other

    def passes(self, points: Tensor) -> list[ResidualPass]:
        """The forward pass of each copy."""
        points = points.to(working_dtype(points))
        size = 3 * len(self.blocks) * len(points) * self.width * points.element_size()
        require_memory(
            size, points.device, f"a pass over {len(points)} points at width {self.width}"
        )
        stream = points @ self.embedding.to(points).T / math.sqrt(self.width)
        weights = [cast(Block, block).weights() for block in self.blocks]
        starts = range(0, len(weights), self.depth)
        return [
            ResidualPass(weights[start : start + self.depth], self.branch_scale, self.width, stream)
            for start in starts
        ]

    def read_out(self, passes: list[ResidualPass]) -> Tensor:
        stream = passes[0].output - passes[1].output if self.mirrored else passes[0].output
        return torch.inner(stream, self._scaled_readout(stream))

    def gradients(self, passes: list[ResidualPass]) -> Iterator[Factors]:
        """Rank-one factors of the outputs' gradients, in the reverse order of `parameters()`."""
        readout = self._scaled_readout(passes[0].output)
        for half, sign in reversed(list(zip(passes, (1, -1), strict=False))):
            yield from half.gradients(sign * readout)

    def _scaled_readout(self, like: Tensor) -> Tensor:
        scale = output_scale(self.depth, self.branch_scale, self.normalized)
        return self.readout.to(like) * (scale / math.sqrt(2) if self.mirrored else scale)

    def extra_repr(self) -> str:
        names = "dim", "width", "depth", "branch_scale", "outputs", "mirrored", "normalized"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
