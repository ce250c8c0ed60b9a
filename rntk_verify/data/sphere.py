"""Points on the unit sphere."""

import math

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_rows, promote, require_integer
from rntk_verify.memory import CPU, require_memory
from rntk_verify.precision import epsilon
from rntk_verify.seeds import stream


def project_to_sphere(x: Array) -> Tensor:
    """Divide each row by its length. Differentiable; zero and non-finite rows are refused.

    >>> project_to_sphere([[3.0, 4.0]]).tolist()
    [[0.6, 0.8]]
    """
    rows = as_rows(x, "x")
    require_memory(32 * rows.numel(), rows.device, f"projecting {len(rows)} points")
    largest = rows.detach().abs().amax(dim=1, keepdim=True).double()
    usable = (largest > 0) & largest.isfinite()
    if not usable.all():
        row = int((~usable).nonzero()[0, 0])
        problem = "all zeros" if largest[row] == 0 else "not finite"
        raise ValueError(f"row {row} is {problem}, so project_to_sphere cannot give it a direction")
    # Scaling first keeps the squares from overflowing or vanishing.
    return directions(rows / largest).to(rows.dtype)


def directions(rows: Tensor) -> Tensor:
    """The rows at unit length, in float64."""
    rows = rows.double()
    return rows / rows.square().sum(dim=-1, keepdim=True).sqrt()


def require_unit_rows(rows: Tensor, name: str) -> float:
    """Check that rows are unit up to their dtype's rounding, and return the largest deviation of a length."""
    if len(rows) == 0:
        return 0.0
    rows = rows.detach()
    lengths = torch.linalg.vector_norm(rows if rows.element_size() >= 4 else rows.float(), dim=1)
    tolerance = 4 * epsilon(rows) + 4 * math.sqrt(rows.shape[1]) * epsilon(lengths)
    deviations = (lengths - 1).abs_()
    worst = deviations.max().item()
    if not worst <= tolerance:
        row = int((~(deviations <= tolerance)).nonzero()[0])
        raise ValueError(
            f"row {row} of {name} has length {lengths[row].item()!r}, but points must be unit vectors to "
            f"{tolerance:.1e} in {rows.dtype}; pass finite, non-zero rows through project_to_sphere first"
        )
    return worst


def sample_sphere(count: int, dim: int, *, seed: int = 0) -> Tensor:
    """`count` independent uniform points on the unit sphere of R^dim, in float64."""
    shape = require_integer(count, "count", least=0), require_integer(dim, "dim")
    require_memory(24 * math.prod(shape), CPU, f"a sample of {count} points in {dim} dimensions")
    return directions(torch.from_numpy(stream(seed, "sphere").standard_normal(shape)))


def separated_points(count: int, dim: int, *, seed: int = 0) -> Tensor:
    """Well-spread points in a random orientation: a Fibonacci lattice on the 2-sphere, else farthest-point sampling."""
    if require_integer(dim, "dim", least=2) == 3:
        require_memory(200 * require_integer(count, "count"), CPU, f"a lattice of {count} points")
        index = torch.arange(count, dtype=torch.float64)
        height, turn = 1 - (2 * index + 1) / count, index * math.pi * (3 - math.sqrt(5))
        radius = (1 - height * height).sqrt()
        rotation = torch.linalg.qr(sample_sphere(3, 3, seed=seed)).Q
        return directions(torch.stack([radius * turn.cos(), radius * turn.sin(), height], dim=1) @ rotation.T)
    candidates = sample_sphere(4 * require_integer(count, "count", most=20_000), dim, seed=seed)
    chosen, nearness = [], torch.full((len(candidates),), -2.0, dtype=torch.float64)
    for _ in range(count):
        chosen.append(int(nearness.argmin()))
        nearness = torch.maximum(nearness, candidates @ candidates[chosen[-1]])
    return candidates[chosen]


def angles_between(x: Array, y: Array) -> Tensor:
    """The angle of every row of `x` with every row of `y`, exact to rounding at 0 and π too."""
    x = project_to_sphere(as_rows(x, "x").double())
    x, y = promote(x=x, y=project_to_sphere(as_rows(y, "y", x.shape[1]).double()))
    require_memory(32 * len(x) * len(y), x.device, f"a {len(x)}×{len(y)} matrix of angles")
    apart, together = (torch.cdist(x, z, compute_mode="donot_use_mm_for_euclid_dist") for z in (y, -y))
    return 2 * torch.atan2(apart, together)
