"""Training runs in the lazy regime, which several claims share.

The theorems ask for m ≥ poly(n, 1/λ_0, ‖y‖), which is out of reach for ordinary data. So the
default is a few well-separated points with small labels, and the proofs' premise λ_min(K_t) ≥ λ_0/2
is measured in every run.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, Inputs, by_profile, drawn, observed, premise
from rntk_verify.data.samples import farthest
from rntk_verify.verify.strategies import data_rows, dims

from ..common import replicate_count, three_widths, widths_that_ran
from .subjects import Family, KernelFunction

TOLERANCE = 0.01


class Regime(Inputs):
    dim: int = drawn(dims(3, 4))
    count: int = drawn(st.integers(6, 10), 1, 256)
    label_norm: float = drawn(0.2, 1e-3, 1e3)  # the target's, in the RKHS
    noise: float = drawn(0.0, 0, 1e3)
    max_width: int = drawn(by_profile(1024, 1024, 2048), 16, 8192)
    widths: list[int] = three_widths(most=8192)
    replicates: int = replicate_count(32, least=6)


class OnData(Regime):
    """With the user's rows, if there are any, to choose the points from."""

    rows: Tensor | None = drawn(data_rows(48))


@dataclass(frozen=True)
class Problem:
    family: Family
    dim: int
    count: int
    label_norm: float
    noise: float
    widths: tuple[int, ...]
    replicates: int
    seed: int
    rows: bytes = b""  # the user's, in float64, so that runs can be looked up

    @classmethod
    def of(cls, family: Family, regime: Regime) -> "Problem":
        given: dict[str, Any] = {**vars(regime), "family": family, "seed": rv.new_seed(regime.rng)}
        rows = given.get("rows")
        given["rows"] = b"" if rows is None else rows.double().cpu().numpy().tobytes()
        given["widths"] = tuple(sorted(set(regime.widths)))
        return cls(**{field.name: given[field.name] for field in fields(cls)})

    @property
    def max_width(self) -> int:
        return self.widths[-1]

    def points(self, count: int, seed: int) -> Tensor:
        """Well separated, on the family's device."""
        if not self.rows:
            return rv.separated_points(count, self.dim, seed=seed).to(self.family.device)
        rows = torch.from_numpy(np.frombuffer(self.rows).reshape(-1, self.dim).copy())
        unit = rv.project_to_sphere(rows)
        chosen = farthest(unit, min(count, len(rows)))
        return (rows if self.family.rows_as_given else unit)[chosen].to(self.family.device)

    def __post_init__(self) -> None:
        clear = self.lambda_0 > 1e-6 * self.gram.trace()
        premise(clear, "λ_0 stands above float32's rounding", "fewer points would settle it")

    @cached_property
    def target(self) -> Callable[[Tensor], Tensor]:
        if not self.family.rows_as_given:
            return self.family.target(self.dim, self.label_norm, self.seed)
        kernel, centres = self.family.limit(self.dim, self.max_width, self.seed), self.points(8, 0)
        weights = torch.from_numpy(np.random.default_rng(self.seed).normal(size=len(centres))).to(
            centres
        )
        weights *= self.label_norm / (weights @ kernel(centres) @ weights).sqrt()
        return lambda x: kernel(x, centres) @ weights

    @cached_property
    def data(self) -> tuple[Tensor, Tensor]:
        x = self.points(self.count, self.seed)
        return x, rv.add_noise(self.target(x), self.noise, seed=self.seed)

    @cached_property
    def gram(self) -> Tensor:
        return self.family.limit(self.dim, self.max_width, self.seed)(self.data[0])

    @cached_property
    def dtype(self) -> torch.dtype:
        """float32's rounding would hide the gaps of predictions that are tiny beside the kernel."""
        tiny = self.data[1].square().sum() < 0.005**2 * self.gram.trace()
        return torch.float64 if tiny else self.family.dtype

    @cached_property
    def lambda_0(self) -> float:
        return torch.linalg.eigvalsh(self.gram)[0].item()

    def train(
        self, width: int, seed: int, dtype: torch.dtype | None = None
    ) -> Iterator[rv.FlowState[Any]]:
        (x, y), dtype = self.data, dtype or self.dtype
        net = self.family.network(self.dim, width, seed, dtype)
        return self.family.network_flow(net, x.to(dtype), y, tolerance=TOLERANCE).steps()


class Summary(NamedTuple):
    """Of one run: the least λ_min(K_t)/λ_0, and then suprema over all t.

    They mean nothing outside the premise.
    """

    laziness: float
    movement: float = math.nan
    kernel_gap: float = math.nan
    risk_gap: float = math.nan
    distance: float = math.nan


def require_lazy(laziness: np.ndarray, width: int) -> np.ndarray:
    """Which runs meet the premise. The theorems let it fail in a few."""
    lazy = laziness >= 1 / 2
    premise(
        lazy.mean() >= 2 / 3,
        "λ_min(K_t) ≥ λ_0/2",
        f"it held in only {lazy.sum()} of {len(lazy)} runs at width {width}; "
        "a larger width, fewer points or smaller labels would settle it",
    )
    return lazy


class Runs(NamedTuple):
    widths: list[int]
    summaries: dict[
        str, np.ndarray
    ]  # each field of `Summary` for the lazy runs, as (replicates, widths)
    regime: list[Evidence]


def shared_runs(problem: Problem) -> Runs:
    rng, columns, outside = np.random.default_rng(problem.seed), [], 0.0
    # Narrow networks are noisy and cheap, so a replicate averages several.
    groups = dict.fromkeys(problem.widths, 1) | {problem.widths[0]: 3}
    y = problem.data[1]
    needed = (
        (y @ torch.linalg.solve(problem.gram, y)).sqrt().item()
    )  # how far the weights must move to fit y
    premise(
        needed <= min(groups) ** (1 / 4) / 2,
        "the labels' RKHS norm is at most m^(1/4)/2",
        f"it is {needed:.2g} at width {min(groups)}; "
        "a larger width or smaller labels would settle it",
    )
    for width, group in groups.items():
        table = _summaries(problem, width, group * problem.replicates, rng)
        lazy = require_lazy(table[:, 0], width)
        outside = max(outside, 1 - lazy.mean())
        columns.append(
            table[lazy][: lazy.sum() // group * group]
            .reshape(-1, group, table.shape[1])
            .mean(axis=1)
        )
    kept = np.stack([column[: min(map(len, columns))] for column in columns], axis=1)
    regime = [
        widths_that_ran(list(groups)),
        observed("points n", len(y)),
        observed("labels' RKHS norm", needed),
        observed("share of runs outside λ_min(K_t) ≥ λ_0/2", outside),
    ]
    return Runs(
        list(groups), dict(zip(Summary._fields, np.moveaxis(kept, -1, 0), strict=True)), regime
    )


def _summaries(problem: Problem, width: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Of `count` runs, or of fewer once the premise has plainly failed."""
    found: list[Summary] = []
    for _ in range(count):
        found.append(_summarise(problem, width, rv.new_seed(rng)))
        if len(found) >= 8 and all(summary.laziness < 1 / 2 for summary in found):
            break
    return np.array(found)


@lru_cache(maxsize=8192)  # The next claim asks for the same runs.
@torch.no_grad()
def _summarise(problem: Problem, width: int, seed: int) -> Summary:
    (x, y), lambda_0, kernel = (
        problem.data,
        problem.lambda_0,
        problem.family.limit(problem.dim, width, seed),
    )
    probes = problem.points(48, seed)
    gram, least, seen = kernel(probes), math.inf, None
    inputs = probes.to(problem.dtype)
    times, fits, extremes = [], [], []
    for state in problem.train(width, seed):
        least = min(least, state.smallest_eigenvalue / lambda_0)
        if least < 1 / 2:
            return Summary(least)
        # The weights move only as the residual does, so a fifth of its way is a fine enough grid in
        # time.
        if (
            seen is not None
            and state.time < math.inf
            and (state.residual - seen).norm() < 0.2 * y.norm()
        ):
            continue
        seen, gaps = state.residual, (state.network.tangent_kernel(inputs) - gram).abs()
        extremes.append([state.movement.max().item(), gaps.max().item()])
        times.append(state.time)
        fits.append(state.network(inputs))
    pair = probes[list(divmod(int(gaps.argmax()), len(probes)))]
    movement, kernel_gap = np.max(extremes, axis=0)
    f, truth = torch.stack(fits) - fits[0], problem.target(probes)
    f_limit = problem.family.kernel_flow(kernel, x, y).predict(probes, times)
    risk_gap = ((f - truth).square() - (f_limit - truth).square()).mean(dim=1).abs().max().item()
    distance = (f - f_limit).square().mean(dim=1).max().sqrt().item()
    if not problem.rows:
        kernel_gap = max(kernel_gap, _climb(state.network, kernel, pair, seed, inputs.dtype))
    # Relative to the kernel, or one that vanishes with the width would seem to converge.
    return Summary(least, movement, kernel_gap / gram.abs().max().item(), risk_gap, distance)


def _climb(net: Any, kernel: KernelFunction, pair: Tensor, seed: int, dtype: torch.dtype) -> float:
    """A larger gap near the worst pair of the probes, by ever closer random search."""
    for index, radius in enumerate((0.25, 0.08)):
        steps = radius * rv.sample_sphere(14, pair.shape[1], seed=seed + index).to(pair)
        points = torch.cat([pair, rv.project_to_sphere(pair.repeat(7, 1) + steps)])
        gaps = (net.tangent_kernel(points.to(dtype)) - kernel(points)).abs()
        pair = points[list(divmod(int(gaps.argmax()), len(points)))]
    return gaps.max().item()
