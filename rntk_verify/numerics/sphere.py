"""Points on the unit sphere."""

import math

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_rows, promote, require_integer
from rntk_verify.memory import CPU, require_memory
from rntk_verify.precision import apparent_epsilon, epsilon
from rntk_verify.seeds import stream

_SINGLE_EPS = torch.finfo(torch.float32).eps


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


def unit_tolerance(rows: Tensor) -> float:
    """How far from 1 rounding in their own dtype can take the lengths of unit rows."""
    summed = min(epsilon(rows), _SINGLE_EPS)
    return 4 * epsilon(rows) + 4 * math.sqrt(rows.shape[1]) * summed


def require_unit_rows(rows: Tensor, name: str) -> float:
    """The largest deviation of a length from 1, which must be rounding.

    That is the rounding of the rows' dtype, or of a coarser one from which they were converted.
    """
    if len(rows) == 0:
        return 0.0
    rows = rows.detach()
    lengths = torch.linalg.vector_norm(rows if rows.element_size() >= 4 else rows.float(), dim=1)
    deviations = (lengths - 1).abs_()
    worst, tolerance = deviations.max().item(), unit_tolerance(rows)
    if worst <= tolerance:
        return worst
    coarse = apparent_epsilon(rows)
    converted = coarse + 4 * math.sqrt(rows.shape[1]) * coarse.clamp(max=_SINGLE_EPS)
    unit = deviations <= converted.clamp(min=tolerance)
    if not unit.all():
        row = int((~unit).nonzero()[0])
        raise ValueError(
            f"row {row} of {name} has length {lengths[row].item()!r}, but points must be unit "
            f"vectors to {tolerance:.1e} in {rows.dtype}; pass finite, non-zero rows through "
            "project_to_sphere first"
        )
    return worst


def sample_sphere(count: int, dim: int, *, seed: int = 0) -> Tensor:
    """`count` independent uniform points on the unit sphere of R^dim, in float64."""
    shape = require_integer(count, "count", least=0), require_integer(dim, "dim")
    require_memory(24 * math.prod(shape), CPU, f"a sample of {count} points in {dim} dimensions")
    return directions(torch.from_numpy(stream(seed, "sphere").standard_normal(shape)))


def angles_between(x: Array, y: Array) -> Tensor:
    """The angle of every row of `x` with every row of `y`, exact to rounding at 0 and π too."""
    x = project_to_sphere(as_rows(x, "x").double())
    x, y = promote(x=x, y=project_to_sphere(as_rows(y, "y", x.shape[1]).double()))
    require_memory(32 * len(x) * len(y), x.device, f"a {len(x)}×{len(y)} matrix of angles")
    apart, together = (
        torch.cdist(x, z, compute_mode="donot_use_mm_for_euclid_dist") for z in (y, -y)
    )
    return 2 * torch.atan2(apart, together)
