"""A wide network starts and trains like its limit kernel."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from rntk_verify import (
    Evidence,
    at_most,
    bounded,
    by_profile,
    claim,
    drawn,
    new_seed,
    observed,
    on_average,
    premise,
    project_to_sphere,
    rate,
    sample_sphere,
)
from rntk_verify.progress import tracked
from rntk_verify.verify.strategies import data_rows, dims, points

from ..common import (
    AT_THESE_SIZES,
    FEW_EVALUATIONS,
    replicate_count,
    tentative,
    three_widths,
    widths_that_ran,
)
from . import model_faults
from .linear_flow import Linear
from .samples import Problem
from .subjects import ModelSubject
from .training import OwnRegime, Regime, Runs, shared_runs

SHARED: dict[str, Any] = {
    "examples": 1,
    "evaluations": FEW_EVALUATIONS,
    "stream": "training",
}  # one set of runs for four claims
ANY_MODEL: dict[str, Any] = SHARED | {"source": "for any model", "accepts": "model"}
WIDTH = "width m"
# A mean must come within half of the error that matters: 2% for our own, and 3% for a user's.
OUR_MARGIN, YOUR_MARGIN = 0.01, 0.015
LARGER = "a larger max_width"


def residual_decay(problem: Problem, regime: Regime) -> Iterator[Evidence]:
    yield from (each.predictions(on_probes=False) for each in Linear.both(problem, regime))
    runs = shared_runs(problem, regime)
    yield at_most("‖f_t(X) − y‖ over its bound", runs.summaries["decay"], 1, rounding=1e-3)
    yield observed("λ_0 over the least λ_min(K_t)", 1 / runs.summaries["laziness"].min())
    yield from runs.regime


def lazy_weights(problem: Problem, regime: Regime) -> Iterator[Evidence]:
    yield from (each.movement() for each in Linear.both(problem, regime))
    runs, what = shared_runs(problem, regime), "movement over ‖y‖_H"
    movement, axes = runs.summaries["movement"] / runs.summaries["norm"][:, :1], (WIDTH, what)
    yield bounded(what, runs.widths, movement, margin=0.15, axes=axes, **AT_THESE_SIZES)
    yield observed("‖θ_∞ − θ_0‖ over √(yᵀK_0⁻¹y)", runs.summaries["path"][:, -1].mean())
    yield from runs.regime


def require_a_lazy_scaling(runs: Runs) -> None:
    """Under mean-field scaling, the drift has a floor that small labels would hide."""
    growth = np.median(runs.summaries["norm"][:, -1] / runs.summaries["norm"][:, 0])
    premise(
        growth <= (runs.widths[-1] / runs.widths[0]) ** (1 / 4),
        "‖y‖_H does not grow with the width",
        "the kernel vanishes, as under mean-field scaling, so no width is lazy",
    )


def kernel_gap(runs: Runs, sharp: bool = False) -> Iterator[Evidence]:
    """With `sharp`, the whole gap must have the real exponent, which takes more replicates."""
    require_a_lazy_scaling(runs)
    gaps, drifts = runs.summaries["kernel_gap"], runs.summaries["drift"]
    # Without the printed factor √log m, which at such widths would let a constant gap pass.
    printed: dict[str, Any] = {"at_most": -1 / 12, **AT_THESE_SIZES}
    real: dict[str, Any] = {"at_most": -1 / 2, "margin": 0.25, **AT_THESE_SIZES}
    bound = real if sharp else printed
    yield rate("width exponent of the gap", runs.widths, gaps, axes=(WIDTH, "gap"), **bound)
    yield rate("width exponent of the drift", runs.widths, drifts, axes=(WIDTH, "drift"), **real)
    yield from runs.regime


def risk_gap(problem: Problem, regime: Regime) -> Iterator[Evidence]:
    yield from (each.predictions(on_probes=True) for each in Linear.both(problem, regime))
    runs = shared_runs(problem, regime)
    require_a_lazy_scaling(runs)
    real: dict[str, Any] = {"at_most": -1 / 2, "margin": 0.25, **AT_THESE_SIZES}
    distances, axes = runs.summaries["distance"], (WIDTH, "relative distance in L²")
    yield rate("width exponent of the distance", runs.widths, distances, axes=axes, **real)
    yield observed(
        f"gap in risk at width {runs.widths[-1]}", runs.summaries["risk_gap"][:, -1].mean()
    )
    yield from runs.regime


def at_these_widths(
    evidence: Iterable[Evidence], subject: ModelSubject, dim: int, widths: Sequence[int]
) -> Iterator[Evidence]:
    """As `nn.Linear` is trained, the layers' shares of the kernel keep changing far past such
    widths. The gap may then stall before it falls, so its exponent refutes nothing.
    """
    settled = not subject.limit_grows(dim, min(widths), max(widths))
    return (tentative(piece, LARGER, unless=settled or not piece.sampled) for piece in evidence)


def extrapolated(widths: Sequence[int], values: np.ndarray, exponent: float) -> np.ndarray:
    """Each row's limit from its last two widths, if it is approached as m^`exponent`."""
    ratio = (widths[-1] / widths[-2]) ** exponent if len(widths) > 1 else 0
    return values[:, -1] + ratio / (1 - ratio) * (values[:, -1] - values[:, -2 if ratio else -1])


@claim(
    "kernel-gap-init",
    source="for any model",
    examples=3,
    evaluations=48,
    fault=model_faults.narrower,
    accepts="model",
)
def tangent_kernel_tends_to_a_limit(
    subject: ModelSubject,
    rng: np.random.Generator,
    dim: int = drawn(dims()),
    x: Tensor = drawn(replace(points(3, 6), prepare=Tensor.double)),
    max_width: int = drawn(by_profile(2**10, 2**12, 2**14), 16, 2**24),
    widths: list[int] = three_widths(most=2**24),
    replicates: int = replicate_count(32),
) -> Iterator[Evidence]:
    """At the start, $max |k^m − k|/max |k| = O(m^{−1/5})$ over fixed points."""
    x, widths = x if subject.rows_as_given else project_to_sphere(x), sorted(set(widths))

    def gap(width: int) -> float:
        limit = subject.limit(dim, width, seed := new_seed(rng))(x)
        finite = subject.tangent_kernel(dim, width, seed)(x)
        return ((finite - limit).abs().max() / limit.abs().max()).item()

    gaps = np.array([[gap(width) for width in widths] for _ in range(replicates)])
    exponent = rate(
        "width exponent of the relative gap",
        widths,
        gaps,
        axes=("width m", "relative kernel gap"),
        at_most=-1 / 5,
        **AT_THESE_SIZES,
    )
    yield from at_these_widths([exponent], subject, x.shape[1], widths)
    yield observed(f"relative gap at width {widths[-1]}", gaps[:, -1].mean())
    yield widths_that_ran(widths)


@claim(
    "kernel-mean",
    source="for any model",
    examples=1,
    evaluations=48,
    fault=model_faults.larger_outputs,
    accepts="model",
)
def mean_tangent_kernel_is_the_limit(
    subject: ModelSubject,
    rng: np.random.Generator,
    dim: int = drawn(dims(3, 8)),
    rows: Tensor | None = drawn(data_rows(256)),
    max_width: int = drawn(by_profile(2**10, 2**11, 2**12), 16, 2**24),
    replicates: int = replicate_count(96),
) -> Iterator[Evidence]:
    """$E k^m = k + O(1/m)$, on the diagonal and off it. A slope in $m$ cannot see such a bias."""
    widths = [max_width // 4, max_width]

    def some_points() -> Tensor:
        if rows is None:
            return sample_sphere(24, dim, seed=new_seed(rng)).to(subject.device)
        chosen = rows[rng.permutation(len(rows))[:24]]
        return chosen if subject.rows_as_given else project_to_sphere(chosen)

    def errors(width: int) -> list[float]:
        x, seed = some_points(), new_seed(rng)
        limit = subject.limit(dim, width, seed)(x)
        error = (subject.tangent_kernel(dim, width, seed)(x) - limit) / limit.diagonal().mean()
        return [error.diagonal().mean().item(), error.triu(1).sum().item() / math.comb(len(x), 2)]

    found = np.array([list(map(errors, widths)) for _ in tracked(range(replicates), "networks")])
    floor = subject.limit_error(some_points(), max_width)
    for what, values in zip(("on the diagonal", "off it"), found.T, strict=True):
        limits = extrapolated(widths, values.T, exponent=-1)
        yield on_average(f"relative error {what}", limits, exactly=0, margin=YOUR_MARGIN + floor)
    yield widths_that_ran(widths)


@claim("residual-decay", fault=model_faults.slow_clock, **ANY_MODEL)
def residual_decays_exponentially(
    subject: ModelSubject, regime: OwnRegime, labels: Tensor | None
) -> Iterator[Evidence]:
    """$‖f_t(X) − y‖² ≤ exp(−λ_0 t/n) ‖y‖²$ while $λ_min(K_t) ≥ λ_0/2$."""
    yield from residual_decay(regime.problem(subject, labels), regime)


@claim("lazy-weights", fault=model_faults.larger_labels, **ANY_MODEL)
def weights_barely_move(
    subject: ModelSubject, regime: OwnRegime, labels: Tensor | None
) -> Iterator[Evidence]:
    """In training, the weights move no farther than the labels' RKHS norm, at any width."""
    yield from lazy_weights(regime.problem(subject, labels), regime)


@claim("kernel-gap-training", fault=model_faults.narrower, **ANY_MODEL)
def kernel_stays_near_its_limit(
    subject: ModelSubject, regime: OwnRegime, labels: Tensor | None
) -> Iterator[Evidence]:
    """Throughout training, $max |k^m_t − k|/max |k|$ is of order $m^{−1/2}$."""
    found = kernel_gap(shared_runs(regime.problem(subject, labels), regime), sharp=True)
    yield from at_these_widths(found, subject, regime.dim, regime.widths)


@claim("risk-gap", fault=model_faults.larger_labels, **ANY_MODEL)
def risk_stays_near_the_kernel_flows(
    subject: ModelSubject, regime: OwnRegime, labels: Tensor | None
) -> Iterator[Evidence]:
    """The network's predictions, and so its risk, tend to the kernel flow's as $m^{−1/2}$."""
    found = risk_gap(regime.problem(subject, labels), regime)
    yield from at_these_widths(found, subject, regime.dim, regime.widths)
