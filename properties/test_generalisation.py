"""Early stopping generalises at the optimal rate, and interpolation does not generalise."""

import math
from collections.abc import Iterator
from typing import Annotated, Unpack

import numpy as np
import torch
from torch import Tensor

import rntk_verify as rv
from rntk_verify import (
    Evidence,
    Range,
    Subject,
    cases,
    claim,
    new_seed,
    observed,
    on_average,
    premise,
    rate,
)
from rntk_verify.verify.strategies import (
    BranchScale,
    Depth,
    Replicates,
    branch_scales,
    depths,
    dims,
)

from . import faults
from .regression import (
    REGRESSION,
    Regression,
    best_worst_risk,
    ideal_risk,
    kernel_of,
    network_follows,
    new_flow,
    risks,
)


@claim(
    "early-stopping-rate",
    source="[RN] Thm 4.1, Prop. 8.1",
    examples=1,
    accepts="kernel",
    fault=faults.summed_loss,
)
@cases(**REGRESSION)
def test_early_stopping_reaches_the_rate(**case: Unpack[Regression]) -> Iterator[Evidence]:
    """Stopped at $t ∝ n^{d/(2d−1)}$, the risk against a target in the RKHS is $O(n^{−d/(2d−1)})$."""
    dim, counts = (
        case["dim"],
        [case["max_count"] // 8, case["max_count"] // 2, 2 * case["max_count"]],
    )
    times, exponent = [rv.stopping_time(n, dim, constant=3) for n in counts], -dim / (2 * dim - 1)
    values = risks(case, counts, times)
    if not case["subject"].own_kernel:
        yield rate("exponent in n", counts, values, at_most=exponent, margin=0.1)
        yield network_follows(case, rv.stopping_time(8, dim, constant=3))
        return
    # Another kernel's rate may set in far later. So its risk is held to an envelope, and the envelope to the rate.
    spectrum, large = rv.mercer_spectrum(kernel_of(case), dim, 4096 // dim), [10**7, 10**8, 10**9]

    def envelope(n: int) -> float:
        return ideal_risk(
            spectrum, n, torch.tensor([rv.stopping_time(n, dim, constant=3)]), case["noise"]
        ).item()

    yield on_average(
        f"risk over its envelope, n = {counts[-1]}", values[:, -1] / envelope(counts[-1]), at_most=2
    )
    yield rate(
        "exponent of the envelope", large, list(map(envelope, large)), at_most=exponent, margin=0.1
    )


@claim(
    "interpolation-fails",
    source="[RN] Thm 4.2",
    examples=1,
    accepts="kernel",
    fault=faults.hidden_early_stop,
)
@cases(**REGRESSION | {"dim": dims(2, 3)})
def test_interpolation_does_not_generalise(**case: Unpack[Regression]) -> Iterator[Evidence]:
    """At $t = ∞$ the risk is at least $c n^{−ε}$ for every $ε > 0$: it does not fall with $n$.

    It settles on its constant from above, once the points are dense: $n^{1/(d−1)} ≥ 8$.
    """
    counts = [case["max_count"] // 4, case["max_count"], 2 * case["max_count"]]
    premise(
        counts[0] ** (1 / (case["dim"] - 1)) >= 8,
        "n^(1/(d−1)) ≥ 8",
        "a larger max_count would settle it",
    )
    values = risks(case, counts, [math.inf] * 3)
    yield rate("exponent in n", counts, values, at_least=0, margin=0.15)
    yield observed("risk over σ²", values[:, -1].mean() / case["noise"] ** 2)
    if not case["subject"].own_kernel:
        yield network_follows(case, math.inf)


@claim("minimax-rate", source="[RN] eq. 12", examples=1, accepts="kernel", fault=faults.summed_loss)
@cases(**REGRESSION | {"replicates": 16})
def test_worst_risk_has_the_minimax_rate(**case: Unpack[Regression]) -> Iterator[Evidence]:
    """The best-stopped flow's worst risk over the RKHS unit ball, $R(n)$, is of order $n^{−d/(2d−1)}$.

    Eq. 12 bounds every estimator from below; this tests one estimator, not all. At feasible $n$, where the
    exponent has not yet set in, the flow's exact worst risk stays within a factor 2 of $R(n)$.
    """
    dim, noise, kernel = case["dim"], case["noise"], kernel_of(case)
    premise(dim <= 5, "d ≤ 5, for the rate to set in by n = 1e5")
    spectrum, large = rv.mercer_spectrum(kernel, dim, 4096 // dim), [1e5, 1e7, 1e9]
    values = [best_worst_risk(spectrum, n, noise)[0] for n in large]
    yield rate("exponent of R(n)", large, values, exactly=-dim / (2 * dim - 1), margin=0.05)

    for n in (case["max_count"] // 2, case["max_count"]):
        ideal, t = best_worst_risk(spectrum, n, noise)
        ratios = [
            rv.worst_case_risk(new_flow(case, kernel, n), t, noise) / ideal
            for _ in range(case["replicates"])
        ]
        yield on_average(f"worst risk over R(n), n = {n}", ratios, at_least=1 / 2, at_most=2)


@claim("label-noise-gap", source="[RN] section 5", examples=1, fault=faults.capped_corruption)
@cases(depth=depths(most=8), branch_scale=branch_scales, count=500, replicates=24)
def test_corruption_makes_overfitting_costly(
    subject: Subject,
    rng: np.random.Generator,
    depth: Depth,
    branch_scale: BranchScale,
    count: Annotated[int, Range(16, 4096)],
    replicates: Replicates,
) -> Iterator[Evidence]:
    """The test accuracy lost between $t_{opt}$ and $t_{label}$ grows with the corruption of the labels.

    This is the paper's synthetic experiment in the kernel limit. At $t_{label}$ all training labels are fitted.
    """
    levels, kernel = [0.0, 0.1, 0.3, 0.6], subject.kernel(depth, branch_scale)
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

    lost = torch.stack([gaps() for _ in range(replicates)])
    for index in range(1, len(levels)):
        what = f"rise of the gap from p = {levels[index - 1]} to {levels[index]}"
        yield on_average(what, lost[:, index] - lost[:, index - 1], at_least=0.002)
    yield observed(f"gap at p = {levels[-1]}", lost[:, -1].mean())
