"""Environments for policies.

Those in torch are batched and differentiable, and know their constants.
"""

import copy
import math
from abc import ABC, abstractmethod
from typing import Literal, Protocol

import torch
from torch import Tensor

from rntk_verify.inputs import (
    Array,
    as_tensor,
    require_finite,
    require_integer,
    require_number,
    require_positive,
)

MAX_HORIZON = 10**6
_SUMMED_AT_ONCE = 128  # rewards


def _constant(values: Array, name: str) -> Tensor:
    return require_finite(as_tensor(values, name), name).double()


class Actor(Protocol):
    """A population of policies: it maps states (members, n, state_dim) to actions."""

    @property
    def bias(self) -> Tensor:
        """Its first axis counts the members, and its dtype and device are those of the states."""

    def __call__(self, state: Tensor, /) -> Tensor: ...


class Environment(Protocol):
    state_dim: int
    action_dim: int

    def returns(self, controller: Actor, seed: int, *, evaluation: bool = False) -> Tensor:
        """The sum of one episode's rewards for each member of `controller`."""


class TorchEnvironment(ABC):
    """K = `horizon` steps from the state `start`, with no randomness.

    In the distance ‖Δs‖ + ‖Δa‖, the next state is Lipschitz with L1 = `state_lipschitz` and the
    reward with L2 = `reward_lipschitz`; and |reward| ≤ M = `reward_bound`.
    """

    state_lipschitz: float
    reward_lipschitz: float
    reward_bound: float

    def __init__(self, start: Array, action_dim: int, horizon: int) -> None:
        self.start = _constant(start, "start").flatten()
        self.state_dim, self.action_dim = len(self.start), action_dim
        self.horizon = require_integer(horizon, "horizon", most=MAX_HORIZON)

    @abstractmethod
    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The next state and the reward."""

    def returns(self, controller: Actor, seed: int = 0, *, evaluation: bool = False) -> Tensor:
        like, placed = controller.bias, copy.copy(self)
        # Constants go to the device once, since each copy makes the host wait.
        vars(placed).update(
            {
                name: value.to(like)
                for name, value in vars(self).items()
                if isinstance(value, Tensor)
            }
        )
        state, rewards = placed.start.expand(*like.shape[:-1], 1, -1), []
        for _ in range(self.horizon):
            state, reward = placed.step(state, controller(state))
            rewards.append(reward)
            if len(rewards) == _SUMMED_AT_ONCE:
                rewards = [torch.stack(rewards).sum(dim=0)]
        return torch.stack(rewards).sum(dim=0).squeeze(-1)


class LinearSystem(TorchEnvironment):
    """s′ = A·s + B·a + c, and the reward M·shape(p·s + q·a + phase), where the shape is the cosine
    or clipping to ±1.

    With `dynamics` = [A B] and `weights` = [p q]: L1 = max(‖A‖₂, ‖B‖₂), and L2 = M·max(‖p‖, ‖q‖),
    since either shape is 1-Lipschitz.
    """

    def __init__(
        self,
        start: Array,
        dynamics: Array,
        weights: Array,
        horizon: int,
        *,
        drift: Array = 0.0,
        amplitude: float = 1.0,
        phase: float = 0.0,
        shape: Literal["cos", "clip"] = "cos",
    ) -> None:
        self.dynamics, self.weights = _constant(dynamics, "dynamics"), _constant(weights, "weights")
        self.drift = _constant(drift, "drift")
        super().__init__(start, self.weights.numel() - as_tensor(start, "start").numel(), horizon)
        d = self.state_dim
        if (
            self.action_dim < 1
            or self.dynamics.shape != (d, *self.weights.shape)
            or self.drift.shape not in ((), (d,))
        ):
            raise ValueError(
                f"for {d} states and k actions, dynamics has shape ({d}, "
                f"{d} + k) and weights ({d} + k,)"
            )
        if shape not in ("cos", "clip"):
            raise ValueError(f"shape must be 'cos' or 'clip', got {shape!r}")
        self.phase, self.shape = require_number(phase, "phase"), shape
        self.reward_bound = require_positive(amplitude, "amplitude")
        by_state, by_action = (
            torch.linalg.matrix_norm(part, 2).item() for part in self.dynamics.tensor_split([d], 1)
        )
        self.state_lipschitz = max(by_state, by_action)
        self.reward_lipschitz = amplitude * max(
            part.norm().item() for part in self.weights.tensor_split([d])
        )

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        both = torch.cat([state, action], dim=-1)
        score = both @ self.weights.to(both) + self.phase
        reward = self.reward_bound * (score.cos() if self.shape == "cos" else score.clamp(-1, 1))
        return both @ self.dynamics.to(both).T + self.drift.to(both), reward


class Pendulum(TorchEnvironment):
    """Balance a pendulum that starts `angle` away from upright.

    The state is (φ, ω), and the reward cos φ.

        ω′ = ω + dt·(g·sin φ + k·clip(a, ±1))        φ′ = φ + dt·ω′

    The Jacobian in the state is affine in cos φ, so its norm is largest at cos φ = ±1; that in the
    action has norm at most k·dt·√(1 + dt²). L1 is the larger of these, and L2 = M = 1.
    """

    reward_lipschitz = reward_bound = 1.0
    dt, gravity, torque = 0.05, 5.0, 8.0

    def __init__(self, horizon: int = 100, angle: float = 0.6) -> None:
        super().__init__([require_number(angle, "angle"), 0.0], 1, horizon)
        # What each of φ, ω, sin φ and the clipped action adds to ω′, and so to φ′.
        speeds = 0, 1, self.dt * self.gravity, self.dt * self.torque
        self.update = self.start.new_tensor([[self.dt * speed, speed] for speed in speeds])
        self.update[0, 0] = 1
        pulls = (sign * self.dt * self.gravity for sign in (1, -1))
        jacobians = self.start.new_tensor(
            [[[1 + self.dt * pull, self.dt], [pull, 1]] for pull in pulls]
        )
        by_action = self.torque * self.dt * math.hypot(1, self.dt)
        self.state_lipschitz = max(torch.linalg.matrix_norm(jacobians, 2).max().item(), by_action)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        angle = state[..., :1]
        terms = torch.cat([state, angle.sin(), action.clamp(-1, 1)], dim=-1)
        return terms @ self.update.to(terms), angle[..., 0].cos()
