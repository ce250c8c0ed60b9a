"""The Gram matrix of a limit kernel, block by block, so that memory is bounded for any n."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rntk_verify.kernels.images import ImagePairs
from rntk_verify.kernels.pairs import Pairs
from rntk_verify.kernels.pairs_cpu import BLOCK
from rntk_verify.kernels.program import Program
from rntk_verify.layers.kinds import Layers
from rntk_verify.layers.structure import first_block, walk
from rntk_verify.memory import allocate
from rntk_verify.numerics.fusing import worth_fusing
from rntk_verify.numerics.tiles import Tile, mirror
from rntk_verify.progress import tracked
from rntk_verify.threads import torch_threads


def needs_gradient(layers: Layers, *points: Tensor) -> bool:
    numbers = [*points, *(value for layer in walk(layers) for value in vars(layer).values())]
    return torch.is_grad_enabled() and any(getattr(n, "requires_grad", False) for n in numbers)


def gram(layers: Layers, tangent: bool, x: Tensor, y: Tensor | None, seed: int = 0) -> Tensor:
    """For float64 rows, or images in their working dtype. Without `y` it is exactly symmetric."""
    other, of_images = x if y is None else y, x.ndim > 2
    with_gradient = needs_gradient(layers, x, other)
    fused = x.is_cpu and not with_gradient
    if fused and 16 * len(other) < min(len(x), 512):  # The loops want long rows.
        return gram(layers, tangent, other, x, seed).T.contiguous()
    out = allocate((len(x), len(other)), x, f"a {len(x)}×{len(other)} Gram matrix")
    fuse = not x.is_cpu and not with_gradient and worth_fusing(out.numel(), x.device)

    brief = not first_block(layers) and all(getattr(each, "form", True) for each in walk(layers))

    def block_at(place: Tile, matrix: Tensor | None = None) -> Tensor | None:
        first, second = x[place.rows], other[place.columns]
        points = first if y is None and place.top == place.left else torch.cat([first, second])
        rows, columns = slice(0, len(first)), slice(len(points) - len(second), len(points))
        if of_images:
            return ImagePairs(layers, points, fused).block(rows, columns, tangent)
        if matrix is None:
            return Pairs(Program(layers, points, seed), tangent).block_by_torch(rows, columns, fuse)
        # torch's idle threads spin for some milliseconds, on the cores that the loop needs.
        threads = torch.get_num_threads()
        with torch_threads(1 if brief and len(first) > BLOCK else threads):
            Pairs(Program(layers, points, seed), tangent).fill(
                matrix, place, rows, columns, threads
            )
        return None

    side = _side(layers, x, with_gradient)
    # A few rows get wide blocks, unless each point has so many numbers that they leave the cache.
    stretches = y is not None and (brief or not fused)
    stretch = min(side // 128, side // max(1, len(x))) if stretches else 1
    places = _places(len(x), len(other), side, side * max(1, stretch), upper=y is None)
    for place in tracked(places, "blocks of a Gram matrix"):
        if with_gradient and len(places) > 1:  # The backward pass then holds one block at a time.
            block = checkpoint(block_at, place, use_reentrant=False)
        else:
            block = block_at(place, out if fused else None)
        if block is not None:
            out[place.rows, place.columns] = block
    if y is None and with_gradient:
        return out.triu() + out.triu(1).T
    if y is None:
        mirror(out[None, :, None])
    return out


def _side(layers: Layers, x: Tensor, with_gradient: bool) -> int:
    if x.ndim > 2:  # A block holds some numbers for each layer at each position of each image.
        numbers = x[:1, 0].numel() * len(list(walk(layers)))
        return 8 if with_gradient else max(16, min(512, 2**21 // max(1, numbers)) // 16 * 16)
    if with_gradient:
        return 256 if x.is_cpu else 1024
    return 1024 if first_block(layers) else 2048


def _places(height: int, width: int, side: int, across: int, upper: bool) -> list[Tile]:
    return [
        Tile(top, min(top + side, height), left, min(left + across, width))
        for top in range(0, height, side)
        for left in range(top if upper else 0, width, across)
    ]
