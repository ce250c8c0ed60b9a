"""A kernel on fixed points, as a whole matrix or streamed in blocks."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from rntk_verify.inputs import require_finite, values_of
from rntk_verify.numerics.spectral import Noise

_CACHED_BLOCK, _DEVICE_BLOCK = 2**25, 2**29  # bytes


class KernelMatrix:
    """`kernel(a, b)` is any function that returns the matrix of values between rows of a and b.

    A kernel with `exact_rows` and `exact_block` vouches for its values, so they go unchecked.
    """

    def __init__(self, kernel: Callable[..., Any], x: Tensor, memory: float) -> None:
        self.kernel: Any = kernel
        self.exact_rows = getattr(kernel, "exact_rows", None)
        self.x = self.prepare(x, "x")
        block_bytes = min(_CACHED_BLOCK if x.is_cpu else _DEVICE_BLOCK, memory / 8)
        self.side = max(1, int((block_bytes / 8) ** 0.5))
        probe = values_of(kernel, "the kernel's values", self.x[:1], self.x[:1])
        self.noise = Noise.of(len(x), probe.dtype, getattr(kernel, "error", 0.0))

    def prepare(self, rows: Tensor, name: str) -> Tensor:
        """In float64 where the kernel offers that: float32 would drown its small eigenvalues."""
        return (self.exact_rows or require_finite)(rows.detach(), name)

    def block(self, rows: Tensor, columns: Tensor, work: int = 0) -> Tensor:
        """`work` counts the entries of all the blocks that follow each other."""
        if self.exact_rows:
            return self.kernel.exact_block(rows, None if columns is rows else columns, work)
        values = values_of(self.kernel, "the kernel's values", rows, columns).detach().double()
        if values.shape != (len(rows), len(columns)):
            raise ValueError(
                f"the kernel must return shape {(len(rows), len(columns))}, "
                f"got {tuple(values.shape)}"
            )
        require_finite(values, "the kernel's values")
        if columns is rows and (values - values.T).abs().max() > 1e-3 * values.abs().max():
            raise ValueError("the kernel is not symmetric")
        return (values + values.T) / 2 if columns is rows else values

    @cached_property
    def whole(self) -> Tensor:
        return self.block(self.x, self.x)

    def streamed_product(self, vectors: Tensor) -> Tensor:
        """`vectors`·K for row vectors.

        Each block above the diagonal is computed once and used twice.
        """
        product = torch.zeros_like(vectors)
        side = self.side
        parts = list(
            zip(self.x.split(side), vectors.split(side, 1), product.split(side, 1), strict=True)
        )
        for index, (rows, row_vectors, row_product) in enumerate(parts):
            for columns, column_vectors, column_product in parts[index:]:
                block = self.block(rows, columns, len(self.x) ** 2)
                column_product.addmm_(row_vectors, block)
                if columns is not rows:
                    row_product.addmm_(column_vectors, block.T)
        return product

    def combine(self, points: Tensor, coefficients: Tensor) -> Tensor:
        """r(points, X)·coefficients, without holding r(points, X)."""
        out = coefficients.new_empty(len(points), coefficients.shape[1])
        step = max(1, self.side**2 // len(self.x))
        for start in range(0, len(points), step):
            torch.mm(
                self.block(points[start : start + step], self.x, len(points) * len(self.x)),
                coefficients,
                out=out[start : start + step],
            )
        return out
