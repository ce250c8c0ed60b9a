"""Neural ODE policies: what ODEtoODE and its unconstrained baseline share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from rntk_verify.inputs import Array, as_tensor, require_integer, require_positive
from rntk_verify.memory import CPU, require_memory
from rntk_verify.numerics.matrices import orthonormal
from rntk_verify.odetoode.manifolds import Ball, Manifold, ParameterSpace, Stiefel
from rntk_verify.precision import working_dtype
from rntk_verify.seeds import standard_normal, torch_stream

MAX_STEPS = 10**8
Activation: TypeAlias = Callable[[Tensor], Tensor]
ACTIVATIONS: dict[str, Activation] = {"abs": torch.abs, "relu": torch.relu, "tanh": torch.tanh}


def hidden_states(
    start: Tensor, path: Tensor, bias: Tensor, activation: Activation = torch.abs
) -> Iterator[Tensor]:
    """x_0 = `start`, then x_i = x_{i−1} + f(W_i·x_{i−1} + b)/N, for rows x and W_0, …, W_N."""
    weights = path.mT.unbind(-3)[1:]
    yield (state := start)
    for w in weights:
        yield (
            state := torch.add(state, activation((state @ w).add_(bias)), alpha=1 / len(weights))
        )


class Controller(NamedTuple):
    """A policy, or a batch of them, with its W path computed: it maps states (..., n, state_dim) to
    actions.
    """

    encoder: Tensor
    path: Tensor
    bias: Tensor
    decoder: Tensor
    activation: Activation

    def states(self, state: Tensor) -> Iterator[Tensor]:
        return hidden_states(
            state @ self.encoder.mT, self.path, self.bias.unsqueeze(-2), self.activation
        )

    def __call__(self, state: Tensor) -> Tensor:
        for last in self.states(state):  # noqa: B007  (keeps one state alive, not all)
            pass
        return last @ self.decoder.mT


class Policy(nn.Module, ABC):
    """g(s) = Ω2·x_N, where x_0 = Ω1·s and x_i = x_{i−1} + f(W_i·x_{i−1} + b)/N.

    A subclass says what the W_i are.

    The stored parameters are unconstrained, and `point` maps them onto their manifolds, so any
    optimiser will do.
    """

    def __init__(
        self,
        state_dim: int,
        hidden: int,
        action_dim: int,
        steps: int,
        activation: str | Activation,
        seed: int,
    ) -> None:
        super().__init__()
        self.state_dim, self.hidden = (
            require_integer(state_dim, "state_dim"),
            require_integer(hidden, "hidden"),
        )
        self.action_dim = require_integer(action_dim, "action_dim")
        self.steps = require_integer(steps, "steps", most=MAX_STEPS)
        if not callable(activation) and activation not in ACTIVATIONS:
            raise ValueError(
                f"activation must be a function or one of {', '.join(ACTIVATIONS)}, "
                f"got {activation!r}"
            )
        self.activation = activation if callable(activation) else ACTIVATIONS[activation]
        size = 4 * hidden * (6 * hidden + 2 * state_dim + 2 * action_dim)
        require_memory(size, CPU, f"a policy with {hidden} hidden units")
        generator = torch_stream(seed, "policy")
        self.encoder = nn.Parameter(orthonormal(standard_normal(generator, hidden, state_dim)))
        self.decoder = nn.Parameter(orthonormal(standard_normal(generator, action_dim, hidden)))
        self.bias = nn.Parameter(torch.zeros(hidden))

    @abstractmethod
    def path(self, theta: dict[str, Tensor]) -> Tensor:
        """W_0, …, W_N as (..., N + 1, h, h)."""

    def manifolds(self, radius: float) -> dict[str, Manifold]:
        return {"encoder": Stiefel(), "decoder": Stiefel()}

    def space(self, radius: float = math.inf, bias_radius: float = math.inf) -> ParameterSpace:
        """Where θ lives.

        Its projection Π keeps ‖Q‖₂ and ‖N̂‖₂ within `radius` (D), and ‖b‖ within `bias_radius`.
        """
        for name, limit in (("radius", radius), ("bias_radius", bias_radius)):
            if limit != math.inf:
                require_positive(limit, name)
        kinds = self.manifolds(radius) | {"bias": Ball(bias_radius)}
        return ParameterSpace(
            {
                name: (raw.shape, kinds.get(name, Manifold()))
                for name, raw in self.named_parameters()
            }
        )

    def point(self, like: Tensor | None = None) -> dict[str, Tensor]:
        """θ on its manifolds, by name, in the dtype and on the device of `like`."""
        parts = self.space().parts
        named = (
            (name, raw if like is None else raw.to(like)) for name, raw in self.named_parameters()
        )
        return {name: parts[name][1].parametrise(raw) for name, raw in named}

    @torch.no_grad()
    def move_to(self, theta: dict[str, Tensor]) -> None:
        for name, raw in self.named_parameters():
            raw.copy_(theta[name])

    def controller(self, theta: dict[str, Tensor]) -> Controller:
        """The policy at θ, whose parts may all have the same leading axes."""
        return Controller(
            theta["encoder"], self.path(theta), theta["bias"], theta["decoder"], self.activation
        )

    def forward(self, state: Array) -> Tensor:
        """Actions (..., action_dim) for states (..., state_dim)."""
        given = as_tensor(state, "state")
        if given.shape[-1:] != (self.state_dim,):
            raise ValueError(
                f"state must have shape (..., {self.state_dim}), got {tuple(given.shape)}"
            )
        rows = given.to(working_dtype(given)).reshape(-1, self.state_dim)
        kept = 2 * self.steps if torch.is_grad_enabled() else 0
        require_memory(
            (4 + kept) * len(rows) * self.hidden * rows.element_size(),
            rows.device,
            f"{len(rows)} actions",
        )
        return (
            self.controller(self.point(rows))(rows)
            .view(*given.shape[:-1], self.action_dim)
            .to(given.dtype)
        )
