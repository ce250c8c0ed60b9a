"""Block Lanczos for the kernel flow: it needs only products with K, and few at early times."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rntk_verify.memory import allocate
from rntk_verify.numerics.spectral import EPS, Eigensystem, Noise
from rntk_verify.numerics.transfers import download, upload
from rntk_verify.seeds import standard_normal, torch_stream

TOLERANCE = 1e-11  # on the error's RKHS norm, relative to the labels' length
_ROUNDING = 64 * EPS
_BETWEEN_CHECKS = 12  # vectors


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
        self.projected = self.coupling = labels.new_zeros(0, 0)
        self.size, self.largest = 0, labels.new_zeros(())
        self.generator = torch_stream(0, "lanczos", device=labels.device)

        start = torch.cat([labels.T, self._random_rows(extra)])
        start = start / start.norm(dim=1, keepdim=True).clamp(min=1e-300)
        directions, lengths, _ = torch.linalg.svd(start.T, full_matrices=False)
        self.block = directions.T[lengths > _ROUNDING]

    def solve(self, spans: Tensor) -> Tensor | None:
        """g(K)·labels of shape (spans, n, outputs), or None if the capacity is too small."""
        if not self.size and not len(self.block):
            return self.labels.new_zeros(len(spans), *self.labels.shape)
        while True:
            if self.size and (coordinates := self._converged(spans)) is not None:
                basis = self.basis[: self.size]
                return torch.einsum("sn,tsk->tnk", basis, upload(coordinates, basis))
            before = self.size
            goal = before + 1 if self.extra else max(before + _BETWEEN_CHECKS, 1.25 * before)
            while self.size < goal and 0 < len(self.block) <= len(self.basis) - self.size:
                self._extend()
            if self.size == before:
                return None

    def _converged(self, spans: Tensor) -> Tensor | None:
        """The solution's coordinates, if it meets the tolerance. Only here does the host wait."""
        projected, labels, coupling, largest = download(
            self.projected[: self.size, : self.size],
            self.basis[: self.size] @ self.labels,
            self.coupling,
            self.largest,
        )
        coordinates = Eigensystem.of(projected, self.noise).solve(labels, spans)
        coupling = coupling * (coupling.norm(dim=1, keepdim=True) > _ROUNDING * largest)
        # What leaves the space drives the error, and the flow damps that to √(2t/en) of it.
        leak = (coupling @ coordinates[:, self.size - coupling.shape[1] :]).norm(dim=1)
        error = leak * (2 * spans[:, None] / math.e).sqrt()
        return coordinates if (error <= TOLERANCE * labels.norm(dim=0)).all() else None

    def _extend(self) -> None:
        start, self.size = self.size, self.size + len(self.block)
        self.basis[start : self.size] = self.block
        if self.size > len(self.projected):
            self.projected = torch.nn.functional.pad(self.projected, (0, self.size, 0, self.size))
        image, basis = self.multiply(self.block), self.basis[: self.size]
        overlaps = image @ basis.T
        self.projected[start : self.size, : self.size] = overlaps  # eigh reads the lower triangle
        self.largest = torch.maximum(self.largest, overlaps.abs().max())
        rest = torch.addmm(image, overlaps, basis, alpha=-1)
        self.block = self._orthonormal(rest)
        self.coupling = self.block @ rest.T

    def _orthonormal(self, rows: Tensor) -> Tensor:
        """A basis for `rows`, orthogonal to the space so far.

        To drop the directions that have run out, the host would have to wait. Noise of the size
        of rounding turns them into random ones, which do no harm.
        """
        basis, dim = self.basis[: self.size], rows.shape[1]
        noise = self._random_rows(len(rows))
        rows = torch.addcmul(rows, noise, self.largest + 1e-280, value=16 * EPS / dim**0.5)
        kept = torch.linalg.qr(rows.T).Q.T
        if len(kept) > dim - self.size:  # The last block is all that is left of the space.
            kept = noise[: dim - self.size]
        return torch.linalg.qr(torch.addmm(kept, kept @ basis.T, basis, alpha=-1).T).Q.T

    def _random_rows(self, count: int) -> Tensor:
        return standard_normal(self.generator, count, len(self.labels)).to(self.labels)
