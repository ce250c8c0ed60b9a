"""Your own claims: `rntk-verify check my_claims.py`, or `pytest my_claims.py`."""

import numpy as np
from hypothesis import strategies as st

import rntk_verify as rv
from rntk_verify.verify.strategies import branch_scales, depths, dims, points


@rv.claim("at-most-one", source="Cauchy–Schwarz")
@rv.cases(depth=depths(), branch_scale=branch_scales, dim=dims(), x=points())
def test_kernel_is_at_most_one(subject, depth, branch_scale, x):
    """$|r(x, x′)| ≤ 1$."""
    r = subject.kernel(depth, branch_scale)
    return rv.at_most("|r|", r(x).abs(), 1, rounding=r.gram_error)


@rv.claim("means-concentrate", source="the law of large numbers", examples=3)
@rv.cases(dim=st.integers(3, 20))
def test_mean_of_uniform_points_shrinks(rng, dim):
    """The mean of $n$ uniform points has a length of order $n^{−1/2}$, and below $3/√n$ nine times
    in ten.
    """
    counts = np.array([16, 64, 256, 1024])
    lengths = np.array(
        [
            [rv.sample_sphere(n, dim, seed=rv.new_seed(rng)).mean(0).norm() for n in counts]
            for _ in range(99)
        ]
    )
    yield rv.rate("exponent in n", counts, lengths, exactly=-0.5, margin=0.15)
    yield rv.bounded("√n times the length", counts, lengths * counts**0.5, margin=0.15)
    yield rv.with_probability("P(below 3/√n)", lengths[:, 0] < 3 / 4, at_least=0.9)
