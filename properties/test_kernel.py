"""The limit kernel is positive definite, and how smooth it is."""

import math
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

import rntk_verify as rv
from rntk_verify import (
    Evidence,
    Kernel,
    Subject,
    at_least,
    at_most,
    cases,
    claim,
    equal,
    positive,
    rate,
    unmet,
)
from rntk_verify.verify.strategies import BranchScale, Depth, Dim, angle_pairs, dims, points

from . import faults
from .common import ARCHITECTURES, EPS, PAPER_SETTING

SEPARATION = 1e-3


def smallest_eigenvalue(r: Kernel, x: Tensor) -> tuple[Tensor, float]:
    """λ_min of the Gram matrix, and its error by Weyl's inequality: n entries to a row, plus the solver's."""
    gram = r(x)
    if not (gram.isfinite().all() and torch.allclose(gram, gram.T, rtol=0, atol=2 * r.gram_error)):
        raise ValueError("the Gram matrix is not finite and symmetric")  # eigvalsh would not notice
    eigenvalues = torch.linalg.eigvalsh(gram)
    return eigenvalues[0], len(x) * (r.gram_error + 4 * EPS * eigenvalues.abs().max().item())


def separated(x: Tensor) -> Tensor:
    return x[~(x @ x.T > math.cos(SEPARATION)).tril(-1).any(dim=1)]


@claim(
    "positive-definite",
    source="[RN] Cor. 2.2",
    first=PAPER_SETTING,
    accepts="kernel",
    fault=faults.clamped_inner_product,
)
@cases(
    **ARCHITECTURES,
    dim=dims(),
    x=points(1, 24, data_rows=rv.by_profile(1024, 2048, 4096), data_examples=3),
)
def test_gram_matrices_are_positive_definite(
    subject: Subject, depth: Depth, branch_scale: BranchScale, dim: Dim, x: Tensor
) -> Iterator[Evidence]:
    """$λ_min(r(X, X)) ≥ 0$, and $λ_min > 0$ for distinct points if $L ≥ 2$.

    The assumption is needed: at $L = 1$, $d + 1$ antipodal pairs give a singular matrix.
    """
    r = subject.kernel(depth, branch_scale)
    smallest, rounding = smallest_eigenvalue(r, x)
    yield at_least("λ_min", smallest, 0, rounding=rounding)

    if depth < 2:
        yield unmet("λ_min of separated points", "the corollary assumes L ≥ 2")
    else:
        smallest, rounding = smallest_eigenvalue(r, separated(x))
        yield positive("λ_min of separated points", smallest, rounding=rounding)

    if dim <= 32 and not subject.own_kernel:
        half = rv.sample_sphere(dim + 1, dim).to(x)
        smallest, rounding = smallest_eigenvalue(
            subject.kernel(1, branch_scale), torch.cat([half, -half])
        )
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


@cache
def continuity_exponent(r: Kernel, at_least: float) -> Evidence:
    """For a user's kernel, whose constants are unknown: how the largest change over a step falls with the step."""
    counts = [2**10, 2**12, 2**14]
    grids = [torch.linspace(0, math.pi, count + 1, dtype=torch.float64) for count in counts]
    changes = [r.at_angle(grid).diff().abs().max().item() for grid in grids]
    return rate(
        "exponent of continuity",
        [math.pi / c for c in counts],
        changes,
        at_least=at_least,
        rounding=2 * r.error,
    )


@claim(
    "holder",
    source="[RN] Prop. 7.25",
    examples=150,
    first={"depth": 2},
    accepts="kernel",
    fault=faults.jitter_on_the_diagonal,
)
@cases(**ARCHITECTURES, dim=dims(), x=points(4, 6))
def test_kernel_is_holder_continuous(
    subject: Subject, depth: Depth, branch_scale: BranchScale, dim: Dim, x: Tensor
) -> Iterator[Evidence]:
    """$|r(x, x′) − r(z, z′)| ≤ C ‖(x, x′) − (z, z′)‖^s$ with $s = 2^{−L}$.

    $C = Λ (π/√2) (2√2)^{1−s}$, with $Λ$ from `lipschitz`. So small an $s$ says little; the real exponent is 1.
    For a user's kernel only the exponent is measured, and must be positive.
    """
    r, s = subject.kernel(depth, branch_scale), 2.0**-depth
    if subject.own_kernel:
        yield continuity_exponent(r, at_least=0.05)
        return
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
        "exponent at θ = 0", steps, rise_from_cusp(r, 0, steps), at_least=s, rounding=2 * r.error
    )


@claim(
    "lipschitz",
    source="[RN] Prop. 7.25, sharpened",
    examples=300,
    accepts="kernel",
    fault=faults.square_root_cusp,
)
@cases(**ARCHITECTURES, angles=angle_pairs())
def test_kernel_is_lipschitz_in_the_angle(
    subject: Subject, depth: Depth, branch_scale: BranchScale, angles: Tensor
) -> Iterator[Evidence]:
    """$|r(θ) − r(θ′)| ≤ Λ |θ − θ′|$ with $Λ = 2/3 + w (L − 1)/(2π)$ and $w = a²/(1 + a²)$.

    No higher exponent is possible: $r$ leaves both cusps linearly. For a user's kernel only the exponent is measured.
    """
    r, constant = subject.kernel(depth, branch_scale), lipschitz_constant(depth, branch_scale)
    if subject.own_kernel:
        yield continuity_exponent(r, at_least=0.95)
        return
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
            yield rate(name, steps, rise, exactly=1, margin=0.05, rounding=2 * r.error)
