"""How wide must it be? Measure a ladder of widths, answer from a fit, and confirm the answer."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_examples, as_labelled, require_positive
from rntk_verify.kernels.residual_ntk import ResidualNTK
from rntk_verify.networks.architecture import Architecture
from rntk_verify.networks.scaling import Model
from rntk_verify.seeds import stream
from rntk_verify.widths.answer import Needed, Status, WidthStudy, row_at
from rntk_verify.widths.families import family_of
from rntk_verify.widths.fit import Gaps, Line, fitted
from rntk_verify.widths.measuring import MAX_STEPS, Measurements

MAX_ROWS, MAX_LABELS = 2000, 1200  # of the data, and numbers among the training labels
_WIDTHS = [2**power for power in range(6, 25)]
_FEW_ROWS = 32
_REMEDY = "smaller labels, larger initial weights or more effort would bring it closer"
_BUDGET = 9e11  # operations, for the training ladder and again for its confirmation


def needed_width(
    model: Model | Architecture | ResidualNTK,
    x: Array,
    y: Array,
    within: float = 0.05,
    *,
    seed: int = 0,
    effort: float = 1.0,
) -> WidthStudy:
    """The width from which networks are on average `within` a relative distance of their limit.

    `model` maps (dim, width, seed) to a module, or is an architecture. A fifth of the rows is held
    out. For several outputs, `y` has a column for each, or holds classes. `effort` multiplies the
    work, which by default takes under a minute on two cores.
    """
    within, budget = require_positive(within, "within", most=1), require_positive(effort, "effort")
    examples = as_examples(x, "x")
    rows, labels = as_labelled(examples.flatten(1), y)
    if len(rows) < 10 or not labels.any():
        raise ValueError("x must have ten or more rows, and y must not be all 0")
    order = torch.from_numpy(stream(seed, "held out").permutation(len(rows))[:MAX_ROWS])
    # float32 serves unless the gaps of interest come near its rounding.
    points = rows.view(examples.shape)[order].to(torch.float32 if within > 1e-3 else torch.float64)
    family = family_of(model, points)
    targets = _as_targets(labels, family.outputs)[order]
    usable = int(min(len(points), max(20, family.affordable_rows * budget**0.5)))
    count = min(usable * 4 // 5, max(8, MAX_LABELS // family.outputs))
    if (kept := count + math.ceil(count / 4)) < len(points):
        points, targets = points[:kept], targets[:kept]
        family = family_of(model, points)
    measured = Measurements(family, points, targets, count, within, seed)
    study = _Study(measured, within, budget * _BUDGET)

    def on_few_rows() -> Measurements:
        few = family_of(model, points[:_FEW_ROWS])
        return Measurements(
            few, points[:_FEW_ROWS], targets[:_FEW_ROWS], min(count, 12), within, seed
        )

    needed = {"kernel": study.kernel(), "predictions": study.predictions(on_few_rows)}
    notes = list(family.notes)
    if len(points) < len(rows):
        notes.append(f"{len(points)} of the {len(rows)} rows were used")
    widths = sorted({*measured.kernel, *measured.predictions})
    table = [row_at(measured, width) for width in widths]
    return WidthStudy(within, seed, count, len(points) - count, table, needed, notes, study.lines)


def _as_targets(labels: Tensor, outputs: int) -> Tensor:
    if labels[0].numel() == outputs:
        return labels.double()
    classes, indices = labels.unique(return_inverse=True)
    if labels.ndim > 1 or len(classes) > outputs:
        found = f"shape {tuple(labels.shape)} with {len(classes)} values"
        raise ValueError(f"y must have the model's {outputs} outputs, or be classes; got {found}")
    return torch.nn.functional.one_hot(indices, outputs).double()


class _Ladder(NamedTuple):
    """One kind of measurement."""

    measure: Callable[[int, int], None]  # at a width, with a number of networks
    cost: Callable[[int], float]
    gaps: Gaps
    networks: int  # at most, at each width; a confirmation has twice as many
    budget: float  # for the ladder, and again for the confirmation

    @property
    def means(self) -> dict[int, float]:
        return {width: sum(found) / len(found) for width, found in sorted(self.gaps.items())}


class _Study:
    def __init__(self, measured: Measurements, within: float, budget: float) -> None:
        self.measured, self.within, self.budget = measured, within, budget
        self.lines: dict[str, Line] = {}

    def kernel(self) -> Needed:
        measured = self.measured
        self._climb(
            ladder := _Ladder(
                measured.draw, measured.draw_cost, measured.kernel, 24, self.budget / 4
            )
        )
        if not fitted(ladder.gaps, self.within).shrinks:
            return self._seen(ladder) or self._no_trend("the gap", Line.through(ladder.gaps))
        return self._answer("kernel", ladder)

    def predictions(self, on_few_rows: Callable[[], Measurements]) -> Needed:
        measured = self.measured
        self._climb(
            ladder := _Ladder(
                measured.train, measured.run_cost, measured.predictions, 6, self.budget
            )
        )
        if len(ladder.gaps) < 2:
            slow = f"training took over {MAX_STEPS} steps at the widths that could be run"
            return Needed.unknown(f"{slow}, so it is far from lazy there; {_REMEDY}")
        # In the end the gap follows the drift, whatever else shrinks meanwhile.
        drift, widest = Line.through(measured.drift).drawn_toward(-1 / 2), max(ladder.gaps)
        exponent, change = max(-1 / 2, drift.slope), float(np.mean(measured.drift[widest]))
        if drift.shrinks and change < 1 and fitted(ladder.gaps, self.within, exponent).shrinks:
            return self._answer("predictions", ladder, exponent)
        if seen := self._seen(ladder):
            return seen
        if not drift.shrinks and measured.family.exact:  # It may set in later.
            few = on_few_rows()
            for width in (2**10, 2**12, 2**14):
                few.train(width, 4)
            drift = Line.through(few.drift) if len(few.drift) > 1 else drift
        if drift.is_flat:
            return self._no_trend("the kernel's drift", drift)
        state = f"the gap is {ladder.means[widest]:.0%} and the kernel drifts by {change:.0%}"
        reason = (
            f"at width {widest:,} {state}, which is too far from lazy to extrapolate; {_REMEDY}"
        )
        return Needed(None, widest, None, "unknown", reason)

    def _climb(self, ladder: _Ladder) -> None:
        """Three widths whatever they cost, and on until the target or the budget is met."""
        end = self.measured.spent + ladder.budget
        for index, width in enumerate(_WIDTHS):
            left = end - self.measured.spent
            if index >= 3 and 3 * ladder.cost(width) > left:
                return
            try:
                ladder.measure(
                    width, min(ladder.networks, max(3, int(left / 3 / ladder.cost(width))))
                )
            except MemoryError:
                if len(ladder.gaps) < 2:
                    raise
                return
            if len(ladder.gaps) >= 3 and max(ladder.gaps.get(width) or [math.inf]) < self.within:
                return

    def _answer(self, name: str, ladder: _Ladder, exponent: float = -1 / 2) -> Needed:
        family = self.measured.family
        if self.within <= family.floor:
            return Needed.unknown(f"the limit itself is known only to {family.floor:.1%}")
        width = max(fitted(ladder.gaps, self.within, exponent).widths_for(self.within)[0], 8)
        networks = min(2 * ladder.networks, int(ladder.budget / ladder.cost(width)))
        with suppress(MemoryError):
            if networks >= 2 and width <= _WIDTHS[-1]:
                ladder.measure(width, networks)
        line = self.lines[name] = fitted(ladder.gaps, self.within, exponent)
        answer, low, high = line.widths_for(self.within)
        gap = ladder.means.get(width)
        found = Needed(answer, low, high, "extrapolated", "", width if gap else None, gap)
        reached = gap or min(ladder.gaps) <= answer <= max(ladder.gaps)
        return replace(found, status="measured") if reached and family.exact else found

    def _seen(self, ladder: _Ladder) -> Needed | None:
        """With no trend to go by: the width from which on all that ran met the target."""
        family, means = self.measured.family, ladder.means
        if self.within <= family.floor:
            return None
        missed = max((width for width in means if means[width] > self.within), default=1)
        if (width := min((width for width in means if width > missed), default=None)) is None:
            return None
        status: Status = "measured" if family.exact else "extrapolated"
        return Needed(width, missed, width, status, "", width, means[width])

    @staticmethod
    def _no_trend(what: str, line: Line) -> Needed:
        if not line.is_flat:
            return Needed.unknown(f"{what} is too noisy to show a trend; raise the effort")
        reason = f"{what} does not shrink with the width (its exponent is {line.slope:.2f})"
        return Needed.none(f"{reason}, as under mean-field scaling")
