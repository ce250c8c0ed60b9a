"""Forward and backward passes through an architecture, and the tangent kernel that they give.

The passes ask only for products with each matrix, so dense and lazily drawn networks share them.
Vectors are rows.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from rntk_verify.layers.activations import Activation, Kink
from rntk_verify.layers.kinds import (
    Affine,
    Conv,
    Dense,
    Layer,
    LayerNorm,
    Layers,
    Pool,
    Prepare,
    Scale,
    Sum,
)
from rntk_verify.layers.windows import Windows
from rntk_verify.memory import allocate
from rntk_verify.networks.factors import Gram, Product, Share
from rntk_verify.networks.slots import Plan, Slot, has_bias
from rntk_verify.numerics.gaussian import padded
from rntk_verify.numerics.tiles import mirror

_RELU = Kink(0.5, 0.5, 0.0)


class Weight(Protocol):
    """A matrix M. Its products may be overwritten.

    Each comes with the rows that it got, in the coordinates in which M is trained.
    """

    def forward(self, rows: Tensor, factor: float) -> tuple[Tensor, Tensor]:
        """factor·M·x for each row x."""

    def backward(self, rows: Tensor, factor: float | None) -> tuple[Tensor | None, Tensor]:
        """factor·Mᵀ·y for each row y. With no factor, the product is not wanted."""


class DenseWeight(NamedTuple):
    matrix: Tensor

    def forward(self, rows: Tensor, factor: float) -> tuple[Tensor, Tensor]:
        return (rows @ self.matrix.to(rows).T).mul_(factor), rows

    def backward(self, rows: Tensor, factor: float | None) -> tuple[Tensor | None, Tensor]:
        return None if factor is None else (rows @ self.matrix.to(rows)).mul_(factor), rows


class Factors(NamedTuple):
    """The gradient of output k at point i, in one matrix, is scale·outer(left[k, i], right[i])."""

    scale: float
    left: Tensor
    right: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[-1], self.right.shape[-1]

    def share(self) -> Share:
        return Share(self.left.shape[-1], [self.product])

    def product(self, height: int | None = None, width: int | None = None) -> Product:
        """Cut to this size, past which the other factor of an inner product is 0."""
        left, right = self.left, self.right
        if height is not None:
            left, right = left[..., :height], right[:, :width]
        return Product(left.unsqueeze(2), right[None, :, None], self.scale)


class _Use(NamedTuple):
    slot: Slot
    weight: Weight
    inputs: Tensor
    follows_training: bool  # whether some matrix before it is trained


Backward = Generator[Factors, None, Tensor | None]


class Pass:
    """The outputs of `plan` at the rows `x`, with one of `weights` for each slot."""

    def __init__(self, plan: Plan, weights: Iterable[Weight], x: Tensor) -> None:
        self._pending = zip(plan.slots, weights, strict=True)
        self._trained = False
        self._tape: list[tuple[Layer, Any]] = []
        self.output = self._forward(plan.layers, x, self._tape).flatten(1)

    def gradients(self, scale: float = 1.0) -> Iterator[Factors]:
        """Of `scale` times each output, for the trained slots from last to first. Only once."""
        n, k = self.output.shape
        seed = scale * torch.eye(k, dtype=self.output.dtype, device=self.output.device)
        return self._backward(self._tape, seed[:, None].expand(k, n, k))

    def parts(self, *rows: slice) -> list["Part"]:
        """As if each of these slices had had a pass of its own."""
        factors = cache(lambda: list(self.gradients()))
        return [Part(self.output[each], factors, each) for each in rows]

    def _use(self, rows: Tensor) -> tuple[Tensor, _Use]:
        slot, weight = next(self._pending)
        product, inputs = weight.forward(rows, slot.factor)
        use = _Use(slot, weight, inputs, self._trained)
        self._trained |= slot.trained
        return product, use

    def _convolve(self, layer: Conv, x: Tensor) -> tuple[Tensor, _Use]:
        """Only autograd goes back through this."""
        (slot, weight), x = next(self._pending), _as_images(x)
        assert isinstance(weight, DenseWeight)
        rows, columns = windows = layer.windows((x.shape[2], x.shape[3]))
        filters = weight.matrix.to(x).view(len(weight.matrix), -1, rows.size, columns.size)
        options = (rows.stride, columns.stride), 0, (rows.dilation, columns.dilation)
        product = functional.conv2d(_padded(x, windows), filters, None, *options)
        return product.mul_(slot.factor), _Use(slot, weight, x, self._trained)

    def _vector(self, x: Tensor) -> tuple[Tensor, _Use]:
        slot, weight = next(self._pending)
        assert isinstance(weight, DenseWeight)
        use = _Use(slot, weight, x.new_ones(1, 1).expand(len(x), 1), self._trained)
        self._trained |= slot.trained
        return slot.factor * weight.matrix.to(x).view(1, -1, *[1] * (x.ndim - 2)), use

    def _forward(self, layers: Layers, x: Tensor, tape: list[tuple[Layer, Any]]) -> Tensor:
        given = x
        for layer in layers:
            free = x is not given and not x.requires_grad  # to be overwritten
            kept: Any = None
            if isinstance(layer, Dense):
                x, use = (
                    self._convolve(layer, x) if isinstance(layer, Conv) else self._use(x.flatten(1))
                )
                kept = [use]
                if has_bias(layer):
                    bias, use = self._vector(x)
                    x, kept = x.add_(bias), [*kept, use]
            elif isinstance(layer, Activation) and layer.form == _RELU:
                x = x.relu_() if free else x.relu()
                kept = x > 0
            elif isinstance(layer, Activation):
                x, kept = layer(x), x
            elif isinstance(layer, Scale):
                x = x * layer.factor
            elif isinstance(layer, Pool):
                x = _pooled(layer, _as_images(x))
            elif isinstance(layer, Sum):
                kept = [[] for _ in layer.branches]
                x = _total(map(self._forward, layer.branches, [x] * len(kept), kept))
            elif isinstance(layer, LayerNorm):
                x, kept = _normalised(layer, x), x
            elif isinstance(layer, Affine):
                (gain, first), (shift, second) = self._vector(x), self._vector(x)
                x, kept = x * gain + shift, (x, gain, first, second)
            else:
                assert isinstance(layer, Prepare)
                x = layer.function(x.clone())
            tape.append((layer, kept))
        return x

    def _backward(self, tape: list[tuple[Layer, Any]], delta: Tensor | None) -> Backward:
        given = delta
        while tape and delta is not None:
            layer, kept = tape.pop()
            if isinstance(layer, Dense):
                yield from _of_vectors(delta, *kept[1:])
                use = kept[0]
                if not (use.slot.trained or use.follows_training):
                    return None
                factor = use.slot.factor if use.follows_training else None
                delta, left = use.weight.backward(delta, factor)
                if use.slot.trained:
                    yield Factors(use.slot.factor, left, use.inputs)
                given = None
            elif isinstance(layer, Activation):
                slope = layer.slope(kept) if kept.is_floating_point() else kept
                delta = delta * slope if delta is given else delta.mul_(slope)
            elif isinstance(layer, Scale):
                delta = delta * layer.factor
            elif isinstance(layer, Sum):
                parts = []
                for branch in reversed(kept):
                    parts.append((yield from self._backward(branch, delta)))
                reached = [part for part in parts if part is not None]
                delta = given = _total(reached) if len(reached) == len(parts) else None
            elif isinstance(layer, LayerNorm):
                pull = torch.func.vjp(partial(_normalised, layer), kept)[1]
                delta = torch.stack([pull(of_output)[0] for of_output in delta])
            elif isinstance(layer, Affine):
                x, gain, first, second = kept
                yield from _of_vectors(delta, second)
                yield from _of_vectors(delta * x, first)
                delta = delta * gain
        return delta


class Part(NamedTuple):
    """Some rows of a `Pass`."""

    output: Tensor
    factors: Callable[[], list[Factors]]  # of all its rows
    rows: slice

    def gradients(self, scale: float = 1.0) -> Iterator[Factors]:
        for own, left, right in self.factors():
            yield Factors(scale * own, left[:, self.rows], right[self.rows])


def _of_vectors(delta: Tensor, *uses: _Use) -> Iterator[Factors]:
    return (Factors(use.slot.factor, delta, use.inputs) for use in uses if use.slot.trained)


def _as_images(x: Tensor) -> Tensor:
    """A sequence has one row, and a vector one position."""
    return x.reshape(*x.shape[:2], *[1] * (4 - x.ndim), *x.shape[2:])


def _padded(x: Tensor, windows: Windows) -> Tensor:
    ends = [end for window in windows[::-1] for end in (window.before, window.after)]
    mode = "circular" if windows[1].circular else "constant"
    return functional.pad(x, ends, mode) if any(ends) else x


def _pooled(layer: Pool, x: Tensor) -> Tensor:
    rows, columns = windows = layer.windows((x.shape[2], x.shape[3]))
    sizes, strides = (rows.size, columns.size), (rows.stride, columns.stride)
    return functional.avg_pool2d(_padded(x, windows), sizes, strides)


def _normalised(layer: LayerNorm, x: Tensor) -> Tensor:
    normalise = functional.layer_norm if layer.centred else functional.rms_norm
    return normalise(x, x.shape[1:], eps=layer.eps)


def _total(parts: Iterable[Tensor]) -> Tensor:
    """In a space that is drawn as it is used, later vectors have more coordinates."""
    parts = list(parts)
    if len({part.ndim for part in parts}) > 1:
        parts = list(map(_as_images, parts))
    first, *others = (padded(part, max(each.shape[-1] for each in parts)) for part in parts)
    return sum(others, first)


def gram_of_gradients(first: Iterable[Factors], second: Iterable[Factors] | None = None) -> Tensor:
    """Σ ⟨∇f(x_i), ∇f(y_j)⟩ over matrices, as (n, k, n′, k): ⟨a·bᵀ, c·dᵀ⟩ = (a·c)(b·d).

    Without `second`, y = x: only one triangle of blocks is computed, and the result is exactly
    symmetric.
    """
    total = None
    pairs = ((f, f) for f in first) if second is None else zip(first, second, strict=True)
    for one, other in pairs:
        if total is None:
            k = len(one.left)
            total = allocate((len(one.right), k, len(other.right), k), one.left).zero_()
            gram = Gram(total.permute(1, 0, 3, 2), upper=second is None)
        if other is one:
            gram.add_by_pairs(product := one.product(), product)
        else:
            gram.add_by_pairs(one.product(*other.shape), other.product(*one.shape))
    if total is None:
        raise ValueError("all layers are frozen, so the network has no tangent kernel")
    if second is None:
        mirror(gram.out)
    return total
