"""Small arrays between a device and the host, with as few waits as can be."""

import torch
from torch import Tensor


def download(*tensors: Tensor) -> list[Tensor]:
    """Tensors of one dtype on the host, for a single wait."""
    if tensors[0].is_cpu:
        return list(tensors)
    packed = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
    pieces = packed.split([tensor.numel() for tensor in tensors])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


def upload(tensor: Tensor, like: Tensor) -> Tensor:
    """With the dtype and device of `like`. The host goes on at once."""
    return tensor.to(like, non_blocking=tensor.is_cpu)
