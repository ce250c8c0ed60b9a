"""What the laws are about: one kernel, or one family of networks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor, nn

import rntk_verify as rv
from rntk_verify.networks.modules import chosen_output
from rntk_verify.seeds import standard_normal, torch_stream

KernelFunction: TypeAlias = Callable[..., Tensor]
_from_zero = partial(rv.NetworkFlow, centred=True)


@dataclass(frozen=True)
class KernelSubject:
    device: torch.device
    kernel: rv.Kernel
    kernel_flow: Callable[..., rv.KernelFlow] = rv.KernelFlow
    multiplicity: Callable[[int, int], int] = rv.multiplicity

    @property
    def scale(self) -> float:
        """k(x, x)."""
        return self.kernel.at_angle(torch.zeros(1, dtype=torch.float64)).item()


class Family(Protocol):
    """Networks of every width, with the flows that train them from f = 0."""

    @property
    def device(self) -> torch.device: ...

    @property
    def dtype(self) -> torch.dtype:
        """The coarsest in which they can be trained."""

    @property
    def rows_as_given(self) -> bool:
        """Whether they take the user's rows as they are, and not their directions."""

    @property
    def kernel_flow(self) -> Callable[..., rv.KernelFlow]: ...

    @property
    def network_flow(self) -> Callable[..., rv.NetworkFlow[Any]]: ...

    def network(self, dim: int, width: int, seed: int, dtype: torch.dtype) -> Any: ...

    def limit(self, dim: int, width: int, seed: int) -> KernelFunction:
        """What the tangent kernel of that network is held against."""

    def target(self, dim: int, norm: float, seed: int) -> rv.RKHSTarget: ...


class OneOutput(nn.Module):
    """u·f, for a random unit vector u over the outputs of f. It sees a fault in any of them."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        outputs = chosen_output(self.model(x), None).reshape(len(x), -1)
        count = outputs.shape[1]
        return outputs[:, 0] if count == 1 else outputs @ _direction(count).to(outputs)

    def tangent_kernel(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        return rv.tangent_kernel(self, x, y)


@cache
def _direction(count: int) -> Tensor:
    direction = standard_normal(torch_stream(0, "outputs"), count)
    return direction / direction.norm()


@dataclass(frozen=True)
class ModelSubject:
    """The `Family` of `model(dim, width, seed)`. With no `kernel`, its limit is twice the width."""

    device: torch.device
    model: Callable[[int, int, int], nn.Module]
    kernel: rv.Kernel | None = None
    rows_as_given: bool = False
    dtype: torch.dtype = torch.float32
    kernel_flow: Callable[..., rv.KernelFlow] = rv.KernelFlow
    network_flow: Callable[..., rv.NetworkFlow[Any]] = _from_zero

    def network(self, dim: int, width: int, seed: int, dtype: torch.dtype) -> OneOutput:
        return OneOutput(self.model(dim, width, seed).to(dtype))

    def tangent_kernel(self, dim: int, width: int, seed: int) -> KernelFunction:
        return self.network(dim, width, seed, self.dtype).tangent_kernel

    def limit(self, dim: int, width: int, seed: int) -> KernelFunction:
        return self.kernel or self.tangent_kernel(dim, 2 * width, seed + 1)

    def target(self, dim: int, norm: float, seed: int) -> rv.RKHSTarget:
        if self.kernel:
            return rv.rkhs_target(self.kernel, dim, norm, seed=seed)
        # Any ReLU kernel has the right roughness. The model's own gives the size.
        probe = torch.eye(1, dim, device=self.device)
        size = self.tangent_kernel(dim, 256, seed)(probe).item() ** 0.5
        return rv.rkhs_target(rv.ResidualNTK(depth=2), dim, norm * size, seed=seed)
