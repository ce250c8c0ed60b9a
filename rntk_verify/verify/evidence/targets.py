"""The range that a claim allows, and the verdict of an interval on it.

An interval supports a claim when all of it lies on the claim's side, within the stated margin, and
refutes it when none of it does.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rntk_verify.inputs import require_number, require_positive
from rntk_verify.verify.evidence.statistics import Interval, TooLittleSpread
from rntk_verify.verify.verdicts import Finding, Verdict, shown


@dataclass(frozen=True)
class Target:
    at_least: float | None
    at_most: float | None
    exactly: float | None
    margin: float

    def __post_init__(self) -> None:
        if (self.exactly is None) == (self.at_least is None and self.at_most is None):
            raise ValueError("give either exactly, or at_least, at_most or both")
        for name in ("at_least", "at_most", "exactly"):
            if (limit := getattr(self, name)) is not None:
                object.__setattr__(self, name, require_number(limit, name))
        margin = require_positive(self.margin, "margin", or_zero=self.exactly is None)
        object.__setattr__(self, "margin", margin)
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError(f"at_least = {self.at_least} lies above at_most = {self.at_most}")

    def __str__(self) -> str:
        if self.exactly is not None:
            return f"= {shown(self.exactly, digits=3)[0]} ± {self.margin:.2g}"
        sides = ("≥", self.at_least, "−"), ("≤", self.at_most, "+")
        return ", ".join(
            f"{relation} {shown(limit, digits=3)[0]}"
            + f" {sign} {self.margin:.2g}" * bool(self.margin)
            for relation, limit, sign in sides
            if limit is not None
        )

    @property
    def stated(self) -> tuple[float | None, float | None]:
        return (self.at_least, self.at_most) if self.exactly is None else (self.exactly,) * 2

    @property
    def allowed(self) -> tuple[float, float]:
        least, most = self.stated
        low = -math.inf if least is None else least - self.margin
        return low, math.inf if most is None else most + self.margin

    def verdict(self, interval: Interval) -> Verdict:
        low, high = self.allowed
        if interval.high < low or interval.low > high:
            return Verdict.REFUTED
        inside = low <= interval.low and interval.high <= high
        return Verdict.SUPPORTED if inside else Verdict.INCONCLUSIVE

    def narrowing(self, interval: Interval) -> float:
        """By what factor the interval must shrink about its estimate to settle the verdict."""
        (low, high), (centre, bottom, top) = self.allowed, interval
        above = top - centre, (low if centre < low else high) - centre
        below = centre - bottom, centre - (high if centre > high else low)
        sides = [above] if centre < low else [below] if centre > high else [above, below]
        # An estimate on the boundary is likely to move off it.
        factors = (
            reach / max(room, self.margin / 4, 1e-300) for reach, room in sides if room < math.inf
        )
        return min(1e6, max(1.0, *factors))

    def finding(self, what: str, interval: Interval, remedy: str, **details: Any) -> Finding:
        """It is a sampled one if the `details` count `replicates`."""
        (low, high), (least, most) = self.allowed, self.stated
        measured = "{} [{}, {}]".format(*shown(*interval, low, high, digits=3, most=8))
        verdict, reason = self.verdict(interval), ""
        if verdict == Verdict.INCONCLUSIVE:
            reason = f"{measured} straddles {self}; {remedy} would settle it"
            if not self.margin:
                reason += ", or a margin if the bound is attained"
        else:
            details.pop("needed", None)
        # A true value this far from the claimed one is refuted whenever its interval covers it.
        detectable = details.pop("detectable", self.margin + interval.high - interval.low)
        details |= {"interval": [_finite(interval.low), _finite(interval.high)]}
        details |= {"at_least": least, "at_most": most, "margin": self.margin}
        details |= {"detectable": detectable} if math.isfinite(detectable) else {}
        overshoot = _finite(max(_excess(low, interval.low), _excess(interval.high, high)))
        sampled, value = "replicates" in details, interval.estimate
        return Finding(
            what, verdict, measured, str(self), value, overshoot, sampled, reason, details
        )

    def on_samples(
        self, what: str, judge: Callable[[np.ndarray, float], Finding], remedy: str
    ) -> Callable[[np.ndarray, float], Finding]:
        """`judge`, but inconclusive where the samples are too much alike for an interval."""

        def assess(rows: np.ndarray, alpha: float) -> Finding:
            try:
                return judge(rows, alpha)
            except TooLittleSpread as cause:
                reason = f"{cause}, so a rare value could be of any size; {remedy} would settle it"
                details = {"replicates": len(rows), "needed": 4 * len(rows)}
                verdict = Verdict.INCONCLUSIVE
                return Finding(
                    what, verdict, bound=str(self), sampled=True, reason=reason, details=details
                )

        return assess


def replicates_needed(count: int, narrowing: float) -> int:
    """With room for the estimate to move."""
    return int(roughly(2 * count * narrowing**2))


def roughly(number: float) -> float:
    """To the two digits that a remedy can vouch for."""
    return float(f"{number:.2g}")


def _excess(value: float, limit: float) -> float:
    return -math.inf if value == -math.inf or limit == math.inf else value - limit


def _finite(number: float) -> float:
    """JSON has no infinity."""
    return max(-sys.float_info.max, min(number, sys.float_info.max))
