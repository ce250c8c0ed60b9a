import itertools
import math

import mpmath
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from torch.nn import functional

import rntk_verify as rv
from rntk_verify.kernels import base, limit
from rntk_verify.kernels.smooth import expansion_of

from .. import limit_oracle as oracle
from ..oracles import randn


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def hard_points(dim, seed):
    """The first is paired with: itself, close, collinear, antipodal, zero and other points."""
    x, step, other = randn(3, dim, seed=seed)
    near = [x + size * step for size in (1e-12, 1e-8, 1e-6, 3e-5, 1e-3)]
    return torch.stack([x, *near, 2 * x, -x, 1e-7 * step - x, 0 * x, other])


def assert_matches(arch, points, tolerance):
    pairs = [(0, j) for j in range(len(points))] + [(j, j) for j in range(len(points))[-2:]]
    expected = torch.tensor(
        [oracle.kernels(arch.layers, *points[list(p)]) for p in pairs], dtype=torch.float64
    )
    for kernel, values in zip((arch.nngp, arch.ntk), expected.T, strict=True):
        tracked = kernel(points.clone().requires_grad_()).detach()
        for gram in (kernel(points), kernel(points, points.clone()), tracked):
            found = torch.stack([gram[pair] for pair in pairs])
            torch.testing.assert_close(found, values, rtol=0, atol=tolerance * values.abs().max())
        torch.testing.assert_close(kernel.diagonal(points), gram.diagonal(), rtol=1e-9, atol=1e-20)


@seeded(40)
@given(oracle.architectures(oracle.CLOSED), st.integers(1, 5), st.integers(0, 99))
def test_closed_forms_match_mpmath(arch, dim, seed):
    assert_matches(arch, hard_points(dim, seed), 1e-10)


@seeded(8)
@given(oracle.architectures(oracle.SMOOTH, most=2), st.integers(1, 5), st.integers(0, 99))
def test_smooth_activations_match_quadrature(arch, dim, seed):
    assert_matches(arch, hard_points(dim, seed)[[0, 2, 5, 7, 9, 10]], 1e-8)


@pytest.mark.parametrize("name", ["erf", "gelu", "sin"])
def test_the_oracles_closed_forms_are_the_integrals(name):
    q, r, k = map(mpmath.mpf, (1.3, 0.4, -0.5))
    by_rule = oracle.by_trapezoids(rv.Activation(name), q, r, k)
    np.testing.assert_allclose(*np.array([oracle.dual(name, q, r, k), by_rule], float), atol=1e-12)


def test_saturated_tanh_falls_back_on_quadrature():
    arch = rv.Architecture([rv.Dense(frozen=False), rv.Activation("tanh"), rv.Dense()])
    x = 14 * torch.tensor([[1.0, 1.0], [1.0, 1.02], [-1.0, -1.1]], dtype=torch.float64)
    k = x @ x.T / 2
    for j in range(3):
        value, slope = oracle.by_trapezoids(
            torch.tanh, *map(mpmath.mpf, k[[0, j, 0], [0, j, j]].tolist()), step=0.012
        )
        assert arch.ntk(x)[0, j].item() == pytest.approx(
            float(value + k[0, j].item() * slope), rel=1e-8
        )


@pytest.mark.parametrize("function", [torch.tanh, functional.silu])
@pytest.mark.parametrize("largest", [1, 8])
def test_series_hold_for_close_points_of_very_different_length(function, largest):
    lengths = torch.logspace(-1.5, math.log10(largest), 40, dtype=torch.float64)
    angles = torch.linspace(0.04, 0.06, 40, dtype=torch.float64)
    x = math.sqrt(2) * lengths[:, None] * torch.stack([angles.cos(), angles.sin()], dim=1)
    y = x.new_tensor([[math.sqrt(2) * largest, 0]])
    kernel = rv.Architecture([rv.Dense(), rv.Activation(function), rv.Dense()]).ntk
    found, sizes = kernel(x.repeat(8, 1), y)[:40, 0], (kernel(x).diag() * kernel(y)[0]).sqrt()
    for i in (0, 20, 39):
        k = lengths[i].item() * largest * math.cos(angles[i])
        value, slope = oracle.by_trapezoids(function, largest**2, lengths[i].item() ** 2, k, 0.02)
        assert abs(found[i].item() - float(value + k * slope)) < 2e-10 * sizes[i]


@pytest.mark.parametrize("function", [torch.tanh, functional.selu, functional.relu6])
def test_tabulated_quadrature_is_that_of_single_pairs_and_has_its_gradient(function):
    expansion = expansion_of(rv.Activation(function))
    s = torch.linspace(3, 8, 40, dtype=torch.float64).requires_grad_()
    t, angle = 11 - s.detach(), 0.6 / (11 - s.detach())

    def products(rows):
        values = expansion.products(
            s[rows], t[rows] * s[rows] / s[rows].detach(), *turn(angle[rows])
        )
        return torch.cat([values, torch.autograd.grad(values[0].sum(), s)[0][None, rows]])

    def turn(angle):
        return angle.cos(), angle.sin()

    together, few = products(slice(None)), products(slice(None, None, 8))
    assert any(expansion._blurs.values())
    errors = (together[:, ::8] - few).abs().amax(dim=1) / few.abs().amax(dim=1)
    assert errors[:2].max() < expansion.tolerance and errors[2] < 1000 * expansion.tolerance


@pytest.mark.parametrize("function", [functional.selu, functional.hardtanh, functional.hardswish])
@pytest.mark.parametrize("angle", [0, 0.02, 1.0])
def test_functions_with_corners_reach_their_tolerance(function, angle):
    s, t, corners = 1.1, 1.4, np.array([-3, -1, 0, 1, 3])
    nodes, weights = np.polynomial.legendre.leggauss(40)

    def both(u):
        u = torch.as_tensor(u, dtype=torch.float64).requires_grad_()
        return np.stack([(f := function(u)).detach(), torch.autograd.grad(f.sum(), u)[0]])

    def given_the_first(z):
        centre, spread = t * math.cos(angle) * z, t * math.sin(angle)
        if not spread:
            return both(centre)
        edges = np.unique(np.r_[-9, 0, 9, ((corners - centre) / spread).clip(-9, 9)])
        halves = np.diff(edges)[:, None] / 2
        w = edges[:-1, None] + halves * (nodes + 1)
        return (both(centre + spread * w) * halves * weights * stats.norm.pdf(w)).sum(axis=(1, 2))

    points = np.r_[corners / s, corners / t]
    (value, slope), _ = integrate.quad_vec(
        lambda z: both(s * z) * given_the_first(z) * stats.norm.pdf(z),
        -9,
        9,
        points=points,
        epsrel=1e-8,
    )
    x = math.sqrt(2) * torch.tensor(
        [[s, 0], [t * math.cos(angle), t * math.sin(angle)]], dtype=torch.float64
    )
    arch = rv.mlp(1, function, 1.0)
    assert arch.nngp(x)[0, 1].item() == pytest.approx(value, abs=2e-6)
    assert arch.ntk(x)[0, 1].item() == pytest.approx(
        value + s * t * math.cos(angle) * slope, abs=4e-6
    )


@seeded(10)
@given(oracle.architectures(oracle.CLOSED + oracle.SMOOTH[:1], most=2, gains=True))
def test_mean_tangent_kernel_of_finite_networks(arch):
    x = torch.cat([randn(3, 3), torch.zeros(1, 3).double()])[: 3 + bool(arch.layers[0].bias_std)]
    draws = torch.stack([rv.sample_tangent_kernel(arch.ntk, x, 2**13, seed) for seed in range(16)])
    allowed = 5.5 * draws.std(dim=0) / 4 + 0.004 * arch.ntk(x).max()
    assert ((draws.mean(dim=0) - arch.ntk(x)).abs() <= allowed).all()


@pytest.mark.parametrize("activation", ["relu", "gelu", "erf", "sin", "tanh"])
def test_gradients_in_points_and_hyperparameters(activation):
    def kernel(x, y, weight, bias, skip):
        dense, phi = rv.Dense(weight, bias), rv.Activation(activation)
        block = rv.residual(rv.LayerNorm(), phi, dense, skip=skip)
        arch = rv.Architecture([dense, block, phi, dense])
        return arch.ntk(x), arch.nngp(x, y)

    x = torch.cat([randn(2, 2), torch.zeros(1, 2).double()])
    inputs = [x, randn(2, 2, seed=1), *torch.tensor([1.2, 0.3, 0.8], dtype=torch.float64)]
    inputs = [each.clone().requires_grad_() for each in inputs]
    assert torch.autograd.gradcheck(kernel, inputs, eps=1e-5, atol=1e-4, fast_mode=True)


def test_gradients_across_blocks():
    x, weight = (
        randn(300, 3).requires_grad_(),
        torch.tensor(1.3, dtype=torch.float64, requires_grad=True),
    )
    rv.mlp(2, "relu", weight, 0.1).ntk(x).sum().backward()
    up, down = (rv.mlp(2, "relu", 1.3 + h, 0.1).ntk(x.detach()).sum() for h in (1e-6, -1e-6))
    assert weight.grad.item() == pytest.approx((up - down).item() / 2e-6, rel=1e-7)
    assert x.grad.isfinite().all()


@pytest.mark.parametrize(
    ("n", "m"), [(7, 13), (257, 300), (2100, 3), (2, 2100), (2060, None), (0, 3)]
)
def test_every_shape_gives_the_same_entries(n, m):
    kernel, x = rv.mlp(2, "relu", 1.4, 0.2).ntk, randn(n, 3)
    x[n // 2 :: 50] = x[:1] + 1e-9
    y = None if m is None else randn(m, 3, seed=1)
    gram, other = kernel(x, y), x if m is None else y
    rows, columns = slice(None, None, max(1, n // 9)), slice(None, None, max(1, len(other) // 9))
    expected = kernel(x[rows].clone().requires_grad_(), other[columns]).detach()
    torch.testing.assert_close(gram[rows, columns], expected, rtol=0, atol=1e-11)
    assert m is not None or torch.equal(gram, gram.T)


@pytest.mark.parametrize(
    ("arch", "scaled"), [(rv.mlp(3), True), (rv.mlp(2, "tanh", 1.2, 0.3), False)]
)
def test_series_serves_points_of_one_length_and_homogeneous_networks(arch, scaled, monkeypatch):
    x = randn(520, 4) if scaled else 2.5 * rv.sample_sphere(520, 4)
    with monkeypatch.context() as patch:
        patch.setattr(limit, "gram", None)
        fast = arch.ntk(x)
    assert torch.equal(fast, fast.T)
    torch.testing.assert_close(fast[:100], arch.ntk(x[:100], x), rtol=0, atol=1e-9)


def test_users_kernels_get_the_series_only_where_it_is_right(monkeypatch):
    x, width = rv.sample_sphere(520, 3), [1.0]
    angles = rv.angles_between(x, x)
    smooth = rv.AngleKernel(lambda theta: 3 * (-theta / width[0]).exp(), 1e-15, 1e-12)
    with monkeypatch.context() as patch:
        patch.setattr(base, "angles_between", None)
        torch.testing.assert_close(smooth(x), 3 * (-angles).exp(), rtol=0, atol=2e-12)
    width[0] = 2.0
    torch.testing.assert_close(smooth(x), 3 * (-angles / 2).exp(), rtol=0, atol=2e-12)
    bump = rv.AngleKernel(lambda t: 1 + (1 - 2e3 * (t - 1.003).abs()).clamp(min=0), 1e-15, 1e-12)
    torch.testing.assert_close(bump(x), bump.at_angle(angles), rtol=0, atol=0)
    laplace = rv.DotProductKernel(lambda u: torch.exp(-torch.sqrt(2 - 2 * u)))
    errors = (laplace(x) - (-2 * (angles / 2).sin()).exp()).abs()
    assert (errors <= laplace.gram_errors(x)).all()


def test_the_papers_kernel_is_a_description_with_a_spectrum():
    paper = rv.ResidualNTK(4, 0.7)
    kernel, x = rv.Architecture(paper.layers(dim=3)).ntk, rv.sample_sphere(9, 3)
    torch.testing.assert_close(kernel(x), paper(x), rtol=0, atol=1e-13)
    spectra = (rv.mercer_spectrum(each, 3, 16).eigenvalues for each in (kernel, paper))
    torch.testing.assert_close(*spectra, rtol=0, atol=1e-13)
    risks = []
    for each in (kernel, paper):
        target = rv.rkhs_target(each, 3)
        risks.append(rv.excess_risk(rv.KernelFlow(each, x, target(x)), target, 30, 0.1).expected)
    torch.testing.assert_close(*risks)


def test_inputs_as_people_have_them():
    kernel = rv.mlp(2, bias_std=0.1).ntk
    frame = pd.DataFrame({"a": [0.5, 2.0], "b": [True, False], "c": [3, 4]})
    rows = torch.tensor([[0.5, 1, 3], [2, 0, 4]])
    assert kernel(rows).dtype == torch.float32
    for same in (frame, rows.numpy(), rows.double().view(2, 3, 1)):
        torch.testing.assert_close(kernel(same).float(), kernel(rows))
    with pytest.raises(ValueError, match=r"y must have shape \(n, 3\)"):
        kernel(rows, rows[:, :2])
    with pytest.raises(OverflowError, match="overflows"):
        rv.mlp(40, weight_std=10.0).ntk(rows)


RELU, DENSE = rv.Activation(), rv.Dense()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([DENSE, RELU], "ends in relu"),
        ([RELU, DENSE], "relu acts on the inputs"),
        ([DENSE, RELU, rv.residual(DENSE), RELU, DENSE], "a sum with the output of relu"),
        ([DENSE, RELU, rv.LayerNorm(), RELU, DENSE], "not Gaussian"),
        ([DENSE, rv.residual(rv.LayerNorm()), DENSE], "two branches"),
        ([rv.residual(DENSE), DENSE], "inputs themselves"),
        ([DENSE, rv.Affine(), rv.residual(DENSE), RELU, DENSE], "trained gain"),
    ],
)
def test_what_has_no_formula_is_refused_by_name(layers, message):
    with pytest.raises(rv.NoLimit, match=message):
        rv.Architecture(layers)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.sign, "sign jumps"),
        (lambda u: u.softmax(-1), "mixes"),
        (torch.nn.PReLU(), "parameters"),
        ("rulu", "one of"),
    ],
)
def test_bad_activations_are_named(function, message):
    with pytest.raises(ValueError, match=message):
        rv.mlp(1, function).ntk(torch.eye(2))


def test_pointwise_layers_in_a_row_are_one_activation():
    x = randn(4, 3)
    pairs = [
        ([rv.residual(RELU)], lambda u: u + u.relu()),
        ([RELU, rv.Scale(2.0), rv.Activation("tanh")], lambda u: (2 * u.relu()).tanh()),
    ]
    for (layers, function), kind in itertools.product(pairs, ("ntk", "nngp")):
        one = getattr(rv.Architecture([DENSE, *layers, DENSE]), kind)
        torch.testing.assert_close(one(x), getattr(rv.mlp(1, function, 1.0), kind)(x))
