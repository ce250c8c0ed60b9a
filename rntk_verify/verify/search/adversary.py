"""Gradient ascent toward a bound. A random search passes a loose bound whatever the code does."""

from collections.abc import Callable

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_rows, require_finite, require_integer, require_positive


def maximise(
    score: Callable[[Tensor], Tensor], starts: Array, steps: int = 30, rate: float = 0.1
) -> Tensor:
    """The best point that sign-momentum ascent meets from the rows of `starts`.

    `score` gives one number a row.
    """
    steps, rate = (
        require_integer(steps, "steps", least=0, most=10**6),
        require_positive(rate, "rate"),
    )
    point = require_finite(as_rows(starts, "starts"), "starts").detach()
    if len(point) == 0:
        raise ValueError("starts must have one or more rows")
    momentum = torch.zeros_like(point)
    best, best_score = point[0], -torch.inf
    for step in range(steps + 1):
        with torch.enable_grad():
            scores = score(point := point.detach().requires_grad_())
            (gradient,) = torch.autograd.grad(scores.sum(), point)
        top, index = scores.detach().nan_to_num(-torch.inf).max(dim=0)
        if top > best_score:
            best, best_score = point[index].detach(), top.item()
        momentum = 0.5 * momentum + gradient.nan_to_num()
        point = point + rate * (1 - step / (steps + 1)) * momentum.sign()
    return best
