"""Block Lanczos for the kernel flow: it needs only products with K, and few at early times."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rntk_verify.memory import allocate
from rntk_verify.numerics.spectral import EPS, Eigensystem, Noise
from rntk_verify.seeds import standard_normal, torch_stream

TOLERANCE = 1e-11  # on the error's RKHS norm, relative to the labels' length


class Lanczos:
    """A Krylov space of K and `labels` that grows as later times ask for it, up to `capacity`
    vectors.

    `extra` random vectors join the first block. Where a product costs the same for many vectors as
    for one, they find the large eigenvalues in fewer products.
    """

    def __init__(
        self,
        multiply: Callable[[Tensor], Tensor],
        labels: Tensor,
        noise: Noise,
        capacity: int,
        extra: int = 0,
    ) -> None:
        self.multiply, self.labels, self.noise, self.extra = multiply, labels, noise, extra
        self.basis = allocate((capacity, len(labels)), labels, "the Lanczos basis")
        self.projected = labels.new_zeros(0, 0)
        self.size = 0
        start = torch.cat(
            [labels.T, standard_normal(torch_stream(0, "lanczos"), extra, len(labels)).to(labels)]
        )
        self.block = self._orthonormal(
            start / start.norm(dim=1, keepdim=True).clamp(min=1e-300), scale=1
        )
        self.coupling = labels.new_zeros(0, 0)
        self.largest = 0.0

    def solve(self, spans: Tensor) -> Tensor | None:
        """g(K)·labels of shape (spans, n, outputs), or None if the capacity does not reach the
        tolerance.
        """
        if not self.size and not len(self.block):
            return self.labels.new_zeros(len(spans), *self.labels.shape)
        while True:
            if self.size:
                basis = self.basis[: self.size]
                small = Eigensystem.of(self.projected[: self.size, : self.size], self.noise)
                coordinates = small.solve(basis @ self.labels, spans)
                # What leaves the space drives the error, and the flow damps that to √(2t/en) of it
                # in the RKHS.
                leak = (self.coupling @ coordinates[:, self.size - self.coupling.shape[1] :]).norm(
                    dim=1
                )
                error = leak * (2 * spans.to(leak)[:, None] / math.e).sqrt()
                if not len(self.block) or (error <= TOLERANCE * self.labels.norm(dim=0)).all():
                    return torch.einsum("sn,tsk->tnk", basis, coordinates)
            before = self.size
            goal = before + 1 if self.extra else max(before + 12, 1.25 * before)
            while self.size < goal and 0 < len(self.block) <= len(self.basis) - self.size:
                self._extend()
            if self.size == before:
                return None

    def _extend(self) -> None:
        start, self.size = self.size, self.size + len(self.block)
        self.basis[start : self.size] = self.block
        if self.size > len(self.projected):
            self.projected = torch.nn.functional.pad(self.projected, (0, self.size, 0, self.size))
        image, basis = self.multiply(self.block), self.basis[: self.size]
        overlaps = image @ basis.T
        self.projected[start : self.size, : self.size] = (
            overlaps  # eigh reads the lower triangle alone
        )
        self.largest = max(self.largest, overlaps.abs().max().item())
        rest = torch.addmm(image, overlaps, basis, alpha=-1)
        self.block = self._orthonormal(rest, scale=self.largest)
        self.coupling = self.block @ rest.T

    def _orthonormal(self, rows: Tensor, scale: float) -> Tensor:
        """A basis of the directions in `rows` that stand above rounding, orthogonal to the space so
        far.
        """
        directions, lengths, _ = torch.linalg.svd(rows.T, full_matrices=False)
        kept, basis = directions.T[lengths > 64 * EPS * scale], self.basis[: self.size]
        return torch.linalg.qr(torch.addmm(kept, kept @ basis.T, basis, alpha=-1).T).Q.T
