"""Planted faults. Each changes the subject, never a bound, and some claim must notice."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rntk_verify import AngleKernel, Kernel, ResidualNetwork, Subject


def _with_kernel(subject: Subject, change: Callable[[Kernel, Tensor], Tensor]) -> Subject:
    def kernel(depth: int, branch_scale: float) -> Kernel:
        r = subject.kernel(depth, branch_scale)
        return AngleKernel(lambda theta: change(r, theta), r.error, r.gram_error)

    return subject.but(kernel=kernel)


def clamped_inner_product(subject: Subject) -> Subject:
    """The angle is kept above 0.05, as code does that clamps u to keep gradients finite."""
    return _with_kernel(subject, lambda r, theta: r.at_angle(theta.clamp(min=0.05)))


def jitter_on_the_diagonal(subject: Subject) -> Subject:
    """0.01 is added where two points coincide."""
    return _with_kernel(subject, lambda r, theta: r.at_angle(theta) + 0.01 * (theta == 0))


def square_root_cusp(subject: Subject) -> Subject:
    """A fifth of the kernel is exp(−√θ), which is positive definite too, but rougher."""
    return _with_kernel(subject, lambda r, theta: 0.8 * r.at_angle(theta) + 0.2 * (-theta.sqrt()).exp())


def misscaled_output(subject: Subject) -> Subject:
    """The network's output is a tenth too large."""
    return subject.but(
        draw_tangent_kernel=lambda *args, **options: 1.1**2 * subject.draw_tangent_kernel(*args, **options)
    )


def imperfect_mirror(subject: Subject) -> Subject:
    """The last matrix of the second copy is 1% too large."""

    def network(*args: Any, **options: Any) -> ResidualNetwork:
        net = subject.network(*args, **options)
        if net.mirrored:
            [*net.parameters()][-1].data *= 1.01
        return net

    return subject.but(network=network)


def unconstrained_weights(subject: Subject) -> Subject:
    """W grows by a tenth along the path, and so leaves the orthogonal group."""

    def path(w0: Tensor, q: Tensor, n: Tensor, steps: int) -> Tensor:
        return subject.path(w0, q, n, steps) * torch.linspace(1, 1.1, steps + 1).to(w0)[:, None, None]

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
