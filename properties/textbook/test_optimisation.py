"""First-order methods on quadratics."""

import math

import numpy as np
from numpy.random import Generator

import rntk_verify as rv

from .twins import Stated, higher_exponent, smaller_constant

CURVATURES = np.geomspace(1e-7, 1, 20_000)  # The worst of these stands for all smooth quadratics.


@rv.claim("sgd-rate", source="Robbins and Monro", fault=higher_exponent)
def test_stochastic_gradient_descent(subject: Stated, rng: Generator) -> rv.Evidence:
    """With steps $2/(μt)$ on a strongly convex function, $E‖x_t − x^*‖²$ is of order $1/t$."""
    sizes, x, errors = [8, 16, 32, 64, 128, 256], np.ones((128, 3)), []
    for t in range(1, sizes[-1] + 1):
        x = x - 2 / (t + 4) * (x * [1, 1.5, 2] + rng.standard_normal(x.shape))
        if t in sizes:
            errors.append(np.square(x).sum(axis=1))
    exponent = subject.exponent(-1)
    return rv.rate(
        "exponent in t",
        sizes,
        np.transpose(errors),
        axes=("steps t", "squared error"),
        exactly=exponent,
        margin=0.05,
    )


@rv.claim("descent-worst-case", source="gradient descent", fault=smaller_constant)
def test_gradient_descent(subject: Stated) -> rv.Evidence:
    """On 1-smooth quadratics, from distance 1, the worst $t f(x_t)$ tends to $1/(4e)$."""
    sizes = np.array([2, 4, 8, 16, 32])
    worst = (CURVATURES / 2 * (1 - CURVATURES) ** (2 * sizes[:, None])).max(axis=1)
    scaled = 4 * math.e * sizes * worst
    return rv.converges(
        "4e·t·f",
        sizes,
        scaled,
        to=subject.constant(1),
        margin=0.025,
        axes=("steps t", "worst 4e·t·f"),
    )


@rv.claim("accelerated-rate", source="Nesterov", fault=higher_exponent)
def test_accelerated_descent(subject: Stated) -> rv.Evidence:
    """With Nesterov's momentum, the worst $f(x_t)$ over 1-smooth quadratics is of order $1/t²$."""
    x = ahead = np.ones_like(CURVATURES)
    worst = []
    for t in range(1, 201):
        x, before = ahead - CURVATURES * ahead, x
        ahead = x + (t - 1) / (t + 2) * (x - before)
        worst.append((CURVATURES * x**2 / 2).max())
    return rv.rate(
        "exponent",
        range(1, 201),
        worst,
        axes=("steps t", "worst f"),
        exactly=subject.exponent(-2),
        margin=0.05,
    )
