"""What the laws are about: one kernel, or one family of networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor, nn

import rntk_verify as rv
from rntk_verify.networks.generic import Centred

KernelFunction: TypeAlias = Callable[..., Tensor]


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
    """Networks of every width that start at f = 0, with the flows that train them."""

    @property
    def device(self) -> torch.device: ...

    @property
    def dtype(self) -> torch.dtype:
        """The coarsest in which they can be trained."""

    @property
    def kernel_flow(self) -> Callable[..., rv.KernelFlow]: ...

    @property
    def network_flow(self) -> Callable[..., rv.NetworkFlow[Any]]: ...

    def network(self, dim: int, width: int, seed: int, dtype: torch.dtype) -> Any: ...

    def limit(self, dim: int, width: int, seed: int) -> KernelFunction:
        """What the tangent kernel of that network is held against."""

    def target(self, dim: int, norm: float, seed: int) -> rv.RKHSTarget: ...


@dataclass(frozen=True)
class ModelSubject:
    """The `Family` of `model(dim, width, seed)`. With no `kernel`, its limit is twice the width."""

    device: torch.device
    model: Callable[[int, int, int], nn.Module]
    kernel: rv.Kernel | None = None
    dtype: torch.dtype = torch.float32
    kernel_flow: Callable[..., rv.KernelFlow] = rv.KernelFlow
    network_flow: Callable[..., rv.NetworkFlow[Any]] = rv.NetworkFlow

    def network(self, dim: int, width: int, seed: int, dtype: torch.dtype) -> Centred:
        return Centred(self.model(dim, width, seed).to(dtype))

    def tangent_kernel(self, dim: int, width: int, seed: int) -> KernelFunction:
        model = self.model(dim, width, seed).to(self.dtype)
        return lambda x, y=None: rv.tangent_kernel(model, x, y)

    def limit(self, dim: int, width: int, seed: int) -> KernelFunction:
        return self.kernel or self.tangent_kernel(dim, 2 * width, seed + 1)

    def target(self, dim: int, norm: float, seed: int) -> rv.RKHSTarget:
        if self.kernel:
            return rv.rkhs_target(self.kernel, dim, norm, seed=seed)
        # Any ReLU kernel has the right roughness. The model's own gives the size.
        probe = torch.eye(1, dim, device=self.device)
        size = self.tangent_kernel(dim, 256, seed)(probe).item() ** 0.5
        return rv.rkhs_target(rv.ResidualNTK(depth=2), dim, norm * size, seed=seed)
