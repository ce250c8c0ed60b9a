import math
from math import e

import pytest
import torch

import rntk_verify as rv
from rntk_verify import bounds


def test_constants_are_the_papers_formulas():
    task, d, db = rv.LinearSystem([3.0], [[0.1, 0.2]], [0, 2], 4, drift=0.5), 0.5, 0.7
    b = 1 + (e - 1) * ((1 + 1 / d) * math.exp(4 * d * d) - 1 / d)
    rho = 0.2 * (1 + e)
    gamma, a = sum(rho**j for j in range(4)), 0.2 * ((e - 1) * db + 3) + 0.8
    p, s = 2 * 4 * ((1 + e) * gamma * 0.2 + 1), (rho**4 + 1) * 3 + gamma * a
    printed = p * (e * (rho**4 + 1) * 3 + gamma * a + (e - 1) * db) * b
    assert bounds.objective_lipschitz(task, d, db, printed=True) == pytest.approx(printed)
    assert bounds.objective_lipschitz(task, d, db) == pytest.approx(
        p * ((e * s + (e - 1) * db) * b + e * s + e - 1)
    )
    assert bounds.es_second_moment(task, 10, 0.5) == 16 * 10 * 4


def test_extremes_neither_cancel_nor_overflow():
    assert bounds.path_lipschitz(1e-12) - 1 == pytest.approx(4e-12, rel=1e-3)
    assert bounds.policy_lipschitz(0, 1e3, 0) == pytest.approx(e - 1)  # not 0·∞
    assert bounds.objective_lipschitz(rv.Pendulum(10**6), 1, 1) == math.inf
    with pytest.raises(ValueError, match="radius"):
        bounds.path_lipschitz(-1)


def controller(encoder, w, bias):
    return rv.Controller(encoder, w.expand(26, -1, -1), bias, w, torch.abs)


def test_the_bias_breaks_eq_18():
    eye, bias = torch.eye(2).double(), torch.tensor([0.01, 0]).double()
    change = controller(eye, eye, bias)(0 * eye[:1]).norm()
    assert (
        bounds.policy_lipschitz(0, 0.5, 0.01, printed=True)
        < change / 0.01
        < bounds.policy_lipschitz(0, 0.5, 0.01)
    )


def test_the_lost_factor_e_breaks_lemma_2_with_no_change_of_the_bias():
    def turn(angle):
        return torch.tensor(
            [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]],
            dtype=torch.float64,
        )

    weights = [0, -(0.5**0.5) / 1e3, 0.5**0.5 / 1e3]
    task = rv.LinearSystem(
        [0.0], [[0.0, 0, 0]], weights, 10, drift=1.0, amplitude=1e3, shape="clip"
    )
    ends = [(turn(math.pi / 4 + 2 * angle)[:, :1], turn(angle)) for angle in (0, 0.01)]
    first, second = (
        task.returns(controller(encoder, w, torch.zeros(2).double())) for encoder, w in ends
    )
    ratio = abs(first - second) / math.hypot(
        torch.dist(ends[0][0], ends[1][0]), 2**0.5 * torch.dist(ends[0][1], ends[1][1])
    )
    assert ratio == pytest.approx(33.6, abs=0.1)
    assert (
        bounds.objective_lipschitz(task, 1e-3, 1e-3, printed=True)
        < ratio
        < bounds.objective_lipschitz(task, 1e-3, 1e-3)
    )
