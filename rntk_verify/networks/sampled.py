"""Networks of any width, whose large Gaussian matrices are drawn only where they are used."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple, Self, TypeAlias, cast

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_examples
from rntk_verify.memory import require_memory
from rntk_verify.networks.layered import LayeredNetwork
from rntk_verify.networks.passes import DenseWeight, Part, Pass, Weight
from rntk_verify.networks.slots import Plan, Slot, Space, initial
from rntk_verify.numerics.gaussian import Budget, LazyGaussian, PlainNoise, RotatedNoise, Side
from rntk_verify.seeds import new_seed, stream, torch_stream

Start: TypeAlias = Tensor | LazyGaussian
_NARROW = 128  # A matrix with a side up to this is cheaper whole than by its products.


class LazyWeight(NamedTuple):
    """std·M + P·core·Qᵀ. An update is a product of inputs that M has met, and so has that form.

    With no `core` it is never trained. With `once`, it serves one pass and no more. A `core` with
    a leading axis is that of several copies, which get equal shares of the rows.
    """

    matrix: LazyGaussian
    std: float
    core: Tensor | None = None
    once: bool = False

    def forward(self, rows: Tensor, factor: float) -> tuple[Tensor, Tensor]:
        coordinates = self.matrix.coordinates(rows)
        scaled = factor * coordinates
        update = None if self.core is None else _updates(scaled, self.core.mT)
        return self.matrix.product(self.std * scaled, False, update), coordinates

    def backward(self, rows: Tensor, factor: float | None) -> tuple[Tensor | None, Tensor]:
        flat, kept, product = rows.flatten(0, 1), rows, None
        if not self.once:
            kept = self.matrix.coordinates(flat, transposed=True).unflatten(0, rows.shape[:2])
        if factor is not None and self.once:
            product = self.matrix.last_product(flat, factor * self.std)
        elif factor is not None:
            scaled = factor * kept
            update = None if self.core is None else _updates(scaled, self.core)
            product = self.matrix.product(self.std * scaled.flatten(0, 1), True, update)
        return None if product is None else product.unflatten(0, rows.shape[:2]), kept


def _updates(coordinates: Tensor, cores: Tensor) -> Tensor | None:
    """Each row's product with the core of its copy, as a matrix."""
    if not cores.numel():
        return None
    copies = len(cores) if cores.ndim == 3 else 1
    shares = coordinates[..., : cores.shape[-2]].unflatten(-2, (copies, -1))
    return (shares @ cores).flatten(0, -2)


def _joined(first: Weight, second: Weight) -> Weight:
    """One weight for two copies, which differ only in their cores."""
    if isinstance(first, LazyWeight) and isinstance(second, LazyWeight) and first.core is not None:
        return first._replace(core=torch.stack([first.core, cast(Tensor, second.core)]))
    return first


def as_weight(
    slot: Slot, start: Start, trained: Tensor | None = None, once: bool = False
) -> Weight:
    if isinstance(start, LazyGaussian):
        return LazyWeight(start, slot.std, trained, once)
    return DenseWeight(start if trained is None else trained)


def draw_starts(
    plan: Plan, seed: int, label: str, like: Tensor, budget: Budget, lazy: bool = True
) -> Iterator[Start]:
    """For each slot. Hidden matrices are Gaussian, whatever their layer's law."""
    rng = stream(seed, label)
    generator = torch_stream(new_seed(rng), device=like.device)

    @cache  # All matrices of a space must draw in the same coordinates.
    def noise(space: Space) -> PlainNoise | RotatedNoise:
        if space.free:
            return RotatedNoise(space.size, generator, rng)
        return PlainNoise(space.size, generator)

    def is_lazy(slot: Slot) -> bool:
        if not lazy or slot.source is None or not (slot.is_hidden or slot.law == "gaussian"):
            return False
        return slot.source.free or slot.target.free or min(slot.shape) > _NARROW

    whole = [slot for slot in plan.slots if not is_lazy(slot)]
    size = sum(slot.shape[0] * slot.shape[1] for slot in whole) * like.element_size()
    require_memory(2 * size, like.device, "the network's matrices that are drawn whole")
    budget.take(size)
    gaussian = (slot._replace(law="gaussian") if slot.is_hidden else slot for slot in whole)
    values = initial(tuple(gaussian), generator)
    for slot in plan.slots:
        if slot.source and is_lazy(slot):
            source, target = slot.source, slot.target
            yield LazyGaussian(
                Side(source.size, noise(target)), Side(target.size, noise(source)), budget
            )
        else:
            yield next(values).to(like.dtype)


class SampledNetwork(LayeredNetwork):
    """One draw of a network. Each call draws what it needs, and agrees with all calls before it.

    It computes in the dtype and on the device of `like`, and its results carry no gradient.
    """

    def __init__(
        self,
        plan: Plan,
        starts: Sequence[Start],
        shape: tuple[int, ...],
        like: Tensor,
        outputs: int | None = None,
        mirrored: bool = False,
    ) -> None:
        super().__init__()
        self.plan, self.starts, self.shape, self.like = plan, starts, shape, like.new_empty(0, 0)
        self.outputs, self.mirrored = outputs, mirrored
        self.width = max(slot.target.size for slot in plan.slots)
        pairs = zip(plan.slots, starts, strict=True)
        first = [
            start if isinstance(start, Tensor) else self.like for s, start in pairs if s.trained
        ]
        if not first:
            raise ValueError("all layers are frozen, so the network has nothing to train")
        self._trained = first * (1 + mirrored)
        self._copies_share_passes = mirrored and not any(start.numel() for start in first)

    def copies(self) -> list[list[Weight]]:
        trained, pairs = iter(self._trained), list(zip(self.plan.slots, self.starts, strict=True))
        return [
            [
                as_weight(slot, start, next(trained) if slot.trained else None)
                for slot, start in pairs
            ]
            for _ in range(1 + self.mirrored)
        ]

    def trained(self) -> list[Tensor]:
        return self._trained

    def with_weights(self, weights: Sequence[Tensor]) -> Self:
        other = copy.copy(self)
        other._trained = list(weights)
        return other

    def rows(self, values: Array, name: str) -> Tensor:
        points = as_examples(values, name, self.shape)
        if points.device != self.like.device:
            raise ValueError(f"{name} must be on {self.like.device}, got {points.device}")
        return points

    def passes(self, points: Tensor) -> Sequence[Pass | Part]:
        rows = self.rows(points, "x").detach().to(self.like)
        self.require_room(rows)
        if not self._copies_share_passes:
            return [Pass(self.plan, weights, rows) for weights in self.copies()]
        first, second = self.copies()
        if not self._trained[0].numel():  # The copies are still equal.
            return Pass(self.plan, first, rows).parts(slice(None), slice(None))
        # Products with the drawn directions are bound by memory, so they serve both at once.
        both = Pass(self.plan, map(_joined, first, second), rows.repeat(2, 1))
        return both.parts(slice(len(rows)), slice(len(rows), None))

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """Calls in the block take no lasting memory, so later ones need not agree with them."""
        with ExitStack() as stack:
            for start in self.starts:
                if isinstance(start, LazyGaussian):
                    stack.enter_context(start.forgetting())
            yield

    @property
    def rank(self) -> int:
        """The most directions that any matrix has been drawn on."""
        lazy = [start for start in self.starts if isinstance(start, LazyGaussian)]
        return max((side.basis.count for m in lazy for side in (m.source, m.target)), default=0)
