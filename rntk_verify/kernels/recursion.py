"""The depth recursion that defines the residual neural tangent kernel."""

import math

import torch
from torch import Tensor


def branch_weight(branch_scale: float) -> float:
    """w = a²/(1 + a²): the share of a layer's output variance that comes through its branch."""
    return (branch_scale / math.hypot(1, branch_scale)) ** 2


def ntk_recursion(theta: Tensor, depth: int, weight: float) -> Tensor:
    """r at the angles `theta`, by eq. 5 of Lai et al. in a form that cannot overflow.

        T_l = T_{l-1}·(1 − w + w·κ0(c_{l-1})) + κ1(c_{l-1}) + c_{l-1}·κ0(c_{l-1})
        c_l = c_{l-1} + w·(κ1(c_{l-1}) − c_{l-1})          c_0 = cos θ,  T_0 = 0,  r = T_L / 2L

    (1 − c)/2 and (1 + c)/2 are carried apart, since c itself keeps only half the digits of θ near 0
    and π.
    """
    near, far = (theta / 2).sin().square(), (theta / 2).cos().square()
    total = torch.zeros_like(theta)
    for _ in range(depth):
        half_sin, half_cos = near.sqrt(), far.sqrt()
        theta, cos = 2 * torch.atan2(half_sin, half_cos), far - near
        share = theta / math.pi
        lift = _sin_minus_theta_cos(theta, 2 * half_sin * half_cos, cos) / math.pi  # κ1(c) − c
        total = total + (lift + cos * (2 - share) - weight * share * total)
        near, far = near - weight / 2 * lift, far + weight / 2 * lift
    return total / (2 * depth)


def _sin_minus_theta_cos(theta: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
    # The difference cancels at small angles; its Taylor series does not.
    square = theta * theta
    series = theta * square * (1 / 3 - square * (1 / 30 - square * (1 / 840 - square / 45360)))
    return torch.where(theta < 0.06, series, sin - theta * cos)
