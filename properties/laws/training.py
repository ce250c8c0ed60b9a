"""Training runs to t = ∞, which several claims share.

The proofs' premise λ_min(K_t) ≥ λ_0/2 is measured in every run.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, Inputs, by_profile, drawn, observed, premise
from rntk_verify.flows.network_flow import FlowState
from rntk_verify.progress import tracked
from rntk_verify.verify.strategies import data_rows, dims

from ..common import replicate_count, three_widths, widths_that_ran
from .samples import PREMISE, Problem, Sample
from .subjects import Family, Flow

TOLERANCE = 0.03  # A step's error is a share of its departure from the linear flow, which is small.
_LOOKS = (0.5, 0.1)  # The probes are predicted when the residual has fallen to these shares.


class Regime(Inputs):
    dim: int = drawn(dims(3, 4))
    count: int = drawn(12, 1, 256)
    label_norm: float = drawn(1.0, 1e-3, 1e3)  # the target's, in the RKHS
    noise: float = drawn(0.3, 0, 1e3)
    max_width: int = drawn(by_profile(2**14, 2**16, 2**18), 16, 2**22)
    widths: list[int] = three_widths(most=2**22)
    replicates: int = replicate_count(14, least=6)

    def problem(self, family: Family) -> Problem:
        return Problem(family, self.dim, self.count, self.label_norm, self.noise)


class OwnRegime(Regime):
    """For networks that are built whole, on the user's rows and labels if there are any."""

    max_width: int = drawn(by_profile(1024, 1024, 2048), 16, 8192)
    replicates: int = replicate_count(24, least=6)
    rows: Tensor | None = drawn(data_rows(256))

    def problem(self, family: Family, labels: Tensor | None = None) -> Problem:
        labels = None if labels is None else labels.reshape(len(labels), -1)[:, 0]
        data = (
            b"" if t is None else t.double().cpu().numpy().tobytes() for t in (self.rows, labels)
        )
        return Problem(family, self.dim, self.count, self.label_norm, self.noise, True, *data)


class Summary(NamedTuple):
    """Of one run. All but the first mean nothing outside the premise."""

    laziness: float  # the least λ_min(K_t)/λ_0
    decay: float = math.nan  # the largest ‖f_t(X) − y‖ over its bound, after the start
    norm: float = math.nan  # ‖y‖_H, for the limit at this width
    movement: float = math.nan  # the largest of any matrix
    path: float = math.nan  # of all weights together, in the end, over √(yᵀK_0⁻¹y)
    kernel_gap: float = math.nan
    drift: float = math.nan
    risk_gap: float = math.nan
    distance: float = math.nan  # of the predictions from the kernel flow's, over their size
    risk_ratio: float = math.nan  # in the end


def require_lazy(lazy: np.ndarray, width: int) -> None:
    """The theorems let the premise fail in a few runs."""
    premise(
        lazy.mean() >= 2 / 3,
        "λ_min(K_t) ≥ λ_0/2",
        f"it held in only {lazy.sum()} of {len(lazy)} runs at width {width}; "
        "a larger width, fewer points or smaller labels would settle it",
    )


class Runs(NamedTuple):
    widths: list[int]
    summaries: dict[str, np.ndarray]  # the fields of `Summary`, as (lazy replicates, widths)
    regime: list[Evidence]


def train(
    problem: Problem, widths: list[int], replicates: int, seed: int, until: float = math.inf
) -> Runs:
    """Each replicate has its own sample, and one new network of each width.

    The sample must meet its premise at the smallest width, and at 1/16 of the largest.
    """
    widths, rng = sorted(set(widths)), np.random.default_rng(seed)
    samples, tables = [], []
    for index in tracked(range(1, replicates + 1), "training samples"):
        sample, table = _replicate(problem, tuple(widths), rv.new_seed(rng), until)
        samples.append(sample)
        tables.append(table)
        if index >= 6 and all(min(row.laziness for row in table) < 1 / 2 for table in tables):
            break
    premise(True, PREMISE)  # Samples from the cache have met it too.
    found = np.array(tables)
    lazy = found[..., 0].min(axis=1) >= 1 / 2
    require_lazy(lazy, widths[0])
    regime = [
        widths_that_ran(widths),
        observed("points n", len(samples[0].x)),
        observed(
            f"share of samples redrawn for {PREMISE}",
            1 - len(samples) / sum(s.draws for s in samples),
        ),
        observed("share of runs outside λ_min(K_t) ≥ λ_0/2", 1 - lazy.mean()),
    ]
    if (share := float(np.median([sample.share for sample in samples]))) < 1:
        regime.append(observed("median factor by which the labels were scaled down", share))
    return Runs(
        widths, dict(zip(Summary._fields, np.moveaxis(found[lazy], -1, 0), strict=True)), regime
    )


def shared_runs(problem: Problem, regime: Regime) -> Runs:
    return train(problem, regime.widths, regime.replicates, rv.new_seed(regime.rng))


@lru_cache(maxsize=4096)  # The next claim asks for the same runs.
def _replicate(
    problem: Problem, widths: tuple[int, ...], seed: int, until: float
) -> tuple[Sample, list[Summary]]:
    sample = problem.sample(min(widths[0], max(1, widths[-1] // 16)), seed, until)
    table: list[Summary] = []
    for index, width in enumerate(widths):
        if table and table[-1].laziness < 1 / 2:
            table.append(table[-1])
        else:  # The gap costs a pass on the probes, and only its rate is claimed.
            table.append(_summarise(problem, sample, width, seed + index, until, len(widths) > 1))
    return sample, table


class Course(NamedTuple):
    """What the steps of one lazy run showed."""

    first: FlowState[Any]
    last: FlowState[Any]
    laziness: float
    extremes: np.ndarray  # `decay` and `movement`, and the gap and the drift on X, not yet relative
    looks: dict[float, Tensor]  # the predictions at the probes, by time


def _follow(flow: Flow, gram: Tensor, probes: Tensor, until: float) -> Course | float:
    """A run that leaves the premise is given up, and only its laziness is returned."""
    n, size, slowest = len(gram), flow.y.norm().item(), len(gram) / until
    # Directions that are slower than n/t have had no time to matter.
    lambda_0 = torch.linalg.eigvalsh(gram)[0].item()
    least, pending = math.inf, list(_LOOKS) if until == math.inf else []
    first, looks, extremes = None, {}, []
    for state in flow.steps(until):
        first, left = first or state, state.residual.norm().item() / size
        least = min(least, (state.smallest_eigenvalue + slowest) / (lambda_0 + slowest))
        if least < 1 / 2:
            return least
        bound = math.exp(-lambda_0 * state.time / (2 * n)) if state.time < until else 0
        changes = ((state.kernel - each).abs().max() for each in (gram, first.kernel))
        largest = torch.stack([state.movement.max(), *changes]).tolist()
        extremes.append([left / bound if state.time and bound > 1e-3 else 0, *largest])
        if state.time >= until or (pending and left < pending[0]):
            pending = [share for share in pending if share <= left]
            with _forgetting(flow):
                looks[state.time] = flow.outputs(state, probes).double()
    assert first is not None
    return Course(first, state, least, np.max(extremes, axis=0), looks)


def _forgetting(flow: Flow) -> AbstractContextManager[None]:
    return getattr(flow.start, "forgetting", nullcontext)()


@torch.no_grad()
def _summarise(
    problem: Problem, sample: Sample, width: int, seed: int, until: float, with_gap: bool
) -> Summary:
    family, (x, y, probes, truth, *_), n = problem.family, sample, len(sample.x)
    # float32's rounding would hide the gaps of predictions that are tiny beside the outputs.
    dtype = torch.float64 if sample.size < 0.005 else family.dtype
    limit = rv.PrecomputedKernel(family.limit(problem.dim, width, seed)(torch.cat([x, probes])))
    gram, probes = limit.matrix[:n, :n].double(), probes.to(dtype)
    flow = family.flow(x.to(dtype), y, width, seed, TOLERANCE)
    course = _follow(flow, gram, probes, until)
    if not isinstance(course, Course):
        return Summary(course)

    decay, movement, gap, drift = course.extremes
    if with_gap:
        with _forgetting(flow):
            elsewhere = course.last.network.tangent_kernel(probes) - limit.matrix[n:, n:]
        gap = np.maximum(gap, elsewhere.abs().max().item())
    f, times = torch.stack(list(course.looks.values())), list(course.looks)
    f_limit = family.kernel_flow(limit, limit.points[:n], y).predict(limit.points[n:], times)
    risks = torch.stack([f - truth, f_limit - truth]).square().mean(dim=2)
    norms = [(y @ torch.linalg.solve(k, y)).sqrt().item() for k in (gram, course.first.kernel)]
    # Relative to the kernel, or one that vanishes with the width would seem to converge.
    scale = limit.matrix.abs().max().item()
    return Summary(
        course.laziness,
        decay,
        norms[0],
        movement,
        course.last.movement.norm().item() / norms[1],
        gap / scale if with_gap else math.nan,
        drift / scale,
        (risks[0] - risks[1]).abs().max().item(),
        ((f - f_limit).norm() / f_limit.norm()).item(),
        (risks[0, -1] / risks[1, -1]).item(),
    )
