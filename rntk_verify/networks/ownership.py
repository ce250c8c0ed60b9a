"""Which example each row of a layer belongs to. The batch axis may have moved, or merged.

One more backward pass gives each example a mark of its own. A row of the gradient that belongs
to an example is then scaled by that mark, and by no other.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Layout(NamedTuple):
    """Along `axis`, the examples come `outer` times in turn."""

    axis: int
    outer: int
    examples: int

    def split(self, values: Tensor, leading: int = 0) -> Tensor:
        """With the examples in an axis of their own, after the `leading` ones."""
        axis = leading + self.axis
        parts = values.unflatten(axis, (self.outer, self.examples, -1))
        return parts.movedim(axis + 1, leading).flatten(axis + 1, axis + 2)


@lru_cache(maxsize=64)
def marks(count: int) -> np.ndarray:
    """Of size 1 to 2 and of both signs, with no pattern that a layout could share."""
    rng = np.random.default_rng(0)
    return (1 + rng.permutation(count) / count) * (-1) ** np.arange(count)


def row_lengths(gradient: Tensor, axes: tuple[int, ...]) -> Tensor:
    """With the other axes reduced to length 1."""
    others = [axis for axis in range(gradient.ndim) if axis not in axes]
    return (
        torch.linalg.vector_norm(gradient, dim=others, keepdim=True) if others else gradient.abs()
    )


def find_layout(
    plain: np.ndarray, marked: np.ndarray, axes: tuple[int, ...], sizes: np.ndarray, eps: float
) -> Layout | None:
    """From the `row_lengths` without and with marks of these `sizes`."""
    count, tolerance = len(sizes), eps**0.5 * np.linalg.norm(marked)
    for layout in _layouts(plain.shape, axes, count):
        shape = math.prod(plain.shape[: layout.axis]) * layout.outer, count, -1
        if (
            np.linalg.norm(plain.reshape(shape) * sizes[:, None] - marked.reshape(shape))
            <= tolerance
        ):
            return layout
    return None


def _layouts(shape: tuple[int, ...], axes: tuple[int, ...], count: int) -> Iterator[Layout]:
    for axis in (axis for axis in axes if shape[axis] % count == 0):
        rest = shape[axis] // count
        yield from (Layout(axis, outer, count) for outer in range(1, rest + 1) if rest % outer == 0)
