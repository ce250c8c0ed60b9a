"""Regression on uniform points with noisy labels, and its risks: what the claims on generalisation measure."""

import math
from functools import partial
from typing import Annotated, TypedDict

import numpy as np
import torch
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, Range, Subject, by_profile, new_seed, on_average, premise
from rntk_verify.verify.strategies import (
    BranchScale,
    Depth,
    Dim,
    Replicates,
    branch_scales,
    depths,
    dims,
)

from .training import Problem, require_lazy

REGRESSION = {
    "depth": by_profile(depths(most=4), depths(most=8), depths(most=8)),
    "branch_scale": branch_scales,
    "dim": dims(2, 4),
    "noise": 0.5,
    "max_count": by_profile(256, 512, 1024),
    "replicates": 12,
}


class Regression(TypedDict):
    subject: Subject
    rng: np.random.Generator
    depth: Depth
    branch_scale: BranchScale
    dim: Dim
    noise: Annotated[float, Range(1e-3, 1e3)]
    max_count: Annotated[int, Range(64, 8192)]
    replicates: Replicates


def kernel_of(case: Regression) -> rv.Kernel:
    premise(case["depth"] >= 2, "L ≥ 2")
    kernel = case["subject"].kernel(case["depth"], case["branch_scale"])
    if case["subject"].own_kernel:
        mu = rv.mercer_spectrum(kernel, case["dim"], 64).eigenvalues
        decays = (mu > 0).all() and abs(math.log2(mu[64] / mu[32]) + case["dim"]) < 0.25
        premise(
            decays,
            "μ_k is positive and of order k^(−d)",
            "a kernel with other eigenvalues has other rates",
        )
    return kernel


def new_flow(case: Regression, kernel: rv.Kernel, count: int) -> rv.KernelFlow:
    """A flow on fresh uniform points. Expected risks do not depend on its labels."""
    x = rv.sample_sphere(count, case["dim"], seed=new_seed(case["rng"])).to(case["subject"].device)
    return case["subject"].kernel_flow(kernel, x, torch.zeros(count))


def risks(case: Regression, counts: list[int], times: list[float]) -> np.ndarray:
    """Exact risks against one target of RKHS norm 1, averaged over the noise, as (replicates, counts)."""
    target = rv.rkhs_target(kernel := kernel_of(case), case["dim"], seed=new_seed(case["rng"]))

    def one_sample(count: int, t: float) -> float:
        return rv.excess_risk(
            new_flow(case, kernel, count), target, t, case["noise"]
        ).expected.item()

    def risk(count: int, t: float) -> float:
        try:
            return one_sample(count, t)
        except (
            ArithmeticError
        ):  # On the circle, a rare sample has two points too close for float64.
            return one_sample(count, t)

    return np.array([list(map(risk, counts, times)) for _ in range(case["replicates"])])


def network_follows(case: Regression, t: float) -> Evidence:
    """The same at a size where a real network can be trained: its risk over the kernel flow's, on the same data.

    Target and noise are scaled down together, which keeps the network lazy and leaves the ratio alone.
    """
    subject, rng, width = case["subject"], case["rng"], max(256, 48 * case["depth"])
    small = partial(
        Problem, subject, case["depth"], case["branch_scale"], case["dim"], count=8, label_norm=0.05
    )

    def run() -> tuple[float, float]:
        problem = small(
            noise=0.05 * case["noise"], max_width=width, replicates=1, seed=new_seed(rng)
        )
        least = math.inf
        for state in problem.train(
            width, new_seed(rng)
        ):  # Each holds a whole network, so none is kept for long.
            least = min(least, state.smallest_eigenvalue)
            if state.time <= t:
                last = state
        network = (last if last.time == t else last.after(t - last.time)).network
        limit = subject.kernel_flow(problem.kernel, *problem.data)

        def both(x: Tensor) -> Tensor:
            return torch.stack([network(x.float()), limit.predict(x, t)])

        finite, infinite = rv.sampled_risk(
            both, problem.target, case["dim"], samples=256, device=subject.device
        ).value
        return least / problem.lambda_0, float(finite / infinite)

    laziness, ratios = np.array([run() for _ in range(24)]).T
    lazy = require_lazy(laziness, width)
    return on_average(
        "a network's risk over the kernel's, n = 8", ratios[lazy], exactly=1, margin=0.3
    )


def ideal_risk(spectrum: rv.Spectrum, count: float, times: Tensor, noise: float) -> Tensor:
    """max_k μ_k·e^(−2tμ_k) + (σ²/n)·Σ N(d, k)·(1 − e^(−tμ_k))²: the worst risk if the design had no randomness."""
    mu, times = spectrum.eigenvalues, times[:, None]
    variance = noise**2 / count * torch.expm1(-times * mu).square() @ spectrum.multiplicities
    return (mu * torch.exp(-2 * times * mu)).amax(dim=1) + variance


def best_worst_risk(spectrum: rv.Spectrum, count: float, noise: float) -> tuple[float, float]:
    """R(n), the least `ideal_risk` over t, and the t that attains it."""
    times = torch.logspace(-2, 10, 961, dtype=torch.float64)
    risk, best = ideal_risk(spectrum, count, times, noise).min(dim=0)
    return risk.item(), times[best].item()
