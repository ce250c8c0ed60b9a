"""For each operator that takes a weight: that weight's gradient, example by example."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from torch import Tensor
from torch.nn import functional

from rntk_verify.networks.factors import Product
from rntk_verify.networks.graph import MATRIX_PRODUCTS, Node, Use, saved, shape_of

# From a tensor with examples along one axis to (n, *its shape, with that axis divided by n).
Split: TypeAlias = Callable[[Tensor], Tensor]
Lazy: TypeAlias = Callable[[], Product]


class Rule(NamedTuple):
    """`gradient` takes those at the operator's result, as (k, n, ...), and the way to split its
    other tensors. It gives (k, n, entries) or a product, in the order of the source's entries.
    """

    axes: tuple[int, ...]  # of the result, in which the examples may lie
    gradient: Callable[[Tensor, Split], Tensor | Lazy]
    factorised: bool = False  # whether it gives a product
    scratch: int = 0  # entries that making the product takes, for all examples and one output


def rule_for(use: Use) -> Rule | None:
    make = _RULES.get(use.node.name())
    return make(use.node, use.slot, use.shape) if make else None


def _summed(
    node: Node,
    shape: tuple[int, ...],
    factor: Callable[[], Tensor] | None = None,
    scale: float = 1,
    axes: tuple[int, ...] | None = None,
) -> Rule | None:
    """A weight of `shape` is broadcast to the result, and multiplied there by `factor`."""
    result = shape_of(node)
    aligned = (1,) * (len(result) - len(shape)) + shape
    spread = tuple(axis for axis, size in enumerate(aligned) if size == 1)

    def gradient(g: Tensor, split: Split) -> Tensor:
        g = g if factor is None else g * split(factor().to(g).expand(result))
        sums = g.sum(dim=[2 + axis for axis in spread]).reshape(*g.shape[:2], -1)
        return sums if scale == 1 else scale * sums

    return Rule(axes or spread, gradient) if spread else None


def _add(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    sign = -1 if node.name().startswith("Sub") else 1
    return _summed(node, shape, scale=sign * saved(node, "alpha") if slot else 1)


def _multiply(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    return _summed(node, shape, lambda: saved(node, "self" if slot else "other"))


def _divide(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    def factor() -> Tensor:
        divisor = saved(node, "other")
        return -saved(node, "self") / divisor.square() if slot else 1 / divisor

    return _summed(node, shape, factor)


def _expand(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    return _summed(node, shape)


def _repeat(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    """Along the first axis, as instance normalisation does, and code that prepends a token."""
    result = shape_of(node)
    if result[1:] != ((1,) * (len(result) - len(shape)) + shape)[1:] or (
        len(result) > 1 and math.prod(result[1:]) != math.prod(shape)
    ):
        return None
    return Rule((0,), lambda g, _: g.reshape(*g.shape[:2], -1, math.prod(shape)).sum(dim=2))


def _prelu(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    return _summed(node, shape, lambda: saved(node, "self").clamp(max=0)) if slot else None


def _matrix_product(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    name, scale = node.name(), 1.0
    operands = {"Addmm": ("mat1", "mat2"), "Addmv": ("mat", "vec"), "Mv": ("self", "vec")}.get(
        name.removesuffix("Backward0"), ("self", "mat2")
    )
    if name.startswith("Add"):
        if slot == 0:
            return _summed(node, shape, scale=saved(node, "beta"))
        slot, scale = slot - 1, saved(node, "alpha")
    rank = len(shape_of(node))
    if rank == 1 and slot == 0:
        return None

    def gradient(g: Tensor, split: Split) -> Tensor | Lazy:
        other = split(saved(node, operands[1 - slot]))[None].to(g)
        g = g[..., None] if rank == 1 else g
        # For x·W the places are the rows of x, and for W·x its columns.
        left, right = (other, g) if slot else (g.mT, other.mT)
        if rank == 3 and shape[0] > 1:
            return scale * (left.mT @ right).flatten(2)
        product = Product(left.flatten(2, -2), right.flatten(2, -2), scale)
        return lambda: product

    return Rule((max(0, rank - 2) if slot else rank - 1,), gradient, rank < 3 or shape[0] == 1)


def _convolution(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    if slot != 1:
        return _per_channel(node) if slot == 2 else None
    groups, transposed = saved(node, "groups"), saved(node, "transposed")
    geometry = [saved(node, name) for name in ("padding", "dilation", "stride")]
    inputs = saved(node, "input")
    places = tuple(inputs.shape if transposed else shape_of(node))[2:]

    def gradient(g: Tensor, split: Split) -> Tensor | Lazy:
        images = split(inputs)[None].to(g)
        # A transposed convolution is the backward pass of a plain one.
        pixels, windows = (images, g) if transposed else (g, images)

        def product() -> Product:
            left = pixels.movedim(3, -1).flatten(2, -2)
            return Product(left, _patches(windows, shape[2:], places, *geometry))

        if groups == 1:
            return product
        left, right = (f.unflatten(3, (groups, -1)).transpose(2, 3) for f in product()[:2])
        return (left.mT @ right).flatten(2)

    return Rule((0,), gradient, groups == 1, len(inputs) * math.prod((*places, groups, *shape[1:])))


def _patches(
    images: Tensor,
    kernel: tuple[int, ...],
    places: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    stride: tuple[int, ...],
) -> Tensor:
    """From (k, n, frames, channels, *pixels) to (k, n, frames·places, channels·kernel)."""
    rank = len(kernel)
    padding, dilation, stride = (
        (*each, *each[-1:] * rank)[:rank] for each in (padding, dilation, stride)
    )
    windows = functional.pad(images, [side for side in padding[::-1] for _ in range(2)])
    for axis in range(rank):
        span = dilation[axis] * (kernel[axis] - 1) + 1
        windows = windows.unfold(4 + axis, span, stride[axis])[..., :: dilation[axis]]
        windows = windows.narrow(4 + axis, 0, places[axis])
    return windows.movedim(3, 3 + rank).flatten(3 + rank).flatten(2, 2 + rank)


def _embedding(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    indices, padding = saved(node, "indices"), saved(node, "padding_idx")
    if saved(node, "scale_grad_by_freq"):
        return None

    def gradient(g: Tensor, split: Split) -> Lazy:
        ids = split(indices).reshape(1, g.shape[1], -1, 1).long()
        g = g.reshape(*g.shape[:2], -1, shape[1])
        product = Product(ids, g * (ids != padding) if 0 <= padding < shape[0] else g)
        return lambda: product

    return Rule(tuple(range(indices.ndim)), gradient, factorised=True)


def _per_channel(node: Node, factor: Callable[[], Tensor] | None = None) -> Rule | None:
    result = shape_of(node)
    return _summed(node, (result[1], *[1] * (len(result) - 2)), factor, axes=(0,))


def _layer_norm(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    def normalised() -> Tensor:
        return (saved(node, "input") - saved(node, "result1")) * saved(node, "result2")

    return _summed(node, shape, normalised if slot == 1 else None) if slot else None


def _group_norm(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    def normalised() -> Tensor:
        inputs = saved(node, "input")
        mean, scale = (saved(node, name).view(-1, 1) for name in ("result1", "result2"))
        return ((inputs.reshape(len(mean), -1) - mean) * scale).view(inputs.shape)

    return _per_channel(node, normalised if slot == 1 else None) if slot else None


def _batch_norm(node: Node, slot: int, shape: tuple[int, ...]) -> Rule | None:
    def normalised() -> Tensor:
        inputs = saved(node, "input")
        aligned = -1, *[1] * (inputs.ndim - 2)
        mean, variance = (saved(node, f"running_{name}").view(aligned) for name in ("mean", "var"))
        eps = saved(node, "epsilon" if node.name().startswith("Cudnn") else "eps")
        return (inputs - mean).mul_((variance + eps).rsqrt())

    if slot == 0 or saved(node, "training"):
        return None
    return _per_channel(node, normalised if slot == 1 else None)


_RULES: dict[str, Callable[[Node, int, tuple[int, ...]], Rule | None]] = {
    "AddBackward0": _add,
    "SubBackward0": _add,
    "MulBackward0": _multiply,
    "DivBackward0": _divide,
    "ExpandBackward0": _expand,
    "RepeatBackward0": _repeat,
    "PreluKernelBackward0": _prelu,
    **dict.fromkeys(MATRIX_PRODUCTS, _matrix_product),
    "ConvolutionBackward0": _convolution,
    "EmbeddingBackward0": _embedding,
    "NativeLayerNormBackward0": _layer_norm,
    "NativeGroupNormBackward0": _group_norm,
    "NativeBatchNormBackward0": _batch_norm,
    "CudnnBatchNormBackward0": _batch_norm,
}
