"""The residual network to first order in its weights. Its Jacobian is never formed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rntk_verify.inputs import as_rows
from rntk_verify.memory import allocate
from rntk_verify.networks.passes import gram_of_gradients, output_scale

if TYPE_CHECKING:
    from rntk_verify.networks.residual import ResidualNetwork


class Factorised:
    """A `Linearisation` whose Jacobian acts through rank-one factors."""

    def __init__(self, net: ResidualNetwork, x: Tensor) -> None:
        passes = net.passes(x)
        self.net, self.outputs, self.factors = (
            net,
            net.read_out(passes),
            list(net.gradients(passes)),
        )

    @staticmethod
    def adopt(net: ResidualNetwork, x: Tensor) -> int:
        net.requires_grad_(False)
        return net.outputs or 1

    @staticmethod
    def inputs(net: ResidualNetwork, x: Tensor) -> Tensor:
        return as_rows(x, "x", net.dim)  # The network follows its input's dtype.

    @staticmethod
    def entries(net: ResidualNetwork, count: int) -> int:
        return 2 * len(net.blocks) * net.width * count * (1 + (net.outputs or 1))

    def kernel(self) -> Tensor:
        return gram_of_gradients(self.factors).view(self.outputs.numel(), -1)

    def moved(self, pull: Tensor) -> ResidualNetwork:
        pull, now = pull.view(len(self.outputs), -1).T, list(self.net.parameters())
        weights = allocate((len(now), *now[0].shape), now[0]).unbind()
        for weight, out, (scale, left, right) in zip(now, weights, self.factors[::-1], strict=True):
            pulled = left * pull[..., None]
            torch.addmm(
                weight,
                (pulled[0] if len(pulled) == 1 else pulled.sum(dim=0)).T,
                right,
                alpha=-scale,
                out=out,
            )
        return self.net.with_weights(weights)

    def size(self) -> Tensor:
        trained = self.kernel().double().trace().sqrt()  # since every weight is of size 1
        # With a small branch scale, the skip path's terms are the larger ones.
        net = self.net
        skipped = output_scale(net.depth, net.branch_scale, net.normalized) / 4
        return trained.clamp(min=skipped * math.sqrt(self.outputs.numel()))
