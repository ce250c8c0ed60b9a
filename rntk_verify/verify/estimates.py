"""Evidence that comes as an interval: rates, probabilities and means.

An interval supports a claim when all of it lies on the claim's side, within the stated margin, and refutes
it when none of it does.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rntk_verify.inputs import Array, require_number, require_positive
from rntk_verify.verify.evidence import Evidence, allowance, measurements
from rntk_verify.verify.statistics import (
    Interval,
    frequency_interval,
    mean_interval,
    slope_interval,
)
from rntk_verify.verify.verdicts import Finding, Verdict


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
            return f"= {self.exactly:.3g} ± {self.margin:.2g}"
        sides = ("≥", self.at_least, "−"), ("≤", self.at_most, "+")
        return ", ".join(
            f"{relation} {limit:.3g}" + (f" {sign} {self.margin:.2g}" if self.margin else "")
            for relation, limit, sign in sides
            if limit is not None
        )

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
        verdict, reason = Verdict.SUPPORTED, ""
        if interval.high < low or interval.low > high:
            verdict = Verdict.REFUTED
        elif overshoot > 0:
            remedy = (
                "more replicates (a larger --profile)"
                if sampled
                else "sizes further into the asymptotic range"
            )
            verdict, reason = (
                Verdict.INCONCLUSIVE,
                f"{interval} straddles {self}; {remedy} would settle it",
            )
        # A true value this far from the claimed one gives a refutation whenever its interval covers it.
        details |= {"interval": [interval.low, interval.high], "detectable": self.margin + width}
        details |= {"at_least": least, "at_most": most, "margin": self.margin}
        return Finding(
            what,
            verdict,
            str(interval),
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

    `values` of shape (replicates, sizes) are random, with independent rows; p gets a confidence interval.
    `values` of shape (sizes,) are exact up to `rounding`; the interval holds every slope between neighbours.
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
            f"{what} needs two or more distinct sizes and a value for each, got {x.shape} and {y.shape}"
        )
    if (x <= (1 if log_power else 0)).any():
        raise ValueError(f"the sizes of {what} must be positive, and above 1 with a log factor")
    if (y <= error).any():
        reason = "a value is not above rounding, so it has no logarithm; a milder range of sizes would settle it"
        return Evidence.of(Finding(what, Verdict.INCONCLUSIVE, bound=str(target), reason=reason))
    log_x, log_y = np.log(x), np.log(y) - (log_power * np.log(np.log(x)) if log_power else 0)
    typical = np.exp(np.log(np.atleast_2d(y)).mean(axis=0))
    details = {"sizes": x.tolist(), "values": typical.tolist(), "log_power": log_power}

    def judge(alpha: float) -> Finding:
        if y.ndim == 2:
            interval = slope_interval(log_x, log_y, alpha)
            return target.judge(
                what, interval, sampled=True, alpha=alpha, replicates=len(y), **details
            )
        slopes, blur = np.diff(log_y) / np.diff(log_x), -np.log1p(-error / y)
        slack = (blur[1:] + blur[:-1]) / np.abs(np.diff(log_x))
        overall = (log_y[-1] - log_y[0]) / (log_x[-1] - log_x[0])
        interval = Interval(*map(float, (overall, (slopes - slack).min(), (slopes + slack).max())))
        return target.judge(what, interval, sampled=False, **details)

    return Evidence(judge, sampled=y.ndim == 2)


def bounded(
    what: str, sizes: Array, values: Array, *, margin: float, below_too: bool = False
) -> Evidence:
    """values = O(1) as the sizes grow, or Θ(1) with `below_too`: an exponent of 0, shown with the constant."""
    growth = rate(what, sizes, values, at_most=0, at_least=0 if below_too else None, margin=margin)
    constant = measurements(what, values).max().item()

    def judge(alpha: float) -> Finding:
        finding = growth.judge(alpha)
        measured = f"at most {constant:.3g}, exponent {finding.measured}"
        return replace(finding, measured=measured, details=finding.details | {"constant": constant})

    return Evidence(judge, growth.sampled)


def with_probability(what: str, held: Array, *, at_least: float, margin: float = 0.0) -> Evidence:
    """An event has probability `at_least`, given whether it `held` in each of some independent trials."""
    trials, target = measurements(what, held).flatten(), Target(at_least, None, None, margin)
    require_positive(at_least, "at_least", most=1)
    if not ((trials == 0) | (trials == 1)).all():
        raise ValueError(f"{what} needs one boolean for each trial")

    def judge(alpha: float) -> Finding:
        interval = frequency_interval(int(trials.sum()), len(trials), alpha)
        return target.judge(what, interval, sampled=True, alpha=alpha, replicates=len(trials))

    return Evidence(judge, sampled=True)


def on_average(
    what: str,
    samples: Array,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    exactly: float | None = None,
    margin: float = 0.0,
) -> Evidence:
    """The expectation of some independent `samples`."""
    values, target = (
        measurements(what, samples).flatten().numpy(),
        Target(at_least, at_most, exactly, margin),
    )

    def judge(alpha: float) -> Finding:
        return target.judge(
            what, mean_interval(values, alpha), sampled=True, alpha=alpha, replicates=len(values)
        )

    return Evidence(judge, sampled=True)
