"""A wide network trains like its limit kernel."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
import torch

from rntk_verify import Evidence, at_most, bounded, cases, claim, new_seed, observed, rate

from . import faults
from .common import EPS
from .training import REGIME, Problem, Regime, require_lazy, shared_runs

SHARED: dict[str, Any] = {
    "examples": 1,
    "stream": "training",
    "accepts": "model",
}  # one set of runs for three claims


@claim(
    "residual-decay", source="[RN] Lemma 7.17", examples=3, accepts="model", fault=faults.slow_clock
)
@cases(**REGIME | {"max_width": 256, "replicates": 6})
def test_residual_decays_exponentially(**regime: Unpack[Regime]) -> Iterator[Evidence]:
    """$‖f_t(X) − y‖² ≤ exp(−λ_0 t/n) ‖y‖²$ while $λ_min(K_t) ≥ λ_0/2$. Past $t = 20 n/λ_0$ the residual is rounding."""
    problem = Problem.of(regime)
    speed, size = problem.lambda_0 / problem.count, problem.data[1].norm().item()

    def run() -> np.ndarray:
        rows: list[list[float]] = []
        for state in problem.train(problem.max_width, new_seed(regime["rng"]), torch.float64):
            if speed * state.time > 20 or (rows and rows[-1][0] < 1 / 2):
                break
            rows.append(
                [
                    state.smallest_eigenvalue / problem.lambda_0,
                    state.time,
                    state.residual.norm().item(),
                ]
            )
        return np.array(rows)

    runs = [run() for _ in range(problem.replicates)]
    laziness = np.array([rows[:, 0].min() for rows in runs])
    lazy_runs = itertools.compress(runs, require_lazy(laziness, problem.max_width))
    _, times, residuals = np.concatenate([rows[1:] for rows in lazy_runs]).T
    rounding = 64 * EPS * math.sqrt(problem.count) * (1 + size)
    yield at_most("‖f_t(X) − y‖", residuals, np.exp(-speed * times / 2) * size, rounding=rounding)
    yield observed("λ_0 over the least λ_min(K_t)", 1 / laziness.min())


@claim("lazy-weights", source="[RN] Lemmas 7.18, 7.19", **SHARED, fault=faults.weight_decay)
@cases(**REGIME)
def test_weights_barely_move(**regime: Unpack[Regime]) -> Iterator[Evidence]:
    """$sup_t ‖W_t − W_0‖_F = O(n ‖y‖/λ_0)$, and so for $V$: it does not grow with the width at all."""
    runs = shared_runs(problem := Problem.of(regime))
    scale = problem.count * problem.data[1].norm().item() / problem.lambda_0
    yield bounded(
        "movement over n‖y‖/λ_0",
        runs.widths,
        runs.summaries["movement"] / scale,
        margin=0.15,
        below_too=True,
    )
    yield from runs.regime


@claim("kernel-gap-training", source="[RN] Prop. 3.2", **SHARED, fault=faults.capped_width)
@cases(**REGIME)
def test_kernel_stays_near_its_limit(**regime: Unpack[Regime]) -> Iterator[Evidence]:
    """$sup_t sup_{x, x′} |r^m_t(x, x′) − r(x, x′)| = O(m^{−1/12} √(log m))$.

    That bound hardly falls at feasible widths, so the real exponent, $−1/2$, is checked too.
    """
    runs = shared_runs(Problem.of(regime))
    gaps = runs.summaries["kernel_gap"]
    yield rate("width exponent, less √log m", runs.widths, gaps, at_most=-1 / 12, log_power=1 / 2)
    yield rate("width exponent", runs.widths, gaps, exactly=-1 / 2, margin=0.25)
    yield from runs.regime


@claim("risk-gap", source="[RN] Thm 3.1", **SHARED, fault=faults.capped_width)
@cases(**REGIME)
def test_risk_stays_near_the_kernel_flows(**regime: Unpack[Regime]) -> Iterator[Evidence]:
    """$sup_t |E(f^m_t) − E(f^{NTK}_t)|$ shrinks with the width.

    It is at most proportional to the distance of the two predictors, whose real exponent is $−1/2$.
    """
    runs = shared_runs(Problem.of(regime))
    yield rate("width exponent of the gap", runs.widths, runs.summaries["risk_gap"], at_most=-0.05)
    yield rate(
        "of the distance in L²",
        runs.widths,
        runs.summaries["distance"],
        exactly=-1 / 2,
        margin=0.25,
    )
    yield from runs.regime
