"""Orthonormal and symmetric parts of matrices. Leading axes are batches."""

import torch
from torch import Tensor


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
