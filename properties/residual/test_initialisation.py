"""The finite network's tangent kernel at initialisation."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from hypothesis import strategies as st
from torch import Tensor

from rntk_verify import (
    Evidence,
    by_profile,
    cases,
    claim,
    drawn,
    equal,
    new_seed,
    observed,
    on_average,
    premise,
    rate,
    tangent_kernel,
)
from rntk_verify.progress import tracked
from rntk_verify.verify.strategies import depths, dims, points

from ..common import AT_THESE_SIZES, EPS, FEW_EVALUATIONS, replicate_count, tentative
from ..laws.width import OUR_MARGIN, extrapolated
from . import errata, faults
from .inputs import PAPER_SETTING, Architecture, dense_width


class Wide(Architecture):
    depth: int = drawn(depths(most=8))
    dim: int = drawn(dims())
    x: Tensor = drawn(points(3, 6))
    max_width: int = drawn(by_profile(2**16, 2**18, 2**20), 2**10, 2**24)
    # One replicate's exponent has a deviation of about 0.25, against a margin of 0.2.
    replicates: int = replicate_count(96)


@torch.inference_mode()  # It spares a tenth of the time.
def draw(case: Wide, width: int) -> Tensor:
    # float32 rounding is a thousand times below the smallest gap.
    arguments = case.depth, case.branch_scale, case.x.float(), width, new_seed(case.rng)
    return case.subject.draw_tangent_kernel(*arguments)


def convergence(case: Wide, in_the_mean: bool = False) -> Iterator[Evidence]:
    widths = [case.max_width // 4**step for step in (4, 3, 2, 1, 0)]
    limit = case.instance.kernel(case.x)
    draws = [[draw(case, m) for m in widths] for _ in tracked(range(case.replicates), "draws")]
    errors = (torch.stack([torch.stack(row) for row in draws]) - limit).cpu()
    gaps = errors.abs().amax(dim=(2, 3)).numpy()
    if in_the_mean:  # E r^m = r + O(1/m), and a slope cannot see a bias.
        along = (errors * limit.cpu()).sum(dim=(2, 3)) / limit.square().sum().item()
        limits = extrapolated(widths, along.numpy(), exponent=-1)
        yield case.on_widths(
            on_average("relative excess of the mean", limits, exactly=0, margin=OUR_MARGIN), widths
        )
    printed = rate(
        "width exponent of the gap",
        widths,
        gaps,
        axes=("width m", "largest kernel gap"),
        at_most=-1 / 5,
        **AT_THESE_SIZES,
    )
    real = rate(
        "the same, against −1/2",
        widths,
        gaps,
        axes=("width m", "largest kernel gap"),
        exactly=-1 / 2,
        margin=0.2,
        **AT_THESE_SIZES,
    )
    yield from (case.on_widths(exponent, widths) for exponent in (printed, real))
    yield observed(f"gap at width {widths[-1]}", gaps[:, -1].mean())


@claim(
    "kernel-gap-init",
    source="[RN] Thm 7.1, Cor. 7.2",
    examples=2,
    evaluations=FEW_EVALUATIONS,
    first=PAPER_SETTING,
    fault=faults.misscaled_output,
)
def test_tangent_kernel_tends_to_the_limit(case: Wide) -> Iterator[Evidence]:
    """$max |r^m_0(x, x′) − r(x, x′)| = O(m^{−1/5})$ over fixed points.

    The real exponent is $−1/2$, and the mean of $r^m_0$ is $r + O(1/m)$.
    """
    yield from convergence(case, in_the_mean=True)


@claim(
    "kernel-limit-as-printed",
    source="[RN] Thm 7.1, Prop. 3.2",
    examples=2,
    evaluations=FEW_EVALUATIONS,
    first=PAPER_SETTING,
    erratum=errata.unnormalized_network,
)
@cases(max_width=by_profile(2**14, 2**16, 2**18), replicates=48)
def test_printed_network_tends_to_the_limit(case: Wide) -> Iterator[Evidence]:
    """The tangent kernel of the network of eq. 3 tends to $r$.

    It tends to $S r$, with $S = 2 L a² (1 + a²)^{L−1}$. That rescales time; the paper's rates do
    not change.
    """
    yield from convergence(case)
    yield observed("r^m(x, x)", draw(case, 4 * case.max_width).diagonal().mean())


@claim(
    "recursion-as-printed",
    source="[RN] eq. 5",
    examples=2,
    evaluations=FEW_EVALUATIONS,
    first=PAPER_SETTING,
    erratum=errata.minus_in_the_recursion,
)
@cases(depth=depths(3, 8), max_width=by_profile(2**14, 2**16, 2**18), replicates=48)
def test_printed_recursion_is_the_limit(case: Wide) -> Iterator[Evidence]:
    """Eq. 5, with $(1 − a²)^{l−1}$ in $K_l$, is the network's limit kernel, whose diagonal is 1.

    The factor should be $(1 + a²)^{l−1}$, as in the paper's section 7.5. The paper's rates do not
    change.
    """
    premise(case.depth >= 3, "L ≥ 3, since the misprint has no effect on shallower networks")
    r = case.instance.kernel
    yield equal("r(x, x)", r(case.x).diagonal(), 1, rounding=r.gram_error)
    yield from convergence(case)


@claim("mirrored-init", source="[RN] eq. 13", examples=50, fault=faults.imperfect_mirror)
@cases(depth=depths(most=8))
def test_mirrored_network_starts_at_zero(
    case: Architecture,
    dim: int = drawn(dims()),
    x: Tensor = drawn(points(1, 12)),
    width: int = dense_width(st.integers(1, 128)),
) -> Iterator[Evidence]:
    """The mirrored network starts with $f_0 = 0$, and with the tangent kernel of one half."""
    x, seed = x.to(case.subject.single), new_seed(case.rng)
    whole, half = (
        case.instance.network(dim, width, seed, torch.float32, mirrored)
        for mirrored in (True, False)
    )
    # Both copies do the same arithmetic on the same numbers, so their difference has no rounding.
    yield equal("f_0", whole(x), 0, rounding=0)

    gram = half.tangent_kernel(x)
    rounding = 8 * (case.depth + width**0.5) * torch.finfo(x.dtype).eps * gram.diagonal().max()
    yield equal("tangent kernel", whole.tangent_kernel(x), gram, rounding=rounding)


@claim("finite-network", source="[RN] eq. 3, 16", examples=12, fault=faults.larger_input)
@cases(depth=depths(most=8))
def test_network_is_the_papers(
    case: Architecture,
    dim: int = drawn(dims()),
    x: Tensor = drawn(points(1, 6)),
    width: int = dense_width(st.integers(1, 64)),
) -> Iterator[Evidence]:
    """The network computes eq. 3 over $√S$, and its tangent kernel is that of autograd."""
    net = case.instance.network(dim, width, new_seed(case.rng), torch.float64, mirrored=False)
    a, weights = case.branch_scale, [weight.detach() for weight in net.parameters()]
    alpha = x @ net.embedding.T / math.sqrt(width)
    for inner, outer in zip(weights[::2], weights[1::2], strict=True):
        alpha = alpha + a * (math.sqrt(2 / width) * alpha @ inner.T).relu() @ outer.T / math.sqrt(
            width
        )
    root = math.sqrt(2 * case.depth * a**2 * (1 + a**2) ** (case.depth - 1))
    terms = alpha * net.readout / root
    rounding = 64 * case.depth * EPS * terms.abs().sum(dim=1).max().item()
    yield equal("f", net(x).detach(), terms.sum(dim=1), rounding=rounding)
    gram = tangent_kernel(net, x)
    rounding = 64 * (case.depth + width) * EPS * gram.abs().max().item()
    yield equal("tangent kernel", net.tangent_kernel(x), gram, rounding=rounding)
    yield equal("one of its rows", net.tangent_kernel(x[-1:], x), gram[-1:], rounding=rounding)


@claim(
    "dense-mean",
    source="[RN] Thm 7.1",
    examples=1,
    evaluations=24,
    fault=partial(faults.larger_variance, size=0.02),
)
@cases(depth=depths(most=3))
def test_dense_networks_have_the_limit_as_their_mean(
    case: Architecture, width: int = dense_width(128), replicates: int = replicate_count(256)
) -> Iterator[Evidence]:
    """$E r^m_0(x, x′) = r(x, x′) + O(1/m)$ for networks that are built whole.

    Dividing by $‖v‖²/m$ leaves the mean as it is, and takes out most of the noise.
    """
    x = torch.eye(32, dtype=case.instance.dtype, device=case.subject.device)
    limit, found = case.instance.kernel(x.double()), []
    for _ in range(replicates):
        net = case.instance.network(32, width, new_seed(case.rng), x.dtype, mirrored=False)
        size = net.readout.square().mean()
        error = net.tangent_kernel(x) / size - limit
        found.append(torch.stack([error.diagonal().mean(), error[0, 1:].mean(), size - 1]))
    names = "error on the diagonal", "error at right angles", "‖v‖²/m − 1"
    for what, errors in zip(names, torch.stack(found).T, strict=True):
        mean = on_average(what, errors, exactly=0, margin=0.015)  # Half of 3%, which is affordable.
        yield tentative(mean, "a larger width", unless=width >= 32 * case.depth)
