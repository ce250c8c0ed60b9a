"""Gradient flow of kernel regression."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from rntk_verify.flows.kernel_matrix import KernelMatrix
from rntk_verify.inputs import (
    Array,
    as_examples,
    as_labelled,
    promote,
    require_finite,
    require_positive,
    values_of,
)
from rntk_verify.memory import require_memory
from rntk_verify.networks.modules import Examples, RowFunction, evaluating
from rntk_verify.numerics.lanczos import Lanczos
from rntk_verify.numerics.spectral import Eigensystem, as_times, solve_definite

Solver = Literal["auto", "eigh", "cholesky", "lanczos", "matrix-free"]
STREAM_ABOVE = 1e9  # bytes; the default budget of early stopping
_SMALL = 128  # Up to here one eigendecomposition is cheaper than deciding.
_AT_ONCE = 1024  # points of a variance
_STIFF = (
    1e7  # Past t·λ_max/n of this size Lanczos needs too many vectors, and rounding grows with it.
)


class Interpolant(NamedTuple):
    coefficients: Tensor
    rank: int


class KernelFlow:
    """f_t(x) = r(x, X)·K⁺·(I − e^(−tK/n))·y: eq. 9 of Lai et al., the flow of the loss Σ(f − y)²/2n
    from f = 0.

    `kernel(a, b)` returns the matrix of values between rows. `y` has shape (n,) or (n, k), which
    predictions keep. At t = ∞ this is the least-squares fit of least norm; K gets no jitter.
    Results carry no gradient. `memory` caps the working bytes. By default early stopping streams
    past 1 GB, and the rest takes what is free.

    `ridge` is added to the diagonal of K, which is weight decay toward the start. `start` is a
    function f_0 to begin from: the flow then fits y − f_0(X), and adds f_0 to what it predicts.

    >>> from rntk_verify import ResidualNTK
    >>> flow = KernelFlow(ResidualNTK(), [[1.0, 0.0], [1.0, 0.0]], [0.0, 1.0])
    >>> flow.predict([[1.0, 0.0]], [0, math.inf]).round(decimals=9).tolist(), flow.rank, flow.solver
    ([[0.0], [0.5]], 1, 'eigh')
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        x: Array,
        y: Array,
        *,
        solver: Solver = "auto",
        memory: float | None = None,
        ridge: float = 0.0,
        start: Callable[[Tensor], Any] | None = None,
    ) -> None:
        if solver not in get_args(Solver):
            raise ValueError(f"solver must be one of {', '.join(get_args(Solver))}, got {solver!r}")
        self.x, self.y = as_labelled(as_examples(x, "x").flatten(1), y)
        self.shape, self.start = as_examples(x, "x").shape[1:], start
        self.ridge = require_positive(ridge, "ridge", or_zero=True)
        self.kernel, self.wanted = kernel, solver
        self.memory = memory if memory is None else require_positive(memory, "memory")
        self.budget = self.memory or STREAM_ABOVE
        self.matrix = KernelMatrix(kernel, self.x, self.budget, self.ridge, self.shape)
        self.labels = self.y.double().reshape(len(self.y), -1) - self._at_the_start(self.x)
        self.solver: str | None = None  # the one that served the latest call; two are joined by "+"

    def predict(self, x_new: Array, t: Array) -> Tensor:
        """f_t at the rows of `x_new`. A sequence of times adds a leading axis."""
        (given, points, dtype), times = self._points(x_new), as_times(t)
        size = 24 * times.numel() * (len(points) + len(self.x)) * self.labels.shape[1]
        require_memory(
            size, points.device, f"predicting {len(points)} points at {times.numel()} times"
        )
        coefficients = self.coefficients(times.flatten()).reshape(times.numel(), *self.labels.shape)
        values = self.matrix.combine(points, coefficients.transpose(0, 1).flatten(1))
        values = values.view(len(points), times.numel(), self.labels.shape[1]).transpose(0, 1)
        values = values if self.start is None else values + self._at_the_start(given)
        return values.reshape(*times.shape, len(points), *self.y.shape[1:]).to(dtype).contiguous()

    def variance(
        self,
        x_new: Array,
        t: Array,
        *,
        prior: Callable[..., Any] | None = None,
        noise: float | None = None,
        full: bool = False,
    ) -> Tensor:
        """The variance of f_t(x), for each output, over wide networks that start at random.

        With A = r(x, X)·g_t(K), that is of f_0(x) − A·(f_0(X) + ε). f_0 has the covariance `prior`:
        for an architecture's kernel its `nngp`, and else the kernel itself. ε has the deviation
        `noise`: √ridge if the prior is the kernel, which at t = ∞ gives a Gaussian process's
        posterior, and else 0. With `full`, it is the covariance matrix of the points.
        """
        (_, points, dtype), times = self._points(x_new), as_times(t)
        prior = getattr(self.kernel, "prior", self.kernel) if prior is None else prior
        if noise is None:
            noise = math.sqrt(self.ridge) if prior == self.kernel else 0.0
        squared_noise = require_positive(noise, "noise", or_zero=True) ** 2
        held = len(points) if full else min(len(points), _AT_ONCE)
        size = 8 * (4 * held * len(self.x) + times.numel() * len(points) * (held if full else 1))
        require_memory(size, points.device, f"the variance at {len(points)} points")
        self._require_room(6, "a variance")
        before = KernelMatrix(prior, self.matrix.x, self.budget, squared_noise, self.shape)
        vectors, gains = self.eigensystem.vectors, self.eigensystem.gains(self.spans(times))
        among, parts = vectors.T @ before.whole @ vectors, []
        for part in points.split(max(1, held)) if len(points) and len(gains) else ():
            fitted, shared = (m.block(part, m.x) @ vectors for m in (self.matrix, before))
            own = before.block(part, part) if full else before.diagonal(part)
            at_times = []
            for weights in (fitted * gain for gain in gains):
                half = weights @ among / 2 - shared
                if full:
                    at_times.append(own + ((change := half @ weights.T) + change.T))
                else:
                    at_times.append((own + 2 * (half * weights).sum(dim=1)).clamp(min=0))
            parts.append(torch.stack(at_times))
        shape = *times.shape, *[len(points)] * (1 + full)
        return (torch.cat(parts, dim=1).view(shape) if parts else points.new_zeros(shape)).to(dtype)

    def _points(self, x_new: Array) -> tuple[Tensor, Tensor, torch.dtype]:
        """As rows, as the kernel's matrix takes them, and the dtype of results."""
        given = as_examples(x_new, "x_new", tuple(self.shape)).flatten(1)
        dtype = promote(x_new=given[:0], x=self.x[:0])[0].dtype
        return given, self.matrix.prepare(given, "x_new").to(self.matrix.x.dtype), dtype

    @torch.no_grad()
    def _at_the_start(self, rows: Tensor) -> Tensor | float:
        if self.start is None or not len(rows):
            return 0.0
        examples = rows.view(len(rows), *self.shape).clone()
        if isinstance(self.start, nn.Module) and any(
            p.requires_grad for p in self.start.parameters()
        ):
            with evaluating(self.start):
                function, _ = RowFunction(self.start).fitted_to(Examples((examples,)))
                values = function(Examples((examples,))).to(rows.device)
        else:
            values = values_of(self.start, "the start's values", examples)
        if values.shape[:1] != (len(rows),) or values[0].numel() != self.y[0].numel():
            expected = len(rows), *self.y.shape[1:]
            raise ValueError(f"start must return shape {expected}, got {tuple(values.shape)}")
        return require_finite(values, "the start's values").double().reshape(len(rows), -1)

    def coefficients(self, t: Array) -> Tensor:
        """The c of f_t = Σ c_j·r(·, x_j), in float64.

        Where K is singular, solvers may differ by a null vector.
        """
        times = as_times(t)
        spans = self.spans(times)
        coefficients, late, used = (
            self.labels.new_empty(len(spans), *self.labels.shape),
            spans.isinf(),
            [],
        )
        for part, shortcut in ((~late, self._by_lanczos), (late, self._by_cholesky)):
            if part.any():
                name, solved = shortcut(spans[part]) or ("eigh", self._by_eigh(spans[part]))
                coefficients[part] = solved
                used.append(name)
        self.solver = "+".join(dict.fromkeys(used)) or self.solver
        return coefficients.view(*times.shape, *self.y.shape)

    def spans(self, times: Tensor) -> Tensor:
        """t/n, as a vector."""
        return times.flatten() / len(self.x)

    @property
    def rank(self) -> int:
        """The number of eigenvalues of K above rounding."""
        interpolant = self.__dict__.get("_interpolant")
        return len(self.eigensystem.values) if interpolant is None else interpolant.rank

    @cached_property
    def eigensystem(self) -> Eigensystem:
        self._require_room(4, "an eigendecomposition")
        return Eigensystem.of(self.matrix.whole, self.matrix.noise)

    def _by_eigh(self, spans: Tensor) -> Tensor:
        if self.wanted not in ("auto", "eigh"):
            limits = {"cholesky": "t = ∞ and a well-conditioned K"}.get(
                self.wanted, "early times within the memory"
            )
            raise ValueError(
                f"the {self.wanted} solver serves only {limits}; solver='auto' serves all"
            )
        return self.eigensystem.solve(self.labels, spans)

    def _considers(self, *solvers: Solver) -> bool:
        decomposed = len(self.x) <= _SMALL or "eigensystem" in self.__dict__
        return self.wanted in solvers or (self.wanted == "auto" and not decomposed)

    def _by_cholesky(self, spans: Tensor) -> tuple[str, Tensor] | None:
        if not self._considers("cholesky") or self._interpolant is None:
            return None
        return "cholesky", self._interpolant.coefficients

    @cached_property
    def _interpolant(self) -> Interpolant | None:
        """K⁺·y, if all eigenvalues are safely above rounding, but for those of repeated points."""
        self._require_room(2, "t = ∞")
        gram = self.matrix.whole
        floor = self.matrix.noise.floor(gram.norm().item())
        if (solved := solve_definite(gram, self.labels, floor)) is not None:
            return Interpolant(solved, len(gram))
        _, groups, counts = self.matrix.x.unique(dim=0, return_inverse=True, return_counts=True)
        if self.ridge or len(counts) == len(gram):
            return None
        # Copies of a point act as one, with their mean label, and share its coefficient.
        self._require_room(3, "t = ∞")
        first = groups.argsort(stable=True)[counts.cumsum(0) - counts]
        sums = self.labels.new_zeros(len(counts), self.labels.shape[1])
        means = sums.index_add_(0, groups, self.labels) / counts[:, None]
        solved = solve_definite(gram[first[:, None], first], means, floor)
        return (
            None if solved is None else Interpolant((solved / counts[:, None])[groups], len(means))
        )

    def _by_lanczos(self, spans: Tensor) -> tuple[str, Tensor] | None:
        if not self._considers("lanczos", "matrix-free") or spans.max() * self._scale > _STIFF:
            return None
        solved = self._lanczos.solve(spans)
        return None if solved is None else ("matrix-free" if self._streams else "lanczos", solved)

    @cached_property
    def _scale(self) -> float:
        """About λ_max, from a sample of the points."""
        sample = self.matrix.x[:: math.ceil(len(self.x) / 64)]
        size = self.matrix.block(sample, sample).norm().item()
        return size * len(self.x) / len(sample) + self.ridge

    @property
    def _streams(self) -> bool:
        return self.wanted == "matrix-free" or 8 * len(self.x) ** 2 > 0.7 * self.budget

    @cached_property
    def _lanczos(self) -> Lanczos:
        n, outputs = self.labels.shape
        # The projected matrix and its decomposition need some eight times capacity² numbers.
        room = int(
            min(
                self.budget * (0.5 if self._streams else 0.2) / (8 * n),
                (self.budget / 400) ** 0.5,
                n,
            )
        )
        if self._streams:
            extra = max(1, min(32 - outputs, room // 24))
            return Lanczos(
                self.matrix.streamed_product, self.labels, self.matrix.noise, room, extra
            )
        gram = self.matrix.whole
        capacity = (
            min(room, n // 2) if self.wanted == "auto" else room
        )  # Past that, eigh is cheaper.
        return Lanczos(lambda rows: rows @ gram, self.labels, self.matrix.noise, capacity)

    def _require_room(self, matrices: int, purpose: str) -> None:
        size, what = (
            8 * matrices * len(self.x) ** 2,
            f"{purpose} on {len(self.x)} points (early times need less)",
        )
        if self.memory is not None and size > self.memory:
            raise MemoryError(
                f"{what} needs {size / 1e9:,.3g} GB, but memory={self.memory:g} bytes"
            )
        require_memory(size, self.x.device, what)
