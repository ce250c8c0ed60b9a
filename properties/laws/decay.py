"""A kernel's eigenvalues fall as those of a ReLU network's do."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rntk_verify import Evidence, Spectrum, at_most, claim, drawn, premise, rate
from rntk_verify.verify.strategies import dims

from ..common import EPS, tentative
from . import faults
from .profiles import MAX_DEGREE, bandwidth, spectrum_of
from .subjects import KernelSubject

VISIBLE = "the rate sets in above rounding"
REMEDY = "a smaller dim, or a kernel whose cusps are wider or sharper,"


class Tail(NamedTuple):
    """A spectrum, and its highest octave of even degrees that stands well above rounding."""

    spectrum: Spectrum
    degrees: Tensor
    multiplicities: Tensor

    @classmethod
    def of(cls, subject: KernelSubject, dim: int, onset: float, degree: int) -> "Tail":
        """The octave must lie past the degree `onset`, from which on the rate can show."""
        premise(2 * onset < degree, VISIBLE, f"{REMEDY} would settle it")
        spectrum = spectrum_of(subject.kernel, dim, degree)
        clear = int((spectrum.eigenvalues > 200 * spectrum.errors).cumprod(0).sum())
        start = (clear - 2) // 4 * 2
        premise(start >= onset, VISIBLE, f"{REMEDY} would settle it")
        degrees = torch.tensor([2 * round(start * 2 ** (step / 3 - 1)) for step in range(4)])
        counts = [subject.multiplicity(dim, k) for k in spectrum.degrees.tolist()]
        return cls(spectrum, degrees, spectrum.eigenvalues.new_tensor(counts))

    def frequencies(self, k: Tensor) -> Tensor:
        """k + d/2 − 1, that of P_k in the angle, is as good as k and has smaller corrections."""
        return (k.double() + self.spectrum.dim / 2 - 1) / k[0]

    @property
    def settled(self) -> bool:
        """Whether the local exponents have stopped moving, at a value that a trace allows."""
        dim, k = self.spectrum.dim, torch.stack([self.degrees, self.degrees + 1])
        slopes = self.spectrum.eigenvalues[k].log().diff() / (k.double() + dim / 2 - 1).log().diff()
        return bool((slopes.diff().abs() < 0.002 * dim).all() and (slopes < 1 - dim).all())


def trace_identity(tail: Tail, trace: float) -> Iterator[Evidence]:
    spectrum, k = tail.spectrum, tail.degrees
    sums = (spectrum.eigenvalues * tail.multiplicities).cumsum(0)[k]
    rounding = (spectrum.errors * tail.multiplicities).cumsum(0)[k]
    yield at_most("Σ μ_k N(d, k)", sums, trace, rounding=rounding + k * EPS * trace)
    remainder = trace - sums
    yield rate(
        "exponent of its remainder",
        k,
        remainder,
        axes=("degree k", "remainder of the trace"),
        exactly=-1,
        margin=0.1,
        rounding=rounding,
    )


def polynomial_decay(tail: Tail, trace: float) -> Iterator[Evidence]:
    dim, mu, errors = tail.spectrum.dim, tail.spectrum.eigenvalues, tail.spectrum.errors

    def inverse(what: str, scale: Tensor, k: Tensor, **how: Any) -> Evidence:
        return rate(
            what,
            scale,
            mu[k],
            axes=(what.partition(" against ")[2].partition(",")[0], what.split()[0]),
            exactly=-1,
            margin=0.05,
            rounding=errors[k],
            **how,
        )

    for parity, k in (("even", tail.degrees), ("odd", tail.degrees + 1)):
        yield inverse(f"μ_k against k^d, {parity} k", tail.frequencies(k) ** dim, k)

    # λ_j = μ_k at the rank j of μ_k. Only the parity with the larger constant tops all later
    # degrees.
    first = tail.degrees[0]
    k = tail.degrees + int(mu[first] < mu[first + 1])
    ranks = ((mu >= mu[k, None]) * tail.multiplicities).sum(dim=1)
    powers = (ranks / ranks[0]) ** (dim / (dim - 1))
    # The ranks are a staircase, whose steps are no drift.
    yield inverse("λ_j against j^(d/(d−1))", powers, k, correction=None)
    yield from trace_identity(tail, trace)


@claim(
    "eigenvalue-decay",
    source="for any kernel",
    examples=20,
    fault=partial(faults.square_root_cusp, size=0.6),
    accepts="kernel",
)
def eigenvalues_decay_polynomially(
    subject: KernelSubject, dim: int = drawn(dims())
) -> Iterator[Evidence]:
    """$μ_k ≍ k^{−d}$ and $λ_j ≍ j^{−d/(d−1)}$, and $Σ μ_k N(d, k) = k(x, x)$."""
    onset = max(32, 2 * dim / bandwidth(subject.kernel))
    tail = Tail.of(subject, dim, onset, min(MAX_DEGREE, round(32 * onset)))
    for evidence in polynomial_decay(tail, subject.scale):
        yield tentative(evidence, REMEDY, unless=tail.settled)
