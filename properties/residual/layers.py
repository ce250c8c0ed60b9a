"""The per-layer vectors of [RN] section 7, for a network that is not mirrored."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rntk_verify import ResidualNetwork, new_seed

from .inputs import Architecture


class Layer(NamedTuple):
    """One row per point.

    The normalised network scales them by constants that do not depend on the width.
    """

    alpha: Tensor  # the layer's input
    g: Tensor  # its pre-activations, √(2/m)·W·α
    eta: Tensor
    gamma: Tensor
    delta: Tensor  # the gradient at its output
    output: Tensor

    def gradients(self) -> list[tuple[Tensor, Tensor]]:
        """The rank-one factors of ∇_W f and ∇_V f: eq. 16."""
        return [(self.gamma, self.alpha), (self.delta, self.eta)]


def new_network(case: Architecture, dim: int, width: int) -> ResidualNetwork:
    instance = case.instance
    net = instance.network(dim, width, new_seed(case.rng), instance.dtype, mirrored=False)
    return net.requires_grad_(False)


def layers(net: ResidualNetwork, x: Tensor) -> list[Layer]:
    passes, scale = net.passes(x), math.sqrt(2) / net.width
    factors = list(net.gradients(passes))[::-1]
    outputs = [w.right for w in factors[2::2]] + [passes[0].output]
    return [
        Layer(
            w.right,
            math.sqrt(2 / net.width) * w.right @ inner.T,
            scale * v.right,
            scale * w.left,
            v.left,
            output,
        )
        for inner, w, v, output in zip(
            [*net.parameters()][::2], factors[::2], factors[1::2], outputs, strict=True
        )
    ]


def squared_gradient(found: list[Layer]) -> Tensor:
    """r^m(x, x), up to a constant."""
    return torch.stack(
        [(a.norm(dim=1) * b.norm(dim=1)) ** 2 for layer in found for a, b in layer.gradients()]
    ).sum(0)
