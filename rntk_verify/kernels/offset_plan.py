"""Which offsets and positions each stage between two poolings has to compute."""

from typing import NamedTuple

import numpy as np

from rntk_verify.kernels import rules
from rntk_verify.kernels.pairs_cpu import Code
from rntk_verify.kernels.program import Filter, Steps
from rntk_verify.layers.windows import Grid, Windows, grid_after


class Stage(NamedTuple):
    """The steps up to a pooling. Along an axis, the offset o there is o·spread at each step."""

    code: Code
    shapes: np.ndarray  # for each step and axis: positions, spread, and a filter's five numbers
    starts: np.ndarray  # of each step's numbers in a table, in positions
    offsets: np.ndarray  # those that are needed before the pooling, as (count, 2)
    covers: np.ndarray  # for each axis and position, the range of pooled positions that take it
    pooled: tuple[int, ...]  # the shape of the result: 2, the offsets, the positions
    weight: float  # of a pair of positions in the pooling


def step_shapes(steps: Steps, grid: Grid) -> np.ndarray | None:
    """Follow each slot's positions, and the product of the strides that it has met."""
    slots, found = {0: (grid, (1, 1))}, []
    for step in steps:
        windows = [(1, 1, 0, 1, 1)] * 2
        if isinstance(step, Filter):
            grid, jumps = slots[step.slot]
            if any(window.circular for window in step.windows) or (step.pools and len(slots) > 1):
                return None
            after = grid_after(step.windows, grid)
            windows = [
                (w.size, w.stride, w.before, w.dilation, n)
                for w, n in zip(step.windows, after, strict=True)
            ]
            slots[step.slot] = after, (jumps[0] * windows[0][1], jumps[1] * windows[1][1])
        else:
            if step.other not in slots:
                return None
            grid, jumps = slots[step.other]
            rule = getattr(step, "rule", None)
            if rule is rules.add and slots.get(step.slot) != (grid, jumps):
                return None
            if rule in (rules.add, rules.series, rules.mend):
                del slots[step.other]  # That was its last use.
                grid, jumps = slots[step.slot]
            slots[step.slot] = grid, jumps
        found.append([(grid[axis], jumps[axis], *windows[axis]) for axis in range(2)])
    shapes = np.array(found)
    shapes[:, :, 1] = shapes[-1, :, 1] // shapes[:, :, 1]
    return shapes


def planned_stage(
    code: Code, shapes: np.ndarray, starts: np.ndarray, windows: Windows, wanted: list[np.ndarray]
) -> tuple[Stage, list[np.ndarray]]:
    """From the offsets `wanted` after its pooling, and with those that it wants itself."""
    sizes, outputs = shapes[-1, :, 0], shapes[-1, :, 6]
    covers, offsets, spans = np.zeros((2, sizes.max(), 2), int), [], []
    for axis, window in enumerate(windows):
        kept = wanted[axis][np.abs(wanted[axis]) < outputs[axis]]
        every = np.arange(1 - sizes[axis], sizes[axis])
        offsets.append(
            every[(np.abs(every[:, None] - window.stride * kept) < window.size).any(axis=1)]
        )
        spans.append(2 * int(np.abs(kept).max()) + 1)
        places = np.arange(sizes[axis]) + window.before
        ends = np.stack([places - window.size, places], axis=1) // window.stride + 1
        covers[axis, : sizes[axis]] = ends.clip(0, outputs[axis])
    pairs = np.stack(np.meshgrid(*offsets, indexing="ij"), axis=-1).reshape(-1, 2)
    weight = 1 / (windows[0].size * windows[1].size) ** 2
    stage = Stage(code, shapes, starts, pairs, covers, (2, *spans, *outputs.tolist()), weight)
    return stage, [offsets[axis] * shapes[0, axis, 1] for axis in range(2)]
