"""Planted faults. Each changes the subject, never a bound, and some claim must notice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rntk_verify import (
    AngleKernel,
    FlowState,
    Kernel,
    KernelFlow,
    NetworkFlow,
    ResidualNetwork,
    Subject,
)


def _with_kernel(subject: Subject, change: Callable[[Kernel, Tensor], Tensor]) -> Subject:
    def kernel(depth: int, branch_scale: float) -> Kernel:
        r = subject.kernel(depth, branch_scale)
        return AngleKernel(lambda theta: change(r, theta), r.error, r.gram_error)

    return subject.but(kernel=kernel)


def clamped_inner_product(subject: Subject, size: float = 0.05) -> Subject:
    """The angle is kept above `size`, as code does that clamps u to keep gradients finite."""
    return _with_kernel(subject, lambda r, theta: r.at_angle(theta.clamp(min=size)))


def jitter_on_the_diagonal(subject: Subject, size: float = 0.01) -> Subject:
    """`size` is added where two points coincide."""
    return _with_kernel(subject, lambda r, theta: r.at_angle(theta) + size * (theta == 0))


def square_root_cusp(subject: Subject, size: float = 0.2) -> Subject:
    """A share `size` of the kernel is exp(−√θ), which is positive definite too, but rougher."""
    return _with_kernel(
        subject, lambda r, theta: (1 - size) * r.at_angle(theta) + size * (-theta.sqrt()).exp()
    )


def misscaled_output(subject: Subject, size: float = 0.1) -> Subject:
    """The network's output is too large by the share `size`."""
    return subject.but(
        draw_tangent_kernel=lambda *args, **options: (
            (1 + size) ** 2 * subject.draw_tangent_kernel(*args, **options)
        )
    )


def _with_network(subject: Subject, change: Callable[[ResidualNetwork], object]) -> Subject:
    def network(*args: Any, **options: Any) -> ResidualNetwork:
        net = subject.network(*args, **options)
        with torch.no_grad():
            change(net)
        return net

    return subject.but(network=network)


def imperfect_mirror(subject: Subject, size: float = 0.01) -> Subject:
    """The last matrix of the second copy is too large by the share `size`."""
    return _with_network(subject, lambda net: [*net.parameters()][-1].mul_(1 + size * net.mirrored))


def doubled_variance(subject: Subject, size: float = 1.0) -> Subject:
    """The weights have variance 1 + `size`. At 2, He's factor is in them as well as in the layer."""
    return _with_network(
        subject, lambda net: [weight.mul_(math.sqrt(1 + size)) for weight in net.parameters()]
    )


def heavy_tails(subject: Subject) -> Subject:
    """The weights have unit variance, but are fifth powers of Gaussians."""
    return _with_network(
        subject, lambda net: [weight.pow_(5).div_(math.sqrt(945)) for weight in net.parameters()]
    )


def growing_embedding(subject: Subject, size: float = 0.25) -> Subject:
    """The input layer grows as the width to the power `size`."""
    return _with_network(subject, lambda net: net.embedding.mul_(net.width**size))


def units_on_the_kink(subject: Subject) -> Subject:
    """Half the rows of each W start a thousand times too small, so that any change flips their units."""
    return _with_network(subject, lambda net: [w[::2].mul_(1e-3) for w in [*net.parameters()][::2]])


def capped_width(subject: Subject) -> Subject:
    """The network has 256 units, whatever it is asked for."""
    return subject.but(
        network=lambda dim, width, *args, **options: subject.network(dim, 256, *args, **options)
    )


def _with_states(subject: Subject, change: Callable[[FlowState], FlowState]) -> Subject:
    class Flow(NetworkFlow):
        def steps(self) -> Iterator[FlowState]:
            return map(change, super().steps())

    return subject.but(network_flow=Flow)


def slow_clock(subject: Subject, size: float = 3.0) -> Subject:
    """Training takes 1 + `size` times as long as it should."""
    return _with_states(subject, lambda state: replace(state, time=(1 + size) * state.time))


def weight_decay(subject: Subject) -> Subject:
    """Training also shrinks every weight by 0.1%."""

    def decayed(state: FlowState) -> FlowState:
        return replace(
            state,
            network=state.network.with_weights([0.999 * w for w in state.network.parameters()]),
        )

    return _with_states(subject, decayed)


def summed_loss(subject: Subject) -> Subject:
    """The kernel flow follows the sum of the squared errors, not their mean, and so runs n times too fast."""

    class Flow(KernelFlow):
        def spans(self, times: Tensor) -> Tensor:
            return times.flatten()

    return subject.but(kernel_flow=Flow)


def hidden_early_stop(subject: Subject) -> Subject:
    """The kernel flow ends at t = 100, like a solver with too few iterations."""

    class Flow(KernelFlow):
        def spans(self, times: Tensor) -> Tensor:
            return super().spans(times.clamp(max=100))

    return subject.but(kernel_flow=Flow)


def capped_corruption(subject: Subject) -> Subject:
    """No more than three labels in ten are ever corrupted."""
    return subject.but(
        corrupt_labels=lambda y, p, **options: subject.corrupt_labels(y, min(p, 0.3), **options)
    )


def steep_activation(subject: Subject, size: float = 1.0) -> Subject:
    """The activation has slope 1 + `size`."""
    return subject.but(activation=lambda x: (1 + size) * subject.activation(x))


def misscaled_estimate(subject: Subject, size: float = 0.25) -> Subject:
    """The estimate of the gradient is too large by the share `size`."""

    def es_gradient(*args: Any, **options: Any) -> Any:
        gradient = subject.es_gradient(*args, **options)
        return gradient._replace(estimate=(1 + size) * gradient.estimate)

    return subject.but(es_gradient=es_gradient)


def constant_step(subject: Subject) -> Subject:
    """The step of the ascent stays at 0.6, where it should fall as 1/√τ."""
    return subject.but(ascend=partial(subject.ascend, step=0.6, decay=0))


def unconstrained_weights(subject: Subject, size: float = 0.1) -> Subject:
    """W grows by the share `size` along the path, and so leaves the orthogonal group."""

    def path(w0: Tensor, q: Tensor, n: Tensor, steps: int) -> Tensor:
        growth = torch.linspace(1, 1 + size, steps + 1, dtype=w0.dtype).to(w0)
        return subject.path(w0, q, n, steps) * growth[:, None, None]

    return subject.but(path=path)


def euler_steps(subject: Subject) -> Subject:
    """Each step multiplies by I + A in place of exp(A)."""

    def path(w0: Tensor, q: Tensor, n: Tensor, steps: int) -> Tensor:
        weights = [w := w0]
        for _ in range(steps):
            rotated = w.mT @ q @ w
            weights.append(w := w + w @ (rotated @ n - n @ rotated) / steps)
        return torch.stack(weights, dim=-3)

    return subject.but(path=path)
