"""Gram matrices on the CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rntk_verify.kernels import gaps
from rntk_verify.kernels.profile import Profile
from rntk_verify.memory import allocate
from rntk_verify.numerics import clenshaw
from rntk_verify.numerics.sphere import directions
from rntk_verify.numerics.tiles import FEW_DIMS, Tile, product_error, tiles
from rntk_verify.threads import on_threads

_PAIRS_AT_ONCE = 2**18


def fill_on_cpu(
    out: Tensor, x: Tensor, y: Tensor, profile: Profile, deviation: float, symmetric: bool
) -> None:
    """Write the inner products into `out`, turn them into values on threads, then mend those near a
    cusp.
    """
    if 16 * len(y) < min(len(x), 512):  # The loop runs along rows, and wants long ones.
        fill_on_cpu(wide := allocate((len(y), len(x)), out), y, x, profile, deviation, symmetric)
        out.copy_(wide.T)
        return
    cover = list(tiles(out, upper=symmetric))
    fused = x.shape[1] if x.shape[1] <= FEW_DIMS else 0
    first, second = (pad(z[:, :fused], (0, -fused % clenshaw.FACTORS_AT_ONCE)) for z in (x, y))
    factors = first.contiguous().numpy(), second.T.contiguous().numpy()
    if symmetric and not fused:
        for strip in (tile for tile in cover if tile.top == tile.left):
            torch.mm(x[strip.rows], x[strip.top :].T, out=out[strip.rows, strip.top :])
    elif not fused:
        torch.mm(x, y.T, out=out)
    matrix, table = out.numpy(), profile.series.table
    trusted = profile.trusted_range(product_error(x) + deviation)

    def evaluate(tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        room = 1 + (tile.right - tile.left) // gaps.CROWDED
        return clenshaw.evaluate_tile(matrix, tuple(tile), factors, symmetric, table, trusted, room)

    scattered, crowded = zip(*on_threads(evaluate, cover, out.numel()), strict=True)
    if any(map(len, crowded)):
        x_unit, y_unit = directions(x), directions(y)
        for tile, rows in zip(cover, map(torch.from_numpy, crowded), strict=True):
            if len(rows):
                block = out[:, tile.columns]
                gap = gaps.refined_gaps(
                    block.index_select(0, rows), x_unit[rows], y_unit[tile.columns], trusted
                )
                block.index_copy_(0, rows, profile.at_gap(gap).to(out.dtype))
    near = np.concatenate(scattered)
    for start in range(0, len(near), _PAIRS_AT_ONCE):
        places = near[start : start + _PAIRS_AT_ONCE]
        (first, i), (second, j) = map(_used_directions, (x, y), np.divmod(places, len(y)))
        matrix.reshape(-1)[places] = profile.at_gap(gaps.paired_gaps(first, second, i, j)).numpy()


def _used_directions(rows: Tensor, index: np.ndarray) -> tuple[Tensor, Tensor]:
    """The directions of just the rows that `index` names, and `index` renumbered to match."""
    used = np.bincount(index) > 0
    renumbered = np.cumsum(used) - 1
    return directions(rows[torch.from_numpy(np.flatnonzero(used))]), torch.from_numpy(
        renumbered[index]
    )
