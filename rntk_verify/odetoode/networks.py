"""ODEtoODE, a neural ODE whose weights flow on the orthogonal group, and its unconstrained
baseline.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rntk_verify.inputs import require_positive
from rntk_verify.numerics.matrices import orthonormal
from rntk_verify.odetoode.generators import FunctionGenerator, GatedGenerator
from rntk_verify.odetoode.manifolds import Manifold, Stiefel, Symmetric
from rntk_verify.odetoode.orthogonal import generated_path, isospectral_path
from rntk_verify.odetoode.policy import Activation, Policy
from rntk_verify.seeds import standard_normal, torch_stream


class ODEtoODE(Policy):
    """The `Policy` with W_i = W_{i−1}·exp(B(W_{i−1})/N): Choromanski et al., arXiv 2006.11421, with
    N = `steps`.

    `generator` is B: "isospectral" for [WᵀQW, N̂], "gated" for a `GatedGenerator`, or your own
    module or function from one matrix (h, h) to a skew one. Yours must work under
    `torch.func.vmap`; its parameters are trained too.

    >>> tuple(ODEtoODE(state_dim=4, hidden=16, action_dim=2)(torch.ones(7, 4)).shape)
    (7, 2)
    """

    def __init__(
        self,
        state_dim: int = 4,
        hidden: int = 16,
        action_dim: int = 2,
        steps: int = 25,
        *,
        generator: str | Callable[[Tensor], Tensor] = "isospectral",
        activation: str | Activation = "abs",
        seed: int = 0,
    ) -> None:
        super().__init__(state_dim, hidden, action_dim, steps, activation, seed)
        w0, q, n = standard_normal(torch_stream(seed, "odetoode"), 3, hidden, hidden)
        self.w0 = nn.Parameter(orthonormal(w0).contiguous())
        self.generator: nn.Module | None = None
        if generator == "isospectral":
            self.q, self.n = (nn.Parameter(matrix / math.sqrt(2 * hidden)) for matrix in (q, n))
        elif generator == "gated":
            self.generator = GatedGenerator(hidden, seed=seed)
        elif callable(generator):
            self.generator = (
                generator if isinstance(generator, nn.Module) else FunctionGenerator(generator)
            )
        else:
            raise ValueError(
                "generator must be 'isospectral', 'gated', a module or a function, "
                f"got {generator!r}"
            )

    def manifolds(self, radius: float) -> dict[str, Manifold]:
        return super().manifolds(radius) | {
            "w0": Stiefel(),
            "q": Symmetric(radius),
            "n": Symmetric(radius),
        }

    def path(self, theta: dict[str, Tensor]) -> Tensor:
        w0, module = theta["w0"], self.generator
        if module is None:
            return isospectral_path(w0, theta["q"], theta["n"], self.steps)
        own = {
            name: theta[f"generator.{name}"].reshape(-1, *raw.shape)
            for name, raw in module.named_parameters()
        }
        buffers = {name: b.to(w0) for name, b in module.named_buffers() if b.is_floating_point()}
        each = torch.func.vmap(
            lambda parameters, w: torch.func.functional_call(module, parameters | buffers, w)
        )
        return generated_path(w0, lambda w: each(own, w), self.steps)


class NeuralODE(Policy):
    """The baseline: the same `Policy`, with one unconstrained W at every step.

    Its entries start at N(0, gain²/h).
    """

    def __init__(
        self,
        state_dim: int = 4,
        hidden: int = 16,
        action_dim: int = 2,
        steps: int = 25,
        *,
        gain: float = 1.0,
        activation: str | Activation = "abs",
        seed: int = 0,
    ) -> None:
        super().__init__(state_dim, hidden, action_dim, steps, activation, seed)
        entries = standard_normal(torch_stream(seed, "neural ode"), hidden, hidden)
        self.w = nn.Parameter(
            entries * require_positive(gain, "gain", or_zero=True) / math.sqrt(hidden)
        )

    def path(self, theta: dict[str, Tensor]) -> Tensor:
        w = theta["w"].unsqueeze(-3).contiguous()
        return w.expand(*w.shape[:-3], self.steps + 1, self.hidden, self.hidden)
