"""Sums of independent variables."""

import math

import numpy as np
from hypothesis import strategies as st
from numpy.random import Generator

import rntk_verify as rv

from .twins import Stated, higher_exponent, larger_constant, smaller_constant


@rv.claim(
    "dkw-inequality", source="Dvoretzky, Kiefer and Wolfowitz; Massart", fault=larger_constant
)
@rv.cases(level=st.sampled_from([0.8, 1.0, 1.2, 3.0, 5.0]))
def test_empirical_distribution(subject: Stated, rng: Generator, level: float) -> rv.Evidence:
    """$P(√n sup (F_n − F) > λ) ≤ exp(−2λ²)$."""
    n = 200
    uniform = np.sort(rng.random((500, n)), axis=1)
    excess = math.sqrt(n) * (np.arange(1, n + 1) / n - uniform).max(axis=1)
    bound = math.exp(-subject.constant(2) * level**2)
    return rv.with_probability("P(within λ)", excess <= level, at_least=1 - bound)


@rv.claim("variance-of-a-mean", source="Bienaymé", fault=higher_exponent)
def test_squared_error_with_heavy_tails(subject: Stated, rng: Generator) -> rv.Evidence:
    """The mean of $n$ log-normal variables has an expected squared error of order $1/n$."""
    sizes = np.array([1, 4, 16, 64, 256])
    sums = rng.lognormal(0, 0.75, (256, 256)).cumsum(axis=1)[:, sizes - 1]
    errors = (sums / sizes - math.exp(0.75**2 / 2)) ** 2
    exponent = subject.exponent(-1)
    return rv.rate(
        "exponent in n",
        sizes,
        errors,
        axes=("points n", "risk"),
        exactly=exponent,
        margin=0.05,
        of="mean",
    )


@rv.claim("log-normal-mean", source="the log-normal law", fault=smaller_constant)
def test_mean_of_a_log_normal(subject: Stated, rng: Generator) -> rv.Evidence:
    """$E exp(σZ) = exp(σ²/2)$, here for $σ = 2$."""
    shares = np.exp(2 * rng.standard_normal(4096)) / math.exp(2)
    return rv.on_average("over exp(σ²/2)", shares, exactly=subject.constant(1), margin=0.025)


@rv.claim("random-walk-distance", source="de Moivre", fault=smaller_constant)
def test_distance_of_a_random_walk(subject: Stated, rng: Generator) -> rv.Evidence:
    """A simple random walk has $E|S_n|/√n → √(2/π)$."""
    sizes = np.array([4, 16, 64, 256, 1024])
    distances = np.abs(2 * rng.binomial(sizes, 1 / 2, (256, 5)) - sizes) / np.sqrt(sizes)
    limit = subject.constant(math.sqrt(2 / math.pi))
    return rv.converges(
        "|S_n|/√n", sizes, distances, to=limit, margin=0.02, axes=("steps n", "|S_n|/√n")
    )
