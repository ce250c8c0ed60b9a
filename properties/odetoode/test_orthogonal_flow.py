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
from rntk_verify.odetoode.precise import precise_path
from rntk_verify.verify.strategies import orthogonal_matrices, symmetric_matrices, vectors

from ..common import EPS
from . import definitions, faults
from .inputs import size, step_count
from .subject import OdeSubject

Activation = Literal["abs", "relu", "tanh"]
FEW_STEPS = 8
SOLVED_STEPS = 64  # Their error is then half of what a speed that is 2% off would cause.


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


def extreme_ratios(steps: int) -> Tensor:
    """(1 ∓ 1/N)^(N−i), as (N, 2)."""
    factors = torch.tensor([1 - 1 / steps, 1 + 1 / steps], dtype=torch.float64)
    return factors ** torch.arange(steps, 0, -1)[:, None]


def gradient_ratios(states: list[Tensor]) -> Tensor:
    """The least and the largest ‖∂L/∂x_i‖/‖∂L/∂x_N‖ over all losses, as (N, 2).

    Row j of the `states` follows the loss x_N[j], so the gradients are the Jacobians.
    """
    jacobians = torch.stack(torch.autograd.grad(states[-1].trace(), states[:-1]))
    return torch.linalg.svdvals(jacobians)[:, [-1, 0]]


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

    Here $x_i = x_{i−1} + f(W_i x_{i−1} + b)/N$. The paper asks for $|f′| = 1$; any 1-Lipschitz
    activation will do. Both ends are attained at $W = I$.
    """
    hidden, steps, f, path = flow.hidden, flow.steps, getattr(torch, activation), flow.path()
    starts = start.expand(hidden, hidden).clone().requires_grad_()
    states = list(hidden_states(starts, path, bias, f))

    x = torch.stack(states).detach()[:, 0]
    following = definitions.next_state(x[:-1], path[1:], bias, steps, f)
    rounding = 8 * EPS * hidden * (x.norm(dim=1).max() + bias.norm())
    yield equal("x_i by its equation", x, torch.cat([start[None], following]), rounding=rounding)

    ends = extreme_ratios(steps).to(start)
    ratios, rounding = gradient_ratios(states), math.e * path_rounding(hidden, steps)
    yield at_least("smallest ratio", ratios[:, 0], ends[:, 0], rounding=rounding)
    yield at_most("largest ratio", ratios[:, 1], ends[:, 1], rounding=rounding)

    # With f = |·|, a positive coordinate grows as fast as it can, and a negative one shrinks.
    eye, starts = torch.eye(2).to(start), start.new_tensor([[1, -1]] * 2).requires_grad_()
    few = min(steps, FEW_STEPS)
    at_rest = flow.subject.path(eye, 0 * eye, 0 * eye, few)
    ratios = gradient_ratios(list(hidden_states(starts, at_rest, 0 * eye[0], torch.abs)))
    yield equal("ratios at W = I", ratios, extreme_ratios(few).to(ratios), rounding=rounding)


def follows_its_equation(flow: Flow) -> Iterator[Evidence]:
    """The path in float64: each step, and a solution of W′ = W·[WᵀQW, N̂] in closed form."""
    q, n, steps = flow.q, flow.n, min(flow.steps, 64)
    w = flow.subject.computed_path(flow.w0, q, n, steps)
    expected = torch.cat([flow.w0[None], definitions.next_weights(w[:-1], q, n, steps)])
    rounding = 32 * EPS * flow.hidden * (1 + q.norm() * n.norm() / steps)
    yield equal("W_i by its equation", w, expected, rounding=rounding)

    # The exponential has other methods for short and for very long steps.
    for factor in (1e-3, 0.1, 100):
        last = flow.subject.computed_path(flow.w0, factor * q, n, 1)[-1]
        expected = definitions.next_weights(flow.w0, factor * q, n, 1)
        rounding = 32 * EPS * flow.hidden * (1 + factor * q.norm() * n.norm())
        yield equal("one step by its equation", last, expected, rounding=rounding)

    # Counterexamples are confirmed in 40 digits, so that path must be right too. It is slow.
    corners = {name: getattr(flow, name)[None, :2, :2] for name in ("w0", "q", "n")}
    precise, expected = precise_path(**corners, steps=2), definitions.path(corners, 2)
    rounding = 64 * EPS * (1 + q.norm() * n.norm()) ** 2
    yield equal("W_i in 40 digits", precise, expected, rounding=rounding)

    # With Q = N̂ = diag(1, 0), W is a turn by φ with φ′ = −sin φ·cos φ, so tan φ = e^(−t)·tan φ_0.
    # The steps are Euler's for φ, whose error is at most (e^t − 1)·max|φ″|/2N, and |φ″| ≤ 1/4.
    t = torch.linspace(0, 1, SOLVED_STEPS + 1, dtype=torch.float64).to(w)
    angles = torch.atan((-t).exp())
    turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1)
    solution, corner = turns.view(-1, 2, 2), w.new_tensor([[1, 0], [0, 0]])
    found = flow.subject.computed_path(solution[0], corner, corner, SOLVED_STEPS)
    errors = (found - solution).abs().amax(dim=(1, 2))
    bound, rounding = t.expm1() / (8 * SOLVED_STEPS), path_rounding(2, SOLVED_STEPS)
    yield at_most("distance from a known solution", errors, bound, rounding=rounding)


@claim(
    "orthogonal-flow",
    source="[ODE] eq. 5–6",
    examples=30,
    first={"steps": 10_000},
    fault=faults.fast_path,
)
def test_flow_is_orthogonal_and_isospectral(flow: Flow) -> Iterator[Evidence]:
    """The computed path has $W_i = W_{i−1} exp([W_{i−1}^T Q W_{i−1}, N̂]/N)$, and converges at first
    order in $1/N$ to the solution of $W′ = W [W^T Q W, N̂]$, which is known for $h = 2$.

    $W_i^T W_i = I$, and $W_i^T Q W_i$ keeps its spectrum. $tr(N̂ W_i^T Q W_i)$ rises whenever the
    spreads of the spectra of $Q$ and $N̂$ have a product of at most $2N$.
    """
    yield from follows_its_equation(flow)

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
        yield rate(
            "order in N",
            counts[:-1],
            errors,
            axes=("steps N", "error"),
            exactly=-1,
            margin=0.1,
            rounding=rounding,
        )
