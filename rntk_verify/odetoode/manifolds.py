"""The sets that a policy's parameters live on, and θ as one flat vector.

Leading axes are batches.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rntk_verify.numerics.matrices import batched_eigh, orthonormal, symmetric_part


def _clip_length(values: Tensor, radius: float, dim: int | tuple[int, int]) -> Tensor:
    return values / (torch.linalg.vector_norm(values, dim=dim, keepdim=True) / radius).clamp(min=1)


class Manifold:
    """Euclidean space, and the base of the others."""

    def parametrise(self, raw: Tensor) -> Tensor:
        """A smooth map onto the manifold, for ordinary optimisers."""
        return raw

    def clip(self, point: Tensor) -> Tensor:
        """Π: the projection on a convex set that holds the manifold, and on which the paper's
        bounds still hold.
        """
        return self.parametrise(point)

    def tangent(self, point: Tensor, vector: Tensor) -> Tensor:
        return self.parametrise(vector)

    def retract(self, moved: Tensor) -> Tensor:
        return self.parametrise(moved)


@dataclass(frozen=True)
class Ball(Manifold):
    """Vectors, which Π keeps within `radius`."""

    radius: float = math.inf

    def clip(self, point: Tensor) -> Tensor:
        return _clip_length(point, self.radius, dim=-1)


@dataclass(frozen=True)
class Symmetric(Manifold):
    """Symmetric matrices, whose eigenvalues Π keeps within ±`radius`."""

    radius: float = math.inf

    def parametrise(self, raw: Tensor) -> Tensor:
        return symmetric_part(raw)

    def clip(self, point: Tensor) -> Tensor:
        point = symmetric_part(point)
        outside = (
            torch.linalg.matrix_norm(point) > self.radius
        )  # The Frobenius norm spares most decompositions.
        if not outside.any():
            return point
        values, vectors = batched_eigh(point[outside])
        point = point.clone()
        point[outside] = symmetric_part(
            vectors * values.clamp(-self.radius, self.radius).unsqueeze(-2) @ vectors.mT
        )
        return point


class Stiefel(Manifold):
    """Matrices with orthonormal columns, or rows if they are wide. Π clips singular values at 1."""

    def parametrise(self, raw: Tensor) -> Tensor:
        return orthonormal(raw)

    def clip(self, point: Tensor) -> Tensor:
        if min(point.shape[-2:]) == 1:
            return _clip_length(point, 1, dim=(-2, -1))
        if point.shape[-2] < point.shape[-1]:
            return self.clip(point.mT).mT
        # Twice as fast as an SVD, and as exact: only singular values above 1 are used.
        squares, vectors = batched_eigh(point.mT @ point)
        return point @ (vectors * squares.clamp(min=1).rsqrt().unsqueeze(-2) @ vectors.mT)

    def tangent(self, point: Tensor, vector: Tensor) -> Tensor:
        if point.shape[-2] < point.shape[-1]:
            return self.tangent(point.mT, vector.mT).mT
        return vector - point @ symmetric_part(point.mT @ vector)

    def retract(self, moved: Tensor) -> Tensor:
        """The polar factor."""
        left, _, right = torch.linalg.svd(moved, full_matrices=False)
        return left @ right


@dataclass(frozen=True)
class ParameterSpace(Manifold):
    """Named parts, each with its shape and manifold, laid end to end along the last axis."""

    parts: dict[str, tuple[torch.Size, Manifold]]

    @property
    def size(self) -> int:
        """l, the number of ambient entries."""
        return sum(shape.numel() for shape, _ in self.parts.values())

    def join(self, named: dict[str, Tensor]) -> Tensor:
        flat = [
            named[name][..., None].flatten(-len(shape) - 1)
            for name, (shape, _) in self.parts.items()
        ]
        return torch.cat(flat, dim=-1)

    def split(self, theta: Tensor) -> dict[str, Tensor]:
        pieces = theta.split([shape.numel() for shape, _ in self.parts.values()], dim=-1)
        pairs = zip(self.parts.items(), pieces, strict=True)
        return {
            name: piece.reshape(theta.shape[:-1] + shape) for (name, (shape, _)), piece in pairs
        }

    def _each(self, method: str, *vectors: Tensor) -> Tensor:
        named = [self.split(vector) for vector in vectors]
        return self.join(
            {
                k: getattr(part, method)(*(v[k] for v in named))
                for k, (_, part) in self.parts.items()
            }
        )

    def parametrise(self, raw: Tensor) -> Tensor:
        return self._each("parametrise", raw)

    def clip(self, point: Tensor) -> Tensor:
        return self._each("clip", point)

    def tangent(self, point: Tensor, vector: Tensor) -> Tensor:
        return self._each("tangent", point, vector)

    def retract(self, moved: Tensor) -> Tensor:
        return self._each("retract", moved)
