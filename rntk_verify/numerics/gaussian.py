"""Gaussian matrices that are drawn only on the vectors that they meet."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from rntk_verify.memory import allocate
from rntk_verify.seeds import new_seed, standard_normal, torch_stream

Noise: TypeAlias = Callable[
    [int], Tensor
]  # that many fresh standard Gaussian vectors of one space, as rows


def rotated_noise(total: int, width: int, rng: np.random.Generator, like: Tensor) -> Noise:
    """Up to `total` Gaussian vectors of R^width, in the basis that Gram–Schmidt makes of them
    (Bartlett's form).

    They have at most `total` coordinates there, whatever the width.
    """
    rank = min(total, width)
    vectors = (
        standard_normal(torch_stream(new_seed(rng), device=like.device), total, rank)
        .tril_()
        .to(like.dtype)
    )
    vectors.diagonal().copy_(torch.from_numpy(np.sqrt(rng.chisquare(width - np.arange(rank)))))
    used = 0

    def take(count: int) -> Tensor:
        nonlocal used
        used += count
        return vectors[used - count : used]

    return take


class LazyGaussian:
    """A standard Gaussian matrix M, from the space of `source` to that of `target`, drawn only
    where it is used.

    For inputs X = QR, MX = GR with G = MQ fresh. On the rest of the space M is still unseen, so for
    Y = Q′R′, MᵀY = Q·GᵀY + (I − QQᵀ)·G′R′ with G′ fresh. X and Y hold the vectors as columns; the
    methods take rows.
    """

    def __init__(self, source: Noise, target: Noise) -> None:
        self.source, self.target = source, target

    def forward(self, rows: Tensor) -> Tensor:
        reflectors, scales = _householder(rows)
        rank = len(scales)
        self.inputs = reflectors[:rank].triu().T
        self.basis = allocate((rank, rows.shape[1]), rows)
        torch.linalg.householder_product(reflectors[:, :rank], scales, out=self.basis.T)
        self.images = self.target(rank)
        return _combine(self.inputs, self.images)

    def backward(self, rows: Tensor) -> Tensor:
        triangle = _householder(rows)[0][: len(rows)].triu()
        fresh = _combine(triangle.T, self.source(len(triangle)))
        return fresh.addmm_(rows @ _cast(self.images, rows).T - fresh @ self.basis.T, self.basis)


# These three write into `allocate`d memory: at large widths, page faults would otherwise double the
# time.
def _householder(rows: Tensor) -> tuple[Tensor, Tensor]:
    return torch.geqrf(rows.T, out=(allocate(rows.shape, rows).T, rows.new_empty(min(rows.shape))))


def _combine(coefficients: Tensor, noise: Tensor) -> Tensor:
    out = allocate((len(coefficients), noise.shape[1]), coefficients)
    return torch.mm(coefficients, _cast(noise, coefficients), out=out)


def _cast(noise: Tensor, like: Tensor) -> Tensor:
    return noise if noise.dtype == like.dtype else allocate(noise.shape, like).copy_(noise)
