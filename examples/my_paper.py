"""A paper of your own in one file: `rntk-verify check my_paper.py`.

Its subject is gradient descent on f(x) = ½·Σ λ_i·x_i², with curvatures λ_i from 1 to κ.
"""

from dataclasses import dataclass, replace

import torch
from hypothesis import strategies as st

import rntk_verify as rv


@dataclass(frozen=True)
class Descent:
    dtype: torch.dtype = torch.float32
    step_factor: float = 1.0  # times the best step, 2/(κ + 1)
    rate_power: int = 1

    def refined(self):
        """Violations must show in this subject too."""
        return replace(self, dtype=torch.float64)

    def contraction(self, kappa, steps):
        """‖x_t‖/‖x_0‖ from the start x_0 = (1, …, 1)."""
        curvatures = torch.linspace(1, kappa, 8, dtype=self.dtype)
        x = torch.ones_like(curvatures)
        for _ in range(steps):
            x = x - self.step_factor * 2 / (kappa + 1) * curvatures * x
        return x.norm() / 8**0.5

    def rate(self, kappa):
        return ((kappa - 1) / (kappa + 1)) ** self.rate_power


def long_steps(subject, size=0.25):
    """The step is too long by the share `size`."""
    return replace(subject, step_factor=1 + size)


def squared_rate(subject):
    """The paper gives the distance the rate of the loss."""
    return replace(subject, rate_power=2)


class Run(rv.Inputs):
    subject: Descent
    kappa: float = rv.drawn(st.floats(1.5, 100), least=1, most=1e6)
    steps: int = rv.drawn(st.integers(1, 50), least=1, most=10_000)


def distance_falls(run):
    found = run.subject.contraction(run.kappa, run.steps)
    rounding = 4 * run.steps * torch.finfo(found.dtype).eps
    bound = run.subject.rate(run.kappa) ** run.steps
    return rv.at_most("‖x_t‖/‖x_0‖", found, bound, rounding=rounding)


@rv.claim("descent-contracts", source="Theorem 1, repaired", fault=long_steps)
def test_descent_contracts(run: Run):
    """$‖x_t‖ ≤ ((κ − 1)/(κ + 1))^t ‖x_0‖$."""
    return distance_falls(run)


@rv.claim("descent-as-printed", source="Theorem 1", erratum=squared_rate)
def test_descent_as_printed(run: Run):
    """$‖x_t‖ ≤ ((κ − 1)/(κ + 1))^{2t} ‖x_0‖$."""
    return distance_falls(run)
