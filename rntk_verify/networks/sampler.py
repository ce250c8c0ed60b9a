"""Exact draws of the tangent kernel at initialisation, with no m×m matrix."""

import math
from typing import Protocol, runtime_checkable

from torch import Tensor

from rntk_verify.inputs import Array, as_rows, require_integer
from rntk_verify.memory import require_memory
from rntk_verify.networks.passes import ResidualPass, gram_of_gradients, output_scale
from rntk_verify.numerics.gaussian import LazyGaussian, rotated_noise
from rntk_verify.numerics.sphere import require_unit_rows
from rntk_verify.precision import working_dtype
from rntk_verify.seeds import new_seed, standard_normal, stream, torch_stream


@runtime_checkable
class Residual(Protocol):
    """What says which residual network to draw: its limit kernel, or a network like it."""

    @property
    def depth(self) -> int: ...

    @property
    def branch_scale(self) -> float: ...


def sample_tangent_kernel(
    kernel: Residual, x: Array, width: int, seed: int = 0, *, normalized: bool = True
) -> Tensor:
    """The tangent kernel on `x` of one new `ResidualNetwork` with `kernel`'s depth and branch
    scale.

    The law is exactly the dense network's, at O(L·m·n²) time and O(L·m·n) memory for width m.
    A seed gives other draws on another kind of device. The result carries no gradient.

    >>> import torch
    >>> from rntk_verify import ResidualNTK
    >>> kernel, x = ResidualNTK(), torch.eye(3)
    >>> bool((sample_tangent_kernel(kernel, x, width=2**14) - kernel(x)).abs().max() < 0.2)
    True
    """
    if not isinstance(kernel, Residual):
        expected = "a depth and a branch_scale, as a ResidualNTK has"
        raise TypeError(f"kernel must have {expected}, got {type(kernel).__name__}")
    points = as_rows(x, "x").detach()
    require_unit_rows(points, "x")
    width, n, dtype = require_integer(width, "width"), len(points), working_dtype(points)
    depth, total = kernel.depth, (2 * kernel.depth + 1) * n + 1
    size = (
        n * (depth + 6) * (dtype.itemsize + 5) * width
        + (2 * total * min(total, width) + 4 * n * n) * dtype.itemsize
    )
    require_memory(size, points.device, f"a kernel draw on {n} points at width {width}")

    rng, rows = stream(seed, "tangent kernel"), points.to(dtype)
    generator = torch_stream(new_seed(rng), device=points.device)
    # Only the ReLU sees coordinates. The skip path is free to rotate, and so takes almost no room.
    skip = rotated_noise(total, width, rng, rows)

    def hidden(count: int) -> Tensor:
        return standard_normal(generator, count, width)

    blocks = [(LazyGaussian(skip, hidden), LazyGaussian(hidden, skip)) for _ in range(depth)]
    embedded = LazyGaussian(skip, skip).forward(rows) / math.sqrt(width)
    readout = skip(1)[0] * output_scale(depth, kernel.branch_scale, normalized)
    gradients = ResidualPass(blocks, kernel.branch_scale, width, embedded).gradients(readout)
    return gram_of_gradients(gradients).view(n, n).to(points.dtype)
