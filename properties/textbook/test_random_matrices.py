"""Spectra of random matrices."""

import math

import numpy as np
from hypothesis import strategies as st
from numpy.random import Generator

import rntk_verify as rv

from .twins import Stated, larger_constant, lower_exponent, smaller_constant


@rv.claim("smallest-singular-value", source="Bai and Yin", fault=larger_constant)
def test_smallest_singular_value(subject: Stated, rng: Generator) -> rv.Evidence:
    """For a Gaussian $n × γn$ matrix, $s_min/√n$ tends to $1 − √γ$. Here $γ = 1/4$."""
    sizes = [12, 24, 48, 100, 200]

    def smallest(n: int) -> np.ndarray:
        x = rng.standard_normal((32, n, n // 4))
        return np.sqrt(np.linalg.eigvalsh(x.mT @ x / n)[:, 0])

    values = np.stack([smallest(n) for n in sizes], axis=1)
    return rv.converges(
        "s_min/√n",
        sizes,
        values,
        to=subject.constant(1 / 2),
        margin=0.0125,
        axes=("rows n", "s_min/√n"),
    )


@rv.claim("wigner-edge", source="Füredi and Komlós", fault=smaller_constant)
def test_largest_eigenvalue_of_a_wigner_matrix(subject: Stated, rng: Generator) -> rv.Evidence:
    """For a symmetric matrix with entries of unit variance, $λ_max/√n$ tends to 2."""
    sizes = [4, 8, 16, 32, 64]

    def largest(n: int) -> np.ndarray:
        x = rng.standard_normal((32, n, n))
        return np.linalg.eigvalsh((x + x.mT) / math.sqrt(2 * n))[:, -1]

    values = np.stack([largest(n) for n in sizes], axis=1)
    return rv.converges(
        "λ_max/√n", sizes, values, to=subject.constant(2), margin=0.05, axes=("size n", "λ_max/√n")
    )


@rv.claim("marchenko-pastur-moment", source="Marchenko and Pastur", fault=larger_constant)
@rv.cases(ratio=st.sampled_from([0.25, 0.5, 1.0]))
def test_second_moment_of_a_covariance(
    subject: Stated, rng: Generator, ratio: float
) -> rv.Evidence:
    """The mean square of a sample covariance's eigenvalues tends to $1 + γ$, for $γ = d/n$."""
    sizes = [8, 16, 32, 64]

    def moment(n: int) -> np.ndarray:
        x = rng.uniform(-(3**0.5), 3**0.5, (32, n, d := round(ratio * n)))
        return np.square(x.mT @ x / n).sum(axis=(1, 2)) / d

    values = np.stack([moment(n) for n in sizes], axis=1) / (1 + ratio)
    return rv.converges(
        "moment/(1 + γ)",
        sizes,
        values,
        to=subject.constant(1),
        margin=0.025,
        axes=("points n", "second moment over 1 + γ"),
    )


@rv.claim("covariance-error", source="covariance estimation", fault=lower_exponent)
def test_sample_covariance_converges(subject: Stated, rng: Generator) -> rv.Evidence:
    """In a fixed dimension, the sample covariance is off by order $n^{−1/2}$ in operator norm."""
    sizes = [8, 32, 128, 512]

    def error(n: int) -> np.ndarray:
        x = rng.standard_normal((32, n, 4))
        return np.linalg.norm(x.mT @ x / n - np.eye(4), 2, axis=(1, 2))

    values = np.stack([error(n) for n in sizes], axis=1)
    return rv.rate(
        "exponent in n",
        sizes,
        values,
        axes=("points n", "error in operator norm"),
        exactly=subject.exponent(-1 / 2),
        margin=0.05,
    )
