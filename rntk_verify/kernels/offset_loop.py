"""The numba loop that takes each offset of a stage through its steps and into the pooling."""

from typing import Any

import numpy as np
from numba import intp, uintp

from rntk_verify.kernels import rules
from rntk_verify.kernels.pairs_cpu import FILTER, SOURCES, Code, Numbers, apply, load, store
from rntk_verify.layers.windows import Grid
from rntk_verify.numerics.pointwise import compiled, get_entry, inner_loop, number, set_entry


@inner_loop
def _overlap(positions: int, offset: int) -> tuple[int, int]:
    """The positions p for which p + offset is one too."""
    return max(0, -offset), min(positions, positions - offset)


@inner_loop
def _add_run(
    state: Numbers, target: int, source: int, count: int, weight: Any, first: bool
) -> None:
    """Of K and Θ, between two slots. `target` and `source` count from the start of the state."""
    values, far = state.values, uintp(2) * state.stride
    to, start = uintp(target), uintp(source)
    if first:
        for j in range(uintp(count)):
            set_entry(values, to + j, 0, weight * get_entry(values, start + j, 0))
            set_entry(values, to + far + j, 2, weight * get_entry(values, start + far + j, 2))
        return
    for j in range(uintp(count)):
        one, two = get_entry(values, start + j, 0), get_entry(values, start + far + j, 2)
        set_entry(values, to + j, 0, get_entry(values, to + j, 0) + weight * one)
        set_entry(values, to + far + j, 2, get_entry(values, to + far + j, 2) + weight * two)


@inner_loop
def _clear(state: Numbers, target: int, count: int) -> None:
    values, far, zero = state.values, uintp(2) * state.stride, number(0, state.values[0])
    for j in range(uintp(count)):
        set_entry(values, uintp(target) + j, 0, zero)
        set_entry(values, uintp(target) + far + j, 2, zero)


@inner_loop
def _convolve(
    state: Numbers, slot: int, shapes: Any, index: int, dy: int, dx: int, lanes: int
) -> None:
    """Along columns into the spare slot, and along rows back. The offset is that of the input."""
    height, width = shapes[index, 0, 0], shapes[index, 1, 0]
    here, spare = 3 * slot * intp(state.stride), len(state.values) - 3 * intp(state.stride)
    (top, bottom), (left, right) = _overlap(height, dy), _overlap(width, dx)
    size, stride, before = shapes[index, 0, 2], shapes[index, 0, 3], shapes[index, 0, 4]
    first, last = _overlap(shapes[index, 0, 6], dy // stride)
    one = number(1, state.values[0])
    for row in range(first, last if left < right else first):
        target, count, fresh = spare + (row * width + left) * lanes, (right - left) * lanes, True
        for tap in range(size):
            source = stride * row - before + tap * shapes[index, 0, 5]
            if top <= source < bottom:
                _add_run(state, target, here + (source * width + left) * lanes, count, one, fresh)
                fresh = False
        if fresh:
            _clear(state, target, count)

    weight, outputs = number(1 / (size * shapes[index, 1, 2]), one), shapes[index, 1, 6]
    size, stride, before = shapes[index, 1, 2], shapes[index, 1, 3], shapes[index, 1, 4]
    start, stop = _overlap(outputs, dx // stride)
    for row in range(first, last if start < stop else first):
        target, source = here + row * outputs * lanes, spare + row * width * lanes
        _clear(state, target + start * lanes, (stop - start) * lanes)
        for tap in range(size):
            shift = tap * shapes[index, 1, 5] - before
            if stride == 1:
                low, high = max(start, left - shift), min(stop, right - shift)
                if low < high:
                    origin, count = source + (low + shift) * lanes, (high - low) * lanes
                    _add_run(state, target + low * lanes, origin, count, weight, False)
                continue
            for column in range(start, stop):
                place = stride * column + shift
                if left <= place < right:
                    origin = source + place * lanes
                    _add_run(state, target + column * lanes, origin, lanes, weight, False)


@inner_loop
def _pool(memory: Any, stride: int, grid: Grid, dy: int, dx: int, covers: Any, pooled: Any) -> None:
    """Add this offset's entries to each pair of pooled positions that takes them."""
    _, rows, columns, _, _, lanes = pooled.shape
    (top, bottom), (left, right) = _overlap(grid[0], dy), _overlap(grid[1], dx)
    for h in range(top, bottom):
        for p in range(covers[0, h, 0], covers[0, h, 1]):
            low, high = covers[0, h + dy, 0] - p + rows // 2, covers[0, h + dy, 1] - p + rows // 2
            for down in range(max(low, 0), min(high, rows)):
                for w in range(left, right):
                    at = uintp((h * grid[1] + w) * lanes)
                    for q in range(covers[1, w, 0], covers[1, w, 1]):
                        start = covers[1, w + dx, 0] - q + columns // 2
                        stop = covers[1, w + dx, 1] - q + columns // 2
                        for across in range(max(start, 0), min(stop, columns)):
                            a, b, c, d = uintp(down), uintp(across), uintp(p), uintp(q)
                            for j in range(uintp(lanes)):
                                pooled[0, a, b, c, d, j] += get_entry(memory, at + j, 0)
                                tangent = get_entry(memory, at + uintp(2 * stride) + j, 2)
                                pooled[1, a, b, c, d, j] += tangent


@inner_loop
def _from_pixels(state: Numbers, count: int, channels: int, left: Numbers, right: Numbers) -> None:
    slot, zero = uintp(0), number(0, state.values[0])
    for j in range(count):
        store(state, slot, j, (zero, zero, zero))
    for channel in range(uintp(channels)):
        first, second = left.start + channel * left.stride, right.start + channel * right.stride
        for j in range(count):
            product = get_entry(left.values, first + j, 3) * get_entry(right.values, second + j, 3)
            set_entry(state.values, state.start + j, 0, load(state, slot, j)[0] + product)
    for j in range(count):
        store(state, slot, j, rules.from_correlation(load(state, slot, j)[0], zero))


def _stage_loop(sources: str) -> Any:
    def run_stage(
        code: Code,
        shapes: np.ndarray,
        starts: np.ndarray,
        offsets: np.ndarray,
        covers: np.ndarray,
        sizes: tuple[int, int],
        left: np.ndarray,
        right: np.ndarray,
        memory: np.ndarray,
        given: np.ndarray,
        pooled: np.ndarray,
    ) -> None:
        """From the pixels, or from the covariances that the last stage has `given`."""
        assert sources
        (channels, stride), lanes, last = sizes, pooled.shape[5], len(shapes) - 1
        for which in range(len(offsets)):
            for index in range(-1, last):
                step = max(index, 0)
                height, width = shapes[step, 0, 0], shapes[step, 1, 0]
                dy = offsets[which, 0] * shapes[step, 0, 1]
                dx = offsets[which, 1] * shapes[step, 1, 1]
                if index >= 0 and code.steps[index, 0] == FILTER:
                    whole = Numbers(memory, uintp(0), uintp(stride))
                    _convolve(whole, intp(code.steps[index, 1]), shapes, index, dy, dx, lanes)
                    continue
                (top, bottom), (start, stop) = _overlap(height, dy), _overlap(width, dx)
                size, count = height * width * lanes, uintp(max(0, stop - start) * lanes)
                base = starts[step] * lanes - intp(code.steps[step, 3]) * size if index >= 0 else 0
                for row in range(top, bottom if count else top):
                    at = (row * width + start) * lanes
                    state = Numbers(memory, uintp(at), uintp(stride))
                    ours = Numbers(left, uintp(base + at), uintp(size))
                    theirs = Numbers(
                        right, uintp(base + at + (dy * width + dx) * lanes), uintp(size)
                    )
                    if index >= 0:
                        apply(state, count, code, uintp(index), ours, theirs)
                    elif not len(given):
                        _from_pixels(state, count, channels, ours, theirs)
                    else:
                        down, across = dy + given.shape[1] // 2, dx + given.shape[2] // 2
                        for field in range(2):
                            values = given[field, down, across, row].ravel()
                            for j in range(count):
                                memory[uintp(at + 2 * field * stride) + j] = values[
                                    uintp(start * lanes) + j
                                ]
            grid = shapes[last, 0, 0], shapes[last, 1, 0]
            _pool(memory, stride, grid, offsets[which, 0], offsets[which, 1], covers, pooled)

    return compiled(run_stage)


run_stage = _stage_loop(SOURCES)
