"""Planted faults. Each changes the subject, never a bound, and some claim must notice."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rntk_verify import ResidualNetwork

from ..laws.model_faults import narrowed
from .subject import ResidualSubject


def misscaled_output(subject: ResidualSubject, size: float = 0.01) -> ResidualSubject:
    """The network's output is too large by the share `size`."""
    return subject.but(
        draw_tangent_kernel=lambda *args, **options: (
            (1 + size) ** 2 * subject.draw_tangent_kernel(*args, **options)
        )
    )


def _with_network(
    subject: ResidualSubject, change: Callable[[ResidualNetwork], object]
) -> ResidualSubject:
    def network(*args: Any, **options: Any) -> ResidualNetwork:
        net = subject.network(*args, **options)
        with torch.no_grad():
            change(net)
        return net

    return subject.but(network=network)


def imperfect_mirror(subject: ResidualSubject, size: float = 1e-6) -> ResidualSubject:
    """The last matrix of the second copy is too large by the share `size`."""
    return _with_network(subject, lambda net: [*net.parameters()][-1].mul_(1 + size * net.mirrored))


def larger_variance(subject: ResidualSubject, size: float = 0.5) -> ResidualSubject:
    """The weights have variance 1 + `size`."""
    return _with_network(
        subject, lambda net: [weight.mul_(math.sqrt(1 + size)) for weight in net.parameters()]
    )


def heavy_tails(subject: ResidualSubject, size: float = 2.0) -> ResidualSubject:
    """The weights have unit variance, but are Gaussians to the power 1 + `size`."""
    deviation = math.sqrt(2 ** (1 + size) * math.gamma(size + 3 / 2) / math.sqrt(math.pi))
    return _with_network(
        subject, lambda net: [w.mul_(w.abs() ** size / deviation) for w in net.parameters()]
    )


def growing_embedding(subject: ResidualSubject, size: float = 0.15) -> ResidualSubject:
    """The input layer grows as the width to the power `size`."""
    return _with_network(subject, lambda net: net.embedding.mul_(net.width**size))


def units_on_the_kink(subject: ResidualSubject, size: float = 0.1) -> ResidualSubject:
    """A share `size` of the rows of each W starts so small that any change flips their units."""

    def shrink(net: ResidualNetwork) -> None:
        for weight in [*net.parameters()][::2]:
            weight[: math.ceil(size * net.width)].mul_(1e-3)

    return _with_network(subject, shrink)


def larger_input(subject: ResidualSubject, size: float = 1e-11) -> ResidualSubject:
    """The network's input is too large by the share `size`."""

    def network(*args: Any, **options: Any) -> ResidualNetwork:
        net = subject.network(*args, **options)
        net.register_forward_pre_hook(lambda _, given: ((1 + size) * given[0],))
        return net

    return subject.but(network=network)


def narrower(subject: ResidualSubject, size: float = 1.0) -> ResidualSubject:
    """The width grows only as the power 1 − `size` of what is asked for."""

    def flow(kernel: Any, x: Tensor, y: Tensor, width: int, *args: Any, **options: Any) -> Any:
        return subject.wide_flow(kernel, x, y, narrowed(width, size, 1024), *args, **options)

    return subject.but(wide_flow=flow)


def falling_corruption(subject: ResidualSubject, size: float = 0.02) -> ResidualSubject:
    """A chance of corruption above 0.3 becomes 0.3 − `size`."""

    def corrupt(y: Tensor, p: float, **options: Any) -> Tensor:
        return subject.corrupt_labels(y, p if p <= 0.3 else 0.3 - size, **options)

    return subject.but(corrupt_labels=corrupt)
