"""Your own kernels: `rntk-verify check --kernel my_kernels:laplace`."""

import torch


def laplace(u):
    return torch.exp(-torch.sqrt(2 - 2 * u))


def gaussian(u):
    """Positive definite, but so smooth that its eigenvalues sink into rounding."""
    return torch.exp(u - 1)


def not_a_kernel(u):
    return 1 - u**2
