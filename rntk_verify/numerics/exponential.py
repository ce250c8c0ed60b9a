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


def skew_expm1(skew: Tensor, largest_norm: Callable[[Tensor], float] = Tensor.item) -> Tensor:
    """exp(A) − I for a batch (b, h, h) of skew matrices A. Leaving I out keeps small steps' digits.

    A polynomial in Paterson–Stockmeyer form, with scaling and squaring for large norms.
    `largest_norm` turns a bound on the batch's norms, which is on the device, into one that the
    host can plan with.
    """
    square = skew @ skew
    cube = square @ skew
    # The singular values of a skew matrix come in pairs, so ‖A³‖_F² ≥ 2‖A‖₂⁶.
    norm = largest_norm(
        (torch.linalg.vector_norm(cube.detach().flatten(1), dim=1).max() / math.sqrt(2)) ** (1 / 3)
    )
    eps = epsilon(skew)
    if not norm * eps < 2**-6:
        raise ValueError(
            f"a step's generator must be finite and small enough to exponentiate in {skew.dtype}"
        )
    squarings = math.ceil(math.log2(max(1, norm / _reach(_DEGREES[-1], eps))))
    shrink = 0.5**squarings
    degree = next((d for d in _DEGREES if norm * shrink <= _reach(d, eps)), _DEGREES[-1])
    coefficients = _coefficients(degree, eps)

    def terms(first: int) -> Tensor:
        a, b, c = (coefficients[first + k] * shrink ** (k + 1) for k in range(3))
        return (skew * a).add_(square, alpha=b).add_(cube, alpha=c)

    result = terms(degree - 3)
    for first in range(degree - 6, -1, -3):
        result = terms(first).baddbmm_(cube, result, alpha=shrink**3)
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
