"""With eigenvalues of order k^(−d), early stopping has the best rate and interpolation has none."""

import math
from collections.abc import Iterator

import torch

import rntk_verify as rv
from rntk_verify import Evidence, cases, claim, observed, on_average, premise, rate
from rntk_verify.verify.strategies import dims

from ..common import AT_THESE_SIZES, FEW_EVALUATIONS, tentative
from .regression import Design, Regression
from .subjects import KernelSubject

STOPPING_CONSTANT = 3
MORE_POINTS = "a larger max_count"


def early_stopping(subject: KernelSubject, case: Regression) -> Iterator[Evidence]:
    design, dim = Design(subject, case), case.dim
    exponent, constant = -dim / (2 * dim - 1), STOPPING_CONSTANT / subject.scale
    counts = [case.max_count // 8, case.max_count // 2, 2 * case.max_count]
    times = [rv.stopping_time(count, dim, constant) for count in counts]
    target, grid = design.new_target(), torch.tensor([counts, times], dtype=torch.float64)
    risks = design.risks(target, counts, times).sum(axis=0)

    # The rate may set in far later. So the risk is held to an envelope, and the envelope to the
    # rate.
    shares = risks[:, -1] / design.ideal_risk(*grid)[-1].item()
    yield on_average(f"risk over its envelope, n = {counts[-1]}", shares, at_most=2)
    late = 1 / design.levels
    large = (late / constant) ** (-1 / exponent)
    envelope = design.ideal_risk(large, late)
    yield rate("exponent of the envelope", large, envelope, at_most=exponent, margin=0.1)

    # Where the spectrum says that the rate shows at these n, the risk itself must have it.
    first, _, last = design.ideal_risk(grid[0], grid[1], target).tolist()
    if math.log(last / first) / math.log(counts[-1] / counts[0]) <= exponent:
        yield rate("exponent in n", counts, risks, at_most=exponent, margin=0.1, **AT_THESE_SIZES)


def interpolation(subject: KernelSubject, case: Regression) -> Iterator[Evidence]:
    counts = [case.max_count // 4, case.max_count, 2 * case.max_count]
    dense = counts[0] ** (1 / (case.dim - 1)) >= 8
    premise(dense, "n^(1/(d−1)) ≥ 8", f"{MORE_POINTS} or a smaller dim would settle it")
    design = Design(subject, case)
    variances = design.risks(design.new_target(), counts, [math.inf] * 3)[1] / design.noise**2
    level = variances[:, -1].mean()
    exponent = rate(
        "exponent of the variance in n",
        counts,
        variances,
        at_least=0,
        margin=0.15,
        **AT_THESE_SIZES,
    )
    # It settles near 0.4σ² from above, so a fall that ends there says nothing against it.
    yield tentative(exponent, MORE_POINTS, unless=level < 1 / 4)
    yield observed("variance over σ²", level)


def minimax(subject: KernelSubject, case: Regression) -> Iterator[Evidence]:
    design, dim = Design(subject, case), case.dim
    # These n make the best time fall at the cutoffs, whatever the noise and the bandwidth.
    large = design.noise**2 * design.fitted_dimension(1 / design.levels) / design.levels
    values = [design.best_worst_risk(count)[0] for count in large.tolist()]
    yield rate("exponent of R(n)", large, values, exactly=-dim / (2 * dim - 1), margin=0.05)

    for count in (case.max_count // 2, case.max_count):
        what, (ideal, t) = f"worst risk over R(n), n = {count}", design.best_worst_risk(count)
        fitted = design.fitted_dimension(torch.tensor([t], dtype=torch.float64)).item()
        flows = (design.flow(count) for _ in range(case.replicates))
        ratios = [rv.worst_case_risk(flow, t, design.noise) / ideal for flow in flows]
        share = on_average(what, ratios, at_least=1 / 2, at_most=2)
        # R(n) leaves out the design's randomness, which needs many points for each fitted
        # direction.
        yield tentative(share, f"{MORE_POINTS} or more noise", unless=8 * fitted <= count)


@claim(
    "early-stopping-rate",
    source="for any kernel",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    accepts="kernel",
)
def early_stopping_reaches_the_rate(subject: KernelSubject, case: Regression) -> Iterator[Evidence]:
    """Stopped at $t ∝ n^{d/(2d−1)}$, the risk for a target in the RKHS is $O(n^{−d/(2d−1)})$."""
    yield from early_stopping(subject, case)


@claim(
    "interpolation-fails",
    source="for any kernel",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    accepts="kernel",
)
@cases(dim=dims(2, 3))
def interpolation_does_not_generalise(
    subject: KernelSubject, case: Regression
) -> Iterator[Evidence]:
    """At $t = ∞$ the variance does not fall with $n$, and so neither does the risk."""
    yield from interpolation(subject, case)


@claim(
    "minimax-rate",
    source="for any kernel",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    accepts="kernel",
)
@cases(replicates=16)
def worst_risk_has_the_minimax_rate(subject: KernelSubject, case: Regression) -> Iterator[Evidence]:
    """The best-stopped flow's worst risk over the RKHS unit ball is of order $n^{−d/(2d−1)}$."""
    yield from minimax(subject, case)
