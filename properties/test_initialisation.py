"""The finite network's tangent kernel at initialisation."""

from collections.abc import Iterator
from typing import Annotated, TypedDict, Unpack

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

from rntk_verify import (
    Evidence,
    Range,
    Subject,
    by_profile,
    cases,
    claim,
    equal,
    new_seed,
    observed,
    premise,
    rate,
)
from rntk_verify.verify.strategies import BranchScale, Depth, Dim, Replicates, Width, dims, points

from . import errata, faults
from .common import PAPER_SETTING, SHALLOW_ARCHITECTURES

WIDE_NETWORKS = {
    **SHALLOW_ARCHITECTURES,
    "dim": dims(),
    "x": points(3, 6),
    "max_width": by_profile(2**16, 2**18, 2**20),
    "replicates": 96,  # One replicate's exponent has a deviation of about 0.25, against a margin of 0.2.
}


class Wide(TypedDict):
    subject: Subject
    rng: np.random.Generator
    depth: Depth
    branch_scale: BranchScale
    dim: Dim
    x: Tensor
    max_width: Annotated[int, Range(2**10, 2**24)]
    replicates: Replicates


def draw(case: Wide, width: int) -> Tensor:
    # float32 rounding is a thousand times below the smallest gap.
    arguments = case["depth"], case["branch_scale"], case["x"].float(), width, new_seed(case["rng"])
    return case["subject"].draw_tangent_kernel(*arguments)


def model_convergence(case: Wide) -> Iterator[Evidence]:
    """A user's model is built in full, so its widths are 64 times smaller. With no kernel, m is compared with 2m."""
    subject, widths = (
        case["subject"],
        [max(1, case["max_width"] // 64 // 4**step) for step in (2, 1, 0)],
    )

    def gap(width: int) -> float:
        other = subject.kernel(0, 0)(case["x"]) if subject.own_kernel else draw(case, 2 * width)
        return (draw(case, width) - other).abs().max().item()

    gaps = np.array([[gap(width) for width in widths] for _ in range(3 * case["replicates"])])
    yield rate("width exponent of the gap", widths, gaps, at_most=-1 / 5)
    yield observed(f"gap at width {widths[-1]}", gaps[:, -1].mean())


def convergence(case: Wide) -> Iterator[Evidence]:
    widths = [case["max_width"] // 4**step for step in (4, 3, 2, 1, 0)]
    limit = case["subject"].kernel(case["depth"], case["branch_scale"])(case["x"])
    gaps = np.array(
        [
            [(draw(case, m) - limit).abs().max().item() for m in widths]
            for _ in range(case["replicates"])
        ]
    )
    yield rate("width exponent of the gap", widths, gaps, at_most=-1 / 5)
    yield rate("the same, against −1/2", widths, gaps, exactly=-1 / 2, margin=0.2)
    yield observed(f"gap at width {widths[-1]}", gaps[:, -1].mean())


@claim(
    "kernel-gap-init",
    source="[RN] Thm 7.1, Cor. 7.2",
    examples=2,
    first=PAPER_SETTING,
    accepts="model",
    fault=faults.misscaled_output,
)
@cases(**WIDE_NETWORKS)
def test_tangent_kernel_tends_to_the_limit(**case: Unpack[Wide]) -> Iterator[Evidence]:
    """$max |r^m_0(x, x′) − r(x, x′)| = O(m^{−1/5})$ over fixed points. The real exponent is $−1/2$."""
    yield from model_convergence(case) if case["subject"].own_model else convergence(case)


@claim(
    "kernel-limit-as-printed",
    source="[RN] Thm 7.1, Prop. 3.2",
    examples=2,
    first=PAPER_SETTING,
    erratum=errata.unnormalized_network,
)
@cases(**WIDE_NETWORKS | {"max_width": by_profile(2**14, 2**16, 2**18)})
def test_printed_network_tends_to_the_limit(**case: Unpack[Wide]) -> Iterator[Evidence]:
    """The tangent kernel of the network of eq. 3 tends to $r$.

    It tends to $S r$, with $S = 2 L a² (1 + a²)^{L−1}$. That rescales time; the paper's rates do not change.
    """
    yield from convergence(case)
    yield observed("r^m(x, x)", draw(case, 4 * case["max_width"]).diagonal().mean())


@claim(
    "recursion-as-printed",
    source="[RN] eq. 5",
    examples=2,
    first=PAPER_SETTING,
    erratum=errata.minus_in_the_recursion,
)
@cases(**WIDE_NETWORKS | {"depth": st.integers(3, 8), "max_width": by_profile(2**14, 2**16, 2**18)})
def test_printed_recursion_is_the_limit(**case: Unpack[Wide]) -> Iterator[Evidence]:
    """Eq. 5, with $(1 − a²)^{l−1}$ in $K_l$, is the network's limit kernel, whose diagonal is 1.

    The factor should be $(1 + a²)^{l−1}$, as in the paper's section 7.5. The paper's rates do not change.
    """
    premise(case["depth"] >= 3, "L ≥ 3, since the misprint has no effect on shallower networks")
    r = case["subject"].kernel(case["depth"], case["branch_scale"])
    yield equal("r(x, x)", r(case["x"]).diagonal(), 1, rounding=r.gram_error)
    yield from convergence(case)


@claim("mirrored-init", source="[RN] eq. 13", examples=50, fault=faults.imperfect_mirror)
@cases(**SHALLOW_ARCHITECTURES, dim=dims(), x=points(1, 12), width=st.integers(1, 128))
def test_mirrored_network_starts_at_zero(
    subject: Subject,
    rng: np.random.Generator,
    depth: Depth,
    branch_scale: BranchScale,
    dim: Dim,
    x: Tensor,
    width: Width,
) -> Iterator[Evidence]:
    """The mirrored network starts with $f_0 = 0$, and with the tangent kernel of one of its halves."""
    x, seed = x.to(subject.single), new_seed(rng)
    whole, half = (
        subject.network(
            dim, width, depth, branch_scale, mirrored=mirrored, seed=seed, device=subject.device
        )
        for mirrored in (True, False)
    )
    # Both copies do the same arithmetic on the same numbers, so their difference has no rounding.
    yield equal("f_0", whole(x), 0)

    gram = half.tangent_kernel(x)
    rounding = 8 * (depth + width**0.5) * torch.finfo(x.dtype).eps * gram.diagonal().max()
    yield equal("tangent kernel", whole.tangent_kernel(x), gram, rounding=rounding)
