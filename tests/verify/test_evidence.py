import json
import math

import numpy as np
import pytest
import torch
from scipy import stats

import rntk_verify as rv
from rntk_verify.experiments import calibration
from rntk_verify.verify.evidence.statistics import frequency_interval, mean_interval

SIZES = 2.0 ** np.arange(4, 10)


def noisy(exponent, noise, replicates=1000):
    return SIZES**exponent * np.exp(
        noise * np.random.default_rng(0).standard_normal((replicates, len(SIZES)))
    )


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        (rv.at_most("x", [1, 2], 2), "supported"),
        (rv.at_most("x", [1, 2 + 1e-9], 2), "refuted"),
        (rv.at_most("x", [1, 2 + 1e-9], 2, rounding=1e-8), "supported"),
        (rv.at_most("x", [0, 1e-300], [5, 0], rounding=0), "refuted"),
        (rv.at_most("x", [0, 1e-300], [5, 0]), "inconclusive"),
        (rv.at_most("x", 10**15 + 1, 10**15), "refuted"),
        (rv.on_average("x", np.zeros(50), at_most=1), "inconclusive"),
        (rv.on_average("x", np.zeros(50, bool), at_most=0.2), "supported"),
        (rv.rate("x", SIZES, noisy(-1, 0), at_least=0), "inconclusive"),
        (rv.at_most("x", -3, -2), "supported"),
        (rv.at_least("x", -1e-9, 0, rounding=1e-10), "refuted"),
        (rv.at_least("x", [3, -1], 2), "refuted"),
        (rv.at_least("x", 3, 2), "supported"),
        (rv.equal("x", [1, 2], [1, 2.1], rounding=0.05), "refuted"),
        (rv.equal("x", 0, 0), "supported"),
        (rv.positive("x", 1e-3, rounding=1e-9), "supported"),
        (rv.positive("x", -1e-12, rounding=1e-9), "inconclusive"),
        (rv.positive("x", -1e-3, rounding=1e-9), "refuted"),
        (rv.rate("x", SIZES, noisy(-0.5, 0.1), at_most=-0.2), "supported"),
        (rv.rate("x", SIZES, noisy(-0.1, 0.1), at_most=-0.2), "refuted"),
        (rv.rate("x", SIZES, noisy(-0.5, 9.0, 20), at_most=-0.2), "inconclusive"),
        (rv.rate("x", SIZES, noisy(-0.5, 0.1), at_least=-0.2), "refuted"),
        (rv.rate("x", SIZES, noisy(-0.5, 0.1), exactly=-0.5, margin=0.05), "supported"),
        (rv.rate("x", SIZES, noisy(-0.7, 0.1), exactly=-0.5, margin=0.05), "refuted"),
        (
            rv.rate("x", SIZES, np.log(SIZES) / SIZES, exactly=-1, margin=1e-9, log_power=1),
            "supported",
        ),
        (rv.rate("x", SIZES, np.log(SIZES) / SIZES, exactly=-1, margin=0.1), "inconclusive"),
        (rv.rate("x", SIZES, 1 / SIZES + 0.01, at_most=-0.5), "inconclusive"),
        (rv.rate("x", SIZES, 1 / SIZES, at_most=-0.5, rounding=0.01), "inconclusive"),
        (rv.bounded("x", SIZES, noisy(0, 0.1), margin=0.05), "supported"),
        (rv.bounded("x", SIZES, noisy(0.2, 0.1), margin=0.05), "refuted"),
        (rv.bounded("x", SIZES, noisy(-0.2, 0.1), margin=0.05, below_too=True), "refuted"),
        (rv.with_probability("x", [True] * 500, at_least=0.95), "supported"),
        (rv.with_probability("x", [True] * 10, at_least=0.95), "inconclusive"),
        (rv.with_probability("x", [True, False] * 50, at_least=0.95), "refuted"),
        (rv.on_average("x", noisy(0, 0.1), at_most=1.1), "supported"),
        (rv.on_average("x", noisy(0, 0.1), at_least=1.1), "refuted"),
    ],
)
def test_verdict(evidence, verdict):
    finding = evidence.judge(1e-3)
    assert finding.verdict == verdict
    assert bool(finding.reason) == (verdict == "inconclusive")


def test_inequality_reports_the_worst_ratio():
    finding = rv.at_most("x", [1, 9, 20], [2, 10, 100]).judge(1e-3)
    assert finding.value == 9 and finding.details["ratio"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    "build",
    [
        lambda: rv.at_most("x", math.nan, 1),
        lambda: rv.at_most("x", [], 1),
        lambda: rv.at_most("x", 1, 0, rounding=math.inf),
        lambda: rv.rate("x", SIZES, SIZES),
        lambda: rv.rate("x", SIZES, SIZES[1:], at_most=1),
        lambda: rv.rate("x", SIZES, noisy(0, 1, replicates=2), at_most=1).judge(0.1),
        lambda: rv.with_probability("x", [0.5], at_least=0.1),
    ],
)
def test_evidence_that_could_not_fail_is_an_error(build):
    with pytest.raises(ValueError):
        build()


def test_intervals_match_scipy():
    samples = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    low, high = stats.ttest_1samp(samples, 0).confidence_interval(0.99)
    found = mean_interval(samples, 0.01)
    assert 1.01 * low < found.low <= low and high <= found.high < 1.01 * high
    for successes in (0, 3, 20):
        exact = stats.binomtest(successes, 20).proportion_ci(0.99)
        assert frequency_interval(successes, 20, 0.01)[1:] == pytest.approx(exact)


@pytest.mark.parametrize("noise", calibration.NOISES)
def test_means_keep_their_level(noise):
    for row in calibration.coverage(noise=noise, seed=1, device="cpu", runs=600):
        assert max(row["below"], row["above"]) <= 0.02, row


def test_a_stated_range_covers_what_no_sample_shows():
    evidence = rv.on_average("x", np.zeros(500), at_most=0.1, within=(0, 1))
    assert evidence.judge(1e-3).verdict == "supported"
    assert rv.on_average("x", np.zeros(500), at_most=0.1, within=(0, 99)).judge(1e-3).reason
    with pytest.raises(ValueError, match="must lie within"):
        rv.on_average("x", [0, 1, 2], at_most=1, within=(0, 1))


def test_exponents_cover_when_sizes_share_their_noise():
    rng = np.random.default_rng(0)
    walks = (np.exp(rng.standard_normal((8, 6)).cumsum(axis=1)) / SIZES for _ in range(300))
    found = [
        rv.rate("x", SIZES, y, exactly=-1, margin=1e-9, of="typical").judge(0.05) for y in walks
    ]
    assert sum(each.verdict == "refuted" for each in found) <= 15


def test_limits_from_tensors_are_stored_as_plain_numbers():
    finding = rv.on_average(
        "m", [1, 2, 3] * 9, at_most=torch.tensor(50.0), margin=np.float32(1)
    ).judge(0.01)
    assert (
        finding.verdict == "supported" and json.loads(json.dumps(finding.details))["at_most"] == 50
    )


def test_sides_that_do_not_fit_together_are_named():
    with pytest.raises(
        ValueError, match=r"bound and rounding of gap must broadcast, got \(2,\), \(3,\)"
    ):
        rv.at_most("gap", [1, 2], [1, 2, 3])
    with pytest.raises(ValueError, match="lies above"):
        rv.on_average("m", [1, 2, 3], at_least=2, at_most=1)


@pytest.mark.parametrize("size", ["boolean", "one", "exponential"])
def test_rare_events_give_no_wrong_verdict(size):
    rng = np.random.default_rng(0)
    for _ in range(300):
        hits = rng.random(50) < 0.01
        samples = {
            "boolean": hits,
            "one": hits * 1.0,
            "exponential": hits * rng.exponential(size=50),
        }
        assert rv.on_average("p", samples[size], at_least=0.005).judge(1e-3).verdict != "refuted"
        assert rv.on_average("p", samples[size], at_most=1e-4).judge(1e-3).verdict != "supported"


def test_numbers_that_differ_are_printed_apart():
    assert rv.equal("x", 0.9999997, 1).judge(0.1).measured == "0.9999997 (off by 3.0e-07)"
    assert rv.at_most("x", 0.9997, 1).judge(0.1).measured == "0.9997 (0.9997 of the bound)"
    finding = rv.on_average("x", 0.9997 + 1e-6 * noisy(0, 1), at_least=1).judge(0.1)
    assert finding.verdict == "refuted" and finding.measured.startswith("0.9997")
