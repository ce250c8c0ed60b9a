"""Gram matrices of a fitted profile, built in place, one tile at a time."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rntk_verify.data.sphere import directions
from rntk_verify.kernels import clenshaw, gaps
from rntk_verify.kernels.profile import Profile
from rntk_verify.memory import allocate
from rntk_verify.precision import epsilon

_THREADS_FROM = 2**18  # entries; below it, starting threads costs more than they save
_FUSED_DIMS = 8
_PAIRS_AT_ONCE = 2**18
_GRADIENT_TRUST = (-1 + 1e-5, 1 - 1e-5)  # The slope divides by √gap, so it needs the gap's relative accuracy.


class Tile(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int

    @property
    def rows(self) -> slice:
        return slice(self.top, self.bottom)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.right)


def tiles(matrix: Tensor, upper: bool = False) -> Iterator[Tile]:
    """Cover `matrix`, or with `upper` its upper triangle and the square blocks on its diagonal."""
    rows, columns = matrix.shape
    height, width = (256, 2048) if matrix.device.type == "cpu" else (4096, 4096)
    height *= max(1, width // max(1, columns)) if not upper else 1
    for top in range(0, rows, height):
        for left in range(top if upper else 0, columns, width):
            yield Tile(top, min(top + height, rows), left, min(left + width, columns))


class Gram(torch.autograd.Function):
    """The profile at the directions of all pairs of rows. `y` is None for the symmetric matrix of `x`.

    `deviation` bounds the part of an inner product's error that comes from rows not being exactly unit.
    """

    @staticmethod
    def forward(x: Tensor, y: Tensor | None, profile: Profile, deviation: float) -> Tensor:
        symmetric = y is None
        x, y = x.detach(), (x if y is None else y).detach()
        out = allocate((len(x), len(y)), x, f"a {len(x)}×{len(y)} Gram matrix")
        if out.is_cpu and out.numel():
            fill_on_cpu(out, x, y, profile, deviation, symmetric)
        else:
            fill_with_torch(out, x, y, profile, symmetric)
        return _mirror(out) if symmetric else out

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.profile = inputs[2]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        x, y = ctx.saved_tensors
        other = x if y is None else y
        x_unit, y_unit = directions(x), directions(other)
        # Starting from `grad` keeps the sums batched when torch.func maps this pass.
        x_pull, y_pull = (grad.new_zeros(z.shape, dtype=z.dtype) for z in (x_unit, y_unit))
        for tile in tiles(grad):
            first, second = x_unit[tile.rows], y_unit[tile.columns]
            u = first @ second.T
            gap = gaps.refined_gaps(u.detach(), first.detach(), second.detach(), _GRADIENT_TRUST)
            if u.requires_grad:
                gap = gap - (u - u.detach())
            weights = grad[tile.rows, tile.columns] * ctx.profile.slope(gap)
            x_pull[tile.rows] += weights @ second
            y_pull[tile.columns] += weights.T @ first
        x_grad, y_grad = _along_sphere(x_pull, x_unit, x), _along_sphere(y_pull, y_unit, other)
        return (x_grad + y_grad, None, None, None) if y is None else (x_grad, y_grad, None, None)


def _along_sphere(pull: Tensor, unit: Tensor, rows: Tensor) -> Tensor:
    tangent = pull - unit * (pull * unit).sum(dim=1, keepdim=True)
    return (tangent / torch.linalg.vector_norm(rows, dim=1, keepdim=True)).to(rows.dtype)


def _product_error(rows: Tensor) -> float:
    """Rounding in an inner product of unit vectors. Equal entries are the worst case: their errors add up."""
    dim = rows.shape[1]
    return epsilon(rows) * (1 + min(dim / 8, 32 + math.sqrt(dim) / 4))


def fill_on_cpu(out: Tensor, x: Tensor, y: Tensor, profile: Profile, deviation: float, symmetric: bool) -> None:
    """Write the inner products into `out`, turn them into values on threads, then mend those near a cusp."""
    cover = list(tiles(out, upper=symmetric))
    fused = x.shape[1] if x.shape[1] <= _FUSED_DIMS else 0
    factors = np.ascontiguousarray(x.numpy()[:, :fused]), np.ascontiguousarray(y.numpy().T[:fused])
    if symmetric and not fused:
        for strip in (tile for tile in cover if tile.top == tile.left):
            torch.mm(x[strip.rows], x[strip.top :].T, out=out[strip.rows, strip.top :])
    elif not fused:
        torch.mm(x, y.T, out=out)
    matrix, table = out.numpy(), profile.series.table
    trusted = profile.trusted_range(_product_error(x) + deviation)

    def evaluate(tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        room = 1 + (tile.right - tile.left) // gaps.CROWDED
        return clenshaw.evaluate_tile(matrix, tuple(tile), factors, symmetric, table, trusted, room)

    if out.numel() < _THREADS_FROM or (threads := min(torch.get_num_threads(), len(cover))) == 1:
        scattered, crowded = zip(*map(evaluate, cover), strict=True)
    else:
        with ThreadPoolExecutor(threads) as pool:
            scattered, crowded = zip(*pool.map(evaluate, cover), strict=True)

    if any(map(len, crowded)):
        x_unit, y_unit = directions(x), directions(y)
        for tile, rows in zip(cover, map(torch.from_numpy, crowded), strict=True):
            if len(rows):
                block = out[:, tile.columns]
                gap = gaps.refined_gaps(block.index_select(0, rows), x_unit[rows], y_unit[tile.columns], trusted)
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
    return directions(rows[torch.from_numpy(np.flatnonzero(used))]), torch.from_numpy(renumbered[index])


def fill_with_torch(out: Tensor, x: Tensor, y: Tensor, profile: Profile, symmetric: bool) -> None:
    """The path for any device. Its products are in float64, where TF32 does not reach."""
    x, y = directions(x), directions(y)
    trusted = profile.trusted_range(_product_error(x) + 4 * epsilon(x))
    for tile in tiles(out, upper=symmetric):
        first, second = x[tile.rows], y[tile.columns]
        out[tile.rows, tile.columns] = profile.at_gap(gaps.refined_gaps(first @ second.T, first, second, trusted))


def _mirror(out: Tensor) -> Tensor:
    """Copy the upper triangle onto the lower one, and set the diagonal to 1."""
    for tile in tiles(out, upper=True):
        left = max(tile.left, tile.bottom)
        if tile.top == tile.left:
            upper = out[tile.rows, tile.rows].triu(1)
            torch.add(upper, upper.T, out=out[tile.rows, tile.rows])
        out[left : tile.right, tile.rows] = out[tile.rows, left : tile.right].T
    return out.fill_diagonal_(1)
