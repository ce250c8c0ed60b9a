"""Spherical harmonics in any dimension, and the Gram matrix of a kernel's sections in L²."""

import itertools
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rntk_verify.kernels.base import Kernel
from rntk_verify.kernels.gram import Gram
from rntk_verify.kernels.profile import Profile
from rntk_verify.kernels.spectrum import gegenbauer, mercer_spectrum, multiplicity
from rntk_verify.numerics.series import fit_series
from rntk_verify.numerics.sphere import sample_sphere

_EPS = torch.finfo(torch.float64).eps
_MAX_DEGREE = 2**14


def harmonics(x: Tensor, degree: int) -> Tensor:
    """An orthonormal basis of the harmonics of one degree, at the unit rows of `x`: shape (n, N(d,
    k)).
    """
    anchors, mixing = _zonal_basis(x.shape[1], degree)
    return _zonal(x @ anchors.to(x).T, x.shape[1], degree) @ mixing.to(x)


def _zonal(u: Tensor, dim: int, degree: int) -> Tensor:
    return multiplicity(dim, degree) * next(itertools.islice(gegenbauer(u, dim), degree, None))


@lru_cache(maxsize=1024)
def _zonal_basis(dim: int, degree: int) -> tuple[Tensor, Tensor]:
    """N·P_k(·, z) at enough points z spans the space and is its reproducing kernel, so whitening
    gives a basis.
    """
    count = multiplicity(dim, degree)
    anchors = sample_sphere(2 * count + 8, dim)
    values, vectors = torch.linalg.eigh(_zonal(anchors @ anchors.T, dim, degree))
    return anchors, vectors[:, -count:] / values[-count:].sqrt()


def l2_gram(kernel: Kernel, x: Tensor) -> Tensor:
    """G_ij = E_z[r(x_i, z)·r(z, x_j)] for uniform z and float64 unit rows, to about 1e-14 of its
    diagonal.
    """
    profile, diagonal = _l2_profile(kernel, x.shape[1])
    return Gram.apply(x, None, profile, 2 * _EPS, 0).mul_(diagonal)


@lru_cache(maxsize=32)
def _l2_profile(kernel: Kernel, dim: int) -> tuple[Profile, float]:
    """Σ μ_k²·N(d, k)·P_k(u), summed until its tail is rounding, and then fitted like the kernel
    itself.

    A short series would look accurate, yet miss the variance that interpolation puts between close
    points.
    """
    degree = 64
    while True:
        spectrum = mercer_spectrum(kernel, dim, degree)
        terms = spectrum.eigenvalues.square() * spectrum.multiplicities
        diagonal, tail = terms.sum().item(), (terms[degree // 2 :].sum() / terms.sum()).item()
        tail /= (
            2 ** min(dim, 8) - 1
        )  # The terms fall as k^(−d−2), so what follows an octave is far below it.
        if tail < 16 * _EPS or degree == _MAX_DEGREE:
            break
        degree *= 2

    def series(s: np.ndarray) -> np.ndarray:
        u = torch.from_numpy(s * np.sqrt(2 - s * s)).clamp(-1, 1)
        pairs = zip((terms / diagonal).tolist(), gegenbauer(u, dim), strict=False)
        total = torch.zeros_like(u)
        # Each batch is summed apart, or the small late terms would be rounded away one by one.
        while batch := list(itertools.islice(pairs, 64)):
            weights, polynomials = zip(*batch, strict=True)
            total += torch.stack(polynomials, dim=-1) @ u.new_tensor(weights)
        return total.numpy()

    return Profile(fit_series(series, 32 * _EPS + tail), accuracy=1e-14), diagonal
