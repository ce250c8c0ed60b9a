"""Planted faults in networks and their flows, near the smallest that are caught.

A subject needs only the fields that a fault changes, so a paper's claims can share them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from torch import Tensor

from rntk_verify import FlowState

from .subjects import Flow, KernelFunction, ModelSubject

S = TypeVar("S", bound=Any)


def _with_flows(subject: S, change: Callable[[Flow], object]) -> S:
    def changed(make: Callable[..., Flow]) -> Callable[..., Flow]:
        def flow(*arguments: Any, **options: Any) -> Flow:
            change(made := make(*arguments, **options))
            return made

        return flow

    names = [name for name in ("network_flow", "wide_flow") if hasattr(subject, name)]
    return replace(subject, **{name: changed(getattr(subject, name)) for name in names})


def slow_clock(subject: S, size: float = 0.003) -> S:
    """Training takes 1 + `size` times as long as it should."""

    def slow(flow: Any) -> None:
        steps = flow.steps

        def later(until: float = math.inf) -> Iterator[FlowState]:
            for state in steps(until / (1 + size)):
                last = state.time == until / (1 + size)
                yield replace(state, time=until if last else (1 + size) * state.time)

        flow.steps = later

    return _with_flows(subject, slow)


def larger_labels(subject: S, size: float = 0.003) -> S:
    """The networks are trained toward labels that are too large by the share `size`."""

    def overshoot(flow: Flow) -> None:
        flow.goal = flow.goal + size * flow.y

    return _with_flows(subject, overshoot)


def narrowed(width: int, size: float, full: int) -> int:
    """Right at `full`, from where it follows the power 1 − `size` of what is asked for."""
    return round(full * (width / full) ** (1 - size))


def narrower(subject: ModelSubject, size: float = 0.9) -> ModelSubject:
    """The width grows only as the power 1 − `size` of what is asked for."""
    model = subject.model
    return replace(subject, model=lambda dim, m, seed: model(dim, narrowed(m, size, 256), seed))


def larger_outputs(subject: ModelSubject, size: float = 0.03) -> ModelSubject:
    """The network's tangent kernel is too large by the share `size`."""

    @dataclass(frozen=True)
    class Larger(ModelSubject):
        def tangent_kernel(self, dim: int, width: int, seed: int) -> KernelFunction:
            def kernel(x: Tensor) -> Tensor:
                return (1 + size) * subject.tangent_kernel(dim, width, seed)(x)

            return kernel

        def limit(self, dim: int, width: int, seed: int) -> KernelFunction:
            return subject.limit(dim, width, seed)

    return Larger(**{field.name: getattr(subject, field.name) for field in fields(subject)})
