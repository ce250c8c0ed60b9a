"""The limit kernel is that of eq. 5; it is positive definite; and how smooth it is."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, Kernel, at_most, claim, drawn, equal, rate, unmet
from rntk_verify.kernels.residual_ntk import ACCURACY
from rntk_verify.verify.strategies import angle_pairs, branch_scales, depths, dims, points

from ..common import EPS
from ..laws.definiteness import POINTS, semidefinite, smallest_eigenvalue, strictly_definite
from . import kernel_faults
from .computed import AsComputed
from .inputs import PAPER_SETTING, Architecture
from .quadrature import eigenvalues_as_defined, harmonic_counts


@claim(
    "kernel-recursion",
    source="[RN] eq. 5",
    examples=20,
    first=PAPER_SETTING,
    fault=kernel_faults.heavy_branches,
)
def test_kernel_is_that_of_the_recursion(
    subject: AsComputed,
    depth: int = drawn(depths(least=1)),
    branch_scale: float = drawn(branch_scales),
    dim: int = drawn(dims()),
    x: Tensor = drawn(points(2, 5)),
    angles: Tensor = drawn(angle_pairs()),
) -> Iterator[Evidence]:
    """The computed $r$ is that of eq. 5 in 40 digits, within its stated error: as a function of the
    angle, and on points in double and in single precision. Its eigenvalues are $μ_k = E[r P_k]$.
    """
    r, exact = subject.kernel(depth, branch_scale), rv.precise_kernel(depth, branch_scale)
    theta = torch.cat([angles, angles.new_tensor([0, 0.1, 1, 2, 3, math.pi])])
    # The fit's variable holds the angle to a few eps.
    rounding = r.error + 4 * EPS * lipschitz_constant(depth, branch_scale)
    yield equal("r(θ)", r.at_angle(theta), exact.at_angle(theta), rounding=rounding)

    # Half an angle has the chords to x′ and to −x′ for its sine and cosine.
    chords = [(x[:, None] + sign * x).norm(dim=2) for sign in (-1, 1)]
    between = 2 * torch.atan2(*chords)
    yield equal("θ(X, X)", rv.angles_between(x, x), between, rounding=16 * EPS * dim)
    gram = exact.at_angle(between)
    rounding = r.gram_error + exact.gram_error
    yield equal("r(X, X)", r(x), gram, rounding=rounding)
    yield equal("r(X, X′)", r(x[:1], x), gram[:1], rounding=rounding)
    # Rounding the points turns each by eps at most.
    turned = 2 * torch.finfo(torch.float32).eps * lipschitz_constant(depth, branch_scale)
    yield equal("r(X, X) in float32", r(x.float()), gram, rounding=ACCURACY[torch.float32] + turned)

    degrees = list(range(32))
    spectrum, counts = rv.mercer_spectrum(r, dim, degrees[-1]), harmonic_counts(dim, degrees)
    yield eigenvalues_as_defined(r, spectrum, degrees)
    yield equal("N(d, k)", spectrum.multiplicities, counts, rounding=1e-6 * counts)
    # A loose error would excuse any eigenvalue. This one is about that of r itself.
    errors = spectrum.errors * spectrum.multiplicities.sqrt()
    yield at_most("stated error of μ_k·√N(d, k)", errors, 100 * r.error, rounding=0)


@claim(
    "positive-definite",
    source="[RN] Cor. 2.2",
    first=PAPER_SETTING,
    fault=kernel_faults.clamped_inner_product,
)
def test_gram_matrices_are_positive_definite(
    case: Architecture, dim: int = drawn(dims()), x: Tensor = drawn(POINTS)
) -> Iterator[Evidence]:
    """$λ_min(r(X, X)) ≥ 0$, and $λ_min > 0$ for distinct points if $L ≥ 2$.

    The assumption is needed: at $L = 1$, $d + 1$ antipodal pairs give a singular matrix.
    """
    yield from semidefinite(case.instance.kernel, x)
    if case.depth < 2:
        yield unmet("λ_min of separated points", "the corollary assumes L ≥ 2")
    else:
        yield strictly_definite(case.instance.kernel, x)

    if dim <= 32:
        half = rv.sample_sphere(dim + 1, dim).to(x)
        shallow = case.subject.kernel(1, case.branch_scale)
        smallest, rounding = smallest_eigenvalue(shallow, torch.cat([half, -half]))
        yield equal("λ_min at L = 1, antipodal pairs", smallest, 0, rounding=rounding)


def lipschitz_constant(depth: int, branch_scale: float) -> float:
    return 2 / 3 + branch_scale**2 / (1 + branch_scale**2) * (depth - 1) / (2 * math.pi)


def rise_from_cusp(r: Kernel, cusp: float, steps: Tensor) -> Tensor:
    return (r.at_angle((cusp - steps).abs()) - r.at_angle(steps.new_tensor(cusp))).abs()


def small_steps(depth: int, branch_scale: float) -> Tensor:
    """Angles well inside the cusps, whose widths are about 1/L at θ = 0 and a at θ = π."""
    return min(branch_scale, 1 / depth) * torch.tensor(
        [1 / 4096, 1 / 1024, 1 / 256], dtype=torch.float64
    )


@claim(
    "holder",
    source="[RN] Prop. 7.25",
    examples=150,
    first={"depth": 2},
    fault=kernel_faults.jitter_on_the_diagonal,
)
def test_kernel_is_holder_continuous(
    case: Architecture, dim: int = drawn(dims()), x: Tensor = drawn(points(4, 6))
) -> Iterator[Evidence]:
    """$|r(x, x′) − r(z, z′)| ≤ C ‖(x, x′) − (z, z′)‖^s$ with $s = 2^{−L}$.

    $C = Λ (π/√2) (2√2)^{1−s}$, with $Λ$ from `lipschitz`. So small an $s$ says little; the real
    exponent is 1.
    """
    depth, branch_scale = case.depth, case.branch_scale
    r, s = case.instance.kernel, 2.0**-depth
    constant = (
        lipschitz_constant(depth, branch_scale)
        * math.pi
        / math.sqrt(2)
        * (2 * math.sqrt(2)) ** (1 - s)
    )
    gram, squares = r(x), (x[:, None] - x).square().sum(dim=2)
    change = (gram[:, :, None, None] - gram).abs()
    distance = (squares[:, None, :, None] + squares[None, :, None, :]).sqrt()
    yield at_most("|Δr|", change, constant * distance**s, rounding=2 * r.gram_error)

    steps = small_steps(depth, branch_scale)
    yield rate(
        "exponent at θ = 0",
        steps,
        rise_from_cusp(r, 0, steps),
        axes=("angle from the cusp", "change of r"),
        at_least=s,
        rounding=2 * r.error,
    )


@claim(
    "lipschitz",
    source="[RN] Prop. 7.25, sharpened",
    examples=300,
    fault=kernel_faults.square_root_cusp,
)
def test_kernel_is_lipschitz_in_the_angle(
    case: Architecture, angles: Tensor = drawn(angle_pairs())
) -> Iterator[Evidence]:
    """$|r(θ) − r(θ′)| ≤ Λ |θ − θ′|$ with $Λ = 2/3 + w (L − 1)/(2π)$ and $w = a²/(1 + a²)$.

    No higher exponent is possible: $r$ leaves both cusps linearly.
    """
    depth, branch_scale = case.depth, case.branch_scale
    r, constant = case.instance.kernel, lipschitz_constant(depth, branch_scale)
    yield at_most(
        "|Δr|",
        r.at_angle(angles).diff().abs(),
        constant * angles.diff().abs(),
        rounding=2 * r.error,
    )

    steps = small_steps(depth, branch_scale)
    for name, cusp in (("exponent at θ = 0", 0.0), ("exponent at θ = π", math.pi)):
        rise = rise_from_cusp(r, cusp, steps)
        if rise.min() < 1000 * r.error:
            yield unmet(
                name, "the cusp is too shallow for float64; a smaller depth would settle it"
            )
        else:
            yield rate(
                name,
                steps,
                rise,
                axes=("angle from the cusp", "change of r"),
                exactly=1,
                margin=0.05,
                rounding=2 * r.error,
            )
