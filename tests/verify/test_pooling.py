"""Sampling that goes on by itself."""

import math
import re

import numpy as np
import pytest
from hypothesis import strategies as st

import rntk_verify as rv


def check(body, inputs=None, **options):
    return rv.check_claim(rv.claim("c")(rv.cases(**inputs or {})(body)), **options)


def mean_near(shift):
    return lambda rng: rv.on_average("m", shift + rng.standard_normal(16), exactly=0, margin=0.05)


@pytest.mark.parametrize(("shift", "verdict"), [(0, "supported"), (0.1, "refuted")])
def test_sampling_goes_on_until_the_verdict_is_settled(shift, verdict):
    first, again = check(mean_near(shift)), check(mean_near(shift))
    assert first.verdict == verdict and 100 < first.evaluations <= 2001
    assert first.findings == again.findings


def test_the_remedy_of_more_evaluations_works():
    short = check(mean_near(0), evaluations=60)
    assert short.verdict == "inconclusive" and short.evaluations <= 61
    enough = int(re.search(r"--evaluations (\d+)", short.reason)[1])
    assert "replicates would settle it" in short.reason
    assert check(mean_near(0), evaluations=enough).verdict == "supported"


def test_samples_that_repeat_are_not_pooled():
    for draw in (lambda rng: None), (lambda rng: rng.random()):

        def body(rng, draw=draw):
            draw(rng)
            return mean_near(0)(np.random.default_rng(3))

        result = check(body)
        assert result.verdict == "inconclusive" and result.findings[0].details["replicates"] == 16


def test_rows_that_share_a_draw_count_once():
    def body(rng):
        return rv.on_average("m", 0.3 * rng.normal() + rng.standard_normal(30), at_most=0.0)

    details = check(body, seed=1).findings[0].details
    assert details["replicates"] <= 2001 and details["interval"][0] < 0 < details["interval"][1]


def test_a_later_evaluation_may_violate_an_inequality():
    def body(rng):
        yield rv.on_average("m", rng.standard_normal(4), at_most=0)
        yield rv.at_most("u", rng.random(), 0.99)

    result = check(body)
    assert result.verdict == "refuted" and "repeats" in result.reason


def test_a_cheap_claim_looks_for_rare_values():
    def body(rng):
        values = rng.standard_normal(20) + 1000 * (rng.random(20) < 0.01)
        return rv.on_average("m", values, at_most=3)

    assert {check(body, seed=seed).verdict for seed in range(5)} == {"refuted"}


def hoeffding(rate):
    def body(rng, n, t):
        excess = rng.binomial(n, 1 / 2, 200) / n - 1 / 2
        return rv.with_probability(
            "p", abs(excess) < t, at_least=1 - 2 * math.exp(-rate * n * t * t)
        )

    return check(body, {"n": st.integers(1, 400), "t": st.floats(0.01, 0.5)})


def test_cases_too_rare_to_test_do_not_spoil_the_rest():
    true = hoeffding(2)
    assert true.verdict == "supported" and "too rare to test" in true.reason
    assert hoeffding(4).verdict == "refuted"


def test_a_bound_that_no_case_can_test_is_inconclusive():
    result = check(lambda rng: rv.with_probability("p", rng.random(99) < 2, at_least=1 - 1e-12))
    assert result.verdict == "inconclusive" and "too rare" in result.reason
    assert result.evaluations < 20


@pytest.mark.parametrize("seed", range(5))
def test_a_log_normal_mean_on_few_samples_is_not_refuted(seed):
    def body(rng):
        return rv.on_average("m", rng.lognormal(0, 2, 32), exactly=math.exp(2), margin=0.1)

    assert check(body, seed=seed, evaluations=200).verdict == "inconclusive"
