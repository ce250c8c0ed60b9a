"""A kernel on fixed points, as a whole matrix or streamed in blocks."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from rntk_verify.inputs import require_finite, values_of
from rntk_verify.numerics.spectral import Noise

_CACHED_BLOCK, _DEVICE_BLOCK = 2**25, 2**29  # bytes


class KernelMatrix:
    """`kernel(a, b)` is any function that returns the matrix of values between rows of a and b.

    It gets the rows in their `shape`. `ridge` is on the diagonal of the matrix and of its products.

    A kernel with `exact_rows` and `exact_block` vouches for its values, so they go unchecked. It
    may offer `exact_diagonal` and `exact_noise` too, which otherwise come from its values.
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        x: Tensor,
        memory: float,
        ridge: float = 0.0,
        shape: Sequence[int] = (),
    ) -> None:
        self.kernel: Any = kernel
        self.ridge, self.shape = ridge, shape or x.shape[1:]
        self.exact_rows = getattr(kernel, "exact_rows", None)
        self.x = self.prepare(x, "x")
        block_bytes = min(_CACHED_BLOCK if x.is_cpu else _DEVICE_BLOCK, memory / 8)
        self.side = max(1, int((block_bytes / 8) ** 0.5))
        self.noise = self._noise()

    def prepare(self, rows: Tensor, name: str) -> Tensor:
        """In float64 where the kernel offers that: float32 would drown its small eigenvalues."""
        return (self.exact_rows or require_finite)(rows.detach(), name)

    def diagonal(self, rows: Tensor) -> Tensor:
        if exact_diagonal := getattr(self.kernel, "exact_diagonal", None):
            return exact_diagonal(self._shaped(rows))
        return torch.cat([self.block(part, part).diagonal() for part in rows.split(64)])

    def _noise(self) -> Noise:
        if exact_noise := getattr(self.kernel, "exact_noise", None):
            return exact_noise(self._shaped(self.x))
        probe = self._values(self._shaped(self.x[:1]), None)
        return Noise.of(len(self.x), probe.dtype, getattr(self.kernel, "error", 0.0))

    def _shaped(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, self.shape)

    def _values(self, x: Tensor, y: Tensor | None) -> Tensor:
        return values_of(self.kernel, "the kernel's values", x, x if y is None else y)

    def block(self, rows: Tensor, columns: Tensor, work: int = 0) -> Tensor:
        """`work` counts the entries of all the blocks that follow each other."""
        x, y = self._shaped(rows), None if columns is rows else self._shaped(columns)
        if self.exact_rows:
            return self.kernel.exact_block(x, y, work)
        values = self._values(x, y).detach().double()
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
        matrix = self.block(self.x, self.x)
        matrix.diagonal().add_(self.ridge)
        return matrix

    def streamed_product(self, vectors: Tensor) -> Tensor:
        """`vectors`·K for row vectors.

        Each block above the diagonal is computed once and used twice.
        """
        product = self.ridge * vectors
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
