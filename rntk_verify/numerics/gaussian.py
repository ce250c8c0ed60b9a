"""Gaussian matrices that are drawn only on the vectors that they meet.

The method is that of Lu, Householder Dice, arXiv 2101.07464, for blocks of vectors. Vectors are
rows, and are 0 beyond their length.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rntk_verify.memory import allocate
from rntk_verify.numerics.transfers import upload
from rntk_verify.precision import epsilon
from rntk_verify.seeds import standard_normal

# For each of some orthonormal directions, a fresh standard Gaussian vector of the other space.
Noise: TypeAlias = Callable[[Tensor], Tensor]
_CHUNK = 64  # rows: enough that a product with them is not bound by the other factor's traffic
_SHORT = 4096


def padded(values: Tensor, *shape: int) -> Tensor:
    """With zeros appended, to these sizes of its last axes."""
    if values.shape[-len(shape) :] == shape:
        return values
    missing = [size - now for size, now in zip(shape[::-1], values.shape[::-1], strict=False)]
    return functional.pad(values, [end for count in missing for end in (0, count)])


@dataclass
class Budget:
    """The bytes that some matrices may hold together."""

    limit: float = math.inf
    used: int = 0

    def take(self, size: int) -> None:
        if self.used + size > self.limit:
            raise MemoryError(f"the directions drawn so far fill the {self.limit / 1e9:.3g} GB")
        self.used += size


class PlainNoise:
    def __init__(self, size: int, generator: torch.Generator) -> None:
        self.size, self.generator = size, generator

    def __call__(self, directions: Tensor) -> Tensor:
        return standard_normal(self.generator, len(directions), self.size)


class RotatedNoise:
    """Gaussian vectors of R^size, in the basis that Gram–Schmidt makes of them (Bartlett's form).

    The j-th has j coordinates there, whatever the size.
    """

    def __init__(self, size: int, generator: torch.Generator, rng: np.random.Generator) -> None:
        self.size, self.generator, self.rng = size, generator, rng
        self.used = 0
        self.lengths = torch.empty(0, dtype=torch.float64, device=generator.device)

    def __call__(self, directions: Tensor) -> Tensor:
        start, self.used = self.used, self.used + len(directions)
        stop = min(self.used, self.size)
        if stop > len(self.lengths):
            freedoms = self.size - np.arange(len(self.lengths), min(2 * stop + 128, self.size))
            more = torch.from_numpy(np.sqrt(self.rng.chisquare(freedoms)))
            self.lengths = torch.cat([self.lengths, upload(more, self.lengths)])
        vectors = standard_normal(self.generator, len(directions), stop).tril_(start).to(directions)
        vectors.diagonal(start).copy_(self.lengths[start:stop])
        return vectors


class Stack:
    """Rows that are only ever added to. Long ones lie in chunks, so that none is copied twice."""

    def __init__(self) -> None:
        self.chunks: list[Tensor] = []
        self.count = self.length = 0
        self._room: Tensor | None = None  # the last chunk, with the rows that it has yet to get

    def append(self, rows: Tensor) -> None:
        """`rows` may be kept."""
        (count, length), room = rows.shape, self._room
        if not self.count or (length == self.length > _SHORT and 2 * count > _CHUNK):
            self.chunks, self._room = [*self.chunks, rows], None
        elif length != self.length or length <= _SHORT:
            length = max(length, self.length)
            self.chunks = [torch.cat([padded(part, length) for part in (*self.chunks, rows)])]
            self._room = None
        else:
            if room is None or (filled := len(self.chunks[-1])) + count > _CHUNK:
                # The pages of rows that never come are not touched, and so not taken.
                room, filled = allocate((_CHUNK, length), rows), 0
                self.chunks.append(room)
            room[filled : filled + count] = rows
            self._room, self.chunks[-1] = room, room[: filled + count]
        self.count, self.length = self.count + count, length

    def snapshot(self) -> "Stack":
        other = copy.copy(self)
        other.chunks = list(self.chunks)
        return other

    @property
    def whole(self) -> Tensor:
        return self.chunks[0] if len(self.chunks) == 1 else torch.cat(self.chunks)

    def inner(self, rows: Tensor) -> Tensor:
        """The inner product of each of `rows` with each of ours."""
        shared = min(rows.shape[1], self.length)
        parts = [rows[:, :shared] @ chunk[:, :shared].T for chunk in self.chunks]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def combine(self, coefficients: Tensor, onto: Tensor | None = None) -> Tensor:
        """Of our first rows, added to `onto`, which may be overwritten."""
        start, count = 0, coefficients.shape[1]
        for chunk in self.chunks:
            if (stop := min(start + chunk.shape[0], count)) == start:
                break
            factors = coefficients[:, start:stop], chunk[: stop - start]
            if onto is None:
                onto = torch.mm(*factors, out=allocate((len(coefficients), self.length), chunk))
            else:
                onto = padded(onto, max(onto.shape[1], self.length))
                onto[:, : self.length].addmm_(*factors)
            start = stop
        assert onto is not None
        return onto


class Side:
    """Orthonormal directions of one space of a matrix, and what the matrix makes of each.

    That is a row of `fresh`, plus a row of `corrections` in the other side's basis.
    """

    def __init__(self, size: int, noise: Noise) -> None:
        self.size, self.noise = size, noise
        self.basis, self.fresh, self.corrections = Stack(), Stack(), Stack()

    def extension(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """New directions, and the coordinates of `rows` in the basis with these added."""
        if not self.basis.count:
            return _orthonormal(rows)
        known = self.basis.inner(rows)
        if self.basis.count == self.size:
            return rows[:0], known
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
        rest = self.basis.combine(-known, allocate(rows.shape, rows).copy_(rows))
        directions, coordinates = _orthonormal(rest)
        # Of the directions that they add, those at the level of the rows' rounding are dropped.
        relative = coordinates / lengths.clamp(min=torch.finfo(rows.dtype).tiny)
        _, sizes, turn = torch.linalg.svd(relative.double(), full_matrices=False)
        count = int((sizes > 4 * epsilon(rows) * math.sqrt(len(rows))).sum())
        turn = turn[: min(count, self.size - self.basis.count)].to(rows)
        if not len(turn):
            return rows[:0], known
        directions = torch.mm(turn, directions, out=rest[: len(turn)])
        coordinates = coordinates @ turn.T
        # Once is not enough: a small remainder has a large share of rounding in the old directions.
        overlap = self.basis.inner(directions)
        directions = self.basis.combine(-overlap, directions)
        gram = torch.eye(len(turn), dtype=torch.float64, device=rows.device)
        values, vectors = torch.linalg.eigh(gram - overlap.double() @ overlap.double().T)
        new = values > 0.25  # The others were all rounding.
        whiten, undo = ((vectors[:, new] * values[new] ** p).to(rows) for p in (-0.5, 0.5))
        out = allocate((whiten.shape[1], directions.shape[1]), rows)
        in_all = torch.cat([known + coordinates @ overlap, coordinates @ undo], dim=1)
        return torch.mm(whiten.T, directions, out=out), in_all


class LazyGaussian:
    """A matrix M with standard Gaussian entries, of which only the products are ever drawn.

    With Q the basis of its inputs, P that of the inputs of Mᵀ, and J = MᵀP, new directions N get
    MN = Z + P·(JᵀN − PᵀZ), with Z fresh. For Mᵀ the sides change places.
    """

    def __init__(self, source: Side, target: Side, budget: Budget) -> None:
        self.source, self.target, self.budget = source, target, budget

    def coordinates(self, rows: Tensor, transposed: bool = False) -> Tensor:
        """In Q, or in P, which grows to hold them."""
        here, there = self._sides(transposed)
        new, coordinates = here.extension(rows)
        if new.shape[0]:
            fresh = _cast(here.noise(new), rows)
            self.budget.take((new.numel() + fresh.numel()) * new.element_size())
            here.corrections.append(_correction(there, new, fresh))
            here.basis.append(new)
            here.fresh.append(fresh)
        return coordinates

    def product(self, coordinates: Tensor, transposed: bool, update: Tensor | None) -> Tensor:
        """With M or its transpose, plus `update`, which is in the basis of the other side."""
        here, there = self._sides(transposed)
        product = here.fresh.combine(coordinates)
        if not there.basis.count:
            return product
        rest = coordinates @ here.corrections.whole[: coordinates.shape[1]]
        if update is not None:
            rest = padded(rest, there.basis.count)
            rest[:, : update.shape[1]] += update
        return there.basis.combine(rest, product)

    def last_product(self, rows: Tensor, factor: float) -> Tensor:
        """With Mᵀ, as its first and the matrix's last use: then no basis need be formed."""
        triangle = _householder(rows)[0][: len(rows)].triu()
        noise = _cast(self.target.noise(rows[: len(triangle)]), rows)
        out = allocate((len(rows), noise.shape[1]), rows)
        fresh = torch.mm(factor * triangle.T, noise, out=out)
        return self.source.basis.combine(_correction(self.source, rows, fresh, factor), fresh)

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """What is drawn in the block agrees with all before it, and is then given up."""
        sides, used = (self.source, self.target), self.budget.used
        kept = [(s.basis.snapshot(), s.fresh.snapshot(), s.corrections.snapshot()) for s in sides]
        counts = [(s.noise, s.noise.used) for s in sides if isinstance(s.noise, RotatedNoise)]
        try:
            yield
        finally:
            for side, stacks in zip(sides, kept, strict=True):
                side.basis, side.fresh, side.corrections = stacks
            for noise, count in counts:
                noise.used, noise.lengths = count, noise.lengths[:count]
            self.budget.used = used

    def _sides(self, transposed: bool) -> tuple[Side, Side]:
        return (self.target, self.source) if transposed else (self.source, self.target)


def _correction(there: Side, new: Tensor, fresh: Tensor, factor: float = 1.0) -> Tensor:
    """JᵀN − PᵀZ. J's own corrections lie in old directions, to which N is orthogonal."""
    if not there.basis.count:
        return new.new_zeros(new.shape[0], 0)
    return factor * there.fresh.inner(new) - there.basis.inner(fresh)


def _householder(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Into `allocate`d memory: at large widths, page faults would otherwise double the time."""
    return torch.geqrf(rows.T, out=(allocate(rows.shape, rows).T, rows.new_empty(min(rows.shape))))


def _orthonormal(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Directions that span the rows, and the rows' coordinates."""
    rank, (reflectors, scales) = min(rows.shape), _householder(rows)
    directions = allocate((rank, rows.shape[1]), rows)
    torch.linalg.householder_product(reflectors[:, :rank], scales, out=directions.T)
    return directions, reflectors[:rank].triu().T


def _cast(noise: Tensor, like: Tensor) -> Tensor:
    return noise if noise.dtype == like.dtype else allocate(noise.shape, like).copy_(noise)
