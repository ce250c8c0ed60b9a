"""torch's poolings as links of a path, and the padding that joins a window's own."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from rntk_verify.layers.kinds import AvgPool, GlobalPool, Scale
from rntk_verify.layers.structure import NoLimit
from rntk_verify.networks.paths import Pad, Path

_POOL: tuple[Any, ...] = (), (0,), False, True, None  # avg_pool2d's defaults, after its size


def unpadded(path: Path, padding: Sequence[int]) -> tuple[Path, tuple[tuple[int, int], ...], bool]:
    """The path without a last padding, which joins the layer's own; and whether it is circular."""
    if not path or not isinstance(pad := path[-1], Pad) or (pad.circular and any(padding)):
        return path, tuple((size, size) for size in padding), False
    given = ((0, 0), *pad.ends)[-len(padding) :]
    ends = tuple((a + size, b + size) for (a, b), size in zip(given, padding, strict=True))
    return path[:-1], ends, pad.circular


def pooled(path: Path, links: Path) -> Path:
    pool, pad = links[0], path[-1]
    if isinstance(pool, AvgPool) and isinstance(pad, Pad) and not pad.circular:
        own = [before for before, _ in pool.padding] if isinstance(pool.padding, tuple) else [0, 0]
        path, ends, _ = unpadded(path, own)
        return *path, replace(pool, padding=ends), *links[1:]
    return *path, *links


def pooling(name: str, args: Any, inputs: Sequence[int], result: Tensor) -> Path:
    share = math.prod(inputs) // result.numel()
    if name in ("mean", "sum"):
        axes = {axis % len(inputs) for axis in args[1]}
        sizes = tuple(inputs[axis] if axis in axes else 1 for axis in range(2, len(inputs)))
        pool = GlobalPool() if share == math.prod(inputs[2:]) else AvgPool(sizes)
        return pool, *[Scale(share)] * (name == "sum")
    if name == "_adaptive_avg_pool2d" and not any(map(operator.mod, inputs[2:], args[1])):
        return (AvgPool(tuple(map(operator.floordiv, inputs[2:], args[1]))),)
    if name == "avg_pool2d":
        given = [*args[1:], *_POOL[len(args) - 2 :]]
        size, stride, padding, rounds_up, counts_padding, divisor = given
        size, stride, padding = (tuple(v) * (2 // len(v)) for v in (size, stride or size, padding))
        if not rounds_up and not divisor and (counts_padding or not any(padding)):
            return (AvgPool(size, stride, tuple((each, each) for each in padding)),)
    kind = "max pooling" if "max" in name else f"{name} with uneven windows"
    raise NoLimit(f"{kind} has no limit formula; an average over equal windows has")
