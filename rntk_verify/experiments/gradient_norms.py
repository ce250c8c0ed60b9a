"""Lemma 4.1 of Choromanski et al.: gradients through orthogonal and unconstrained weights."""

import math

import torch
from matplotlib.figure import Figure

from rntk_verify.experiments.experiment import Experiment, Setting, grouped, mean_and_deviation
from rntk_verify.experiments.sweep import Row
from rntk_verify.numerics.sphere import sample_sphere
from rntk_verify.odetoode.networks import NeuralODE, ODEtoODE


def gradient_ratios(*, gain: float, hidden: int, steps: int, seed: int, device: str) -> list[Row]:
    """The extremes of ‖∂L/∂x_i‖/‖∂L/∂x_N‖ over all losses, at each step.

    Gain 0 stands for ODEtoODE.
    """
    sizes = hidden, hidden, hidden, steps
    policy = NeuralODE(*sizes, gain=gain, seed=seed) if gain else ODEtoODE(*sizes, seed=seed)
    starts = sample_sphere(1, hidden, seed=seed).to(device).repeat(hidden, 1)
    states = list(policy.controller(policy.point(starts)).states(starts))
    ratios = torch.linalg.svdvals(
        torch.stack(torch.autograd.grad(states[-1].trace(), states))
    ).log10()
    return [
        {"depth": index / steps, "log10_largest": row[0].item(), "log10_smallest": row[-1].item()}
        for index, row in enumerate(ratios)
    ]


def draw(figure: Figure, rows: list[Row]) -> None:
    along, across = figure.subplots(1, 2, sharey=True)
    deepest = max(row["steps"] for row in rows)
    for index, (gain, runs) in enumerate(grouped(rows, "gain").items()):
        label = f"unconstrained, entries of s.d. {gain:g}/√h" if gain else "orthogonal (ODEtoODE)"
        for axes, x, kept in (
            (along, "depth", [row for row in runs if row["steps"] == deepest]),
            (across, "steps", [row for row in runs if row["depth"] == 0]),
        ):
            places, high, _ = mean_and_deviation(kept, x, "log10_largest")
            _, low, _ = mean_and_deviation(kept, x, "log10_smallest")
            axes.plot(places, 10**high, places, 10**low, color=f"C{index}")
            axes.fill_between(places, 10**low, 10**high, color=f"C{index}", alpha=0.12, label=label)
    for axes in (along, across):
        axes.axhline(math.e, color="k", linestyle=":", label="e and 1/e")
        axes.axhline(1 / math.e, color="k", linestyle=":")
    along.set(
        xlabel=f"position i/N, at N = {deepest}",
        ylabel="‖∂L/∂x_i‖/‖∂L/∂x_N‖, least to largest",
        yscale="log",
    )
    across.set(xlabel="number of steps N, at i = 0", xscale="log")
    along.legend()


EXPERIMENT = Experiment(
    "Gradient norms over depth",
    gradient_ratios,
    draw,
    {
        "gain": Setting((0.0, 1.0, 4.0, 8.0), most=100),
        "hidden": Setting(16, least=1),
        "steps": Setting((4, 16, 64, 256), least=1),
        "replicates": Setting(10, least=1),
    },
)
