"""Gradient flow of a finite network, by an exponential integrator."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rntk_verify.inputs import Array, as_labelled, require_positive
from rntk_verify.memory import allocate, require_memory
from rntk_verify.networks.linearisation import Linearisation
from rntk_verify.networks.modules import Examples, Inputs, RowFunction, Select, copy_of
from rntk_verify.numerics.spectral import Eigensystem, Noise, as_times
from rntk_verify.numerics.transfers import download, upload
from rntk_verify.precision import working_dtype
from rntk_verify.progress import Progress

MAX_STEPS = 20_000
_HOST_SOLVES = 512  # rows of the kernel
Network = TypeVar("Network", bound=nn.Module)


class LinearProblem(NamedTuple):
    kernel: Tensor
    residual: Tensor  # as a vector


@dataclass(frozen=True, eq=False)
class FlowState(Generic[Network]):
    """The network at one time. What it implies on the training data is computed when asked for."""

    flow: "NetworkFlow[Network]"
    time: float
    network: Network

    @cached_property
    def linearisation(self) -> Linearisation:
        return self.flow.linearise(replace(self.flow.function, model=self.network), self.flow.x)

    @cached_property
    def residual(self) -> Tensor:
        """f_t(X) − y."""
        return self.linearisation.outputs.double().view(self.flow.y.shape) - self.flow.goal

    @cached_property
    def kernel(self) -> Tensor:
        """K_t. With k outputs it has n·k rows, in the order of `residual.flatten()`."""
        return self.linearisation.kernel().double()

    @cached_property
    def linear(self) -> LinearProblem:
        """Where it is small, the host solves it, and a step waits for the device only here."""
        parts = self.kernel, self.residual.flatten()
        return LinearProblem(*(download(*parts) if len(self.kernel) <= _HOST_SOLVES else parts))

    @cached_property
    def eigensystem(self) -> Eigensystem:
        kernel = self.linear.kernel
        if not kernel.isfinite().all():
            raise ArithmeticError(f"the tangent kernel is not finite at t = {self.time:g}")
        return Eigensystem.of(kernel, Noise.of(len(kernel), self.flow.dtype))

    @property
    def smallest_eigenvalue(self) -> float:
        """λ_min(K_t), or 0 where that is rounding."""
        values = self.eigensystem.values
        return values[0].item() if len(values) == len(self.kernel) else 0.0

    @cached_property
    def movement(self) -> Tensor:
        """‖M_t − M_0‖_F for each weight matrix, in the order of `parameters()`."""
        return self.flow.linearise.movement(self.network, self.flow.start)

    def pull(self, span: float) -> Tensor:
        """g(K_t)·(f − y) for a step of `span`."""
        spans = torch.tensor([span / len(self.flow.x)], dtype=torch.float64)
        return self.eigensystem.solve(self.linear.residual[:, None], spans).flatten()

    def after(self, span: float) -> "FlowState[Network]":
        """θ − Jᵀ·g(K_t)·(f − y), which is exact for the linearised network."""
        like = self.kernel.new_empty(0, dtype=self.flow.dtype)
        network = self.linearisation.moved(upload(self.pull(span), like))
        return FlowState(self.flow, self.time + span, network)


class NetworkFlow(Generic[Network]):
    """θ′ = −Jᵀ·(f(X) − y)/n: eq. 6 of Lai et al., from `net` as it is now.

    `net` is any module, which runs in eval mode and is itself left unchanged. `x` and `select` are
    as in `tangent_kernel`, and `y` has shape (n,) or (n, k). With `centred`, f is the network
    less its outputs at the start, so that it starts from 0 with the same tangent kernel.

    The flow is stiff, so each step solves the linearised flow exactly, and steps grow as far as
    the change in the kernel allows. `tolerance` bounds each step's error, relative to how far the
    weights have moved. The steps do not depend on the times that are asked for. Results carry no
    gradient.

    >>> from rntk_verify import ResidualNetwork
    >>> net = ResidualNetwork(dim=3, width=128)
    >>> x, y = torch.eye(3), torch.tensor([0.1, -0.1, 0.2])
    >>> torch.allclose(NetworkFlow(net, x, y).predict(x, math.inf), y, atol=1e-4)
    True
    """

    def __init__(
        self,
        net: Network,
        x: Inputs,
        y: Array,
        *,
        tolerance: float = 1e-3,
        centred: bool = False,
        select: Select = None,
    ) -> None:
        own = Linearisation if select is not None else getattr(net, "linearisation", Linearisation)
        self.linearise: type[Linearisation] = own
        self.tolerance = require_positive(tolerance, "tolerance", most=0.1)
        given = Examples.of(x, "x")
        _, self.y = as_labelled(given.tensors[0].unsqueeze(-1).flatten(1), y)
        self.dtype, device = working_dtype(given.like), given.like.device
        if not isinstance(net, nn.Module):
            raise TypeError(f"net must be a torch.nn.Module, got {type(net).__name__}")
        self.start = self._own_copy(net, device)
        self.x = given.map(
            lambda t: t.to(self.dtype if t.is_floating_point() else t.dtype, copy=True)
        )
        self.function: RowFunction
        self.function, outputs = self.linearise.adopt(RowFunction(self.start, select), self.x)
        if self.y[0].numel() != outputs:
            shape = tuple(self.y.shape)
            raise ValueError(f"y must have the network's {outputs} outputs, got shape {shape}")
        self.centred = centred
        self.goal = self.y + self._values(self.start, self.x).double() if centred else self.y
        self._walk: Iterator[FlowState[Network]] = iter(())
        self._bracket: list[FlowState[Network]] = []

    def _own_copy(self, net: Network, device: torch.device) -> Network:
        # Four states, each with its weights and with factors for every row of every matrix.
        sides = sum(sum(weight.shape) for weight in net.parameters()) * self.y.numel()
        state = sides + sum(weight.numel() for weight in net.parameters())
        size = (4 * state + 16 * self.y.numel() ** 2) * self.dtype.itemsize
        require_memory(size, device, f"this network's flow on {len(self.y)} points")
        return copy_of(net).to(device, self.dtype).eval()

    @torch.no_grad()
    def predict(self, x_new: Inputs, t: Array) -> Tensor:
        """f_t at the rows of `x_new`. A sequence of times adds a leading axis."""
        points, times = Examples.of(x_new, "x_new", like=self.x), as_times(t)
        shape = len(points), *self.y.shape[1:]
        what = f"predicting {len(points)} points at {times.numel()} times"
        values = allocate((times.numel(), *shape), points.like, what)
        if len(points):
            offset = self._values(self.start, points) if self.centred else 0
            for index in times.flatten().argsort().tolist():
                network = self.state(times.flatten()[index].item()).network
                values[index] = self._values(network, points) - offset
        return values.view(*times.shape, *shape)

    @torch.no_grad()
    def outputs(self, state: FlowState[Network], x_new: Inputs) -> Tensor:
        """f at the rows of `x_new`, in one of this flow's states."""
        points = Examples.of(x_new, "x_new", like=self.x)
        offset = self._values(self.start, points) if self.centred else 0
        return self._values(state.network, points) - offset

    def _values(self, network: Network, x: Examples) -> Tensor:
        outputs = self.linearise.evaluate(replace(self.function, model=network), x)
        return outputs.view(len(x), *self.y.shape[1:])

    def state(self, t: float) -> FlowState[Network]:
        """The state at time `t`. Calls with rising times continue one integration."""
        if (times := as_times(t)).numel() != 1:
            raise ValueError(f"t must be one time, got {times.numel()}")
        t = times.item()
        if not self._bracket or t < self._bracket[0].time:
            self._walk = self.steps()
            self._bracket = [next(self._walk)]
        try:
            with Progress("steps of a flow") as progress:
                while self._bracket[-1].time < t:
                    self._bracket = [self._bracket[-1], next(self._walk)]
                    progress.reach(progress.done + 1)
        except BaseException:
            self._bracket = []  # The generator is spent.
            raise
        before, after = self._bracket[0], self._bracket[-1]
        if t == after.time:
            return after
        return before.after(t - before.time)

    def steps(self, until: float = math.inf) -> Iterator[FlowState[Network]]:
        """The states at t = 0 and after each step. The last step is cut to end at `until`."""
        until = until if until == math.inf else require_positive(until, "until")
        yield (state := FlowState(self, 0.0, self.start))
        rounding = (
            8 * torch.finfo(self.dtype).eps * (self.goal.norm() + state.linearisation.size()).item()
        )
        fastest = len(self.x) / max([*state.eigensystem.values.tolist(), 1e-300])
        span, travelled, growth = fastest / 4, 0.0, 4.0
        for _ in range(MAX_STEPS):
            if (state.eigensystem.vectors.T @ state.linear.residual).norm() <= rounding:
                yield replace(state.after(until - state.time), time=until)
                return
            arrives, span = span >= until - state.time, min(span, until - state.time)
            trial = replace(state.after(span), time=until) if arrives else state.after(span)
            length, error = _length_and_error(state, trial, span, rounding)
            allowed = self.tolerance * (travelled + length)
            # A ReLU can sit on its kink and flip at every step. Shorter steps do not cure that, so
            # they have a floor.
            shortest = 5 * self.tolerance * (state.time + fastest)
            accepted = error <= allowed or (
                span <= 1.1 * shortest
                and trial.linear.residual.norm() < state.linear.residual.norm()
            )
            # After a rejection the steps grow warily, or every few would be rejected again.
            growth = min(4, 1.15 * growth) if accepted else 1
            span = min(
                span * min(growth, max(0.2, 0.8 * math.sqrt(allowed / max(error, 1e-300)))), 1e250
            )
            if accepted:
                span, travelled = max(span, shortest), travelled + length
                yield (state := trial)
                if arrives:
                    return
        raise ArithmeticError(
            f"the flow has reached only t = {state.time:g} in {MAX_STEPS} steps; "
            "a larger tolerance, a wider network or smaller labels need fewer"
        )


def _length_and_error(
    state: FlowState, trial: FlowState, span: float, rounding: float
) -> tuple[float, float]:
    """How far a step moves the weights, and how far they would have to move to undo its error."""
    pull, system, before, after = state.pull(span), state.eigensystem, state.linear, trial.linear
    # Two views of the error: how far f left the linear prediction, and how much K changed.
    defect = after.residual - before.residual + before.kernel @ pull
    drift = (after.kernel - before.kernel) @ pull / 2
    gains = system.gains(torch.tensor([span / len(state.flow.x)], dtype=torch.float64))[0]
    squares = (torch.stack([defect, drift]) @ system.vectors).square() @ gains
    error = squares.max().sqrt().nan_to_num(math.inf) - rounding * gains.max().sqrt()
    length, excess = torch.stack([(pull @ before.kernel @ pull).sqrt(), error]).tolist()
    return length, excess
