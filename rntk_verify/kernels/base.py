"""Kernels that depend on the angle between two points alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from rntk_verify.inputs import Array, as_rows, as_tensor, require_positive, values_of
from rntk_verify.numerics.sphere import angles_between


class Kernel(Protocol):
    """What spectra and claims need of a dot-product kernel."""

    @property
    def error(self) -> float:
        """A bound on the absolute error of `at_angle` in float64."""

    @property
    def gram_error(self) -> float:
        """A bound on the absolute error of a Gram matrix's entries in float64."""

    def error_at(self, theta: Tensor, /) -> Tensor:
        """A bound on the absolute error of `at_angle` at each of these angles."""

    def __hash__(self) -> int: ...

    def at_angle(self, theta: Tensor, /) -> Tensor: ...

    def __call__(self, x: Tensor, y: Tensor | None = None, /) -> Tensor: ...


@dataclass(frozen=True)
class AngleKernel:
    """Any function of the angle as a kernel, evaluated directly in float64."""

    function: Callable[[Tensor], Tensor]
    error: float
    gram_error: float

    def __post_init__(self) -> None:
        require_positive(self.error, "error", or_zero=True)
        require_positive(self.gram_error, "gram_error", or_zero=True)

    def error_at(self, theta: Tensor) -> Tensor:
        return theta.new_full(theta.shape, self.error)

    def at_angle(self, theta: Array) -> Tensor:
        return values_of(self.function, "the kernel's values", as_tensor(theta, "theta").double())

    def __call__(self, x: Array, y: Array | None = None) -> Tensor:
        return self.at_angle(angles_between(x := as_rows(x, "x"), x if y is None else y)).to(
            x.dtype
        )
