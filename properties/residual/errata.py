"""Formulas as the papers print them, where that is wrong. docs/errata.md has the derivations."""

import math
from functools import partial

import mpmath

from rntk_verify import Kernel, precise_kernel

from .subject import ResidualSubject


def unnormalized_network(subject: ResidualSubject) -> ResidualSubject:
    """[RN] eq. 3, with no division by √S."""
    return subject.but(draw_tangent_kernel=partial(subject.draw_tangent_kernel, normalized=False))


def minus_in_the_recursion(subject: ResidualSubject) -> ResidualSubject:
    """[RN] eq. 5, with (1 − a²)^(l−1) in K_l."""

    def kernel(depth: int, branch_scale: float) -> Kernel:
        return precise_kernel(
            depth, branch_scale, lambda level: (1 - mpmath.mpf(branch_scale) ** 2) ** (level - 1)
        )

    return subject.but(kernel=kernel)


def multiplicity_without_its_factor(subject: ResidualSubject) -> ResidualSubject:
    """N(d, k) = Γ(k + d − 2)/(Γ(d − 1)·Γ(k)), read generously as 1 at k = 0."""
    return subject.but(multiplicity=lambda dim, k: math.comb(k + dim - 3, k - 1) if k else 1)
