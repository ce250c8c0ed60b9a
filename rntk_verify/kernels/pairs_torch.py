"""A program's steps as torch operations: differentiable, and on any device."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from rntk_verify.kernels import rules
from rntk_verify.kernels.program import Horner, Step
from rntk_verify.numerics.fusing import run_fused
from rntk_verify.numerics.pointwise import root

Pick: TypeAlias = Callable[[Tensor], Tensor]  # from a number for each point to one for each pair


def apply(
    step: Step | Horner, slots: dict[int, rules.Pair], left: Pick, right: Pick, fuse: bool
) -> None:
    other = slots[step.other]
    if isinstance(step, Horner):
        slots[step.slot] = _sum_series(step, other, left, right, fuse)
        return
    like = other[0]
    constants = tuple(k if torch.is_tensor(k) else like.new_full((), k) for k in step.constants)
    by_point = [tuple(map(pick, step.by_point)) for pick in (left, right)]
    pair = slots.get(step.slot, other)
    slots[step.slot] = run_fused(step.rule, fuse, pair, other, constants, *by_point)


def _sum_series(step: Horner, pair: rules.Pair, left: Pick, right: Pick, fuse: bool) -> rules.Pair:
    near, far, _ = pair
    c = far - near
    value, slope = torch.zeros_like(c), torch.zeros_like(c)
    for terms in step.coefficients.flip(0).split(16):
        firsts, seconds = tuple(map(left, terms)), tuple(map(right, terms))
        value, slope = run_fused(_add_terms, fuse, value, slope, c, firsts, seconds)
    slope = value + c * slope
    if step.reaches[-1] >= 1:
        return value, slope, slope
    reach = (left(step.own_reach) * right(step.own_reach)).clamp(min=step.reaches[-1])
    if (beyond := c.abs() > reach).any():
        s, t, first_mean, second_mean = (
            pick(values).expand_as(c)[beyond].double()
            for values in (step.deviation, step.mean)
            for pick in (left, right)
        )
        cosine, sine = c[beyond].double(), 2 * root(near[beyond] * far[beyond]).double()
        product, slopes = step.expansion.products(s, t, cosine, sine)
        value = value.masked_scatter(
            beyond, ((product - first_mean * second_mean) / (s * t * cosine)).to(c)
        )
        slope = slope.masked_scatter(beyond, slopes.to(c))
    return value, slope, slope


def _add_terms(
    value: Tensor, slope: Tensor, c: Tensor, firsts: tuple[Tensor, ...], seconds: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    for first, second in zip(firsts, seconds, strict=True):
        value, slope = rules.series_term(value, slope, c, first * second)
    return value, slope
