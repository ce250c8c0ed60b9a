import math

import mpmath
import pytest
import torch

import rntk_verify as rv

from .. import oracles


@mpmath.workdps(22)
def eigenvalue(depth, a, dim, k):
    def polynomial(theta):
        if dim == 2:
            return mpmath.cos(k * theta)
        order = mpmath.mpf(dim - 2) / 2
        return mpmath.gegenbauer(k, order, mpmath.cos(theta), zeroprec=200) / mpmath.gegenbauer(
            k, order, 1
        )

    def integrand(theta):
        return (
            oracles.ntk_at(mpmath.cos(theta), depth, a)
            * polynomial(theta)
            * mpmath.sin(theta) ** (dim - 2)
        )

    cuts = [*mpmath.linspace(0, 3, 3 + k // 4), 3.1, 3.13, mpmath.pi]
    return float(
        mpmath.quad(integrand, cuts, method="gauss-legendre")
        / mpmath.beta(0.5, mpmath.mpf(dim - 1) / 2)
    )


@pytest.mark.parametrize(
    ("depth", "a", "dim", "k"), [(5, 0.5, 3, 0), (5, 0.5, 2, 41), (3, 0.02, 3, 7), (2, 0.9, 8, 30)]
)
def test_eigenvalues_match_mpmath_within_their_error(depth, a, dim, k):
    spectrum = rv.mercer_spectrum(rv.ResidualNTK(depth, a), dim, 64)
    assert abs(spectrum.eigenvalues[k] - eigenvalue(depth, a, dim, k)) <= spectrum.errors[k] < 1e-13


@pytest.mark.parametrize("dim", [2, 3, 10, 784, 3072])
def test_error_estimate_covers_a_closed_form(dim):
    """For exp(u), μ_k = Γ(d/2)·2^ν·I_{k+ν}(1) with ν = d/2 − 1."""
    kernel = rv.AngleKernel(lambda theta: theta.cos().exp(), error=1e-15, gram_error=1e-15)
    spectrum, order = rv.mercer_spectrum(kernel, dim, 2048), mpmath.mpf(dim) / 2 - 1
    exact = [
        float(mpmath.gamma(order + 1) * 2**order * mpmath.besseli(k + order, 1)) for k in range(30)
    ]
    exact = torch.tensor(exact + [0] * (len(spectrum.degrees) - 30), dtype=torch.float64)
    assert ((spectrum.eigenvalues - exact).abs() <= spectrum.errors).all()
    assert spectrum.resolved[:4].all() and not spectrum.resolved[30:].any()


@pytest.mark.parametrize("dim", [2, 3, 784, 3072])
def test_spectrum_is_finite_and_its_trace_at_most_one(dim):
    spectrum = rv.mercer_spectrum(rv.ResidualNTK(), dim)
    for values in (spectrum.eigenvalues, spectrum.multiplicities, spectrum.errors):
        assert values.isfinite().all() and (values >= 0).all() and len(values) > 150
    assert 0.5 < spectrum.eigenvalues @ spectrum.multiplicities <= 1


def test_odd_eigenvalues_vanish_at_depth_one():
    assert (
        rv.mercer_spectrum(rv.ResidualNTK(1), 3, 9).resolved.tolist()
        == [True] * 2 + [True, False] * 4
    )


@pytest.mark.parametrize("dim", [2, 3, 7, 3072])
def test_multiplicity_counts_harmonic_polynomials(dim):
    for k in range(2, 300, 37):
        assert rv.multiplicity(dim, k) == math.comb(k + dim - 1, k) - math.comb(k + dim - 3, k - 2)


@pytest.mark.parametrize(("dim", "degree"), [(1, 4), (3, -1), (3, 10**9)])
def test_bad_sizes_are_refused(dim, degree):
    with pytest.raises(ValueError, match="must be from"):
        rv.mercer_spectrum(rv.ResidualNTK(), dim, degree)
