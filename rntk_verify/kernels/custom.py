"""A user's function of the inner product, as a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_rows, as_tensor, promote
from rntk_verify.memory import require_memory
from rntk_verify.numerics.sphere import directions, require_unit_rows

_EPS = torch.finfo(torch.float64).eps
_PRODUCT_ERROR = 64 * _EPS  # of an inner product of unit vectors, up to a dimension of about 15,000


@dataclass(frozen=True)
class DotProductKernel:
    """k(x, y) = `function`(x·y), where the function maps a float64 tensor in [−1, 1] to values of its shape.

    Its stated errors include how far the function moves within the rounding of u. At a cusp that is about 1e-8.

    >>> laplace = DotProductKernel(lambda u: torch.exp(-torch.sqrt(2 - 2 * u)))
    >>> 1e-8 < laplace.error < 1e-7
    True
    """

    function: Callable[[Tensor], Array]

    def profile(self, u: Array) -> Tensor:
        u = as_tensor(u, "u")
        values = as_tensor(self.function(u.double().clamp(-1, 1)), "the kernel's values").to(
            u.device
        )
        if values.shape != u.shape or not values.isfinite().all():
            raise ValueError(
                f"the kernel must return finite values in the shape of u, {tuple(u.shape)}, on [−1, 1]"
            )
        return values

    def at_angle(self, theta: Array) -> Tensor:
        return self.profile(as_tensor(theta, "theta").double().cos()).double()

    def __call__(self, x: Array, y: Array | None = None) -> Tensor:
        first = as_rows(x, "x")
        first, second = promote(x=first, y=first if y is None else as_rows(y, "y", first.shape[1]))
        require_unit_rows(first, "x")
        require_unit_rows(second, "y")
        require_memory(
            48 * len(first) * len(second), first.device, f"a {len(first)}×{len(second)} Gram matrix"
        )
        u = directions(first) @ directions(second).T
        return self.profile(((u + u.T) / 2).fill_diagonal_(1) if y is None or y is x else u).to(
            first.dtype
        )

    def error_at(self, theta: Tensor, blur: float = 2 * _EPS) -> Tensor:
        u = theta.double().cos()
        values = self.profile(torch.stack([u, u - blur, u + blur]))
        return (values[1:] - values[0]).abs().amax(dim=0).double() + 4 * torch.finfo(
            values.dtype
        ).eps * self._size

    @cached_property
    def _size(self) -> float:
        return (
            self.at_angle(torch.linspace(0, torch.pi, 257, dtype=torch.float64)).abs().max().item()
        )

    @cached_property
    def error(self) -> float:
        return self.error_at(torch.linspace(0, torch.pi, 4097, dtype=torch.float64)).max().item()

    @cached_property
    def gram_error(self) -> float:
        return (
            self.error_at(torch.linspace(0, torch.pi, 4097, dtype=torch.float64), _PRODUCT_ERROR)
            .max()
            .item()
        )
