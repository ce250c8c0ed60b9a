import math

import pytest
import torch

import rntk_verify as rv
from rntk_verify.kernels.harmonics import harmonics

KERNEL, TIMES = rv.ResidualNTK(), [0, 30, 3000, math.inf]


def problem(count, dim, noise, seed=0):
    target, x = rv.rkhs_target(KERNEL, dim, norm=2), rv.sample_sphere(count, dim)
    return rv.KernelFlow(KERNEL, x, rv.add_noise(target(x), noise, seed=seed)), target


@pytest.mark.parametrize(("count", "dim"), [(1024, 2), (200, 3), (100, 10), (50, 784)])
def test_exact_risk_matches_monte_carlo(count, dim):
    flow, target = problem(count, dim, 0.5)
    sampled = rv.sampled_risk(lambda x: flow.predict(x, TIMES), target, dim, samples=30_000)
    assert (
        (rv.excess_risk(flow, target, TIMES).realised - sampled.value).abs()
        < 4 * sampled.standard_error
    ).all()


def test_bias_and_variance_are_the_mean_over_the_noise():
    realised = torch.stack(
        [rv.excess_risk(*problem(40, 3, 0.5, seed), TIMES).realised for seed in range(400)]
    )
    risk = rv.excess_risk(*problem(40, 3, 0), TIMES, noise=0.5)
    assert (
        (realised.mean(dim=0) - risk.expected).abs() <= 4 * realised.std(dim=0) / 20 + 1e-12
    ).all()
    torch.testing.assert_close(risk.bias, risk.realised)
    assert risk.variance[0] == 0


def test_interpolation_on_the_circle_has_the_variance_of_straight_lines():
    assert rv.excess_risk(*problem(1024, 2, 0), math.inf, noise=1).variance == pytest.approx(
        2 / 3, abs=0.005
    )


def test_risk_that_rounding_would_swamp_is_refused():
    angles = torch.tensor([0, 1e-10, 2], dtype=torch.float64)
    flow = rv.KernelFlow(KERNEL, torch.stack([angles.cos(), angles.sin()], dim=1), [0, 1, 0])
    with pytest.raises(ArithmeticError, match="sampled_risk"):
        rv.excess_risk(flow, rv.rkhs_target(KERNEL, 2), math.inf)


def test_worst_case_risk_is_the_largest_risk():
    flow, _ = problem(30, 3, 0)
    assert rv.worst_case_risk(flow, 0) == pytest.approx(
        rv.mercer_spectrum(KERNEL, 3).eigenvalues[0].item()
    )
    # The same supremum over a dense set of kernel sections, with the L² norm by quadrature.
    centres, nodes = (
        torch.cat([flow.x, rv.separated_points(900, 3)]),
        rv.separated_points(8000, 3, seed=1),
    )
    whiten = torch.linalg.inv(torch.linalg.cholesky(KERNEL(centres))).T
    errors = rv.KernelFlow(KERNEL, flow.x, KERNEL(flow.x, centres)).predict(nodes, 40) - KERNEL(
        nodes, centres
    )
    expected = torch.linalg.matrix_norm(errors @ whiten, 2) ** 2 / len(nodes)
    assert rv.worst_case_risk(flow, 40) == pytest.approx(expected.item(), rel=0.01)


@pytest.mark.parametrize("dim", [2, 3, 5])
def test_harmonics_are_orthonormal(dim):
    x = rv.sample_sphere(200_000, dim, seed=4)
    basis = torch.cat([harmonics(x, k) for k in range(3)], dim=1)
    torch.testing.assert_close(
        basis.T @ basis / len(x), torch.eye(basis.shape[1]).double(), rtol=0, atol=0.02
    )


def test_mismatches_are_named():
    flow, _ = problem(5, 3, 0)
    with pytest.raises(ValueError, match="target's kernel"):
        rv.excess_risk(flow, rv.rkhs_target(rv.ResidualNTK(2), 3), 1)
    with pytest.raises(ValueError, match=r"\(10, 1\)"):
        rv.sampled_risk(lambda x: x[:, :1], lambda x: x[:, 0], 3, samples=10)
