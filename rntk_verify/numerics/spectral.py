"""The linear flow u′ = −K·u/n, solved in the eigenbasis of K. Both training flows rest on it."""

import bisect
from typing import NamedTuple

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_tensor
from rntk_verify.numerics.transfers import upload
from rntk_verify.seeds import standard_normal, torch_stream

EPS = torch.finfo(torch.float64).eps


class Noise(NamedTuple):
    """What rounding does to the eigenvalues of a Gram matrix."""

    relative: float
    absolute: float = 0.0

    @classmethod
    def of(cls, size: int, dtype: torch.dtype, entry_error: float = 0.0) -> "Noise":
        """For a matrix whose entries were computed in `dtype`, and which is then decomposed in
        float64.
        """
        return cls(max(size * EPS, 4 * torch.finfo(dtype).eps), 4 * size * entry_error)

    def floor(self, largest: float) -> float:
        return max(self.relative * largest, self.absolute)


class Eigensystem(NamedTuple):
    """The eigenpairs above rounding.

    A null vector v has r(x, X)·v = 0, so predictions lose nothing.
    """

    values: Tensor
    vectors: Tensor

    @classmethod
    def of(cls, gram: Tensor, noise: Noise) -> "Eigensystem":
        values, vectors = torch.linalg.eigh(gram.double())
        rising = values.tolist()
        smallest, largest = rising[0], rising[-1]
        floor = noise.floor(max(largest, -smallest))
        # Kernels with a cusp lose half their digits when they are computed from inner products.
        if smallest < -max(100 * floor, 1e-6 * largest):
            raise ValueError(
                f"the kernel is not positive semidefinite: it has the eigenvalue {smallest:.3g}"
            )
        dropped = bisect.bisect(rising, max(floor, -2 * smallest))
        return cls(values[dropped:], vectors[:, dropped:])

    def gains(self, spans: Tensor) -> Tensor:
        """g(λ) = (1 − e^(−λ·t/n))/λ, with one row for each t/n in `spans`."""
        return -torch.expm1(-upload(spans, self.values)[:, None] * self.values) / self.values

    def solve(self, labels: Tensor, spans: Tensor) -> Tensor:
        """g(K)·labels, of shape (spans, n, outputs)."""
        scaled = self.gains(spans).T[:, :, None] * (self.vectors.T @ labels)[:, None]
        return (self.vectors @ scaled.flatten(1)).unflatten(1, scaled.shape[1:]).transpose(0, 1)


def solve_definite(gram: Tensor, labels: Tensor, floor: float) -> Tensor | None:
    """K⁻¹·labels by Cholesky's method, if all eigenvalues are safely above `floor`."""
    factor, failed = torch.linalg.cholesky_ex(gram.T)
    if failed:
        return None
    # ‖K⁻¹z‖ ≥ |z·v|/λ_min, and one of four Gaussian z has |z·v| > 0.01 but for a chance of 4e-9.
    probes = standard_normal(torch_stream(0, "condition"), len(factor), 4).to(factor)
    halfway = torch.linalg.solve_triangular(factor, torch.cat([probes, labels], dim=1), upper=False)
    solved = torch.linalg.solve_triangular(factor.T, halfway, upper=True)
    return solved[:, 4:] if 0.01 / solved[:, :4].norm(dim=0).max() > floor else None


def as_times(t: Array) -> Tensor:
    """One time or a vector of them, in float64 on the CPU."""
    times = as_tensor(t, "t").detach().to("cpu", torch.float64)
    if times.ndim > 1 or not (times >= 0).all():
        raise ValueError(
            f"t must be a number from 0 to math.inf, or a sequence of such, got {t!r:.80}"
        )
    return times
