import itertools
import math

import pytest
import torch

import rntk_verify as rv
from rntk_verify.odetoode.manifolds import Ball, Stiefel, Symmetric

from ..oracles import randn

MANIFOLDS = [
    (Stiefel(), (4, 2)),
    (Stiefel(), (2, 4)),
    (Stiefel(), (3, 1)),
    (Symmetric(1.5), (3, 3)),
    (Ball(0.5), (4,)),
]


@pytest.mark.parametrize(("manifold", "shape"), MANIFOLDS)
def test_clip_is_the_projection_on_a_convex_set(manifold, shape):
    """That is so exactly if no point of the set lies at an acute angle from it."""
    points = randn(300, *shape) * torch.linspace(0.05, 3, 300).view(-1, *[1] * len(shape))
    clipped = manifold.clip(points)
    torch.testing.assert_close(manifold.clip(clipped), clipped)
    norms = torch.linalg.matrix_norm(clipped, 2) if len(shape) == 2 else clipped.norm(dim=1)
    assert norms.max() == pytest.approx(getattr(manifold, "radius", 1)) and norms.min() < 0.3
    away, flat = (points - clipped).flatten(1), clipped.flatten(1)
    assert (away @ flat.T - (away * flat).sum(dim=1, keepdim=True)).max() < 1e-12


@pytest.mark.parametrize(("manifold", "shape"), MANIFOLDS)
def test_tangent_is_the_derivative_of_the_retraction(manifold, shape):
    point, vector = manifold.parametrise(randn(*shape)), randn(*shape, seed=1)
    difference = (
        manifold.retract(point + 1e-6 * vector) - manifold.retract(point - 1e-6 * vector)
    ) / 2e-6
    torch.testing.assert_close(manifold.tangent(point, vector), difference, rtol=0, atol=1e-8)


@pytest.mark.parametrize("antithetic", [False, True])
def test_estimate_tends_to_the_smoothed_gradient(antithetic):
    theta = randn(2, 3)
    found = rv.es_gradient(
        lambda x: x.sin().sum(-1), theta, sigma=0.7, population=200_000, antithetic=antithetic
    )
    torch.testing.assert_close(
        found.estimate, theta.cos() * math.exp(-(0.7**2) / 2), rtol=0, atol=0.03
    )


def test_antithetic_pairs_cancel_the_level():
    found = rv.es_gradient(
        lambda x: 0 * x[..., 0] + 1e3, randn(3), sigma=0.1, population=8, antithetic=True
    )
    assert found.estimate.abs().max() < 1e-10
    with pytest.raises(ValueError, match="even"):
        rv.es_gradient(torch.sum, randn(3), sigma=0.1, population=7, antithetic=True)


def test_ascent_finds_the_top_eigenvector():
    policy, matrix = rv.NeuralODE(1, 3, 1), torch.diag(torch.tensor([1.0, 0.2, -1])).double()
    space = policy.space()

    def rayleigh(theta):
        vector = space.split(space.clip(theta))["encoder"]
        return (vector.mT @ matrix @ vector)[..., 0, 0]

    ascent = rv.ascend(
        rayleigh,
        space,
        space.parametrise(randn(space.size)),
        sigma=0.05,
        population=64,
        step=0.3,
        antithetic=True,
    )
    *_, last = itertools.islice(ascent, 150)
    assert rayleigh(last.theta) > 0.99 and space.split(last.theta)[
        "encoder"
    ].norm() == pytest.approx(1, abs=1e-14)


def test_a_generation_computes_the_paths_once(monkeypatch):
    policy, shapes = rv.ODEtoODE(2, 4, 1, 3), []
    path = policy.path
    monkeypatch.setattr(
        policy, "path", lambda theta: shapes.append(theta["w0"].shape) or path(theta)
    )
    rv.train_policy(policy, rv.Pendulum(20), generations=1, population=6)
    assert shapes == [(6, 4, 4)]


def test_training_balances_the_pendulum():
    policy, task = rv.ODEtoODE(2, 8, 1, 4), rv.Pendulum()
    before, curve = rv.evaluate_policy(policy, task, 1), rv.train_policy(policy, task, 40)
    assert len(curve) == 40 and before < 50 and rv.evaluate_policy(policy, task, 1) > 90
    with pytest.raises(ValueError, match="state_dim=2"):
        rv.train_policy(rv.ODEtoODE(), task, 1)
