"""The residual network's linearisation: its own passes give the factors, without autograd."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from torch import Tensor

from rntk_verify.inputs import as_rows
from rntk_verify.networks.jacobian import Jacobian
from rntk_verify.networks.linearisation import Linearisation
from rntk_verify.networks.modules import Examples, RowFunction
from rntk_verify.networks.passes import output_scale

if TYPE_CHECKING:
    from rntk_verify.networks.residual import ResidualNetwork


class Factorised(Linearisation):
    @classmethod
    def adopt(cls, function: RowFunction, x: Examples) -> tuple[RowFunction, int]:
        net = cast("ResidualNetwork", function.model).requires_grad_(False)
        as_rows(x.tensors[0], "x", net.dim)
        return function, net.outputs or 1

    @classmethod
    def evaluate(cls, function: RowFunction, x: Examples) -> Tensor:
        return function.model(x.tensors[0])  # The network follows its input's dtype.

    @property
    def net(self) -> ResidualNetwork:
        return cast("ResidualNetwork", self.function.model)

    @property
    def weights(self) -> Sequence[Tensor]:
        return list(self.net.parameters())

    def jacobian(self, x: Examples) -> Jacobian:
        passes = self.net.passes(x.tensors[0].to(self.net.embedding))
        shares = [factors.share() for factors in self.net.gradients(passes)]
        return Jacobian(self.net.read_out(passes).view(len(x), -1), shares[::-1])

    def with_weights(self, weights: Sequence[Tensor]) -> ResidualNetwork:
        return self.net.with_weights(weights)

    def size(self) -> Tensor:
        trained = self.kernel().double().trace().sqrt()  # since every weight is of size 1
        # With a small branch scale, the skip path's terms are the larger ones.
        net = self.net
        skipped = output_scale(net.depth, net.branch_scale, net.normalized) / 4
        return trained.clamp(min=skipped * math.sqrt(self.outputs.numel()))
