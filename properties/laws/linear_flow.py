"""A network flow on tiny labels, held to its closed form."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from rntk_verify import Evidence, equal, new_seed, premise, tangent_kernel

from ..common import EPS
from .samples import Problem
from .subjects import Flow
from .training import Regime

_TINY = 1e-8
_ROUNDING = 1e-4  # float64's, over the labels' size, and summed over units and steps


class Linear(NamedTuple):
    """A flow on tiny labels, whose course its first tangent kernel gives in closed form."""

    flow: Flow
    y: Tensor
    gram: Tensor  # on the training points and then the probes
    probes: Tensor

    @classmethod
    def both(cls, problem: Problem, regime: Regime) -> Iterator["Linear"]:
        """That of the claims' runs, and that of a small network whose kernel autograd gives."""
        # It looks ahead, so that the runs get the same seed in every claim.
        family, width, seed = problem.family, min(regime.widths), new_seed(deepcopy(regime.rng))
        x, y, probes, *_ = replace(problem, shrink=True).sample(width, seed)
        flow, points = family.flow(x, _TINY * y, width, seed, 0.01), torch.cat([x, probes])
        yield cls(flow, y, flow.start.tangent_kernel(points), probes)
        net = family.network(problem.dim, min(width, 128), seed, torch.float64)
        flow = family.network_flow(net, x, _TINY * y, centred=True)
        yield cls(flow, y, tangent_kernel(net, points), probes)

    def eigensystem(self) -> tuple[Tensor, Tensor]:
        """Of K_0, less the directions that a very narrow network cannot fit."""
        n = len(self.y)
        values, vectors = torch.linalg.eigh(self.gram[:n, :n])
        kept = values > n * EPS * values[-1]
        premise(kept.any(), "K_0 ≠ 0", "no unit is active; a larger max_width would settle it")
        return values[kept], vectors[:, kept]

    def predictions(self, on_probes: bool) -> Evidence:
        """k_0(x, X)·K_0⁻¹·(I − e^(−K_0·t/n))·y, while the fastest direction is fitted."""
        n, (values, vectors) = len(self.y), self.eigensystem()
        times = n / values[-1].item() * torch.tensor([0.5, 5.0], dtype=torch.float64)
        gains = -torch.expm1(-times.to(values)[:, None] * values / n) / values
        rows = self.gram[:n, n:] if on_probes else self.gram[:n, :n]
        expected = (gains * (self.y @ vectors)) @ vectors.T @ rows
        found = self.flow.predict(self.probes if on_probes else self.flow.x.tensors[0], times)
        what = f"f_t({'x' if on_probes else 'X'}) for tiny labels"
        return equal(what, found / _TINY, expected, rounding=_ROUNDING * self.y.norm().item())

    def movement(self) -> Evidence:
        """‖θ_t − θ_0‖² = cᵀK_0·c, for the coefficients c of the prediction."""
        n, (values, vectors) = len(self.y), self.eigensystem()
        t = 5 * n / values.median().item()
        expected = (torch.expm1(-t * values / n) * (self.y @ vectors) / values.sqrt()).norm()
        found = self.flow.state(t).movement.norm() / _TINY
        return equal(
            "‖θ_t − θ_0‖ for tiny labels", found, expected, rounding=10 * _ROUNDING * expected
        )
