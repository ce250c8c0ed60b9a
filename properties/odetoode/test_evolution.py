"""Evolution strategies on ODEtoODE's parameters converge."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, bounds, claim, new_seed, observed, on_average, premise, rate

from ..common import AT_THESE_SIZES, FEW_EVALUATIONS, tentative
from . import faults
from .ascent import Ascent, ascents, cosine_task, smoothed_gradient
from .inputs import episode_length, population_size, size, smoothing, step_count
from .subject import OdeSubject

IN_THE_MEAN: dict[str, Any] = AT_THESE_SIZES | {"of": "mean"}


@claim(
    "es-second-moment",
    source="[ODE] Lemma 4",
    examples=3,
    evaluations=FEW_EVALUATIONS,
    fault=faults.misscaled_estimate,
)
def test_estimate_is_unbiased_with_bounded_moment(
    subject: OdeSubject,
    rng: np.random.Generator,
    hidden: int = size(st.integers(1, 3)),
    steps: int = step_count(st.integers(1, 8)),
    horizon: int = episode_length(st.integers(1, 3)),
    sigma: float = smoothing(st.sampled_from([0.3, 0.2, 0.5])),
    population: int = population_size(st.integers(1, 8)),
) -> Iterator[Evidence]:
    """The estimate of $∇F_σ$ is unbiased, and its mean square is at most $K² M² l/σ²$.

    A constant reward and a population of one attain the bound.
    """
    policy = rv.ODEtoODE(1, hidden, 1, steps, seed=new_seed(rng))
    space, runs = policy.space(1, 1), 4000
    theta = space.join(policy.point()).detach().to(subject.device, torch.float64)

    def estimates(task: rv.LinearSystem, members: int) -> tuple[Tensor, float]:
        objective = rv.policy_objective(policy, task, space)
        gradient = subject.es_gradient(
            objective, theta.expand(runs, -1), sigma=sigma, population=members, seed=new_seed(rng)
        )
        return gradient.estimate, bounds.es_second_moment(task, space.size, sigma)

    found, bound = estimates(cosine_task(1, horizon, weight=0), 1)
    yield on_average(
        "share of the bound, constant reward",
        found.square().sum(dim=1) / bound,
        exactly=1,
        margin=0.08,
    )

    found, bound = estimates(task := cosine_task(1, horizon), population)
    yield on_average(
        "share of the bound", found.square().sum(dim=1) / bound, at_most=1, margin=0.08
    )

    # Centred on the present action, the reward is steepest, so that a bias stands out from the
    # noise.
    phase = math.pi / 2 - policy(theta.new_ones(1)).item() / 2
    task = rv.LinearSystem([1.0], [[0.0, 0.0]], [0, 1 / 2], horizon, drift=1.0, phase=phase)
    exact = smoothed_gradient(rv.policy_objective(policy, task, space), theta, sigma, 4 * runs, rng)
    along = estimates(task, 4)[0] @ exact / exact.square().sum()
    unbiased = on_average("estimate over the gradient, along it", along, exactly=1, margin=0.15)
    # The reference is itself a mean, whose noise grows with σ and with the number of parameters.
    yield tentative(unbiased, "a smaller sigma or hidden", unless=sigma <= 1 and hidden <= 8)


@claim(
    "es-convergence",
    source="[ODE] Theorem 1",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    fault=faults.constant_step,
)
def test_ascent_converges_at_any_depth(case: Ascent) -> Iterator[Evidence]:
    """With steps $τ^{−1/2}$, $min_{τ′<τ} E‖∇_R F_σ‖²$ falls at least as $τ^{−1/2+ε}$, here for
    $ε = 0.1$.

    The constant does not grow with the depth $N$. And $F$ rises: descent would have the same rate.
    """
    depths, taus = [2, 6, 16], [round(case.generations / 6**power) for power in (1, 0.5, 0)]
    remedy = "more generations, or a start on a steeper slope,"
    constants, arrivals = [], []
    for steps in depths:
        squares, rise, stayed, arrived = ascents(case, steps, taus)
        inside = "nine runs in ten stay in the box (D, D_b)"
        premise(stayed >= 0.9, inside, "a larger radius would settle it")
        # The value at τ bounds the least before it. A least of noisy values would seem to fall.
        exponent = rate(
            f"exponent in τ, N = {steps}", taus, squares, at_most=-1 / 2, margin=0.1, **IN_THE_MEAN
        )
        rises = on_average(f"rise of F over M, N = {steps}", rise / case.amplitude, at_least=0.05)
        yield from (tentative(evidence, remedy, unless=arrived) for evidence in (exponent, rises))
        yield observed(f"share of runs that left the box, N = {steps}", 1 - stayed)
        constants.append((squares * squares.new_tensor(taus) ** 0.4).mean(dim=1))
        arrivals.append(arrived)
    what = "exponent of the constant in N"
    growth = rate(what, depths, torch.stack(constants, dim=1), at_most=0, margin=0.4, **IN_THE_MEAN)
    yield tentative(growth, remedy, unless=all(arrivals))
