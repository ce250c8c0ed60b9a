"""Evolution strategies on ODEtoODE's parameters converge."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, bounds, claim, equal, new_seed, observed, on_average, rate
from rntk_verify.odetoode.evolution import Objective

from ..common import EPS, FEW_EVALUATIONS
from . import definitions, faults
from .ascent import Ascent, Watched, ascents, cosine_task, on_a_circle
from .inputs import episode_length, population_size, size, smoothing, step_count
from .subject import OdeSubject

MARGIN = 0.01  # on the estimate: half of an error of 2%, which must be refuted
RADIUS = 0.3  # At 1, a wrong use of it might not show.


def unbiased(subject: OdeSubject, rng: np.random.Generator, sigma: float) -> Iterator[Evidence]:
    """For F = sin(θ/2σ), the slope of F_σ at 0 is e^(−1/8)/2σ."""
    origins = torch.zeros(40, 25, 1, dtype=torch.float64, device=subject.device)
    slope = math.exp(-1 / 8) / (2 * sigma)
    for kind, antithetic in (("plain", False), ("antithetic", True)):
        found = subject.es_gradient(
            lambda theta: (theta[..., 0] / (2 * sigma)).sin(),
            origins,
            sigma=sigma,
            population=1000,
            antithetic=antithetic,
            seed=new_seed(rng),
        )
        what = f"{kind} estimate over a known gradient"
        yield on_average(what, found.estimate / slope, exactly=1, margin=MARGIN)


def returns_as_defined(
    watched: Watched, space: rv.ParameterSpace, steps: int, horizon: int
) -> Evidence:
    """F∘Π in the cosine task with D = D_b = 1, for some of the latest population."""
    members, returns = watched.members[:16], watched.returns[:16]
    theta = definitions.projected(space.split(members), 1)
    actions = definitions.action(theta, definitions.path(theta, steps), members.new_ones(1), abs)
    defined = horizon * (actions[..., 0] - 1).cos()
    # Rounding acts like a change of θ, and Π squares the singular values.
    change = 32 * EPS * (steps + members.square().sum(dim=-1).max())
    rounding = horizon * definitions.policy_constant(1, 1, 1) * change
    return equal("F∘Π by its definition", returns, defined, rounding=rounding)


def parametrised_as_defined(space: rv.ParameterSpace, theta: Tensor) -> Evidence:
    """Gram–Schmidt takes a multiple of an orthonormal matrix back to it, with the sign."""
    factors = theta.new_tensor([[0.3], [-0.3], [3], [-3]])
    scaled, signed = space.split(factors * theta), space.split(factors.sign() * theta)
    expected = space.join(scaled | {name: signed[name] for name in definitions.ORTHONORMAL})
    found = space.parametrise(factors * theta)
    return equal("θ on its manifolds", found, expected, rounding=1e-5)  # It was drawn in float32.


def clipped_as_defined(space: rv.ParameterSpace, members: Tensor) -> Evidence:
    expected = space.join(definitions.projected(space.split(members), RADIUS))
    rounding = 64 * EPS * (1 + members.square().sum(dim=-1).max())
    return equal("Π by its definition", space.clip(members), expected, rounding=rounding)


@claim(
    "es-second-moment",
    source="[ODE] Lemma 4",
    examples=3,
    evaluations=4 * FEW_EVALUATIONS,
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
    """The estimate $Σ F(θ + σ ε_j) ε_j/(σ v)$ of $∇F_σ$ is unbiased, and its mean square is at most
    $K² M² l/σ²$.

    A constant reward and a population of one attain the bound.
    """
    policy = rv.ODEtoODE(1, hidden, 1, steps, seed=new_seed(rng))
    space, task = policy.space(1, 1), cosine_task(1, horizon)
    theta = space.join(policy.point()).detach().to(subject.device, torch.float64)
    bound = bounds.es_second_moment(task, space.size, sigma)

    def estimates(objective: Objective, runs: int, members: int) -> Tensor:
        return subject.es_gradient(
            objective, theta.expand(runs, -1), sigma=sigma, population=members, seed=new_seed(rng)
        ).estimate

    watched = Watched(rv.policy_objective(policy, task, space))
    found = estimates(watched, 2000, population)
    shares = found.square().sum(dim=1) / bound
    yield on_average("share of the bound", shares, at_most=1, margin=2 * MARGIN)
    defined, rounding = watched.estimate(theta, sigma)
    yield equal("estimate by its definition", found, defined, rounding=rounding)
    yield returns_as_defined(watched, space, steps, horizon)
    yield parametrised_as_defined(space, theta)
    yield clipped_as_defined(policy.space(RADIUS, RADIUS), watched.members.flatten(0, -2)[:64])

    # The shares have the variance 2/l, so that this many settle it whatever l is.
    runs = max(2000, 400_000 // space.size)
    found = estimates(lambda members: members.new_full(members.shape[:-1], horizon), runs, 1)
    shares = found.square().sum(dim=1) / bound
    yield on_average("share of the bound, constant reward", shares, exactly=1, margin=2 * MARGIN)
    yield from unbiased(subject, rng, sigma)


@claim(
    "es-convergence",
    source="[ODE] Theorem 1",
    examples=3,
    evaluations=4 * FEW_EVALUATIONS,
    # Where the proof loses least: short steps, far from the top.
    first={"amplitude": 0.01, "sigma": 0.3, "turn": 3.0, "steps": 4},
    fault=faults.slow_decay,
)
def test_ascent_converges_at_any_depth(case: Ascent) -> Iterator[Evidence]:
    """With steps $α_τ = τ^{−1/2}$, $min_{τ′<τ} E‖∇_R F_σ‖² ≤ (2M + Λ G Σα²/2)/Σα$, which is
    $O(τ^{−1/2} log τ)$.

    Here $K = 1$, $G = M² (1 + l/v)/σ²$ bounds the estimate's mean square, and $Λ = M (1/σ² + 1/σ)$
    the curvature of $F_σ$ along a step. So the constant does not depend on the depth $N$. As in the
    proof, $F_σ$ rises by at least $Σ α E‖∇_R F_σ‖²$, less $Λ/2$ times the steps' squared lengths.
    For a linear reward on a circle, the exponent −1/2 is attained.
    """
    found, amplitude, sigma = ascents(case), case.amplitude, case.sigma
    yield found.followed

    curvature = amplitude * (1 / sigma**2 + 1 / sigma)
    moment = (amplitude / sigma) ** 2 * (1 + found.parameters / case.population)
    alphas = np.arange(1, case.generations + 1) ** -0.5
    bound = 2 * amplitude + curvature * moment * np.sum(alphas**2) / 2
    # A weighted mean bounds the least. A least of noisy values would seem to fall.
    yield on_average("share of the bound", found.squares / bound, at_most=1)
    # Short steps attain this one. The unit is the rise on a slope of M, the reward's own.
    surplus = found.rise + curvature * found.lengths / 2 - found.squares
    unit = amplitude**2 * alphas.sum()
    yield on_average("rise of F_σ beyond its bound", surplus / unit, at_least=0, margin=0.05)
    yield observed("rise of F_σ over M", found.rise.mean() / amplitude)

    taus = [32, 96, 288]
    yield rate(
        "exponent in τ on a circle",
        taus,
        on_a_circle(case, taus),
        axes=("generations τ", "squared gradient"),
        exactly=-1 / 2,
        margin=0.1,
        of="mean",
        correction=None,
    )
