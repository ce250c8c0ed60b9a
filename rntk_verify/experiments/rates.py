"""Theorems 4.1 and 4.2 of Lai et al.: the exact risk of the kernel flow, stopped early and run to
the end.
"""

import math

import torch
from matplotlib.figure import Figure

from rntk_verify.data.targets import rkhs_target
from rntk_verify.experiments.experiment import (
    Experiment,
    Setting,
    grouped,
    mean_and_deviation,
    slope_line,
)
from rntk_verify.experiments.sweep import Row, rows_of
from rntk_verify.flows.kernel_flow import KernelFlow
from rntk_verify.flows.risk import excess_risk
from rntk_verify.flows.stopping import stopping_time
from rntk_verify.kernels.residual_ntk import ResidualNTK
from rntk_verify.numerics.sphere import sample_sphere

CONSTANTS = [10 ** (half / 2) for half in range(-2, 11)]
SHOWN = {1.0: "t = n^(d/(2d−1))", 10.0: "t = 10·n^(d/(2d−1))", math.inf: "t = ∞"}


def risks(
    *, count: int, dim: int, depth: int, branch_scale: float, noise: float, seed: int, device: str
) -> list[Row]:
    target, x = (
        rkhs_target(ResidualNTK(depth, branch_scale), dim),
        sample_sphere(count, dim, seed=seed).to(device),
    )
    constants = torch.tensor([*CONSTANTS, math.inf], dtype=torch.float64)
    times = constants * stopping_time(count, dim)
    risk = excess_risk(KernelFlow(target.kernel, x, target(x)), target, times, noise)
    return rows_of(
        constant=constants, time=times, bias=risk.bias, variance=risk.variance, risk=risk.expected
    )


def draw(figure: Figure, rows: list[Row]) -> None:
    over_count, over_time = figure.subplots(1, 2, sharey=True)
    for constant, label in SHOWN.items():
        counts, mean, deviation = mean_and_deviation(
            grouped(rows, "constant")[constant], "count", "risk"
        )
        over_count.errorbar(
            counts, mean, deviation, marker="o", markersize=3, capsize=2, label=label
        )
        if constant == 10:
            dim = rows[0]["dim"]
            slope_line(over_count, counts, mean[0], -dim / (2 * dim - 1), "slope −d/(2d − 1)", ":")
    for count, runs in grouped(rows, "count").items():
        finite = [row for row in runs if row["time"] < math.inf]
        over_time.plot(*mean_and_deviation(finite, "time", "risk")[:2], label=f"n = {count}")
    over_count.set(
        xlabel="samples n", ylabel="expected excess risk (mean ± s.d.)", xscale="log", yscale="log"
    )
    over_time.set(xlabel="time t", xscale="log")
    over_count.legend()
    over_time.legend()


EXPERIMENT = Experiment(
    "Early stopping reaches the rate, and interpolation does not improve",
    risks,
    draw,
    {
        "count": Setting(
            tuple(2**k for k in range(5, 12)), tuple(2**k for k in range(5, 14)), least=1
        ),
        "dim": Setting(3, least=2),
        "depth": Setting(5, least=1, most=10_000),
        "branch_scale": Setting(0.5, least=1e-6),
        "noise": Setting(0.5),
        "replicates": Setting(5, 10, least=1),
    },
)
