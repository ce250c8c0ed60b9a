"""A network to first order in its weights, on fixed points: all that its gradient flow asks of it."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from rntk_verify.kernels.tangent import gram_of_gradients
from rntk_verify.memory import allocate
from rntk_verify.networks.generic import jacobian, trained_weights, with_weights
from rntk_verify.networks.residual import ResidualNetwork


class Linearisation(Protocol):
    outputs: Tensor

    def kernel(self) -> Tensor:
        """J·Jᵀ, with one row for each entry of `outputs`."""

    def moved(self, pull: Tensor) -> Any:
        """A network with the weights θ − Jᵀ·pull."""

    def size(self) -> Tensor:
        """Of the terms whose sum is `outputs`, which sets their rounding."""


class Factorised:
    """Of our network, whose Jacobian acts through rank-one factors and is never formed."""

    def __init__(self, net: ResidualNetwork, x: Tensor) -> None:
        passes = net.passes(x)
        self.net, self.outputs, self.factors = net, net.read_out(passes), list(net.gradients(passes))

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
            torch.addmm(weight, (pulled[0] if len(pulled) == 1 else pulled.sum(dim=0)).T, right, alpha=-scale, out=out)
        return self.net.with_weights(weights)

    def size(self) -> Tensor:
        return self.kernel().double().trace().sqrt()  # since every weight is of size 1


class Dense:
    """Of any module with one output."""

    def __init__(self, net: nn.Module, x: Tensor) -> None:
        self.net, (self.outputs, self.jacobian) = net, jacobian(net, x)
        self.theta = nn.utils.parameters_to_vector(weight.detach().contiguous() for weight in trained_weights(net))

    @staticmethod
    def entries(net: nn.Module, count: int) -> int:
        return count * sum(weight.numel() for weight in trained_weights(net))

    def kernel(self) -> Tensor:
        return self.jacobian @ self.jacobian.T

    def moved(self, pull: Tensor) -> nn.Module:
        return with_weights(self.net, torch.addmv(self.theta, self.jacobian.T, pull, alpha=-1))

    def size(self) -> Tensor:
        return (self.jacobian * self.theta).norm() + self.outputs.norm()
