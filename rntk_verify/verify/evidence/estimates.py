"""Evidence that comes as an interval: rates, probabilities and means.

An interval supports a claim when all of it lies on the claim's side, within the stated margin, and
refutes it when none of it does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from rntk_verify.inputs import Array, as_real, require_number, require_positive
from rntk_verify.verify.evidence.base import Evidence, allowance, measurements
from rntk_verify.verify.evidence.statistics import (
    Interval,
    TooLittleSpread,
    frequency_interval,
    mean_interval,
    slope_interval,
)
from rntk_verify.verify.verdicts import Finding, Verdict, shown


@dataclass(frozen=True)
class Target:
    """The range that a claim allows."""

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
        object.__setattr__(
            self, "margin", require_positive(self.margin, "margin", or_zero=self.exactly is None)
        )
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

    def sampled(
        self, what: str, interval: Callable[[float], Interval], remedy: str = "", **details: Any
    ) -> Evidence:
        """Evidence from an `interval` that may miss with the chance that it is given."""

        def judge(alpha: float) -> Finding:
            try:
                return self.judge(what, interval(alpha), sampled=True, alpha=alpha, **details)
            except TooLittleSpread as cause:
                reason = f"{cause}, so a rare value could be of any size; {remedy} would settle it"
                return Finding(
                    what, Verdict.INCONCLUSIVE, bound=str(self), sampled=True, reason=reason
                )

        return Evidence(judge, sampled=True)

    def judge(self, what: str, interval: Interval, *, sampled: bool, **details: Any) -> Finding:
        least, most = (
            (self.at_least, self.at_most) if self.exactly is None else (self.exactly, self.exactly)
        )
        low = -math.inf if least is None else least - self.margin
        high = math.inf if most is None else most + self.margin
        overshoot, width = (
            max(low - interval.low, interval.high - high),
            interval.high - interval.low,
        )
        measured = "{} [{}, {}]".format(*shown(*interval, low, high, digits=3, most=8))
        verdict, reason = Verdict.SUPPORTED, ""
        if interval.high < low or interval.low > high:
            verdict = Verdict.REFUTED
        elif overshoot > 0:
            remedy = "more replicates" if sampled else "sizes further into the asymptotic range"
            verdict, reason = (
                Verdict.INCONCLUSIVE,
                f"{measured} straddles {self}; {remedy} would settle it",
            )
        # A true value this far from the claimed one gives a refutation whenever its interval covers
        # it.
        details |= {"interval": [interval.low, interval.high], "detectable": self.margin + width}
        details |= {"at_least": least, "at_most": most, "margin": self.margin}
        return Finding(
            what,
            verdict,
            measured,
            str(self),
            interval.estimate,
            overshoot,
            sampled,
            reason,
            details,
        )


def rate(
    what: str,
    sizes: Array,
    values: Array,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    exactly: float | None = None,
    margin: float = 0.0,
    log_power: float = 0.0,
    rounding: Array = 0.0,
) -> Evidence:
    """The exponent p in values ≈ C·sizes^p·log(sizes)^log_power.

    `values` of shape (replicates, sizes) are random, with independent rows; p gets a confidence
    interval. `values` of shape (sizes,) are exact up to `rounding`; the interval holds every slope
    between neighbours.
    """
    target, log_power = (
        Target(at_least, at_most, exactly, margin),
        require_number(log_power, "log_power"),
    )
    x, y = measurements(f"the sizes of {what}", sizes).numpy(), measurements(what, values).numpy()
    error = allowance(what, rounding).numpy()
    if (
        x.ndim != 1
        or y.ndim > 2
        or y.shape[-1:] != x.shape
        or len(np.unique(x)) != len(x)
        or len(x) < 2
    ):
        raise ValueError(
            f"{what} needs two or more distinct sizes and a value for each, "
            f"got {x.shape} and {y.shape}"
        )
    if (x <= (1 if log_power else 0)).any():
        raise ValueError(f"the sizes of {what} must be positive, and above 1 with a log factor")
    if (y <= error).any():
        reason = "a value is not above rounding, so it has no logarithm"
        reason += "; a milder range of sizes would settle it"
        return Evidence.of(Finding(what, Verdict.INCONCLUSIVE, bound=str(target), reason=reason))
    log_x, log_y = np.log(x), np.log(y) - (log_power * np.log(np.log(x)) if log_power else 0)
    typical = np.exp(np.log(np.atleast_2d(y)).mean(axis=0))
    details = {"sizes": x.tolist(), "values": typical.tolist(), "log_power": log_power}

    if y.ndim == 2:
        slopes, remedy = partial(slope_interval, log_x, log_y), "one row, as exact values,"
        return target.sampled(what, slopes, remedy, replicates=len(y), **details)
    local, blur = np.diff(log_y) / np.diff(log_x), -np.log1p(-error / y)
    slack = (blur[1:] + blur[:-1]) / np.abs(np.diff(log_x))
    overall = (log_y[-1] - log_y[0]) / (log_x[-1] - log_x[0])
    interval = Interval(float(overall), float((local - slack).min()), float((local + slack).max()))
    return Evidence.of(target.judge(what, interval, sampled=False, **details))


def bounded(
    what: str, sizes: Array, values: Array, *, margin: float, below_too: bool = False
) -> Evidence:
    """values = O(1) as the sizes grow, or Θ(1) with `below_too`: an exponent of 0, shown with the
    constant.
    """
    growth = rate(what, sizes, values, at_most=0, at_least=0 if below_too else None, margin=margin)
    constant = measurements(what, values).max().item()

    def judge(alpha: float) -> Finding:
        finding = growth.judge(alpha)
        measured = f"at most {constant:.3g}, exponent {finding.measured}"
        return replace(finding, measured=measured, details=finding.details | {"constant": constant})

    return Evidence(judge, growth.sampled)


def with_probability(what: str, held: Array, *, at_least: float, margin: float = 0.0) -> Evidence:
    """An event has probability `at_least`, given whether it `held` in each of some independent
    trials.
    """
    trials, target = measurements(what, held).flatten(), Target(at_least, None, None, margin)
    require_positive(at_least, "at_least", most=1)
    if not ((trials == 0) | (trials == 1)).all():
        raise ValueError(f"{what} needs one boolean for each trial")

    return _frequency(what, trials.numpy(), target)


def on_average(
    what: str,
    samples: Array,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    exactly: float | None = None,
    margin: float = 0.0,
) -> Evidence:
    """The expectation of some independent `samples`. Booleans get an exact interval."""
    values = measurements(what, samples).flatten().numpy()
    target = Target(at_least, at_most, exactly, margin)
    if as_real(samples, what).dtype == torch.bool:
        return _frequency(what, values, target)
    remedy = "more samples, booleans for an event, or at_most for what is not random"
    return target.sampled(what, partial(mean_interval, values), remedy, replicates=len(values))


def _frequency(what: str, trials: np.ndarray, target: Target) -> Evidence:
    interval = partial(frequency_interval, int(trials.sum()), len(trials))
    return target.sampled(what, interval, replicates=len(trials))
