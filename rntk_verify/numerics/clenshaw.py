"""Chebyshev series in numba, for CPU speed without a compiler.

A series is regrouped as Σ_j q_j(t)·T_j(T_6(t)) with quintics q_j. Horner's rule for those and
Clenshaw's for the sum take 7 operations for 6 terms, where Clenshaw's alone takes 12. Every inner
loop runs over a block of entries, which is what lets LLVM vectorise it.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from rntk_verify.numerics.pointwise import compiled, inner_loop

BLOCK = 512
FACTORS_AT_ONCE = 4
_GROUP = 6
_TO_POWERS = np.stack(
    [np.pad(chebyshev.cheb2poly(row), (0, _GROUP - 1 - k)) for k, row in enumerate(np.eye(_GROUP))]
)


class Table(NamedTuple):
    """A series in the layout that the loop reads."""

    edges: np.ndarray
    quintics: np.ndarray  # by panel, j and power
    degrees: np.ndarray  # each panel's last j, whose quintic is a constant
    widest: int


def tabulate(edges: np.ndarray, panels: tuple[np.ndarray, ...]) -> Table:
    degrees = np.array([max(1, -((1 - len(panel)) // _GROUP)) for panel in panels])
    size = _GROUP * (degrees.max() + 1)
    terms = np.stack([np.pad(panel, (0, size - len(panel))) for panel in panels])
    for k in range(size - 1, _GROUP, -1):
        if rest := k % _GROUP:  # T_(6j+i) = 2·T_i·T_6j − T_(6j−i)
            terms[:, k - 2 * rest] -= terms[:, k]
            terms[:, k] *= 2
    quintics = terms.reshape(len(panels), -1, _GROUP) @ _TO_POWERS
    return Table(edges, quintics, degrees, int(np.diff(edges).argmax()))


@compiled
def _aligned(size: int, like: np.ndarray) -> np.ndarray:
    """It starts on a cache line, since a vector that straddles two takes twice as long to store."""
    memory = np.empty(size + 64, like.dtype)
    start = (64 - np.int64(memory.ctypes.data) % 64) // like.itemsize
    return memory[start : start + size]


@compiled
def _scratch(like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    stride = BLOCK + 80
    return _aligned(7 * stride, like).reshape(7, stride), np.empty((2, BLOCK + 1), np.uint16)


@inner_loop
def _quintic(table: Table, panel: int, j: int, like: np.ndarray) -> tuple[float, ...]:
    real, c = like.dtype.type, table.quintics[panel, j]
    return real(c[5]), real(c[4]), real(c[3]), real(c[2]), real(c[1]), real(c[0])


@inner_loop
def _at(c: tuple[float, ...], t: float) -> float:
    return ((((c[0] * t + c[1]) * t + c[2]) * t + c[3]) * t + c[4]) * t + c[5]


@compiled
def _sum_panel(s: np.ndarray, out: np.ndarray, table: Table, panel: int, work: np.ndarray) -> None:
    real, degree = s.dtype.type, table.degrees[panel]
    low, high = table.edges[panel], table.edges[panel + 1]
    centre, scale = real((low + high) / 2), real(2 / (high - low))
    points, twice, current, previous = work[0], work[1], work[2], work[3]
    last = real(table.quintics[panel, degree, 0])
    for i in range(len(s)):
        t = points[i] = (s[i] - centre) * scale
        third = t * (real(8) * t * t - real(6))  # 2·T_3
        twice[i], current[i], previous[i] = third * third - real(2), last, 0
    for j in range(degree - 1, 0, -1):
        c = _quintic(table, panel, j, s)
        for i in range(len(s)):
            previous[i] = _at(c, points[i]) + (twice[i] * current[i] - previous[i])
        current, previous = previous, current
    c = _quintic(table, panel, 0, s)
    for i in range(len(s)):
        out[i] = _at(c, points[i]) + (real(0.5) * twice[i] * current[i] - previous[i])


@compiled
def _count_outside(values: np.ndarray, low: float, high: float) -> int:
    count = 0
    for j in range(len(values)):
        count += (values[j] < low) | (values[j] > high)
    return count


@compiled
def _sum_block(
    s: np.ndarray, out: np.ndarray, table: Table, work: np.ndarray, places: np.ndarray
) -> None:
    """Sum the widest panel for all of `s` at once, then redo the entries in other panels."""
    last = len(table.degrees) - 1
    low, high = s.dtype.type(table.edges[table.widest]), s.dtype.type(table.edges[table.widest + 1])
    left = _count_outside(s, low, high) if last else 0
    if left < len(s):
        _sum_panel(s, out, table, table.widest, work)
    if left == 0:
        return
    outliers, members, packed, sums = places[0], places[1], work[4], work[5]
    left = 0
    for j in range(len(s)):
        outliers[left] = j
        left += (s[j] < low) | (s[j] > high)
    while left:
        panel = min(max(np.searchsorted(table.edges, s[outliers[0]], side="right") - 1, 0), last)
        start = table.edges[panel] if panel else -np.inf
        stop = table.edges[panel + 1] if panel < last else np.inf
        count = kept = 0
        for j in outliers[:left]:
            inside = (start <= s[j]) & (s[j] <= stop)
            members[count], packed[count], outliers[kept] = j, s[j], j
            count += inside
            kept += not inside
        _sum_panel(packed[:count], sums, table, panel, work)
        for k in range(count):
            out[members[k]] = sums[k]
        left = kept


@compiled
def evaluate_in_place(values: np.ndarray, table: Table) -> None:
    """Replace each entry s of the vector `values` by the series at s."""
    work, places = _scratch(values)
    for start in range(0, len(values), BLOCK):
        block = values[start : start + BLOCK]
        s = work[6, : len(block)]
        for j in range(len(block)):
            s[j] = block[j]
        _sum_block(s, block, table, work, places)


@inner_loop
def _coordinates(
    row: np.ndarray, s: np.ndarray, x: np.ndarray, y: np.ndarray, trusted: tuple[float, float]
) -> int:
    """Write s(u) for the inner products in `row`, and count those that are not `trusted`.

    If `x` has entries, it first writes the products of `x` and the columns of `y` to `row`. The
    square roots have a unit of their own, so all else in their loop is free.
    """
    real, count = row.dtype.type, 0
    half, zero, given = real(0.5), real(0), len(x) != FACTORS_AT_ONCE
    for k in range(FACTORS_AT_ONCE, len(x), FACTORS_AT_ONCE):
        for j in range(len(row)):
            row[j] = _four_products(x, y, k, j) + (row[j] if k > FACTORS_AT_ONCE else zero)
    for j in range(len(row)):
        u = row[j] if given else zero
        if len(x):
            u = row[j] = u + _four_products(x, y, 0, j)
        count += (u < trusted[0]) | (u > trusted[1])
        s[j] = np.sqrt(max(half + half * u, zero)) - np.sqrt(max(half - half * u, zero))
    return count


@inner_loop
def _four_products(x: np.ndarray, y: np.ndarray, k: int, j: int) -> float:
    return x[k] * y[k, j] + x[k + 1] * y[k + 1, j] + x[k + 2] * y[k + 2, j] + x[k + 3] * y[k + 3, j]


@compiled
def evaluate_tile(
    matrix: np.ndarray,
    tile: tuple[int, int, int, int],
    factors: tuple[np.ndarray, np.ndarray],
    symmetric: bool,
    table: Table,
    trusted: tuple[float, float],
    room: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each inner product u in `matrix[top:bottom, left:right]` by the series at s(u).

    Unless they are empty, `factors` are x and yᵀ, padded to a multiple of `FACTORS_AT_ONCE`, and u
    is formed here, which saves a trip through memory.

    Returns the flat positions where u lay outside the `trusted` range, and the rows that
    were left as they are because they hold more than `room` such entries.
    """
    top, bottom, left, right = tile
    real = matrix.dtype.type
    low, high = real(trusted[0]), real(trusted[1])
    work, places = _scratch(matrix)
    s = _aligned(right - left, matrix)
    columns = np.ascontiguousarray(factors[1][:, left:right])
    positions, found = np.empty(room * (bottom - top), np.int64), 0
    crowded, skipped = np.empty(bottom - top, np.int64), 0
    for i in range(top, bottom):
        row = matrix[i, left:right]
        untrusted = _coordinates(row, s, factors[0][i], columns, (low, high))
        if symmetric and left <= i < right:  # The diagonal is known, and needs no mending.
            untrusted -= (row[i - left] < low) | (row[i - left] > high)
            row[i - left] = s[i - left] = 0
        if untrusted > room:
            crowded[skipped] = i
            skipped += 1
            continue
        for start in range(0, len(row), BLOCK):
            u = row[start : start + BLOCK]
            if untrusted and _count_outside(u, low, high):
                for j in range(len(u)):
                    if (u[j] < low) | (u[j] > high):
                        positions[found] = i * matrix.shape[1] + left + start + j
                        found += 1
            _sum_block(s[start : start + BLOCK], u, table, work, places)
    return positions[:found].copy(), crowded[:skipped]
