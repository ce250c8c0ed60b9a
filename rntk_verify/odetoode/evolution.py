"""Evolution strategies with Riemannian ascent.

θ is a flat vector; its leading axes are independent runs.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_tensor, require_finite, require_integer, require_positive
from rntk_verify.memory import require_memory
from rntk_verify.odetoode.environments import Environment
from rntk_verify.odetoode.folded import for_rollouts
from rntk_verify.odetoode.manifolds import Manifold, ParameterSpace
from rntk_verify.odetoode.policy import Policy
from rntk_verify.precision import full_precision, working_dtype
from rntk_verify.seeds import new_seed, standard_normal, stream, torch_stream

MAX_MEMBERS = 10**6
Objective: TypeAlias = Callable[[Tensor], Tensor]  # from (..., l) to (...)


class Gradient(NamedTuple):
    estimate: Tensor
    returns: Tensor  # of the population, along the last axis


class Generation(NamedTuple):
    """θ after `number` steps, and the returns of the population that led to it."""

    number: int
    theta: Tensor
    returns: Tensor


def es_gradient(
    objective: Objective,
    theta: Array,
    *,
    sigma: float,
    population: int,
    antithetic: bool = False,
    seed: int = 0,
) -> Gradient:
    """Σ F(θ + σε_j)·ε_j/(σv) for v = `population`: an unbiased estimate of the gradient of F_σ = E
    F(θ + σε).

    The lemmas speak of this plain form. With `antithetic` the ε come in pairs ±ε, which cancels F's
    level. The whole population goes to `objective` in one call.

    >>> gradient, _ = es_gradient(lambda x: x[..., 0], torch.zeros(2), sigma=0.1, population=10**5)
    >>> torch.allclose(gradient, torch.tensor([1.0, 0.0]), atol=0.02)
    True
    """
    theta = _checked(theta, sigma, population, antithetic)
    shape = *theta.shape[:-1], population // 2 if antithetic else population, theta.shape[-1]
    noise = standard_normal(torch_stream(seed, "evolution"), *shape).to(theta)
    noise = torch.cat([noise, -noise], dim=-2) if antithetic else noise
    returns = require_finite(
        objective(theta.unsqueeze(-2) + sigma * noise), "the population's returns"
    ).to(theta)
    return Gradient((returns.unsqueeze(-1) * noise).mean(dim=-2) / sigma, returns)


def _checked(theta: Array, sigma: float, population: int, antithetic: bool) -> Tensor:
    require_positive(sigma, "sigma")
    if require_integer(population, "population", most=MAX_MEMBERS) % 2 and antithetic:
        raise ValueError(f"an antithetic population must be even, got {population}")
    if (theta := require_finite(as_tensor(theta, "theta"), "theta")).ndim == 0:
        raise ValueError("theta must have shape (..., l), got a single number")
    require_memory(4 * population * theta.nbytes, theta.device, f"a population of {population}")
    return theta


def ascend(
    objective: Objective,
    space: Manifold,
    theta: Array,
    *,
    sigma: float,
    population: int,
    step: float = 1.0,
    decay: float = 0.5,
    antithetic: bool = False,
    normalize: bool = False,
    seed: int = 0,
) -> Iterator[Generation]:
    """θ ← retract(θ + step·τ^(−decay)·tangent part of the estimate) for τ = 1, 2, …, without end.

    The defaults are those of Theorem 1. `normalize` multiplies the estimate by σ over the spread of
    the returns, so that one step size serves rewards of any scale.
    """
    rng, step = stream(seed, "ascent"), require_positive(step, "step")
    decay = require_positive(decay, "decay", or_zero=True)
    gradient = partial(
        es_gradient, objective, sigma=sigma, population=population, antithetic=antithetic
    )

    @torch.no_grad()
    def generations(theta: Tensor) -> Iterator[Generation]:
        for tau in itertools.count(1):
            estimate, returns = gradient(theta, seed=new_seed(rng))
            if normalize:
                spread = returns.std(dim=-1, keepdim=True)
                estimate = torch.where(spread > 0, estimate * sigma / spread, 0)
            with full_precision(theta.device):
                theta = space.retract(theta + step * tau**-decay * space.tangent(theta, estimate))
            yield Generation(tau, theta, returns)

    return generations(_checked(theta, sigma, population, antithetic))


def policy_objective(
    policy: Policy, environment: Environment, space: ParameterSpace | None = None, *, seed: int = 0
) -> Objective:
    """F∘Π: the return of one episode at the projection of each θ.

    A call computes each member's W path once.

    Where episodes are random, all members of a call get the same one, and the next call gets
    another.
    """
    if (policy.state_dim, policy.action_dim) != (environment.state_dim, environment.action_dim):
        sizes = f"state_dim={environment.state_dim} and action_dim={environment.action_dim}"
        raise ValueError(
            f"this environment needs a policy with {sizes}, "
            f"got {policy.state_dim} and {policy.action_dim}"
        )
    parts, rng = space or policy.space(), stream(seed, "episodes")

    def objective(theta: Tensor) -> Tensor:
        members = parts.clip(theta.reshape(-1, theta.shape[-1]).to(working_dtype(theta)))
        controller = for_rollouts(policy.controller(parts.split(members)))
        return environment.returns(controller, new_seed(rng)).view(theta.shape[:-1])

    return objective


def train_policy(
    policy: Policy,
    environment: Environment,
    generations: int,
    *,
    population: int = 32,
    sigma: float = 0.05,
    step: float = 0.7,
    seed: int = 0,
    callback: Callable[[Generation], object] | None = None,
) -> Tensor:
    """Train `policy` in place by antithetic, normalised ascent, and return each generation's mean
    return.

    `callback` sees each generation once `policy` has moved to it.
    """
    space, means = policy.space(), []
    objective = policy_objective(policy, environment, space, seed=seed)
    start = space.join(policy.point(policy.bias.double())).detach()
    steps = ascend(
        objective,
        space,
        start,
        sigma=sigma,
        population=population,
        step=step,
        antithetic=True,
        normalize=True,
        seed=seed,
    )
    for generation in itertools.islice(
        steps, require_integer(generations, "generations", least=0, most=10**9)
    ):
        policy.move_to(space.split(generation.theta))
        means.append(generation.returns.mean().item())
        if callback:
            callback(generation)
    return start.new_tensor(means)


@torch.no_grad()
def evaluate_policy(
    policy: Policy, environment: Environment, episodes: int = 10, *, seed: int = 0
) -> Tensor:
    """The returns of episodes that training never sees.

    The environment's statistics stay as they are.
    """
    episodes, seed = (
        require_integer(episodes, "episodes", most=MAX_MEMBERS),
        require_integer(seed, "seed", least=0),
    )
    require_memory(
        32 * episodes * policy.space().size, policy.bias.device, f"{episodes} episodes at once"
    )
    theta = {
        name: part.expand(episodes, *part.shape)
        for name, part in policy.point(policy.bias.double()).items()
    }
    return environment.returns(for_rollouts(policy.controller(theta)), seed, evaluation=True)
