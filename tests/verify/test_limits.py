"""Exponents and limits, on series whose limit is known."""

import itertools
import json
import math

import numpy as np
import pytest
from scipy import special

import rntk_verify as rv

N = 2.0 ** np.arange(4, 10)


def judged(evidence):
    found = evidence.judge(1e-3)
    json.dumps(found.details, allow_nan=False)
    return found


def verdict(evidence):
    return judged(evidence).verdict


@pytest.mark.parametrize(
    ("claimed", "expected"),
    [(-7, "inconclusive"), (-6.7, "inconclusive"), (-4, "refuted"), (-10, "refuted")],
)
def test_three_sizes_allow_for_a_turn(claimed, expected):
    values = 2.0 ** np.cumsum([0, -6.60, -6.78])
    found = judged(rv.rate("μ", [16, 32, 64], values, exactly=claimed, margin=0.05))
    assert found.verdict == expected and "from -6.6 → -6.78" in found.measured


@pytest.mark.parametrize("shift", [0, 0.1, -0.1])
@pytest.mark.parametrize("sizes", [N, np.arange(16.0, 300), N[::-1], [10, 30, 70, 200, 1000]])
def test_exact_exponents_are_extrapolated(sizes, shift):
    evidence = rv.rate("x", sizes, (np.array(sizes) + 2) ** -7.0, exactly=shift - 7, margin=0.05)
    assert verdict(evidence) == ("refuted" if shift else "supported")


@pytest.mark.parametrize("first", [4, 16])
@pytest.mark.parametrize("count", [3, 4, 5, 7])
def test_two_corrections_never_refute_the_truth(first, count):
    n, sizes = first * 2.0 ** np.arange(count), [-3.5, -1, -0.3, 0.3, 1, 3.5]
    for (p, q), a, b in itertools.product([(1 / 2, 1), (2 / 3, 1), (1, 2)], sizes, sizes):
        values = 1 + a * n**-p + b * n**-q
        assert verdict(rv.converges("x", n, values, to=1, margin=0.01)) != "refuted"
        if values.min() > 0.2:
            assert verdict(rv.rate("x", n, values / n, exactly=-1, margin=0.02)) != "refuted"


def test_a_remedy_of_larger_sizes_works():
    def evidence(sizes):
        return rv.converges("x", sizes, 1 + 2 / np.sqrt(sizes), to=1, margin=0.01)

    found = judged(evidence(np.array([8.0, 16, 32])))
    largest = float(found.reason.split("up to about ")[1].split(", ")[0].replace(",", ""))
    assert found.verdict == "inconclusive"
    assert verdict(evidence(np.geomspace(8, largest, 5))) == "supported"


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (lambda: rv.rate("x", N[:2], 1 / N[:2], exactly=-1, margin=0.1), "inconclusive"),
        (lambda: rv.rate("x", N[:2], 1 / N[:2], exactly=-3, margin=0.1), "inconclusive"),
        (lambda: rv.converges("x", N[:2], [1, 1], to=2), "inconclusive"),
        (lambda: rv.rate("x", N, 1 / N, at_most=-1), "supported"),
        (lambda: rv.rate("x", N, np.exp(-N / 30), at_most=-50), "inconclusive"),
        (lambda: rv.rate("x", N, np.exp(-N / 30), at_most=-2), "supported"),
        (lambda: rv.rate("x", N, np.exp(-N / 30), exactly=-2, margin=0.1), "refuted"),
        (lambda: rv.rate("x", 1 / N, 1 / N + 9 / N**2, exactly=1, margin=0.05), "supported"),
        (lambda: rv.rate("x", N, N + N**2, exactly=1, margin=0.05, towards=0), "inconclusive"),
        (lambda: rv.bounded("x", N, 1 - 3 / N, margin=0.02), "supported"),
        (lambda: rv.bounded("x", N, np.log(N), margin=0.05), "inconclusive"),
        (lambda: rv.bounded("x", N, N**0.1, margin=0.05), "refuted"),
        (lambda: rv.converges("x", N, 1 - 1 / np.log(N), to=1), "inconclusive"),
        (lambda: rv.converges("x", N, np.log(N), to=1), "refuted"),
        (lambda: rv.converges("x", N, (-1) ** np.arange(6), to=-1), "inconclusive"),
        (lambda: rv.converges("x", N, 3 + np.exp(-N / 8), to=3), "supported"),
        (lambda: rv.converges("x", N, 0 * N, to=0), "supported"),
    ],
)
def test_exact_verdict(evidence, expected):
    assert verdict(evidence()) == expected


@pytest.mark.parametrize("replicates", [12, 200, 5000])
def test_drift_under_noise_gives_no_wrong_verdict(replicates):
    rng, n = np.random.default_rng(0), N[:4]
    for _ in range(60):  # The slopes are near −0.9, and the exponent is −1.
        values = np.exp(0.5 * rng.standard_normal((replicates, 4)) - 1.4 / np.sqrt(n)) / n
        true, twin = (
            verdict(rv.rate("x", n, values, exactly=p, margin=0.05, of="typical"))
            for p in (-1, -0.9)
        )
        assert true != "refuted" and twin != "supported"


def test_the_two_readings_of_a_random_rate():
    rng, n = np.random.default_rng(0), 2.0 ** np.arange(1, 7)
    values = np.exp(np.sqrt(0.4 * np.log(n)) * rng.standard_normal((200_000, 6))) / n**1.2

    def finding(exponent, of):
        return judged(rv.rate("x", n, values, exactly=exponent, margin=0.1, of=of))

    assert finding(-1, "mean").verdict == finding(-1.2, "typical").verdict == "supported"
    assert finding(-1.2, "mean").verdict == finding(-1, "typical").verdict == "refuted"
    for exponent in -1, -1.2:
        assert finding(exponent, None).verdict == "inconclusive"
        assert "disagree" in finding(exponent, None).reason
    assert finding(-2, None).verdict == "refuted"


def test_zeros_have_a_mean_but_no_typical_value():
    values = np.random.default_rng(0).random((400_000, 4)) < 4 / N[:4]
    found = [verdict(rv.rate("x", N[:4], values, at_most=-0.7, of=of)) for of in (None, "typical")]
    assert found == ["supported", "inconclusive"]


@pytest.mark.parametrize(
    "options", [{"of": "median"}, {"towards": 1}, {"correction": 0}, {"log_power": math.nan}]
)
def test_wrong_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rv.rate("x", N, N, at_most=1, **options)


@pytest.mark.parametrize("power", [0.5, 1, 2])
@pytest.mark.parametrize("sizes", [N[:3], N, 10.0 ** np.arange(1, 7)], ids=["3", "6", "wide"])
def test_a_logarithmic_correction_never_refutes(sizes, power):
    values = 1 - np.log(sizes) ** -power
    assert verdict(rv.converges("x", sizes, values, to=1, margin=0.02)) != "refuted"


@pytest.mark.parametrize("replicates", [32, 500, 20_000])
def test_the_maximum_of_gaussians_converges_too_slowly_to_refute(replicates):
    n, rng = np.array([16, 64, 256, 1024]), np.random.default_rng(0)
    for _ in range(10):
        maxima = special.ndtri(rng.random((replicates, 4)) ** (1 / n)) / np.sqrt(2 * np.log(n))
        assert verdict(rv.converges("x", n, maxima, to=1, margin=0.02)) == "inconclusive"
