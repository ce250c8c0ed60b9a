"""Networks whose own passes give their gradients, without autograd."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from rntk_verify.inputs import Array, as_rows, promote, require_finite
from rntk_verify.layers.kinds import Dense
from rntk_verify.memory import require_memory
from rntk_verify.networks.jacobian import Jacobian
from rntk_verify.networks.linearisation import Linearisation
from rntk_verify.networks.modules import Examples, RowFunction
from rntk_verify.networks.passes import Factors, Part, Pass, Weight, gram_of_gradients
from rntk_verify.networks.slots import Plan
from rntk_verify.numerics.gaussian import padded
from rntk_verify.precision import working_dtype


class Factorised(Linearisation):
    @classmethod
    def adopt(cls, function: RowFunction, x: Examples) -> tuple[RowFunction, int]:
        net = cast(LayeredNetwork, function.model).requires_grad_(False)
        net.rows(x.tensors[0], "x")
        return function, net.plan.outputs

    @classmethod
    def evaluate(cls, function: RowFunction, x: Examples) -> Tensor:
        return function.model(x.tensors[0])  # The network follows its input's dtype.

    @classmethod
    def movement(cls, now: Any, start: Any) -> Tensor:
        pairs = zip(now.trained(), start.trained(), strict=True)
        return torch.stack([torch.dist(one, padded(first, *one.shape)) for one, first in pairs])

    @property
    def net(self) -> "LayeredNetwork":
        return cast(LayeredNetwork, self.function.model)

    @property
    def weights(self) -> Sequence[Tensor]:
        pairs = zip(self.net.trained(), self.factors, strict=True)
        return [padded(weight, *factors.shape) for weight, factors in pairs]

    def jacobian(self, x: Examples) -> Jacobian:
        passes = self.net.passes(self.net.rows(x.tensors[0], "x"))
        self.factors = list(self.net.gradients(passes))[::-1]
        return Jacobian(self.net.read_out(passes), [each.share() for each in self.factors])

    def kernel(self, indices: Sequence[int] | None = None) -> Tensor:
        chosen = self.factors if indices is None else [self.factors[index] for index in indices]
        return gram_of_gradients(chosen).view(self.outputs.numel(), -1)

    def with_weights(self, weights: Sequence[Tensor]) -> "LayeredNetwork":
        return self.net.with_weights(weights)

    def size(self) -> Tensor:
        slots = [slot for slot in self.net.plan.slots if slot.trained] * (1 + self.net.mirrored)
        traces = [self.kernel([index]).trace() * slot.std**2 for index, slot in enumerate(slots)]
        # With small branches, the frozen read-out's terms are the larger ones.
        last = self.net.plan.layers[-1]
        frozen = float(last.weight_std) / 4 if isinstance(last, Dense) and last.frozen else 0
        trained = torch.stack(traces).double().sum().sqrt() + self.outputs.norm()
        return trained.clamp(min=frozen * math.sqrt(self.outputs.numel()))


class LayeredNetwork(nn.Module):
    """The network of a `plan`. If `mirrored`, it is the difference of two copies, over √2."""

    linearisation = Factorised
    plan: Plan
    dim: int
    width: int
    outputs: int | None  # None for one output with no axis of its own
    mirrored: bool

    def copies(self) -> list[list[Weight]]:
        """Of each copy, one for each slot."""
        raise NotImplementedError

    def trained(self) -> list[Tensor]:
        """What training changes, in the order of `copies`."""
        raise NotImplementedError

    def with_weights(self, weights: Sequence[Tensor]) -> Self:
        """A network that holds `weights`, frozen, in place of `trained()`, and shares the rest."""
        raise NotImplementedError

    def forward(self, x: Array) -> Tensor:
        """f(x), of shape (n,), or (n, k) with `outputs=k`."""
        points = self.rows(x, "x")
        values = self.read_out(self.passes(points)).to(points.dtype)
        return values[:, 0] if self.outputs is None else values

    def tangent_kernel(self, x: Array, y: Array | None = None) -> Tensor:
        """⟨∇f(x_i), ∇f(y_j)⟩ over the trained weights as they are now, with no Jacobian.

        The shape is (n, n′), or (n, k, n′, k) with `outputs=k`. The result carries no gradient.
        """
        x = require_finite(self.rows(x, "x"), "x")
        x, other = promote(x=x, y=x if y is None else require_finite(self.rows(y, "y"), "y"))
        k = self.plan.outputs
        count = 3 * len(x) * len(other) * k**2 + (len(x) + len(other)) * (
            self._kept + 4 * k * self.width
        )
        what = f"a {len(x)}×{len(other)} tangent kernel"
        require_memory(count * working_dtype(x).itemsize, x.device, what)
        with torch.no_grad():
            second = None if y is None else self.gradients(self.passes(other))
            gram = gram_of_gradients(self.gradients(self.passes(x)), second)
        return (gram[:, 0, :, 0] if self.outputs is None else gram).to(x.dtype)

    def rows(self, values: Array, name: str) -> Tensor:
        return as_rows(values, name, self.dim)

    def passes(self, points: Tensor) -> Sequence[Pass | Part]:
        """The forward pass of each copy."""
        points = points.to(working_dtype(points))
        self.require_room(points)
        return [Pass(self.plan, weights, points) for weights in self.copies()]

    def require_room(self, points: Tensor) -> None:
        what = f"a pass over {len(points)} points at width {self.width}"
        require_memory(len(points) * self._kept * points.element_size(), points.device, what)

    def read_out(self, passes: Sequence[Pass | Part]) -> Tensor:
        first = passes[0].output
        return (first - passes[1].output) / math.sqrt(2) if self.mirrored else first

    def gradients(self, passes: Sequence[Pass | Part]) -> Iterator[Factors]:
        """Rank-one factors of the outputs' gradients, in the reverse order of `trained()`."""
        scales = (1 / math.sqrt(2), -1 / math.sqrt(2)) if self.mirrored else (1.0,)
        for half, scale in reversed(list(zip(passes, scales, strict=True))):
            yield from half.gradients(scale)

    @property
    def _kept(self) -> int:
        """The numbers that the passes hold for each point."""
        return (1 + self.mirrored) * (len(self.plan.slots) + 2) * 5 * self.width // 4
