"""Theorem 7.1 of Lai et al.: the tangent kernel's gap to its limit, over the width."""

from matplotlib.figure import Figure

from rntk_verify.experiments.experiment import (
    Experiment,
    Setting,
    grouped,
    mean_and_deviation,
    slope_line,
)
from rntk_verify.experiments.sweep import Row
from rntk_verify.kernels.residual_ntk import ResidualNTK
from rntk_verify.networks.sampler import sample_tangent_kernel
from rntk_verify.numerics.sphere import sample_sphere


def gaps(
    *, width: int, depth: int, branch_scale: float, dim: int, count: int, seed: int, device: str
) -> list[Row]:
    kernel, x = (
        ResidualNTK(depth, branch_scale),
        sample_sphere(count, dim, seed=seed).float().to(device),
    )

    def gap(normalized: bool) -> float:
        return (
            (sample_tangent_kernel(kernel, x, width, seed, normalized=normalized) - kernel(x))
            .abs()
            .max()
            .item()
        )

    return [{"gap": gap(normalized=True), "printed_gap": gap(normalized=False)}]


def draw(figure: Figure, rows: list[Row]) -> None:
    panels = figure.subplots(1, 2)
    for axes, key, title in zip(
        panels, ("gap", "printed_gap"), ("normalised", "eq. 3 as printed"), strict=True
    ):
        for depth, runs in grouped(rows, "depth").items():
            widths, mean, deviation = mean_and_deviation(runs, "width", key)
            axes.errorbar(
                widths, mean, deviation, marker="o", markersize=3, capsize=2, label=f"L = {depth}"
            )
        slope_line(axes, widths, mean[0], -1 / 5, "claimed: −1/5", "--")
        slope_line(axes, widths, mean[0], -1 / 2, "−1/2", ":")
        axes.set(
            title=title,
            xlabel="width m",
            ylabel="largest |r^m − r| (mean ± s.d.)",
            xscale="log",
            yscale="log",
        )
        axes.legend()


EXPERIMENT = Experiment(
    "The tangent kernel at initialisation tends to its limit",
    gaps,
    draw,
    {
        "width": Setting(
            tuple(4**k for k in range(3, 10)), tuple(4**k for k in range(3, 11)), least=1
        ),
        "depth": Setting((2, 5, 10), (5,), least=1, most=1000),
        "branch_scale": Setting(0.5, least=1e-6),
        "dim": Setting(3, least=1),
        "count": Setting(8, least=1),
        "replicates": Setting(10, least=1),
    },
)
