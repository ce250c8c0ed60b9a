"""Generators of the flow W′ = W·B(W), other than the isospectral bracket."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rntk_verify.inputs import require_integer
from rntk_verify.memory import CPU, require_memory
from rntk_verify.seeds import standard_normal, torch_stream


class GatedGenerator(nn.Module):
    """B(W) = Σ_j a_j·(h_j(W) − h_j(W)ᵀ), where each h_j is a network with one layer of `width` tanh
    units.

    >>> b = GatedGenerator(hidden=3)(torch.eye(3))
    >>> torch.equal(b, -b.T)
    True
    """

    def __init__(self, hidden: int, gates: int = 4, width: int = 8, *, seed: int = 0) -> None:
        super().__init__()
        entries = require_integer(hidden, "hidden") ** 2
        units = require_integer(gates, "gates"), require_integer(width, "width")
        require_memory(
            16 * entries * gates * width, CPU, f"a gated generator for {hidden} hidden units"
        )
        generator = torch_stream(seed, "gated generator")
        self.inner = nn.Parameter(standard_normal(generator, entries, *units) / math.sqrt(hidden))
        self.offset = nn.Parameter(torch.zeros(units))
        self.outer = nn.Parameter(
            standard_normal(generator, *units, hidden, hidden) / math.sqrt(width * hidden)
        )
        self.gates = nn.Parameter(torch.full((gates,), 1 / math.sqrt(gates)))

    def forward(self, w: Tensor) -> Tensor:
        units = (torch.tensordot(w.flatten(-2), self.inner, dims=1) + self.offset).tanh()
        mixed = torch.tensordot(units * self.gates[:, None], self.outer, dims=2)
        return mixed - mixed.mT


class FunctionGenerator(nn.Module):
    """A user's function as a generator with no parameters."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, w: Tensor) -> Tensor:
        return self.function(w)
