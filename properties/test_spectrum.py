"""The eigenvalues of the limit kernel."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, Spectrum, Subject, at_most, cases, claim, equal, premise, rate
from rntk_verify.verify.strategies import BranchScale, Depth, Dim, dims

from . import errata, faults
from .common import ARCHITECTURES, EPS, PAPER_SETTING

MAX_DEGREE = 8192
VISIBLE = "the rate sets in above rounding"
REMEDY = "a smaller dim or depth, a larger a or a rougher kernel would settle it"


def asymptotic_spectrum(
    subject: Subject, depth: int, branch_scale: float, dim: int
) -> tuple[Spectrum, Tensor]:
    """The spectrum, and the highest octave of even degrees in which it stands well above rounding.

    Degree k resolves angles of about d/k. Only once it looks inside both cusps can it show the rate.
    """
    weight = branch_scale**2 / (1 + branch_scale**2)
    onset = max(32, dim * max(3, 0.6 / branch_scale, weight * depth / 3))
    premise(2 * onset < MAX_DEGREE, VISIBLE, REMEDY)
    spectrum = rv.mercer_spectrum(
        subject.kernel(depth, branch_scale), dim, min(MAX_DEGREE, round(12 * onset))
    )
    clear = int((spectrum.eigenvalues > 200 * spectrum.errors).cumprod(0).sum())
    start = (clear - 2) // 4 * 2
    premise(start >= onset, VISIBLE, REMEDY)
    return spectrum, torch.tensor([start, 2 * round(start / math.sqrt(2)), 2 * start])


def counts(subject: Subject, spectrum: Spectrum) -> Tensor:
    return spectrum.eigenvalues.new_tensor(
        [subject.multiplicity(spectrum.dim, k) for k in spectrum.degrees.tolist()]
    )


def trace_identity(
    spectrum: Spectrum, multiplicities: Tensor, k: Tensor, trace: float
) -> Iterator[Evidence]:
    partial_sums = (spectrum.eigenvalues * multiplicities).cumsum(0)[k]
    rounding = (spectrum.errors * multiplicities).cumsum(0)[k]
    yield at_most("Σ μ_k N(d, k)", partial_sums, trace, rounding=rounding + k * EPS)
    yield rate(
        "exponent of its remainder",
        k,
        trace - partial_sums,
        exactly=-1,
        margin=0.1,
        rounding=rounding,
    )


@claim(
    "eigenvalue-decay",
    source="[RN] Lemma 2.1",
    examples=20,
    first=PAPER_SETTING,
    accepts="kernel",
    fault=faults.square_root_cusp,
)
@cases(**ARCHITECTURES, dim=dims())
def test_eigenvalues_decay_polynomially(
    subject: Subject, depth: Depth, branch_scale: BranchScale, dim: Dim
) -> Iterator[Evidence]:
    """$μ_k ≍ k^{−d}$ and $λ_j ≍ j^{−d/(d−1)}$ for $L ≥ 2$, and $Σ μ_k N(d, k) = r(x, x)$.

    Even and odd degrees have different constants, and are fitted apart.
    """
    premise(depth >= 2, "L ≥ 2")
    spectrum, degrees = asymptotic_spectrum(subject, depth, branch_scale, dim)
    mu, errors, multiplicities = spectrum.eigenvalues, spectrum.errors, counts(subject, spectrum)
    for parity, k in (("even", degrees), ("odd", degrees + 1)):
        # k + d/2 − 1, the frequency of P_k in the angle, is as good as k and has smaller corrections.
        scale = (k.double() / k[0] + (dim / 2 - 1) / k[0]) ** dim
        yield rate(
            f"μ_k against k^d, {parity} k",
            scale,
            mu[k],
            exactly=-1,
            margin=0.05,
            rounding=errors[k],
        )

    # λ_j = μ_k at the rank j of μ_k. Only the parity with the larger constant lies above all later degrees.
    k = degrees[::2] + int(mu[degrees[0]] < mu[degrees[0] + 1])
    ranks = ((mu >= mu[k, None]) * multiplicities).sum(dim=1)
    scale = (ranks / ranks[0]) ** (dim / (dim - 1))
    yield rate("λ_j against j^(d/(d−1))", scale, mu[k], exactly=-1, margin=0.05, rounding=errors[k])

    trace = subject.kernel(depth, branch_scale).at_angle(mu.new_zeros(())).item()
    yield from trace_identity(spectrum, multiplicities, degrees, trace)


@claim(
    "multiplicity-as-printed",
    source="[RN] proof of Lemma 2.1",
    examples=10,
    first={"dim": 3},
    erratum=errata.multiplicity_without_its_factor,
)
@cases(dim=dims())
def test_multiplicities_count_the_harmonics(subject: Subject, dim: Dim) -> Iterator[Evidence]:
    """There are $N(d, k) = Γ(k + d − 2)/(Γ(d − 1) Γ(k))$ spherical harmonics of degree $k$.

    The factor $(2k + d − 2)/k$ is missing, which breaks the trace identity. The paper's rates do not change.
    """
    linear = dim  # the harmonics of degree 1 are the coordinates
    quadratic = math.comb(dim + 1, 2) - 1  # those of degree 2 are the traceless quadratic forms
    yield equal(
        "N(d, 1), N(d, 2)", [subject.multiplicity(dim, k) for k in (1, 2)], [linear, quadratic]
    )

    # Any kernel serves for the identity. In higher dimensions its tail is lost in rounding.
    if dim <= 8:
        spectrum, degrees = asymptotic_spectrum(subject, 5, 0.5, dim)
        yield from trace_identity(spectrum, counts(subject, spectrum), degrees, 1.0)
