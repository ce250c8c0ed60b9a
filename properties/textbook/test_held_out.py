"""Results that were written after the statistics, and on which nothing was tuned."""

import numpy as np
from hypothesis import strategies as st
from numpy.random import Generator

import rntk_verify as rv

from .twins import Stated, higher_exponent, larger_constant, lower_exponent, smaller_constant


@rv.claim("ginibre-least-singular-value", source="Edelman", fault=lower_exponent)
def test_square_matrices_are_nearly_singular(subject: Stated, rng: Generator) -> rv.Evidence:
    """The smallest singular value of a square Gaussian matrix is typically of order $n^{−1/2}$."""
    sizes = [2, 4, 8, 16, 32]
    least = [np.linalg.svdvals(rng.standard_normal((64, n, n)))[:, -1] for n in sizes]
    exponent = subject.exponent(-1 / 2)
    return rv.rate(
        "in n",
        sizes,
        np.transpose(least),
        axes=("size n", "smallest singular value"),
        exactly=exponent,
        margin=0.05,
        of="typical",
    )


@rv.claim("coupon-collector", source="Erdős and Rényi", fault=larger_constant)
def test_time_to_collect_all_coupons(subject: Stated, rng: Generator) -> rv.Evidence:
    """For the time $T$ to see all of $n$ coupons, $E T/n − log n$ tends to Euler's constant."""
    sizes = [4, 8, 16, 32, 64]
    times = [rng.geometric(np.arange(1, n + 1) / n, (256, n)).sum(axis=1) for n in sizes]
    excess = np.transpose(times) / sizes - np.log(sizes)
    limit = subject.constant(np.euler_gamma)
    return rv.converges(
        "T/n − log n", sizes, excess, to=limit, margin=0.014, axes=("coupons n", "T/n − log n")
    )


@rv.claim("pareto-maximum", source="Fréchet", fault=higher_exponent)
def test_maximum_of_heavy_tails(subject: Stated, rng: Generator) -> rv.Evidence:
    """The largest of $n$ Pareto variables of index 3 has a mean of order $n^{1/3}$."""
    sizes = np.array([2, 8, 32, 128, 512])
    draws = 1 + rng.pareto(3, (64, 512))
    maxima = np.maximum.accumulate(draws, axis=1)[:, sizes - 1]
    return rv.rate(
        "in n",
        sizes,
        maxima,
        axes=("draws n", "maximum"),
        exactly=subject.exponent(1 / 3),
        margin=0.05,
        of="mean",
    )


@rv.claim("averaged-sgd", source="Polyak and Juditsky", fault=smaller_constant)
def test_averaging_is_efficient(subject: Stated, rng: Generator) -> rv.Evidence:
    """With a constant step on a quadratic, the average iterate has $t E(x̄_t − x^*)² → σ²/μ²$."""
    sizes, x = np.array([4, 8, 16, 32, 64]), np.zeros(512)
    path = np.array([x := x - (x + noise) / 2 for noise in rng.standard_normal((64, 512))])
    scaled = path.cumsum(axis=0)[sizes - 1].T ** 2 / sizes
    return rv.converges(
        "t·error",
        sizes,
        scaled,
        to=subject.constant(1),
        margin=0.025,
        axes=("steps t", "t times the squared error"),
    )


@rv.claim("frank-wolfe-rate", source="Frank and Wolfe; Jaggi", fault=lower_exponent)
def test_frank_wolfe_on_the_simplex(subject: Stated) -> rv.Evidence:
    """For $‖x‖²$ on the infinite simplex, Frank–Wolfe has a gap of order $1/t$."""
    x, gaps = np.eye(1, 1000)[0], []
    for t in range(200):
        x = x + 2 / (t + 2) * (np.eye(1, len(x), x.argmin())[0] - x)
        gaps.append(x @ x)
    return rv.rate(
        "in t",
        range(1, 201),
        gaps,
        axes=("steps t", "gap"),
        exactly=subject.exponent(-1),
        margin=0.05,
    )


@rv.claim("nearest-neighbour-risk", source="Cover and Hart", fault=larger_constant)
def test_one_neighbour_doubles_the_noise(subject: Stated, rng: Generator) -> rv.Evidence:
    """The squared error of the nearest neighbour's label on a new label tends to $2σ²$."""
    sizes = [2, 4, 8, 16, 32]

    def errors(n: int) -> np.ndarray:
        x = rng.random((256, n + 1))
        y = np.sin(6 * x) + rng.standard_normal(x.shape)
        nearest = np.abs(x[:, 1:] - x[:, :1]).argmin(axis=1)
        return (y[np.arange(256), 1 + nearest] - y[:, 0]) ** 2

    values = np.stack([errors(n) for n in sizes], axis=1)
    return rv.converges(
        "squared error",
        sizes,
        values,
        to=subject.constant(2),
        margin=0.05,
        axes=("points n", "squared error"),
    )


@rv.claim("ridgeless-risk", source="Belkin, Hsu and Xu", fault=smaller_constant)
@rv.cases(dim=st.sampled_from([16, 24, 40]))
def test_interpolation_past_the_peak(subject: Stated, rng: Generator, dim: int) -> rv.Evidence:
    """For $d > n + 1$, the interpolant of least norm has the risk $1 − n/d + n/(d − n − 1)$."""
    count, truth = 8, np.eye(dim, 1)
    x = rng.standard_normal((100, count, dim))
    fits = x.mT @ np.linalg.solve(x @ x.mT, x @ truth + rng.standard_normal((100, count, 1)))
    risks = np.square(fits - truth).sum(axis=(1, 2))
    shares = risks / (1 - count / dim + count / (dim - count - 1))
    return rv.on_average("over the formula", shares, exactly=subject.constant(1), margin=0.025)


@rv.claim("finite-width-kurtosis", source="Yaida; Hanin and Nica", fault=larger_constant)
def test_fluctuations_of_a_relu_network(subject: Stated, rng: Generator) -> rv.Evidence:
    """After $L$ wide ReLU layers of width $m$, the squared norm has a variance of $5L/m$."""
    widths, depth = np.array([16, 64, 256, 1024, 4096]), 4
    active = rng.binomial(widths, 1 / 2, (depth, 256, 5))
    norms = (4 * rng.standard_gamma(active / 2) / widths).prod(axis=0)
    scaled = widths * (norms - 1) ** 2 / (5 * depth)
    return rv.converges(
        "over 5L/m",
        widths,
        scaled,
        to=subject.constant(1),
        margin=0.025,
        axes=("width m", "variance over 5L/m"),
    )
