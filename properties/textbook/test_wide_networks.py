"""Networks of infinite width, and how finite ones approach them."""

import math

import numpy as np
from hypothesis import strategies as st
from torch import Tensor

import rntk_verify as rv

from .twins import Stated, higher_exponent, smaller_constant


def relu_covariance(c: np.ndarray) -> np.ndarray:
    return (np.sqrt(1 - c**2) + c * (np.pi - np.arccos(c))) / np.pi


@rv.claim("relu-nngp-spectrum", source="Bach; Bietti and Mairal", fault=higher_exponent)
def test_eigenvalues_of_the_relu_covariance(subject: Stated) -> rv.Evidence:
    """On the sphere of $R^d$, the even eigenvalues of the ReLU NNGP fall as $k^{−d−2}$."""
    dim, degrees = 5, np.array([8, 16, 32, 64, 128])

    def at_angle(theta: Tensor) -> Tensor:
        return (theta.sin() + theta.cos() * (math.pi - theta)) / math.pi

    spectrum = rv.mercer_spectrum(rv.AngleKernel(at_angle, 1e-16, 1e-15), dim, 128)
    exponent = subject.exponent(-dim - 2)
    return rv.rate(
        "in k",
        degrees,
        spectrum.eigenvalues[degrees],
        axes=("degree k", "eigenvalue"),
        exactly=exponent,
        margin=0.05,
    )


@rv.claim("depth-degeneration", source="Hayou, Doucet and Rousseau", fault=smaller_constant)
@rv.cases(start=st.floats(-1, 0.5))
def test_relu_correlations_tend_to_one(subject: Stated, start: float) -> rv.Evidence:
    """In a deep ReLU network, $l² (1 − c_l)$ tends to $9π²/2$."""
    depths, correlations = 2 ** np.arange(6, 12), [np.array(start)]
    for _ in range(depths[-1]):
        correlations.append(relu_covariance(correlations[-1]))
    scaled = depths**2 * (1 - np.array(correlations)[depths]) / (9 * math.pi**2 / 2)
    return rv.converges(
        "over 9π²/2",
        depths,
        scaled,
        to=subject.constant(1),
        margin=0.025,
        axes=("depth l", "l²(1 − c) over 9π²/2"),
    )


@rv.claim("edge-of-chaos", source="Schoenholz et al.", fault=higher_exponent)
def test_variance_at_the_edge_of_chaos(subject: Stated) -> rv.Evidence:
    """With tanh, unit gain and no bias, the variance falls as $1/l$, and not exponentially."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    variances = [1.0]
    for _ in range(100):
        variances.append(np.average(np.tanh(variances[-1] ** 0.5 * nodes) ** 2, weights=weights))
    return rv.rate(
        "in l",
        range(1, 101),
        variances[1:],
        axes=("depth l", "variance"),
        exactly=subject.exponent(-1),
        margin=0.05,
    )
