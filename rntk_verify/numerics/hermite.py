"""Gaussian expectations of any continuous function φ of one number, with checked errors.

With b_r(s) = E φ′(s·z)·h_r(z) for the orthonormal Hermite polynomials h_r, two Gaussians with
deviations s and s′ and correlation c have E φ′φ′ = Σ b_r(s)·b_r(s′)·c^r. Integration in c gives
E φφ. By Parseval, what the first R terms leave out is at most |c|^R times the tail of Σ b_r².
"""

import itertools
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.polynomial import chebyshev, legendre
from torch import Tensor

from rntk_verify.numerics.blurring import Blurred, chebyshev_basis

MAX_TERMS = 1024
SMALLEST = 1e-15  # A smaller deviation counts as this: φ is then linear to rounding.
_REACH = 13.0  # in deviations
_ORDER = 12  # of the Gauss–Legendre rule on a panel
_NODES, _WEIGHTS = map(torch.from_numpy, legendre.leggauss(_ORDER))
_DEGREE = 32  # of the interpolation in log s, over half an octave
_SCALES = chebyshev.chebpts1(_DEGREE)
_INTERPOLATE = torch.from_numpy(np.linalg.inv(chebyshev.chebvander(_SCALES, _DEGREE - 1)))
_PROBES = chebyshev.chebpts2(25)
_ROUGHNESS = torch.from_numpy(np.linalg.inv(chebyshev.chebvander(_PROBES, 24))[-6:])
_MAX_PANELS = 2048
_GRID = torch.linspace(-8.5, 8.5, 8, dtype=torch.float64)
_TABULATED_FROM = 32  # pairs, which cost as much as a table
Blurring: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class Moments(NamedTuple):
    """Of u = s·z, with one entry for each deviation s."""

    mean: Tensor  # E φ
    power: Tensor  # E φ²
    slope_power: Tensor  # E φ′²
    stretch: Tensor  # E (z·φ′)²
    growth: Tensor  # E φ·z·φ′
    coefficients: Tensor  # b_r, along a last axis
    tails: np.ndarray  # for each R, the largest share of E φ′² past the first R terms


class Expansion:
    """`function` returns φ and φ′. Tables are made for each half octave of s when it is met."""

    def __init__(
        self,
        function: Callable[[Tensor], tuple[Tensor, Tensor]],
        name: str,
        tolerance: float | None,
    ) -> None:
        self.function, self.name, self.wanted = function, name, tolerance
        self._tables: dict[int, tuple[Tensor, np.ndarray]] = {}
        self._edges: dict[int, Tensor] = {}
        self._blurs: dict[tuple[int, int], Blurred | None] = {}

    @cached_property
    def tolerance(self) -> float:
        """The series converges slowly at a corner."""
        return self.wanted or (1e-6 if self._has_corner else 1e-10)

    @cached_property
    def _has_corner(self) -> bool:
        """It shows as a panel of almost no length."""
        return self._panels(16)[1]

    def moments(self, deviations: Tensor) -> Moments:
        """Differentiable in the float64 `deviations`."""
        position = 2 * deviations.flatten().clamp(min=SMALLEST).log2()
        bins = position.detach().floor()
        within = 2 * (position - bins) - 1
        basis = chebyshev_basis(within, _DEGREE)
        tables = {int(index): self._table(int(index)) for index in bins.cpu().unique().tolist()}
        tails = np.max([tail for _, tail in tables.values()], axis=0)
        tails = tails[: 1 + min(MAX_TERMS, max(1, (tails > self.tolerance).sum()))]
        values = basis.new_zeros(len(basis), 4 + len(tails))
        for index, (table, _) in tables.items():
            rows, used = (bins == index).nonzero()[:, 0], table[:, : values.shape[1]]
            values[rows, : used.shape[1]] = basis[rows] @ used.to(basis)
        values = values.view(*deviations.shape, -1)
        return Moments._make([*values[..., :5].unbind(-1), values[..., 5:], tails])

    def products(self, first: Tensor, second: Tensor, c: Tensor, sine: Tensor) -> Tensor:
        """E φφ and E φ′φ′ by quadrature, for vectors of deviations and angles.

        That takes far longer than the series, so it is for the pairs which that cannot reach.
        """
        first, second = first.clamp(min=SMALLEST), second.clamp(min=SMALLEST)
        largest = torch.maximum(first, second).max().item()
        edges, found = self.edges(largest).to(first), first.new_empty(2, len(first))
        along, across = second * c, second * sine
        octaves = across.detach().log2().floor()
        for octave in octaves.unique().tolist():
            chosen = (octaves == octave).nonzero()[:, 0]
            blurred, cost = self._blurring(octave, largest, len(chosen))
            # The second variable rounds each corner, within a few of its deviations.
            offsets = (-4, -1, 0, 1, 4) if octave > -math.inf and self._has_corner else (0,)
            nodes = _ORDER * ((1 + len(offsets)) * len(edges) + len(_GRID))
            for part in chosen.split(max(1, 2**17 // (cost * nodes))):
                s, a, b = first[part, None], along[part, None], across[part, None]
                turns = [(edges + offset * b) / a for offset in offsets]
                z, weights = _rule(_GRID.to(s), torch.cat([edges / s, *turns], dim=1))
                own = torch.stack(self.function(s * z))
                found[:, part] = (own * blurred(a * z, b) * weights).sum(dim=-1)
        return found

    def _blurring(self, octave: float, deviation: float, pairs: int) -> tuple[Blurring, int]:
        """The cheapest way to integrate over the second variable, and its numbers for each node."""
        if octave == -math.inf:
            return lambda m, _: torch.stack(self.function(m)), 1
        tabulated = pairs >= _TABULATED_FROM and self.tolerance >= 1e-10
        if tabulated and (table := self._blurred(int(octave), math.ceil(math.log2(deviation)))):
            return table.at, 2
        edges = self.edges(deviation)
        return partial(self._by_quadrature, edges), _ORDER * (len(edges) + len(_GRID))

    def _by_quadrature(self, edges: Tensor, m: Tensor, b: Tensor) -> Tensor:
        m, b = m[..., None], b[..., None]
        w, weights = _rule(_GRID.to(m), (edges.to(m) - m) / b)
        return torch.stack([(f * weights).sum(dim=-1) for f in self.function(m + b * w)])

    @torch.inference_mode(False)
    def _blurred(self, octave: int, largest: int) -> Blurred | None:
        """For deviations up to 2^`largest`."""
        if (octave, largest) not in self._blurs:
            edges, ends = self.edges(2.0 ** (largest + 1)), _GRID[[0, -1]] * 2.0**largest
            cuts = torch.cat([ends, edges.clamp(*ends)]).unique()
            exact = partial(self._by_quadrature, edges)
            self._blurs[octave, largest] = Blurred.fit(exact, cuts, octave, self.tolerance)
        return self._blurs[octave, largest]

    @torch.inference_mode(False)
    def edges(self, deviation: float) -> Tensor:
        """Of panels on which φ and φ′ are polynomials, as far as such a Gaussian reaches."""
        octave = math.ceil(math.log2(_REACH * max(deviation, 2.0**-20)))
        if octave not in self._edges:
            self._edges[octave] = self._panels(2.0**octave)[0]
        return self._edges[octave]

    def _panels(self, reach: float) -> tuple[Tensor, bool]:
        """The inner edges in ±`reach`, and whether there is a corner."""
        span = torch.tensor([-reach, reach], dtype=torch.float64)
        pending, found = span[None], []
        probes = torch.from_numpy(_PROBES)
        sizes = torch.stack(self._values(probes * min(reach, 4))).abs().amax(dim=1)[:, None]
        for _ in range(42 + max(0, round(math.log2(reach)))):
            rough = ~self._smooth(pending, probes, sizes)
            middle = pending[rough].mean(dim=1)
            found.append(middle)
            low, high = pending[rough].T
            pending = torch.stack([torch.cat([low, middle]), torch.cat([middle, high])], dim=1)
            if not len(pending):
                break
            if sum(map(len, found)) > _MAX_PANELS:
                raise ArithmeticError(
                    f"{self.name} varies too fast, or in too few digits, to be integrated "
                    f"over ±{reach:g}; scale the inputs down, or compute it in float64"
                )
        ends = self._values(pending)[0]
        if (ends.diff().abs() > 1e-7 * (sizes[0] + ends[:, :1].abs())).any():
            raise ValueError(f"{self.name} jumps, so the network has no tangent kernel")
        # Bisection leaves a trail of edges on its way to each corner. Only the corner is needed.
        edges, kept = torch.cat([span, *found]).sort().values.tolist(), [-reach]
        for previous, edge in itertools.pairwise(edges[1:]):
            inset = 1e-11 * min(reach, 1 + abs(edge))
            panel = span.new_tensor([[kept[-1] + inset, edge - inset]])
            if edge - kept[-1] > 4 * inset and not self._smooth(panel, probes, sizes):
                kept.append(previous)
        return span.new_tensor(kept[1:]), bool(len(pending))

    def _smooth(self, panels: Tensor, probes: Tensor, sizes: Tensor) -> Tensor:
        values = torch.stack(
            self._values(panels.mean(1, keepdim=True) + panels.diff() / 2 * probes)
        )
        roughness = (values @ _ROUGHNESS.T).abs().amax(dim=2)
        return (roughness <= 1e-11 * (sizes + values.abs().amax(dim=2))).all(dim=0)

    def _values(self, u: Tensor) -> tuple[Tensor, Tensor]:
        values, slopes = self.function(u)
        if not (values.isfinite().all() and slopes.nan_to_num(0, math.inf).isfinite().all()):
            raise ArithmeticError(f"{self.name} is not finite within ±{u.abs().max():.3g}")
        return values.double(), slopes.double().nan_to_num(0)

    @torch.inference_mode(False)  # What is kept may later meet autograd.
    def _table(self, index: int) -> tuple[Tensor, np.ndarray]:
        """Chebyshev coefficients in log s of the fields of `Moments`, and the tails."""
        if index in self._tables:
            return self._tables[index]
        s = torch.from_numpy(2 ** ((index + (_SCALES + 1) / 2) / 2))[:, None]
        grid = torch.linspace(-_REACH, _REACH, 131, dtype=torch.float64)
        z, weights = _rule(grid, self.edges(s.max().item()) / s)
        values, slopes = self._values(s * z)
        fields = [values, values**2, slopes**2, (z * slopes) ** 2, values * z * slopes]
        terms = torch.stack(fields, dim=1) * weights[:, None]
        sums = terms.sum(dim=2)
        if (
            (terms[:, 1:3] * (z.abs() > _REACH - 1)[:, None]).sum(2) > 1e-11 * (sums[:, 1:3] + s**2)
        ).any():
            raise ArithmeticError(
                f"{self.name} grows too fast for inputs of deviation {s.max():.3g}; scale them down"
            )
        total = sums[:, 2].numpy().clip(min=1e-300)
        nodes, current = z.numpy(), (slopes * weights).numpy()
        previous = np.zeros_like(current)
        coefficients: list[np.ndarray] = []
        tails, left = np.zeros(MAX_TERMS + 1), total.copy()
        tails[0] = 1
        for r in range(1, MAX_TERMS + 1):
            coefficients.append(current.sum(axis=1))
            left -= coefficients[-1] ** 2
            tails[r:] = max(0, (left / total).max())
            # Beside a point with a long series, the error is the root of this one's tail.
            latest = (np.square(coefficients[-4:]).sum(axis=0) / total).max()
            if tails[r] <= self.tolerance and latest <= self.tolerance**2:
                break
            previous, current = current, (nodes * current - math.sqrt(r - 1) * previous) / r**0.5
        table = _INTERPOLATE @ torch.cat([sums, torch.from_numpy(np.stack(coefficients, 1))], dim=1)
        self._tables[index] = table, tails
        return self._tables[index]


def _rule(grid: Tensor, more: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and weights for a standard Gaussian, on the panels of `grid` cut at `more` too."""
    more = more.detach().nan_to_num(0).clamp(grid[0], grid[-1])
    edges = torch.cat([grid.expand(*more.shape[:-1], -1), more], dim=-1).sort().values
    halves = edges.diff()[..., None] / 2
    z = edges[..., :-1, None] + halves * (1 + _NODES.to(grid))
    weights = halves * _WEIGHTS.to(grid) * (-z * z / 2).exp() / math.sqrt(2 * math.pi)
    return z.flatten(-2), weights.flatten(-2)
