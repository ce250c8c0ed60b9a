"""Many runs of evolution strategies on a task whose reward is a cosine."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Inputs, drawn, new_seed

from .inputs import population_size, smoothing
from .subject import OdeSubject


class Ascent(Inputs):
    subject: OdeSubject
    amplitude: float = drawn(st.sampled_from([0.2, 0.22]), 1e-3, 10)
    turn: float = drawn(st.integers(0, 5).map(lambda tenths: tenths / 10), -7, 7)
    sigma: float = smoothing(0.3)
    population: int = population_size(16)
    radius: float = drawn(8.0, 0.5, 100)
    generations: int = drawn(256, 128, 2**16)
    runs: int = drawn(192, 96, 4096)


def cosine_task(amplitude: float, horizon: int = 1, weight: float = 1.0) -> rv.LinearSystem:
    """The state is always 1, and the reward amplitude·cos(weight·(action − 1))."""
    return rv.LinearSystem(
        [1.0], [[0.0, 0.0]], [0, weight], horizon, drift=1.0, amplitude=amplitude, phase=-weight
    )


def smoothed_gradient(
    objective: Callable[[Tensor], Tensor],
    theta: Tensor,
    sigma: float,
    samples: int,
    rng: np.random.Generator,
) -> Tensor:
    """∇F_σ as a mean of autograd's gradients: independent of the estimator under test, and far less
    noisy.
    """
    theta = theta.detach().requires_grad_()
    noise = torch.from_numpy(rng.standard_normal((samples, *theta.shape))).to(theta)
    return torch.autograd.grad(objective(theta + sigma * noise).mean(dim=0).sum(), theta)[0]


def first_point(turn: float) -> dict[str, Tensor]:
    """W_0 = I and Q = N̂ = b = 0, with Ω1 turned away from Ω2."""
    eye = torch.eye(2, dtype=torch.float64)
    encoder = eye.new_tensor([[math.cos(turn)], [math.sin(turn)]])
    return {
        "encoder": encoder,
        "decoder": eye[:1],
        "w0": eye,
        "q": 0 * eye,
        "n": 0 * eye,
        "bias": 0 * eye[0],
    }


class Ascents(NamedTuple):
    squares: Tensor  # estimates of ‖∇_R F_σ‖², as (runs, checkpoints)
    rise: Tensor  # of F, in each run
    stayed: Tensor  # the share of runs that never left the box
    arrived: bool  # whether the ascent is past its start-up by the first checkpoint


def ascents(case: Ascent, steps: int, checkpoints: list[int]) -> Ascents:
    subject, rng, sigma, radius = case.subject, case.rng, case.sigma, case.radius
    policy = rv.ODEtoODE(1, 2, 1, steps, seed=0)
    space = policy.space(radius, radius)
    objective = rv.policy_objective(policy, cosine_task(case.amplitude), space)
    start = space.join(first_point(case.turn)).to(subject.device).repeat(case.runs, 1)

    def squared_gradient(theta: Tensor) -> Tensor:
        # Two independent means, since the square of one would include its noise.
        first, second = (
            space.tangent(theta, smoothed_gradient(objective, theta, sigma, 256, rng))
            for _ in range(2)
        )
        # Where Q and N̂ have grown, autograd's gradients have heavy tails. The truth lies in [0,
        # M²/σ²].
        return (first * second).sum(dim=1).clamp(0, (case.amplitude / sigma) ** 2)

    squares, inside = [], torch.ones_like(start[:, 0], dtype=torch.bool)
    ascent = subject.ascend(
        objective, space, start, sigma=sigma, population=case.population, seed=new_seed(rng)
    )
    for tau, theta, _ in itertools.islice(ascent, checkpoints[-1]):
        named = space.split(theta)
        inside &= (
            torch.stack([named[part].flatten(1).norm(dim=1) for part in ("q", "n", "bias")]).amax(0)
            <= radius
        )
        if tau in checkpoints:
            squares.append(squared_gradient(theta))
    # The reward's curvature is about M, and the steps add up to 2√τ. So the ascent leaves a slope,
    # unless σ has flattened it, and settles on the top, unless the steps overshoot.
    first = objective(start)
    on_a_slope = bool(first.abs().max() <= 2 / 3 * case.amplitude) and sigma <= 1 / 2
    arrived = on_a_slope and checkpoints[0] ** -0.5 <= case.amplitude <= 1 / 4
    return Ascents(
        torch.stack(squares, dim=1), objective(theta) - first, inside.double().mean(), arrived
    )
