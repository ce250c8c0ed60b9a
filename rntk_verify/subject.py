"""The subject of a claim that names none of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from rntk_verify.kernels.base import Kernel
from rntk_verify.kernels.precise import precise_kernel
from rntk_verify.kernels.residual_ntk import ResidualNTK
from rntk_verify.memory import CPU


@dataclass(frozen=True)
class Subject:
    """The run's `device`, and the limit kernel as `kernel(depth, branch_scale)`."""

    device: torch.device = CPU
    kernel: Callable[[int, float], Kernel] = ResidualNTK

    def but(self, **parts: Any) -> Self:
        """This subject with some parts replaced."""
        return replace(self, **parts)

    def refined(self) -> Self:
        """With the kernel in 40 digits, unless it has been replaced."""
        return self.but(kernel=precise_kernel) if self.kernel is ResidualNTK else self
