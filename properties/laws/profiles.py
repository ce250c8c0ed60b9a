"""What the laws need to know of a kernel's shape, whatever its scale and its bandwidth."""

import math
from functools import lru_cache

import torch

import rntk_verify as rv

MAX_DEGREE = 8192


@lru_cache(maxsize=256)
def bandwidth(kernel: rv.Kernel) -> float:
    """The angle at which the kernel has made half of its largest change."""
    angles = torch.logspace(-8, math.log10(math.pi), 96, dtype=torch.float64).clamp(max=math.pi)
    changes = (kernel.at_angle(angles) - kernel.at_angle(angles.new_zeros(1))).abs()
    return angles[(changes >= changes.max() / 2).int().argmax()].item()


@lru_cache(maxsize=256)
def spectrum_of(kernel: rv.Kernel, dim: int, degree: int) -> rv.Spectrum:
    return rv.mercer_spectrum(kernel, dim, min(degree, MAX_DEGREE))
