"""Planted faults. Each changes the subject, never a bound, and some claim must notice."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .subject import OdeSubject


def steep_activation(subject: OdeSubject, size: float = 1.0) -> OdeSubject:
    """The activation has slope 1 + `size`."""
    return replace(subject, activation=lambda x: (1 + size) * subject.activation(x))


def misscaled_estimate(subject: OdeSubject, size: float = 0.25) -> OdeSubject:
    """The estimate of the gradient is too large by the share `size`."""

    def es_gradient(*args: Any, **options: Any) -> Any:
        gradient = subject.es_gradient(*args, **options)
        return gradient._replace(estimate=(1 + size) * gradient.estimate)

    return replace(subject, es_gradient=es_gradient)


def constant_step(subject: OdeSubject) -> OdeSubject:
    """The step of the ascent stays at 0.6, where it should fall as 1/√τ."""
    return replace(subject, ascend=partial(subject.ascend, step=0.6, decay=0))


def unconstrained_weights(subject: OdeSubject, size: float = 0.1) -> OdeSubject:
    """W grows by the share `size` along the path, and so leaves the orthogonal group."""

    def path(w0: Tensor, q: Tensor, n: Tensor, steps: int) -> Tensor:
        growth = torch.linspace(1, 1 + size, steps + 1, dtype=w0.dtype).to(w0)
        return subject.path(w0, q, n, steps) * growth[:, None, None]

    return replace(subject, path=path)


def euler_steps(subject: OdeSubject) -> OdeSubject:
    """Each step multiplies by I + A in place of exp(A)."""

    def path(w0: Tensor, q: Tensor, n: Tensor, steps: int) -> Tensor:
        weights = [w := w0]
        for _ in range(steps):
            rotated = w.mT @ q @ w
            weights.append(w := w + w @ (rotated @ n - n @ rotated) / steps)
        return torch.stack(weights, dim=-3)

    return replace(subject, path=path)
