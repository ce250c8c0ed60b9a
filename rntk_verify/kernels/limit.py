"""The NNGP kernel and the tangent kernel of an architecture at infinite width."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor

from rntk_verify.inputs import (
    Array,
    as_examples,
    as_tensor,
    promote,
    require_finite,
    require_integer,
)
from rntk_verify.kernels.blocks import gram, needs_gradient
from rntk_verify.kernels.gram import series_gram
from rntk_verify.kernels.images import ImagePairs
from rntk_verify.kernels.pairs import Pairs
from rntk_verify.kernels.profile import SERIES_FROM, Profile, fit_profile
from rntk_verify.kernels.program import Program
from rntk_verify.kernels.smooth import expansion_of
from rntk_verify.layers.activations import Activation
from rntk_verify.layers.kinds import Layers, Prepare
from rntk_verify.layers.laws import OwnRows
from rntk_verify.layers.structure import (
    first_block,
    holds_tensors,
    is_convolutional,
    is_homogeneous,
    rebuilt,
    walk,
)
from rntk_verify.numerics.spectral import EPS, Noise
from rntk_verify.numerics.sphere import directions, require_unit_rows, unit_tolerance
from rntk_verify.precision import working_dtype

_SAMPLE = 64  # of rows on which a law's error is measured


@dataclass(frozen=True)
class LimitKernel:
    """`kernel(x, y=None)` is the matrix of Θ, or with `tangent=False` of K, for points of any norm.

    With k outputs, each has this kernel, and they are independent. It is differentiable in the
    points and in the layers' numbers. `shape`, if given, is that of the only points that it takes.
    """

    layers: Layers = field(repr=False)
    tangent: bool
    shape: tuple[int, ...] | None = None

    def __call__(self, x: Array, y: Array | None = None) -> Tensor:
        given = {"x": self.points(x, "x")}
        if y is not None:
            given["y"] = self.points(y, "y", like=given["x"])
        points = promote(**given)
        first, second = self.inputs(points[0]), None if y is None else self.inputs(points[1])
        values = self._by_series(first, second)
        values = gram(self.body, self.tangent, first, second) if values is None else values
        return _require_in_range(values.to(points[0].dtype))

    def diagonal(self, x: Array) -> Tensor:
        """k(x_i, x_i)."""
        points = self.points(x, "x")
        inputs = self.inputs(points)
        parts = map(self._diagonal, inputs.split(1024 if inputs.ndim == 2 else 64)[: len(inputs)])
        return _require_in_range(torch.cat([points.new_empty(0), *parts]).to(points.dtype))

    def exact_rows(self, rows: Tensor, name: str) -> Tensor:
        """Checked rows, in float64 unless they are images, for which that costs more."""
        return require_finite(rows if self.of_images else rows.double(), name)

    def exact_block(self, x: Tensor, y: Tensor | None, work: int) -> Tensor:
        """The kernel on `exact_rows`, in float64 and without a gradient."""
        with torch.no_grad():
            return self(x, y).double()

    def exact_diagonal(self, x: Tensor) -> Tensor:
        return self.diagonal(x).detach().double()

    def exact_noise(self, x: Tensor) -> Noise:
        """That of the Gram matrix of these `exact_rows`."""
        return Noise.of(len(x), x.dtype, self.relative_error * self.exact_diagonal(x).mean().item())

    @property
    def prior(self) -> "LimitKernel":
        """The covariance of the networks' outputs at the start."""
        return replace(self, tangent=False)

    def on_sphere(self, dim: int) -> "OnSphere":
        """As a function of the angle between unit vectors, which has a spectrum."""
        if self.body is not self.layers or first_block(self.layers) or self.of_images:
            raise ValueError(
                "this kernel does not depend on the angle alone: it takes images or prepared "
                "inputs, or its first layer is not Gaussian (from_module takes law='gaussian')"
            )
        self.points(torch.zeros(0, require_integer(dim, "dim")), "a point of the sphere")
        return OnSphere(replace(self, shape=None), dim)

    @cached_property
    def relative_error(self) -> float:
        """A bound on an entry's numerical error over √(k(x, x)·k(y, y)), in float64."""
        layers = list(walk(self.layers))
        integrated = [a for a in layers if isinstance(a, Activation) and a.form is None]
        return EPS * (32 + 4 * len(layers)) + sum(2 * expansion_of(a).tolerance for a in integrated)

    def law_error(self, x: Array) -> float:
        """About how far the kernel on `x` is from the true limit, over its largest entry.

        That is 0 for Gaussian weights. It has the error of the first layer's quasi-random units,
        measured against other such, and an estimate for laws that were taken as Gaussian.
        """
        points = self.points(x, "x").detach()
        rows = self.inputs(points[:: max(1, math.ceil(len(points) / _SAMPLE))])
        with torch.no_grad():
            images = self.of_images and ImagePairs(self.body, rows[:4], rows.is_cpu)
            error = (images.program if images else Program(self.body, rows)).neglected.max().item()
            if not first_block(self.body):
                return error
            one, other = (gram(self._resampled(i), self.tangent, rows, None, i) for i in (0, 1))
        return error + ((one - other).abs().max() / one.abs().max().clamp(min=1e-300)).item()

    @cached_property
    def of_images(self) -> bool:
        return is_convolutional(self.layers)

    @cached_property
    def body(self) -> Layers:
        return self.layers[1:] if isinstance(self.layers[0], Prepare) else self.layers

    def points(self, values: Array, name: str, like: Tensor | None = None) -> Tensor:
        """Checked. Flat rows may stand for examples of the right size."""
        shape = self.shape if like is None else tuple(like.shape[1:])
        return require_finite(as_examples(values, name, shape), name)

    def inputs(self, points: Tensor) -> Tensor:
        """What the first layer with weights gets: float64 rows, or images with two axes."""
        dtype, first = working_dtype(points) if self.of_images else torch.float64, self.layers[0]
        points = points.to(dtype)
        if isinstance(first, Prepare):
            points = require_finite(first.function(points.clone()), "the prepared inputs")
        if not self.of_images:
            return points.flatten(1)
        if points.ndim not in (3, 4):
            shapes = "(n, channels, length) or (n, channels, height, width)"
            raise ValueError(
                f"convolutions take points of shape {shapes}, got {tuple(points.shape)}"
            )
        return points.unsqueeze(2) if points.ndim == 3 else points

    def _diagonal(self, rows: Tensor) -> Tensor:
        if self.of_images:
            fused = rows.is_cpu and not needs_gradient(self.body, rows)
            return ImagePairs(self.body, rows, fused).diagonal(self.tangent)
        pairs = Pairs(Program(self.body, rows), self.tangent)
        gaps, everywhere = torch.zeros_like(rows[:, 0]), slice(None)
        return pairs.by_torch(gaps, pairs.program.head.own_tangent(), everywhere, everywhere)

    def _resampled(self, half: int) -> Layers:
        def change(layer: Any) -> Any:
            own = isinstance(getattr(layer, "law", None), OwnRows)
            return replace(layer, law=OwnRows(layer.law.rows[half::2])) if own else layer

        return rebuilt(self.body, change)

    def _by_series(self, x: Tensor, y: Tensor | None) -> Tensor | None:
        """Where the points have one length, or their lengths are mere factors."""
        other = x if y is None else y
        tracked = x.requires_grad or other.requires_grad or holds_tensors(self.body)
        if len(x) * len(other) < SERIES_FROM or tracked or first_block(self.body) or self.of_images:
            return None
        lengths = [torch.linalg.vector_norm(rows, dim=1) for rows in (x, other)]
        least, most = torch.stack(torch.cat(lengths).aminmax()).tolist()
        alike = most - least <= unit_tolerance(x) * most
        if not least > 0 or not (alike or is_homogeneous(self.body)):
            return None
        radius = float(f"{most:.15g}") if alike else 1.0
        profile = _fitted(OnSphere(LimitKernel(self.body, self.tangent), x.shape[1], radius))
        if profile is None:
            return None
        values = series_gram(lambda _: profile, directions(x), y if y is None else directions(y))
        if not alike:  # One factor, so that a symmetric matrix stays exactly so.
            for strip, part in zip(values.split(64), lengths[0].split(64), strict=True):
                strip.mul_(torch.outer(part, lengths[1]))
        return values


@dataclass(frozen=True)
class OnSphere:
    """A limit kernel on the sphere of R^dim, as a `Kernel` of the angle."""

    kernel: LimitKernel
    dim: int
    radius: float = 1.0

    def __call__(self, x: Array, y: Array | None = None) -> Tensor:
        for name, rows in {"x": x, "y": x if y is None else y}.items():
            require_unit_rows(as_examples(rows, name, (self.dim,)), name)
        return self.kernel(x, y)

    def at_angle(self, theta: Array) -> Tensor:
        theta = as_tensor(theta, "theta")
        half = theta.double().flatten() / 2
        near, far = half.sin().square(), half.cos().square()
        cached = theta.is_cpu and not holds_tensors(self.kernel.layers)
        pairs = self._pairs if cached else self._pairs_on(theta.device)
        return pairs.at_gaps(2 * torch.where(near <= far, near, -far)).view(theta.shape).to(theta)

    @cached_property
    def error(self) -> float:
        return self.kernel.relative_error * self.at_angle(torch.zeros(1).double()).item()

    @property
    def gram_error(self) -> float:
        return self.error * max(4, 2e-12 / self.kernel.relative_error)

    def error_at(self, theta: Tensor) -> Tensor:
        return theta.new_full(theta.shape, self.error)

    @cached_property
    def _pairs(self) -> Pairs:
        return self._pairs_on(torch.device("cpu"))

    def _pairs_on(self, device: torch.device) -> Pairs:
        size = self.radius / math.sqrt(self.dim)
        point = torch.full((1, 1), size, dtype=torch.float64, device=device)
        return Pairs(Program(self.kernel.layers, point), self.kernel.tangent)


@lru_cache(maxsize=64)
def _fitted(kernel: OnSphere) -> Profile | None:
    try:
        return fit_profile(kernel.at_angle, kernel.error, kernel.gram_error)
    except ArithmeticError:
        return None


def _require_in_range(values: Tensor) -> Tensor:
    if not math.isfinite(values.detach().sum().item()) and not values.isfinite().all():
        raise OverflowError(
            f"the kernel overflows {values.dtype}; scale the points or weights down"
        )
    return values
