"""Piecewise Chebyshev series on [−1, 1]: fitting, evaluation and differentiation."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from rntk_verify.numerics import clenshaw

MAX_DEGREE = 48
MAX_PANELS = 256
_NODES = chebyshev.chebpts2(129)  # Both ends are nodes: that is where narrow features sit.
_BASIS = chebyshev.chebvander(_NODES, len(_NODES) - 1)
_TO_COEFFICIENTS = np.linalg.inv(_BASIS)[: MAX_DEGREE + 1]


@dataclass(frozen=True, eq=False)
class Series:
    """Panel p covers `edges[p]` to `edges[p + 1]`, with the Chebyshev coefficients `panels[p]`."""

    edges: np.ndarray
    panels: tuple[np.ndarray, ...]
    _placed: dict[Any, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, s: Tensor) -> Tensor:
        """Values at the float64 tensor `s`, differentiable to any order."""
        return _Evaluate.apply(s, self)

    @cached_property
    def derivative(self) -> "Series":
        scales = 2 / np.diff(self.edges)
        return Series(
            self.edges,
            tuple(chebyshev.chebder(c) * k for c, k in zip(self.panels, scales, strict=True)),
        )

    @cached_property
    def table(self) -> clenshaw.Table:
        return clenshaw.tabulate(self.edges, self.panels)

    def tensors(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The edges and coefficients for `clenshaw_sum`. They are copied to a device once."""
        if (key := (like.device, like.dtype)) not in self._placed:
            size = max(2, *map(len, self.panels))
            coefficients = np.stack([np.pad(c, (0, size - len(c))) for c in self.panels])
            self._placed[key] = (
                torch.tensor(self.edges).to(like),
                torch.tensor(coefficients).to(like),
            )
        return self._placed[key]


def clenshaw_sum(s: Tensor, edges: Tensor, coefficients: Tensor) -> Tensor:
    """The series in pointwise torch operations, which `torch.compile` fuses into one kernel."""
    panel = sum((s >= edges[index]).long() for index in range(1, len(edges) - 1))
    low, high = edges[panel], edges[panel + 1]
    twice = (s - (low + high) / 2) * (4 / (high - low))
    current, previous = coefficients[panel, -1], torch.zeros_like(s)
    for k in range(coefficients.shape[1] - 2, 0, -1):
        current, previous = (
            torch.addcmul(coefficients[panel, k] - previous, twice, current),
            current,
        )
    return torch.addcmul(coefficients[panel, 0] - previous, twice, current, value=0.5)


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(s: Tensor, series: Series) -> Tensor:
        if s.device.type != "cpu":
            return clenshaw_sum(s, *series.tensors(s))
        values = s.detach().clone(memory_format=torch.contiguous_format)
        clenshaw.evaluate_in_place(values.view(-1).numpy(), series.table)
        return values

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Series], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.series = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * ctx.series.derivative(ctx.saved_tensors[0]), None

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], s: Tensor, series: Series) -> tuple[Tensor, int]:
        return series(s), in_dims[0]


def fit_series(function: Callable[[np.ndarray], np.ndarray], tolerance: float) -> Series:
    """The series that matches `function` to `tolerance`, checked on each panel at 129 points.

    A panel gets the lowest degree that passes. One that needs more than `MAX_DEGREE` is split.
    """
    fitted: dict[float, np.ndarray] = {}
    pending = [(-1.0, 1.0)]
    while pending:
        if len(fitted) + len(pending) > MAX_PANELS:
            raise ArithmeticError(
                f"no series of {MAX_PANELS} panels reaches an error of {tolerance:.1e}"
            )
        low, high = np.array(pending).T[..., None]
        samples = function((low + high) / 2 + (high - low) / 2 * _NODES)
        failed = []
        for panel, values in zip(pending, samples, strict=True):
            coefficients = _TO_COEFFICIENTS @ values
            partial_sums = np.cumsum(_BASIS[:, : MAX_DEGREE + 1] * coefficients, axis=1)
            passing = np.flatnonzero(
                np.abs(partial_sums - values[:, None]).max(axis=0) <= tolerance
            )
            if len(passing):
                fitted[panel[0]] = coefficients[: passing[0] + 1]
            else:
                failed.append(panel)
        pending = [part for panel in failed for part in _split(*panel)]
    starts = sorted(fitted)
    return Series(np.array([*starts, 1.0]), tuple(fitted[start] for start in starts))


def _split(low: float, high: float) -> list[tuple[float, float]]:
    """Cut near the ends of [−1, 1], where the trouble is, so that one wide panel serves most
    points.
    """
    sliver = math.ldexp(high - low, -4 if (low, high) == (-1, 1) else -3)
    cuts = [low + sliver] * (low == -1) + [high - sliver] * (high == 1)
    return list(itertools.pairwise([low, *(cuts or [(low + high) / 2]), high]))
