"""ODEtoODE's weights stay orthogonal, and so its gradients neither vanish nor explode."""

import math
from collections.abc import Iterator
from typing import Literal, get_args

import torch
from hypothesis import strategies as st
from torch import Tensor

from rntk_verify import (
    Evidence,
    Inputs,
    at_least,
    at_most,
    claim,
    drawn,
    equal,
    hidden_states,
    rate,
    unmet,
)
from rntk_verify.verify.strategies import orthogonal_matrices, symmetric_matrices, vectors

from ..common import EPS
from . import faults
from .inputs import size, step_count
from .subject import OdeSubject

Activation = Literal["abs", "relu", "tanh"]


class Flow(Inputs):
    subject: OdeSubject
    hidden: int = size(st.integers(2, 8))
    steps: int = step_count(st.integers(1, 64))
    w0: Tensor = drawn(lambda hidden: orthogonal_matrices(hidden))
    q: Tensor = drawn(lambda hidden: symmetric_matrices(hidden))
    n: Tensor = drawn(lambda hidden: symmetric_matrices(hidden))

    def path(self) -> Tensor:
        return self.subject.path(self.w0, self.q, self.n, self.steps)


def path_rounding(hidden: int, steps: int) -> float:
    """A step is some ten products, whose errors add up along the path; W_0 brings its own."""
    return 8 * EPS * (hidden + steps)


def spread(matrix: Tensor) -> float:
    eigenvalues = torch.linalg.eigvalsh(matrix)
    return (eigenvalues[-1] - eigenvalues[0]).item()


@claim(
    "gradient-bounds", source="[ODE] Lemma 4.1", examples=150, fault=faults.unconstrained_weights
)
def test_gradients_neither_vanish_nor_explode(
    flow: Flow,
    activation: Activation = drawn(st.sampled_from(get_args(Activation))),
    start: Tensor = drawn(lambda hidden: vectors(hidden)),
    bias: Tensor = drawn(lambda hidden: vectors(hidden)),
) -> Iterator[Evidence]:
    """$(1 − 1/N)^{N−i} ≤ ‖∂L/∂x_i‖ / ‖∂L/∂x_N‖ ≤ (1 + 1/N)^{N−i} ≤ e$, for every loss and step $i$.

    The paper asks for $|f′| = 1$; any 1-Lipschitz activation will do. Both ends are attained at
    $W = I$.
    """
    hidden, steps = flow.hidden, flow.steps
    starts = start.expand(hidden, hidden).clone().requires_grad_()
    *states, last = hidden_states(starts, flow.path(), bias, getattr(torch, activation))
    # Row j follows the loss x_N[j], so these are the Jacobians, and their singular values cover
    # every loss.
    ratios = torch.linalg.svdvals(torch.stack(torch.autograd.grad(last.trace(), states)))
    remaining = torch.arange(steps, 0, -1).to(ratios)
    rounding = math.e * path_rounding(hidden, steps)
    yield at_most("largest ratio", ratios[:, 0], (1 + 1 / steps) ** remaining, rounding=rounding)
    yield at_least("smallest ratio", ratios[:, -1], (1 - 1 / steps) ** remaining, rounding=rounding)


@claim(
    "orthogonal-flow",
    source="[ODE] eq. 5–6",
    examples=30,
    first={"steps": 10_000},
    fault=faults.euler_steps,
)
def test_flow_is_orthogonal_and_isospectral(flow: Flow) -> Iterator[Evidence]:
    """$W_i^T W_i = I$, $W_i^T Q W_i$ keeps its spectrum, and the path converges at first order in
    $1/N$.

    $tr(N̂ W_i^T Q W_i)$ rises whenever the spreads of the spectra of $Q$ and $N̂$ have a product of
    at most $2N$.
    """
    hidden, steps, q, n = flow.hidden, flow.steps, flow.q, flow.n
    w, rounding = flow.path(), path_rounding(hidden, steps)
    yield equal("WᵀW", w.mT @ w, torch.eye(hidden), rounding=rounding)

    rotated, rounding = w.mT @ q @ w, hidden * rounding * q.norm()
    yield equal(
        "spectrum of WᵀQW",
        torch.linalg.eigvalsh(rotated),
        torch.linalg.eigvalsh(q),
        rounding=rounding,
    )

    speed = spread(q) * spread(n)
    if speed <= 2 * steps:
        yield at_least(
            "rise of the trace",
            (n * rotated).sum(dim=(1, 2)).diff(),
            0,
            rounding=2 * rounding * n.norm(),
        )
    else:
        yield unmet("rise of the trace", "the steps are too long; more steps would settle it")

    # At unit speed, 32 steps are in the asymptotic range.
    counts = [32, 64, 128, 256]
    paths = torch.stack(
        [
            flow.subject.path(flow.w0, q / max(1, speed), n, count)[:: count // 32]
            for count in counts
        ]
    )
    errors = paths.diff(dim=0).flatten(2).norm(dim=2).amax(dim=1)
    rounding = 2 * hidden * path_rounding(hidden, counts[-1])
    if errors.min() < 1000 * rounding:
        yield unmet("order in N", "the path is exact to rounding; other matrices would settle it")
    else:
        yield rate("order in N", counts[:-1], errors, exactly=-1, margin=0.1, rounding=rounding)
