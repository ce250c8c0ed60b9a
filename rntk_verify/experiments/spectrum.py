"""Lemma 2.1 of Lai et al.: the decay of the kernel's eigenvalues."""

import numpy as np
from matplotlib.figure import Figure

from rntk_verify.experiments.experiment import Experiment, Setting, grouped, slope_line
from rntk_verify.experiments.sweep import Row, rows_of
from rntk_verify.kernels.residual_ntk import ResidualNTK
from rntk_verify.kernels.spectrum import MAX_DEGREE, MAX_DIM, mercer_spectrum


def eigenvalues(
    *, dim: int, depth: int, branch_scale: float, max_degree: int, seed: int, device: str
) -> list[Row]:
    found = mercer_spectrum(ResidualNTK(depth, branch_scale), dim, max_degree)
    return rows_of(
        degree=found.degrees,
        eigenvalue=found.eigenvalues,
        error=found.errors,
        multiplicity=found.multiplicities,
    )


def draw(figure: Figure, rows: list[Row]) -> None:
    by_degree, by_rank = figure.subplots(1, 2)
    for index, (dim, spectrum) in enumerate(grouped(rows, "dim").items()):
        resolved = [row for row in spectrum if row["eigenvalue"]]
        k, mu, counts = np.array(
            [[row["degree"], row["eigenvalue"], row["multiplicity"]] for row in resolved]
        ).T
        by_degree.plot(k[1:], mu[1:], ".", markersize=3, label=f"d = {dim}")
        slope_line(
            by_degree,
            k[:0:-1],
            mu[-1],
            -dim if dim <= 32 else np.nan,
            "" if index else "slope −d",
            ":",
        )
        # Ranks are known only above the larger parity's last eigenvalue.
        order = np.argsort(-mu)[: (mu >= mu[-2:].max()).sum()]
        ranks, slope = counts[order].cumsum(), -dim / (dim - 1)
        by_rank.plot(ranks, mu[order], ".", markersize=3, label=f"d = {dim}")
        slope_line(
            by_rank, ranks[::-1], mu[order[-1]], slope, "" if index else "slope −d/(d − 1)", ":"
        )
    by_degree.set(xlabel="degree k", ylabel="μ_k", xscale="log", yscale="log", ylim=(None, 3))
    by_rank.set(xlabel="rank j", ylabel="λ_j", xscale="log", yscale="log")
    by_degree.legend()
    by_rank.legend()


EXPERIMENT = Experiment(
    "Eigenvalues of the limit kernel, where they stand above rounding",
    eigenvalues,
    draw,
    {
        "dim": Setting((2, 3, 5, 8), (3,), least=2, most=MAX_DIM),
        "depth": Setting(5, least=1, most=10_000),
        "branch_scale": Setting(0.5, least=1e-6),
        "max_degree": Setting(256, 1024, least=4, most=MAX_DEGREE),
        "replicates": Setting(1, least=1, most=1),
    },
)
