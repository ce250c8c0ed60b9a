"""When to stop training."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rntk_verify.flows.kernel_flow import KernelFlow
from rntk_verify.flows.network_flow import NetworkFlow
from rntk_verify.inputs import Array, as_labelled, require_integer, require_positive
from rntk_verify.networks.modules import Examples
from rntk_verify.numerics.spectral import as_times

_PER_DECADE = 8
_DECADES = range(-2, 16)


class Stop(NamedTuple):
    """The best time and its mean squared error, with all that were tried."""

    time: float
    loss: float
    times: Tensor
    losses: Tensor


def stopping_time(count: int, dim: int, constant: float = 1.0) -> float:
    """t = constant·n^(d/(2d−1)) for n = `count` points: Theorem 4.1 of Lai et al., which leaves the
    constant open.

    >>> round(stopping_time(100_000, dim=3))
    1000
    """
    count, dim = require_integer(count, "count"), require_integer(dim, "dim", least=2)
    return require_positive(constant, "constant") * count ** (dim / (2 * dim - 1))


def stop_on_held_out(
    flow: KernelFlow | NetworkFlow, x: Any, y: Array, times: Array | None = None
) -> Stop:
    """The one of `times` with the least squared error on (x, y), for x as the flow predicts on.

    Without `times`, it tries eight to a decade, until a decade has brought nothing better. In
    units of 1/k(x, x), to the nearest decade, that starts at 0.01. It never ends before 700, since
    the loss is flat before the flow gets going.
    """
    _, y = as_labelled(Examples.of(x, "x").tensors[0].unsqueeze(-1).flatten(1), y)
    if y.shape[1:] != flow.y.shape[1:]:
        raise ValueError(
            f"y must have the outputs of the flow's labels {tuple(flow.y.shape)}, "
            f"got {tuple(y.shape)}"
        )
    unit = 0 if times is not None else -round(math.log10(_mean_diagonal(flow) or 1))
    steps = torch.arange(_PER_DECADE).double() / _PER_DECADE
    decades = [10 ** (unit + decade + steps) for decade in _DECADES]
    tried = losses = torch.zeros(0, dtype=torch.float64)
    for batch in decades if times is None else [as_times(times).flatten()]:
        if len(batch) == 0:
            raise ValueError("times is empty")
        errors = (flow.predict(x, batch).double() - y).flatten(1)
        tried, losses = (
            torch.cat([tried, batch]),
            torch.cat([losses, errors.square().mean(dim=1).cpu()]),
        )
        best = int(losses.argmin())
        if best < len(tried) - _PER_DECADE and tried[-1] > 700 * 10**unit:
            break
    return Stop(tried[best].item(), losses[best].item(), tried, losses)


def _mean_diagonal(flow: KernelFlow | NetworkFlow) -> float:
    """It is at least λ_max/n, the rate of the flow's fastest direction."""
    if isinstance(flow, NetworkFlow):
        return flow.state(0).kernel.diagonal().mean().item()
    return flow.matrix.diagonal(flow.matrix.x[:256]).abs().mean().item()
