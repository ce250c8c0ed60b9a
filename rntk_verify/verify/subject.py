"""What claims are about."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from rntk_verify.data.targets import corrupt_labels
from rntk_verify.flows.kernel_flow import KernelFlow
from rntk_verify.flows.network_flow import NetworkFlow
from rntk_verify.kernels.base import Kernel
from rntk_verify.kernels.residual_ntk import ResidualNTK
from rntk_verify.kernels.spectrum import multiplicity
from rntk_verify.networks.residual import ResidualNetwork
from rntk_verify.networks.sampler import sample_tangent_kernel
from rntk_verify.numerics.exponential import skew_expm1
from rntk_verify.odetoode.bounds import objective_lipschitz, policy_lipschitz
from rntk_verify.odetoode.evolution import Generation, Gradient, ascend, es_gradient
from rntk_verify.odetoode.orthogonal import isospectral_path
from rntk_verify.odetoode.policy import Activation
from rntk_verify.precision import working_dtype
from rntk_verify.verify.precise import precise_expm1, precise_kernel, precise_path


def _draw(
    depth: int, branch_scale: float, x: Tensor, width: int, seed: int, **options: Any
) -> Tensor:
    return sample_tangent_kernel(ResidualNTK(depth, branch_scale), x, width, seed, **options)


@dataclass(frozen=True)
class Subject:
    """The objects under test. A claim reaches them only through here, so that they can be swapped."""

    device: torch.device
    single: torch.dtype = torch.float32  # for claims that search in single precision
    own_kernel: bool = (
        False  # With the user's, the depth and branch scale mean nothing, nor do our constants.
    )
    own_model: bool = False
    kernel: Callable[[int, float], Kernel] = ResidualNTK
    network: Callable[..., ResidualNetwork] = ResidualNetwork
    draw_tangent_kernel: Callable[..., Tensor] = _draw
    multiplicity: Callable[[int, int], int] = multiplicity
    kernel_flow: Callable[..., KernelFlow] = KernelFlow
    network_flow: Callable[..., NetworkFlow] = NetworkFlow
    corrupt_labels: Callable[..., Tensor] = corrupt_labels
    path: Callable[..., Tensor] = isospectral_path
    skew_expm1: Callable[[Tensor], Tensor] = skew_expm1
    activation: Activation = torch.abs
    policy_lipschitz: Callable[..., float] = policy_lipschitz
    objective_lipschitz: Callable[..., float] = objective_lipschitz
    es_gradient: Callable[..., Gradient] = es_gradient
    ascend: Callable[..., Iterator[Generation]] = ascend

    @property
    def working_dtype(self) -> torch.dtype:
        """The dtype in which networks compute on `single` points: float64 where torch would round products more."""
        return working_dtype(torch.zeros(0, dtype=self.single, device=self.device))

    def but(self, **parts: Any) -> "Subject":
        """This subject with some parts replaced."""
        return replace(self, **parts)

    def in_higher_precision(self) -> "Subject":
        return self.but(
            single=torch.float64,
            kernel=self.kernel if self.own_kernel else precise_kernel,
            path=precise_path,
            skew_expm1=precise_expm1,
        )


Change: TypeAlias = Callable[[Subject], Subject]
