"""A Gram matrix that takes long, as a sweep of tiles: resumable, and on Dask for many machines."""

import base64
import hashlib
import math
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rntk_verify.experiments.sweep import Cell, Row, Sweep
from rntk_verify.inputs import Array, as_examples, require_finite, require_integer, values_of
from rntk_verify.kernels.limit import LimitKernel
from rntk_verify.memory import CPU, require_memory
from rntk_verify.numerics.tiles import mirror
from rntk_verify.precision import epsilon
from rntk_verify.progress import tracked
from rntk_verify.threads import torch_threads

VERSION = 1  # of a tile's row: "values" is the Base64 of little-endian float64, row by row
_CHECKED = 32  # stored tiles, at most


def stored_gram(
    kernel: Callable[..., Any],
    x: Array,
    y: Array | None = None,
    *,
    folder: str | PathLike[str],
    tile: int = 64,
    scheduler: str | None = None,
) -> Tensor:
    """`kernel(x, y)`, with each tile kept in `folder` as soon as it is done.

    The same call resumes, and a longer `x` reuses the whole tiles of a shorter one. A row of some
    stored tiles is computed again, so that those of another kernel are not taken up. `scheduler`
    is a Dask address. The result suits `PrecomputedKernel`.
    """
    tile, first = require_integer(tile, "tile"), require_finite(as_examples(x, "x"), "x").detach()
    second = first if y is None else require_finite(as_examples(y, "y", first.shape[1:]), "y")
    require_memory(20 * len(first) * len(second), CPU, f"a {len(first)}×{len(second)} Gram matrix")
    out = torch.empty(len(first), len(second), dtype=first.dtype)
    if not out.numel():
        return out.to(first.device)
    probe = values_of(kernel, "the kernel's values", first[:3].double(), first[:3].double())
    identity = _digest(" ".join(f"{value:.9g}" for value in probe.flatten().tolist()).encode())
    rows, columns = (_blocks(points.detach(), tile) for points in (first, second))
    cells = {}
    for i, (row_name, ours) in enumerate(rows):
        for j, (column_name, theirs) in list(enumerate(columns))[i if y is None else 0 :]:
            settings = {"kernel": identity, "rows": row_name, "columns": column_name}
            call = partial(_tile, kernel, ours, None if y is None and i == j else theirs)
            cells[i, j] = Cell(f"{__name__}:tile", VERSION, settings, first.device.type, call=call)
    sweep = Sweep(list(cells.values()), Path(folder))
    stored = [(place, cell) for place, cell in cells.items() if cell.name in sweep.results]
    for (i, j), cell in stored[:: 1 + len(stored) // _CHECKED]:
        points = (part.to(first.device) for part in (rows[i][1][-1:], columns[j][1]))
        _require_same(
            _stored(sweep, cell), values_of(kernel, "the kernel's values", *points), folder
        )
    local = {"threads": 1 if scheduler else torch.get_num_threads()}  # The values do not follow it.
    for _ in tracked(sweep.run(scheduler, local), "tiles", len(sweep.cells) - len(sweep.results)):
        pass
    for (i, j), cell in cells.items():
        block = out[i * tile : (i + 1) * tile, j * tile : (j + 1) * tile]
        block.copy_(_stored(sweep, cell).view(block.shape))
    if y is None:
        mirror(out[None, :, None])
    return out.to(first.device)


def _stored(sweep: Sweep, cell: Cell) -> Tensor:
    content = base64.b64decode(sweep.results[cell.name][0]["values"])
    return torch.tensor(np.frombuffer(content, "<f8"))


def _require_same(tile: Tensor, last_row: Tensor, folder: object) -> None:
    """A tile's name has only the kernel's values on the first three points."""
    change = (tile[-last_row.numel() :] - last_row.detach().flatten().cpu()).abs().max()
    if change > 16 * math.sqrt(epsilon(last_row)) * tile.abs().max():
        raise ValueError(
            f"{folder} holds tiles of another kernel on these points, whose values differ by "
            f"{change:.2g}; give this kernel another folder"
        )


def _blocks(points: Tensor, tile: int) -> list[tuple[str, Tensor]]:
    """Copies, since a view would take all the points with it to a worker."""
    parts = [part.to(CPU, copy=True) for part in points.split(tile)]
    return [
        (_digest(f"{p.dtype}{p.shape}".encode() + p.double().numpy().tobytes()), p) for p in parts
    ]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _tile(
    function: Any, x: Tensor, y: Tensor | None, /, *, threads: int, device: str, **_: str
) -> list[Row]:
    points = [x.to(device)] * (1 if isinstance(function, LimitKernel) else 2)
    points = points if y is None else [points[0], y.to(device)]
    with torch_threads(threads):
        values = require_finite(values_of(function, "the kernel's values", *points), "the kernel")
    return [
        {"values": base64.b64encode(values.detach().cpu().numpy().astype("<f8").tobytes()).decode()}
    ]
