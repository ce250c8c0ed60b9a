"""E φ(m + b·w) and E φ′(m + b·w) for a standard normal w, tabulated in m and in an octave of b."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

_MAX_PANELS = 1024


def chebyshev_basis(x: Tensor, count: int) -> Tensor:
    """T_0 to T_(count − 1) of a vector, as columns."""
    polynomials = [torch.ones_like(x), x]
    while len(polynomials) < count:
        polynomials.append(2 * x * polynomials[-1] - polynomials[-2])
    return torch.stack(polynomials, dim=1)


class Blurred(NamedTuple):
    """A polynomial in m on each panel, whose coefficients are Chebyshev series in log b."""

    octave: int
    edges: Tensor
    coefficients: Tensor  # by degree in log b, power of m, φ or φ′, and panel

    @classmethod
    def fit(
        cls, exact: Callable[[Tensor, Tensor], Tensor], edges: Tensor, octave: int, tolerance: float
    ) -> Self | None:
        """Halve the panels until they fit. None if that takes too many.

        `exact(m, b)` stacks the two expectations.
        """
        digits = math.ceil(-math.log10(tolerance))
        # The ends are nodes, since that is where a corner's narrow step lies.
        nodes, scales = chebyshev.chebpts2(digits + 2), chebyshev.chebpts1(3 * digits // 2)
        in_m, in_b = (_inverse(chebyshev.chebvander(x, len(x) - 1)) for x in (nodes, scales))
        b = torch.from_numpy(2 ** (octave + (scales + 1) / 2))[:, None, None]
        pending, samples = torch.stack([edges[:-1], edges[1:]], dim=1), []
        starts: list[Tensor] = []
        sizes = exact(torch.linspace(-1, 1, 9).double() * edges[-1].clamp(max=4), b[0]).abs()
        while len(pending):
            if sum(map(len, starts)) + len(pending) > _MAX_PANELS:
                return None
            m = pending.mean(1, keepdim=True) + pending.diff() / 2 * torch.from_numpy(nodes)
            values = torch.stack([exact(m, each) for each in b])
            allowed = tolerance / 4 * (sizes.amax(dim=(1, 2))[:, None] + values.abs().amax(dim=3))
            fits = ((values @ in_m[-2:].T).abs().amax(dim=3) <= allowed).flatten(0, 1).all(dim=0)
            starts.append(pending[fits, 0])
            samples.append(values[:, :, fits])
            low, high = pending[~fits].T
            middle = (low + high) / 2
            pending = torch.stack([torch.cat([low, middle]), torch.cat([middle, high])], dim=1)
        lows, order = torch.cat(starts).sort()
        found = torch.cat(samples, dim=2)[:, :, order] @ _inverse(np.vander(nodes)).T
        return cls(
            octave, torch.cat([lows, edges[-1:]]), torch.einsum("ab,bfpk->akfp", in_b, found)
        )

    def at(self, m: Tensor, b: Tensor) -> Tensor:
        """For a row of `m` and an entry of `b` for each pair. It is differentiable in both."""
        edges, table = self.edges.to(m), self.coefficients.to(m)
        basis = chebyshev_basis(2 * (b.flatten().log2() - self.octave) - 1, len(table))
        panel = torch.searchsorted(edges[1:-1], m.detach())
        t = (m - ((edges[:-1] + edges[1:]) / 2)[panel]) * (2 / edges.diff())[panel]
        index, total = panel.expand(2, -1, -1), m.new_zeros(())
        for power in table.permute(1, 2, 0, 3):
            total = torch.addcmul((basis @ power).gather(2, index), total, t)
        return total


def _inverse(matrix: np.ndarray) -> Tensor:
    return torch.from_numpy(np.linalg.inv(matrix))
