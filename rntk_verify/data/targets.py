"""Regression functions, labels and their noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rntk_verify.inputs import (
    Array,
    as_rows,
    as_tensor,
    require_finite,
    require_integer,
    require_positive,
)
from rntk_verify.kernels.base import Kernel
from rntk_verify.numerics.sphere import directions, require_unit_rows, sample_sphere
from rntk_verify.seeds import new_seed, stream


@dataclass(frozen=True, eq=False)
class RKHSTarget:
    """f = Σ coefficients_j·r(·, centres_j), a function in the kernel's reproducing kernel Hilbert
    space.
    """

    kernel: Kernel
    centres: Tensor
    coefficients: Tensor

    def __call__(self, x: Array) -> Tensor:
        points = as_rows(x, "x", self.centres.shape[1])
        require_unit_rows(points, "x")
        unit = directions(points)
        return (self.kernel(unit, self.centres.to(unit)) @ self.coefficients.to(unit)).to(
            points.dtype
        )

    @property
    def norm(self) -> float:
        return (self.coefficients @ self.kernel(self.centres) @ self.coefficients).sqrt().item()


def rkhs_target(
    kernel: Kernel, dim: int, norm: float = 1.0, *, centres: int = 8, seed: int = 0
) -> RKHSTarget:
    """A random function with the given RKHS norm: uniform centres, and Gaussian coefficients scaled
    to fit.
    """
    rng = stream(seed, "rkhs target")
    points = sample_sphere(require_integer(centres, "centres"), dim, seed=new_seed(rng))
    coefficients = torch.from_numpy(rng.standard_normal(centres))
    scale = require_positive(norm, "norm") / RKHSTarget(kernel, points, coefficients).norm
    return RKHSTarget(kernel, points, coefficients * scale)


def add_noise(values: Array, noise: float, *, seed: int = 0) -> Tensor:
    """`values` plus independent Gaussian noise of standard deviation `noise`."""
    values = require_finite(as_tensor(values, "values"), "values")
    draws = torch.as_tensor(stream(seed, "noise").standard_normal(tuple(values.shape)))
    return values + require_positive(noise, "noise", or_zero=True) * draws.to(values)


def octant_labels(x: Array) -> Tensor:
    """The eight classes of section 5 of Lai et al.: ⌊x_1 + 1⌋ + 2⌊x_2 + 1⌋ + 4⌊x_3 + 1⌋, with x_i =
    1 as positive.

    >>> octant_labels([[0.6, -0.8, 0.0], [-0.6, 0.0, -0.8]]).tolist()
    [5, 2]
    """
    positive = require_finite(as_rows(x, "x", dim=3), "x") >= 0
    return positive[:, 0] + 2 * positive[:, 1] + 4 * positive[:, 2]


def corrupt_labels(labels: Array, probability: float, classes: int = 8, *, seed: int = 0) -> Tensor:
    """Replace each label, with that probability, by a uniform class, which may be the right one.

    With one seed, a larger probability corrupts the same labels in the same way, and more.
    """
    values, classes = as_tensor(labels, "labels"), require_integer(classes, "classes", most=2**53)
    if not ((values >= 0) & (values < classes) & (values == values.round())).all():
        raise ValueError(f"labels must be integers from 0 to {classes - 1}")
    probability = require_positive(probability, "probability", or_zero=True, most=1)
    rng, shape = stream(seed, "corruption"), tuple(values.shape)
    chosen = torch.as_tensor(rng.random(shape) < probability, device=values.device)
    return torch.where(
        chosen,
        torch.as_tensor(rng.integers(classes, size=shape), device=values.device),
        values.long(),
    )
