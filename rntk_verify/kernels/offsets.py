"""Images in the fused loop, one offset at a time.

A convolution and an activation never mix pairs of positions with different offsets. So each offset
is a small image of its own, which runs through all layers up to the next pooling while it is in the
cache. Only the offsets that later layers read are computed. Several pairs of images lie side by
side in *lanes*, which makes the inner loops long.
"""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rntk_verify.kernels.offset_loop import run_stage
from rntk_verify.kernels.offset_plan import Stage, planned_stage, step_shapes
from rntk_verify.kernels.pairs_cpu import encode, scratch
from rntk_verify.kernels.program import Filter, Steps, slot_count
from rntk_verify.layers.windows import grid_after
from rntk_verify.memory import require_memory
from rntk_verify.progress import tracked
from rntk_verify.threads import on_threads

LANES = 16
_POOLED_BYTES = 2**27  # for each thread


class Stages:
    def __init__(
        self, stages: list[Stage], table: Tensor, channels: int, slots: int, lanes: int
    ) -> None:
        self.stages, self.table, self.channels, self.lanes = stages, table, channels, lanes
        positions = max(int(stage.shapes[:, :, 0].max(axis=0).prod()) for stage in stages)
        self.stride = (positions * lanes + 63) // 64 * 64 + 16
        self.state_size = 3 * (slots + 1) * self.stride
        pooled = 8 * lanes * sum(int(np.prod(stage.pooled)) for stage in stages)
        require_memory(pooled * torch.get_num_threads(), table.device, "the pooled covariances")

    @classmethod
    def of(cls, steps: Steps, directions: Tensor, dtype: torch.dtype, columns: int) -> Self | None:
        """None where offsets do mix: for circular padding, or a pooling inside a sum."""
        cuts = [i + 1 for i, step in enumerate(steps) if isinstance(step, Filter) and step.pools]
        parts = [steps[start:stop] for start, stop in zip([0, *cuts], cuts, strict=False)]
        grid, layouts = (directions.shape[2], directions.shape[3]), []
        for part in parts:
            if (shapes := step_shapes(part, grid)) is None:
                return None
            layouts.append(shapes)
            grid = grid_after(part[-1].windows, shapes[-1, :, 0].tolist())  # type: ignore[union-attr]
        rows, needed = list(directions.unbind(1)), [np.zeros(1, int)] * 2
        stages: list[Stage] = []
        encoded = list(map(encode, parts))
        starts: list[list[int]] = []
        filled = directions[0].numel()
        for _, numbers in encoded:
            starts.append([])
            for of_step in numbers:
                starts[-1].append(filled)
                rows += of_step
                filled += sum(row.shape[1:].numel() for row in of_step)
        for part, shapes, (code, _), at in zip(
            parts[::-1], layouts[::-1], encoded[::-1], starts[::-1], strict=True
        ):
            stage, needed = planned_stage(code, shapes, np.array(at), part[-1].windows, needed)  # type: ignore[union-attr]
            stages.insert(0, stage)
        rows += rows[:1] * 4  # A rule reads four rows, whether or not it uses them.
        table = torch.cat([row.flatten(1).to(dtype) for row in rows], dim=1)
        largest = 8 * sum(int(np.prod(stage.pooled)) for stage in stages)
        lanes = max(1, min(LANES, columns, _POOLED_BYTES // largest))
        return cls(stages, table, directions.shape[1], slot_count(steps), lanes)

    def block(self, rows: slice, columns: slice, upper: bool) -> Tensor:
        """K and Θ, as (2, rows, columns)."""
        firsts = range(columns.start, columns.stop, self.lanes)
        rights = [self._in_lanes(range(first, first + self.lanes)) for first in firsts]
        out = np.zeros((2, rows.stop - rows.start, len(firsts), self.lanes))

        def fill(row: int) -> None:
            left = self._in_lanes([row] * self.lanes)
            for index, (first, right) in enumerate(zip(firsts, rights, strict=True)):
                if not upper or first + self.lanes > row:
                    out[:, row - rows.start, index] = self._run(left, right)[:, 0, 0]

        step = 4 * torch.get_num_threads()
        for start in tracked(range(rows.start, rows.stop, step), "rows of a block"):
            some = range(start, min(start + step, rows.stop))
            on_threads(fill, some, len(some) * len(firsts) * self.lanes * self.table.shape[1])
        return torch.from_numpy(out).flatten(2)[..., : columns.stop - columns.start]

    def with_themselves(self) -> Tensor:
        """K and Θ of each position with itself, as (2, images, rows, columns)."""

        def run(first: int) -> np.ndarray:
            return self._run(table := self._in_lanes(range(first, first + self.lanes)), table)

        parts = on_threads(run, range(0, len(self.table), self.lanes), self.table.numel())
        return torch.from_numpy(np.concatenate(parts, axis=3)).movedim(3, 1)[:, : len(self.table)]

    def _in_lanes(self, images: Any) -> np.ndarray:
        chosen = self.table.numpy()[np.minimum(images, len(self.table) - 1)]
        lanes = scratch(chosen.size, chosen.dtype)
        lanes.reshape(-1, self.lanes)[:] = chosen.T
        return lanes

    def _run(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """At offset 0 of the last pooling, as (2, rows, columns, lanes)."""
        memory, given = scratch(self.state_size, left.dtype), np.empty((0,) * 6)
        for stage in self.stages:
            pooled, sizes = np.zeros((*stage.pooled, self.lanes)), (self.channels, self.stride)
            run_stage(*stage[:5], sizes, left, right, memory, given, pooled)
            given = np.multiply(pooled, stage.weight, out=pooled)
        return given[:, 0, 0]
