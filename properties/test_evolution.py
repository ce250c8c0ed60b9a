"""Evolution strategies on ODEtoODE's parameters converge."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, Range, Subject, bounds, cases, claim, new_seed, observed, on_average, premise, rate
from rntk_verify.flows.evolution import Objective
from rntk_verify.verify.strategies import Hidden, Steps

from . import faults

Sigma = Annotated[float, Range(1e-3, 10)]
Population = Annotated[int, Range(1, 1024)]


def cosine_task(amplitude: float, horizon: int = 1, weight: float = 1.0) -> rv.LinearSystem:
    """The state is always 1, and the reward amplitude·cos(weight·(action − 1))."""
    return rv.LinearSystem([1.0], [[0.0, 0.0]], [0, weight], horizon, drift=1.0, amplitude=amplitude, phase=-weight)


def smoothed_gradient(
    objective: Objective, theta: Tensor, sigma: float, samples: int, rng: np.random.Generator
) -> Tensor:
    """∇F_σ as a mean of autograd's gradients: independent of the estimator under test, and far less noisy."""
    theta = theta.detach().requires_grad_()
    noise = torch.from_numpy(rng.standard_normal((samples, *theta.shape))).to(theta)
    return torch.autograd.grad(objective(theta + sigma * noise).mean(dim=0).sum(), theta)[0]


@claim("es-second-moment", source="[ODE] Lemma 4", examples=3, fault=faults.misscaled_estimate)
@cases(
    hidden=st.integers(1, 3),
    steps=st.integers(1, 8),
    horizon=st.integers(1, 3),
    sigma=st.sampled_from([0.3, 0.2, 0.5]),
    population=st.integers(1, 8),
)
def test_estimate_is_unbiased_with_bounded_moment(
    subject: Subject,
    rng: np.random.Generator,
    hidden: Hidden,
    steps: Steps,
    horizon: Annotated[int, Range(1, 100)],
    sigma: Sigma,
    population: Population,
) -> Iterator[Evidence]:
    """The estimate of $∇F_σ$ is unbiased, and its mean square is at most $K² M² l/σ²$.

    A constant reward and a population of one attain the bound.
    """
    policy = rv.ODEtoODE(1, hidden, 1, steps, seed=new_seed(rng))
    space, runs = policy.space(1, 1), 4000
    theta = space.join(policy.point()).detach().to(subject.device, torch.float64)

    def estimates(task: rv.LinearSystem, size: int) -> tuple[Tensor, float]:
        objective = rv.policy_objective(policy, task, space)
        gradient = subject.es_gradient(
            objective, theta.expand(runs, -1), sigma=sigma, population=size, seed=new_seed(rng)
        )
        return gradient.estimate, bounds.es_second_moment(task, space.size, sigma)

    found, bound = estimates(cosine_task(1, horizon, weight=0), 1)
    yield on_average("share of the bound, constant reward", found.square().sum(dim=1) / bound, exactly=1, margin=0.08)

    found, bound = estimates(task := cosine_task(1, horizon), population)
    yield on_average("share of the bound", found.square().sum(dim=1) / bound, at_most=1, margin=0.08)

    # Centred on the present action, the reward is steepest, so that a bias stands out from the noise.
    phase = math.pi / 2 - policy(theta.new_ones(1)).item() / 2
    task = rv.LinearSystem([1.0], [[0.0, 0.0]], [0, 1 / 2], horizon, drift=1.0, phase=phase)
    exact = smoothed_gradient(rv.policy_objective(policy, task, space), theta, sigma, 4 * runs, rng)
    along = estimates(task, 4)[0] @ exact / exact.square().sum()
    yield on_average("estimate over the gradient, along it", along, exactly=1, margin=0.15)


def first_point(turn: float) -> dict[str, Tensor]:
    """W_0 = I and Q = N̂ = b = 0, with Ω1 turned away from Ω2."""
    eye = torch.eye(2, dtype=torch.float64)
    encoder = eye.new_tensor([[math.cos(turn)], [math.sin(turn)]])
    return {"encoder": encoder, "decoder": eye[:1], "w0": eye, "q": 0 * eye, "n": 0 * eye, "bias": 0 * eye[0]}


@claim("es-convergence", source="[ODE] Theorem 1", examples=1, fault=faults.constant_step)
@cases(
    amplitude=st.sampled_from([0.2, 0.22]),
    turn=st.integers(0, 5).map(lambda tenths: tenths / 10),
    sigma=0.3,
    population=16,
    radius=8.0,
    generations=256,
    runs=384,
)
def test_ascent_converges_at_any_depth(
    subject: Subject,
    rng: np.random.Generator,
    amplitude: Annotated[float, Range(1e-3, 10)],
    turn: Annotated[float, Range(-7, 7)],
    sigma: Sigma,
    population: Population,
    radius: Annotated[float, Range(0.5, 100)],
    generations: Annotated[int, Range(128, 2**16)],
    runs: Annotated[int, Range(96, 4096)],
) -> Iterator[Evidence]:
    """With steps $τ^{−1/2}$, $min_{τ′<τ} E‖∇_R F_σ‖²$ falls at least as $τ^{−1/2+ε}$, here for $ε = 0.1$.

    The constant does not grow with the depth $N$. And $F$ rises: descent would have the same rate.
    """
    depths = 2, 16
    checkpoints, groups, levels = [generations // 6, generations], 24, []
    for steps in depths:
        policy = rv.ODEtoODE(1, 2, 1, steps, seed=0)
        space = policy.space(radius, radius)
        objective = rv.policy_objective(policy, cosine_task(amplitude), space)
        start = space.join(first_point(turn)).to(subject.device).repeat(runs, 1)
        squares, inside = [], torch.ones(runs, dtype=torch.bool, device=subject.device)
        ascent = subject.ascend(objective, space, start, sigma=sigma, population=population, seed=new_seed(rng))
        for tau, theta, _ in itertools.islice(ascent, generations):
            named = space.split(theta)
            inside &= torch.stack([named[part].flatten(1).norm(dim=1) for part in ("q", "n", "bias")]).amax(0) <= radius
            if tau in checkpoints:
                # Two independent means, since the square of one would include its noise.
                first, second = (
                    space.tangent(theta, smoothed_gradient(objective, theta, sigma, 256, rng)) for _ in "12"
                )
                # Where Q and N̂ have grown, autograd's gradients have heavy tails. The truth lies in [0, M²/σ²].
                squares.append((first * second).sum(dim=1).clamp(0, (amplitude / sigma) ** 2))
        premise(
            inside.double().mean() >= 0.9,
            "nine runs in ten stay in the box (D, D_b)",
            "a larger radius would settle it",
        )
        least = (
            torch.stack(squares, dim=1)[: runs // groups * groups].unflatten(0, (groups, -1)).mean(1).cummin(1).values
        )
        yield rate(f"exponent in τ, N = {steps}", checkpoints, least, at_most=-1 / 2, margin=0.1)
        yield on_average(
            f"rise of F over M, N = {steps}", (objective(theta) - objective(start)) / amplitude, at_least=0.05
        )
        yield observed(f"share of runs that left the box, N = {steps}", 1 - inside.double().mean())
        levels.append((least * least.new_tensor(checkpoints) ** 0.4).amax(dim=1))
    yield rate("exponent of the constant in N", depths, torch.stack(levels, dim=1), at_most=0, margin=0.4)
