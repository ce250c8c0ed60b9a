"""Early stopping generalises at the optimal rate, and interpolation does not generalise."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

import rntk_verify as rv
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
    with_probability,
)
from rntk_verify.verify.strategies import depths, dims
from rntk_verify.verify.verdicts import Finding

from ..common import FEW_EVALUATIONS, replicate_count, tentative
from ..laws import generalisation
from ..laws.regression import Regression
from ..laws.samples import Problem
from ..laws.training import train
from . import faults, kernel_faults
from .computed import AsComputed
from .inputs import Architecture

NEAR = 0.05  # relative, as for `rntk-verify width`


class Learning(Regression, Architecture):
    subject: AsComputed
    depth: int = drawn(by_profile(depths(most=4), depths(most=8), depths(most=8)))


class WithNetwork(Learning):
    network_depth: int = drawn(by_profile(2, 4, 4), 2, 1000)  # at most; a layer costs seconds
    count: int = drawn(by_profile(32, 100, 100), 1, 1024)  # the networks' points
    label_norm: float = drawn(1.0, 1e-3, 1e3)
    noise: float = drawn(0.3, 1e-3, 1e3)
    max_width: int = drawn(by_profile(2**14, 2**16, 2**16), 16, 2**22)
    networks: int = replicate_count(13)


def network_follows(case: WithNetwork, t: float) -> Iterator[Evidence]:
    """The kernel's statement carries over if the network predicts as the kernel flow does."""
    family = replace(case.deep_instance, depth=min(case.depth, case.network_depth))
    dim = max(case.dim, 3)  # On a circle, some two of the points are all but sure to be too close.
    problem = Problem(family, dim, case.count, case.label_norm, case.noise)
    runs = train(problem, [case.max_width], case.networks, new_seed(case.rng), until=t)
    distances = runs.summaries["distance"]
    what = f"P(a network predicts within {NEAR:.0%} of the kernel flow)"
    yield tentative(with_probability(what, distances <= NEAR, at_least=1 / 2), "a larger max_width")
    yield observed("its mean relative distance", distances.mean())
    yield observed("its risk over the kernel flow's", runs.summaries["risk_ratio"].mean())
    yield Evidence.of(Finding("networks", None, f"L = {family.depth}, d = {dim}"))
    yield from runs.regime


@claim(
    "early-stopping-rate",
    source="[RN] Thm 4.1, Prop. 8.1",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    fault=kernel_faults.fast_flow,
)
def test_early_stopping_reaches_the_rate(case: WithNetwork) -> Iterator[Evidence]:
    """Stopped at $t ∝ n^{d/(2d−1)}$, the risk for a target in the RKHS is $O(n^{−d/(2d−1)})$."""
    yield from generalisation.early_stopping(case.deep_instance.as_kernel, case)
    t = rv.stopping_time(case.count, case.dim, generalisation.STOPPING_CONSTANT)
    yield from network_follows(case, t)


@claim(
    "interpolation-fails",
    source="[RN] Thm 4.2",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    fault=kernel_faults.unfinished_flow,
)
@cases(dim=dims(2, 3), count=12, max_width=by_profile(2**14, 2**16, 2**18))
def test_interpolation_does_not_generalise(case: WithNetwork) -> Iterator[Evidence]:
    """At $t = ∞$ the risk is at least $c n^{−ε}$ for every $ε > 0$: it does not fall with $n$.

    The bias does fall, so the variance alone is measured. It settles on its constant from above,
    once the points are dense: $n^{1/(d−1)} ≥ 8$.
    """
    yield from generalisation.interpolation(case.deep_instance.as_kernel, case)
    yield from network_follows(case, math.inf)


@claim(
    "minimax-rate",
    source="[RN] eq. 12",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    fault=kernel_faults.fast_flow,
)
@cases(replicates=16)
def test_worst_risk_has_the_minimax_rate(case: Learning) -> Iterator[Evidence]:
    """The best-stopped flow's worst risk over the RKHS unit ball, $R(n)$, is $Θ(n^{−d/(2d−1)})$.

    Eq. 12 bounds every estimator from below; this tests one estimator, not all. At feasible $n$,
    where the exponent has not yet set in, the flow's exact worst risk stays within a factor 2 of
    $R(n)$.
    """
    yield from generalisation.minimax(case.deep_instance.as_kernel, case)


@claim(
    "label-noise-gap",
    source="[RN] section 5",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    fault=faults.falling_corruption,
)
@cases(depth=depths(most=8))
def test_corruption_makes_overfitting_costly(
    case: Architecture, count: int = drawn(500, 16, 4096), replicates: int = replicate_count(24)
) -> Iterator[Evidence]:
    """The test accuracy lost between $t_{opt}$ and $t_{label}$ grows with the corruption of the
    labels.

    This is the paper's synthetic experiment in the kernel limit. At $t_{label}$ all training labels
    are fitted.
    """
    subject, rng, kernel = case.subject, case.rng, case.instance.kernel
    levels = [0.0, 0.1, 0.3, 0.6]
    times = torch.cat([torch.logspace(0, 8, 33), torch.tensor([math.inf])])

    def gaps() -> Tensor:
        x, seed = (
            rv.sample_sphere(count + 1500, 3, seed=new_seed(rng)).to(subject.device),
            new_seed(rng),
        )
        labels = torch.stack(
            [subject.corrupt_labels(rv.octant_labels(x), p, seed=seed) for p in levels], dim=1
        )
        one_hot = torch.nn.functional.one_hot(labels[:count], 8).flatten(1)
        scores = subject.kernel_flow(kernel, x[:count], one_hot).predict(x, times)
        right = scores.unflatten(2, (len(levels), 8)).argmax(dim=3) == labels
        fitted, accuracy = right[:, :count].all(dim=1), right[:, count:].double().mean(dim=1)
        premise(fitted[-1].all(), "the flow fits every training label in the end")
        return (
            accuracy.amax(dim=0) - accuracy.gather(0, fitted.int().argmax(dim=0, keepdim=True))[0]
        )

    corrupted = rv.corrupt_labels(torch.zeros(100_000), 0.3, seed=new_seed(rng))
    lost = torch.stack([gaps() for _ in range(replicates)])
    for index in range(1, len(levels)):
        what = f"rise of the gap from p = {levels[index - 1]} to {levels[index]}"
        rise = on_average(what, lost[:, index] - lost[:, index - 1], at_least=0.002)
        # With few points, the best time is too early for corruption to have a cost.
        yield tentative(rise, "a larger count", unless=count >= 250)
    yield observed(f"gap at p = {levels[-1]}", lost[:, -1].mean())

    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3).flip(1)
    yield equal("classes of the octants", rv.octant_labels(corners), torch.arange(8))
    yield on_average(
        "share of labels changed at p = 0.3", corrupted != 0, exactly=0.3 * 7 / 8, margin=0.01
    )
    yield on_average("their mean class", corrupted[corrupted != 0], exactly=4, margin=0.1)
