"""A network to first order in its weights, on fixed points: all that its flow asks of it."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from rntk_verify.networks.generic import jacobian, with_weights
from rntk_verify.networks.modules import model_inputs, require_function_of_one_row, trained_weights


class Linearisation(Protocol):
    """A module that knows a faster one than `Dense` names it in its attribute `linearisation`."""

    outputs: Tensor

    def __init__(self, net: Any, x: Tensor) -> None: ...

    @staticmethod
    def inputs(net: Any, x: Tensor) -> Tensor:
        """`x` as the network takes it."""

    @staticmethod
    def adopt(net: Any, x: Tensor) -> int:
        """Check and prepare a flow's own copy of the network, and count its outputs for a row."""

    @staticmethod
    def entries(net: Any, count: int) -> int:
        """How many numbers a linearisation on `count` points holds."""

    def kernel(self) -> Tensor:
        """J·Jᵀ, with one row for each entry of `outputs`."""

    def moved(self, pull: Tensor) -> Any:
        """A network with the weights θ − Jᵀ·pull."""

    def size(self) -> Tensor:
        """Of the terms whose sum is `outputs`, which sets their rounding."""


class Dense:
    """Of any module with one output."""

    def __init__(self, net: nn.Module, x: Tensor) -> None:
        self.net, (self.outputs, self.jacobian) = net, jacobian(net, x)
        self.theta = nn.utils.parameters_to_vector(
            weight.detach().contiguous() for weight in trained_weights(net)
        )

    @staticmethod
    def inputs(net: nn.Module, x: Tensor) -> Tensor:
        return model_inputs(net, x)

    @staticmethod
    def adopt(net: nn.Module, x: Tensor) -> int:
        require_function_of_one_row(net, x)
        return 1

    @staticmethod
    def entries(net: nn.Module, count: int) -> int:
        return count * sum(weight.numel() for weight in trained_weights(net))

    def kernel(self) -> Tensor:
        return self.jacobian @ self.jacobian.T

    def moved(self, pull: Tensor) -> nn.Module:
        return with_weights(self.net, torch.addmv(self.theta, self.jacobian.T, pull, alpha=-1))

    def size(self) -> Tensor:
        return (self.jacobian * self.theta).norm() + self.outputs.norm()
