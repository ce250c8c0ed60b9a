"""Orthonormal and symmetric parts of matrices, and their eigenpairs. Leading axes are batches."""

import torch
from torch import Tensor

_LARGEST_BATCH = 2**14


def orthonormal(matrix: Tensor) -> Tensor:
    """Gram–Schmidt on the columns, or on the rows of a wide matrix.

    Its gradient is finite at full rank.
    """
    if matrix.shape[-2] < matrix.shape[-1]:
        return orthonormal(matrix.mT).mT
    basis, triangle = torch.linalg.qr(matrix)
    return basis * torch.where(triangle.diagonal(dim1=-2, dim2=-1) < 0, -1, 1).unsqueeze(-2)


def symmetric_part(matrix: Tensor) -> Tensor:
    return (matrix + matrix.mT) / 2


def batched_eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh` for a batch of any size. cuSOLVER fails above about 32,000 matrices."""
    if matrices.is_cpu or matrices.shape[:-2].numel() <= _LARGEST_BATCH:
        return torch.linalg.eigh(matrices)
    parts = map(torch.linalg.eigh, matrices.flatten(0, -3).split(_LARGEST_BATCH))
    values, vectors = map(torch.cat, zip(*parts, strict=True))
    return values.view(matrices.shape[:-1]), vectors.reshape(matrices.shape)
