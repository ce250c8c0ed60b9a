"""The exponential of skew matrices, accurate to rounding.

`torch.linalg.matrix_exp` loses up to six digits on a single matrix at exactly the norms of an ODE
step.
"""

import math
from collections.abc import Callable
from functools import cache

import mpmath
import torch
from torch import Tensor

from rntk_verify.precision import epsilon

_DEGREES = (3, 6, 9, 12, 15)


def largest_of(norms: Tensor) -> float:
    return norms.max().item()


def skew_expm1(skew: Tensor, largest: Callable[[Tensor], float] = largest_of) -> Tensor:
    """exp(A) − I for a batch (b, h, h) of skew matrices A. Leaving I out keeps small steps' digits.

    A polynomial in Paterson–Stockmeyer form, with scaling and squaring for large norms.
    `largest` bounds the norms of the cubes, which are on the device, by a number that the host
    can plan with.
    """
    square = skew @ skew
    cube = square @ skew
    # The singular values of a skew matrix come in pairs, so ‖A³‖_F² ≥ 2‖A‖₂⁶.
    norms = torch.linalg.vector_norm(cube.detach().flatten(1), dim=1)
    norm = (largest(norms) / math.sqrt(2)) ** (1 / 3)
    eps = epsilon(skew)
    if not norm * eps < 2**-6:
        raise ValueError(
            f"a step's generator must be finite and small enough to exponentiate in {skew.dtype}"
        )
    squarings = math.ceil(math.log2(max(1, norm / _reach(_DEGREES[-1], eps))))
    shrink = 0.5**squarings
    degree = next((d for d in _DEGREES if norm * shrink <= _reach(d, eps)), _DEGREES[-1])
    coefficients = _coefficients(degree, eps)

    def terms(first: int) -> tuple[float, Tensor]:
        """Three terms, as a factor and a matrix. The next product applies the factor for free."""
        a, b, c = (coefficients[first + k] * shrink ** (k + 1) for k in range(3))
        return a, skew.add(square, alpha=b / a).add_(cube, alpha=c / a)

    pending, result = terms(degree - 3)
    for first in range(degree - 6, -1, -3):
        factor, lower = terms(first)
        result = lower.baddbmm_(cube, result, beta=factor, alpha=pending * shrink**3)
        pending = 1.0
    result = result if pending == 1 else result * pending
    for _ in range(squarings):
        result = torch.baddbmm(result, result, result, beta=2)
    if squarings > 2:
        # Each squaring doubles the distance from the orthogonal group; a Newton–Schulz step undoes
        # that.
        defect = (result + result.mT).baddbmm_(result.mT, result)
        result = result - torch.baddbmm(defect, result, defect) / 2
    return result


@cache
def _reach(degree: int, eps: float) -> float:
    """The norm up to which the polynomial of `degree` has a relative error below eps/8."""
    return min(2.0, 2 * (eps / 16 * math.factorial(degree + 1)) ** (1 / degree))


@cache
def _coefficients(degree: int, eps: float) -> list[float]:
    """Those of z, …, z^degree in e^z − 1, fitted where skew matrices have their eigenvalues.

    Interpolating at Chebyshev points of the imaginary axis reaches twice as far as Taylor's
    polynomial.
    """
    with mpmath.workdps(60):
        reach = _reach(degree, eps)
        falling = mpmath.chebyfit(lambda t: mpmath.hyp1f1(1, 2, 1j * t), [-reach, reach], degree)
        return [float(mpmath.re(c * (-1j) ** k)) for k, c in enumerate(reversed(falling))]
