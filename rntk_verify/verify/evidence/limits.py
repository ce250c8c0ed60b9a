"""Evidence on large sizes: exponents, bounds and limits. It allows for the drift that is left."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from rntk_verify.inputs import Array, require_number, require_positive
from rntk_verify.verify.evidence.base import Evidence, Replicates, allowance, measurements
from rntk_verify.verify.evidence.drift import SLOWEST_CORRECTION, Drift, Limit
from rntk_verify.verify.evidence.series import Exact, Means, Series
from rntk_verify.verify.evidence.statistics import Interval, TooLittleSpread
from rntk_verify.verify.evidence.targets import Target, replicates_needed, roughly
from rntk_verify.verify.verdicts import Finding, Verdict, shown

Reading = Literal["mean", "typical"]
_MOST_SIZES = 9
_SAMPLES_KEPT = 32
_LAST_PLACES = 1e-11  # Exact values that lie this near a bound are on it.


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
    of: Reading | None = None,
    correction: float | None = SLOWEST_CORRECTION,
    towards: float | None = None,
    axes: tuple[str, str] = ("size", "value"),
) -> Evidence:
    """The exponent p in X ≈ C·n^p·log(n)^log_power, in the limit of the `sizes` n.

    Args:
        values: X, as (sizes,) if it is exact up to `rounding`, or as independent rows.
        of: for random X, the exponent of E X ("mean") or of exp(E log X) ("typical"). By default
            both must agree.
        correction: the slowest order q of a relative correction n^(−q) that is allowed for where
            the values give none. None claims the law at these sizes too: a drift then counts
            only once it stands out of the noise.
        towards: math.inf or 0. By default it is 0 for sizes that are mostly below 1.
        axes: the names of n and X in the plot, such as ("width m", "gap").

    >>> n = 2.0 ** np.arange(4, 10)
    >>> found = rate("p", n, (n + 3) ** -2, exactly=-2, margin=0.05).judge(0.01)
    >>> found.verdict.value, round(found.value, 2), round(found.details["local"][0], 2)
    ('supported', -2.0, -1.76)
    """
    target = Target(at_least, at_most, exactly, margin)
    if of not in ("mean", "typical", None):
        raise ValueError(f"of must be 'mean' or 'typical', got {of!r}")
    log_power = require_number(log_power, "log_power")
    question, y, error = _Question.of(what, target, sizes, values, rounding, correction, towards)
    x, names = np.array(question.sizes), _axis_names(axes)
    if log_power and (question.depths <= 0).any():
        raise ValueError(f"with a log factor, the sizes of {what} must lie past 1")
    factor = np.abs(np.log(x)) ** log_power
    slopes = np.diff(np.eye(len(x)), axis=0) / np.diff(np.log(x))[:, None]

    def finding(series: Series, alpha: float, **details: Any) -> Finding:
        shown_values = (np.exp(series.values) * factor).tolist()
        details |= {"sizes": x.tolist(), "values": shown_values, "log_power": log_power}
        return question.finding(series, slopes, alpha, axes=names, **details)

    def reading(name: Reading, rows: np.ndarray, alpha: float) -> Finding:
        if name == "mean":
            series = Means(rows / factor, alpha, logarithm=True)
        else:
            series = Means(np.log(rows / factor), alpha, heavy=False)
        return finding(series, alpha, of=name, **_replicates(rows))

    def judge(rows: np.ndarray, alpha: float) -> Finding:
        usable: dict[Reading, Any] = {"typical": rows > error, "mean": rows.mean(axis=0) > error}
        names = [name for name, above in usable.items() if above.all() and of in (None, name)]
        if not names and of != "typical" and not rows.any(axis=0).all():
            raise TooLittleSpread("at one size all its samples are 0")
        if not names:
            return replace(question.unsettled(_NO_LOGARITHM), sampled=True)
        return _agreement([reading(name, rows, alpha) for name in names])

    if y.ndim == 2:
        return question.sampled(y, judge, (log_power, of), _overall_rise)
    if (y <= error).any():
        return Evidence.of(question.unsettled(_NO_LOGARITHM))
    return Evidence.of(finding(Exact(np.log(y / factor), -np.log1p(-error / y)), 0.5))


def bounded(
    what: str, sizes: Array, values: Array, *, margin: float, below_too: bool = False, **how: Any
) -> Evidence:
    """values = O(1), or Θ(1) with `below_too`: an exponent of 0, shown with the constant.

    `how` takes `of`, `correction`, `towards`, `rounding` and `axes`, as `rate` does.
    """
    least, how = 0 if below_too else None, {"axes": ("size", what)} | how
    growth = rate(what, sizes, values, at_most=0, at_least=least, margin=margin, **how)
    constant = measurements(what, values).max().item()

    def with_constant(found: Finding) -> Finding:
        measured = found.measured and f"at most {constant:.3g}, exponent {found.measured}"
        return replace(found, measured=measured, details=found.details | {"constant": constant})

    return growth.amended(with_constant)


def converges(
    what: str,
    sizes: Array,
    values: Array,
    to: float,
    *,
    margin: float = 0.01,
    rounding: Array = 0.0,
    correction: float | None = SLOWEST_CORRECTION,
    towards: float | None = None,
    axes: tuple[str, str] | None = None,
) -> Evidence:
    """The values, or the means of their independent rows, tend `to` a limit, within ±`margin`.

    The other arguments are those of `rate`.

    >>> n = 2.0 ** np.arange(3, 9)
    >>> converges("e", n, (1 + 1 / n) ** n, to=math.e, margin=0.005).judge(0.01).verdict.value
    'supported'
    """
    target = Target(None, None, require_number(to, "to"), margin)
    question, y, error = _Question.of(what, target, sizes, values, rounding, correction, towards)
    themselves, names = np.eye(len(question.sizes)), _axis_names(axes or ("size", what))

    def judge(rows: np.ndarray, alpha: float) -> Finding:
        return question.finding(
            Means(rows, alpha), themselves, alpha, axes=names, **_replicates(rows)
        )

    if y.ndim == 2:
        return question.sampled(y, judge, "limit", lambda rows: rows[:, -1])
    return Evidence.of(question.finding(Exact(y, error), themselves, 0.5, axes=names))


_NO_LOGARITHM = (
    "a value is not above rounding, so it has no logarithm; a milder range of sizes would settle it"
)


def _axis_names(axes: tuple[str, str]) -> list[str]:
    if not isinstance(axes, tuple | list) or [isinstance(name, str) for name in axes] != [True] * 2:
        raise ValueError(f"axes must be two names, of the sizes and of the values, got {axes!r}")
    return list(axes)


def _replicates(rows: np.ndarray) -> dict[str, Any]:
    """For the report. The rows are independent, so the first are as good as any."""
    return {"replicates": len(rows), "samples": rows[:_SAMPLES_KEPT].tolist()}


def _overall_rise(rows: np.ndarray) -> np.ndarray:
    return np.arctan2(rows[:, -1], rows[:, 0])


def _agreement(readings: list[Finding]) -> Finding:
    """Of the typical value and the mean, where the claim has not said which it is about."""
    first, last = readings[0], readings[-1]
    if first.verdict == last.verdict != Verdict.INCONCLUSIVE or first is last:
        return first
    unsettled = [found for found in readings if found.verdict == Verdict.INCONCLUSIVE]
    worst = max(unsettled or readings, key=lambda found: found.details.get("needed", math.inf))
    if first.verdict == last.verdict:
        return worst
    reason = f"the typical value gives {first.measured}, and the mean {last.measured}"
    reason += "" if unsettled else ": they disagree"
    reason += '; of="typical" or of="mean" would settle it'
    return replace(worst, verdict=Verdict.INCONCLUSIVE, reason=reason)


@dataclass(frozen=True)
class _Question:
    what: str
    target: Target
    sizes: tuple[float, ...]  # in the order that leads to the limit
    correction: float | None

    @classmethod
    def of(
        cls,
        what: str,
        target: Target,
        sizes: Array,
        values: Array,
        rounding: Array,
        correction: float | None,
        towards: float | None,
    ) -> tuple["_Question", np.ndarray, np.ndarray]:
        """With the values and their rounding at its sizes."""
        x = measurements(f"the sizes of {what}", sizes).numpy()
        y = measurements(what, values).numpy()
        if x.ndim != 1 or y.ndim > 2 or y.shape[-1:] != x.shape or len(set(x)) < max(2, len(x)):
            shapes = f"{x.shape} and {y.shape}"
            raise ValueError(f"{what} needs distinct sizes and a value for each, got {shapes}")
        if (x <= 0).any():
            raise ValueError(f"the sizes of {what} must be positive")
        if towards not in (0, math.inf, None):
            raise ValueError(f"towards must be 0 or math.inf, got {towards!r}")
        if correction is not None:
            correction = require_positive(correction, "correction", most=4)
        falling = np.log(x).mean() < 0 if towards is None else towards == 0
        kept = _spread_out(-np.log(x) if falling else np.log(x))
        error = np.broadcast_to(allowance(what, rounding).numpy(), y.shape).reshape(-1, len(x))
        question = cls(what, target, tuple(x[kept].tolist()), correction)
        return question, y[..., kept], error.max(axis=0)[kept]

    @property
    def depths(self) -> np.ndarray:
        return np.log(self.sizes) * (1 if self.sizes[-1] > self.sizes[0] else -1)

    def unsettled(self, reason: str) -> Finding:
        return Finding(self.what, Verdict.INCONCLUSIVE, bound=str(self.target), reason=reason)

    def sampled(
        self,
        rows: np.ndarray,
        judge: Callable[[np.ndarray, float], Finding],
        kind: object,
        score: Callable[[np.ndarray], np.ndarray],
    ) -> Evidence:
        remedy = "more replicates, or one row for exact values,"
        assess = self.target.on_samples(self.what, judge, remedy)
        return Evidence(assess, Replicates(rows, (self, kind), score))

    def finding(self, series: Series, local: np.ndarray, alpha: float, **details: Any) -> Finding:
        values = (local @ series.values).tolist()
        path = " → ".join(shown(*values[-3:], digits=3, most=4))
        details |= {"local": values, "at": list(self.sizes[-len(values) :])}
        if len(self.sizes) < 3:
            found = self.unsettled("two sizes show no drift; a third would settle it")
            return replace(found, measured=path, sampled="replicates" in details)
        slowest = self.correction or SLOWEST_CORRECTION
        drift = Drift(series, self.depths, local, slowest, alpha)
        # A law that is claimed at these sizes too is not saved by a later turn.
        limit = drift.limit(may_turn=self.correction is not None)
        for_support, possible = [limit.likely], limit.possible
        if self.correction is None:
            for_support, possible = [drift.measured(limit), limit.likely], limit.level or possible
        interval = self._decisive(for_support, possible)
        remedy = self._remedy(limit, interval, details)
        details["detectable"] = self.target.margin + possible.high - possible.low
        details["drifts"] = not limit.level
        details |= {"alpha": alpha} if "replicates" in details else {}
        found = self.target.finding(self.what, interval, remedy, **details)
        return found if limit.level else replace(found, measured=f"{found.measured}, from {path}")

    def _decisive(self, for_support: list[Interval], possible: Interval) -> Interval:
        """The interval on which the verdict rests."""
        bottom, top = self.target.allowed
        for centre, low, high in for_support:
            blur = _LAST_PLACES * (abs(centre) + (self.target.exactly is None))
            if bottom - blur <= low and high <= top + blur:
                return Interval(*(min(max(end, bottom), top) for end in (centre, low, high)))
        return for_support[0] if bottom <= possible.estimate <= top else possible

    def _remedy(self, limit: Limit, interval: Interval, details: dict[str, Any]) -> str:
        """It also notes in `details` how many replicates are `needed`, if they would help."""
        if math.isinf(interval.high - interval.low):
            return "its drift does not slow down; larger sizes, or more of what is held fixed,"
        narrowing, remedies = self.target.narrowing(interval), []
        share = 2 * limit.noise / max(limit.possible.high - limit.possible.low, 1e-300)
        if "replicates" in details and share > 0.05:
            details["needed"] = replicates_needed(details["replicates"], narrowing)
            remedies.append(f"about {details['needed']:,} replicates")
        if not remedies or (share < 0.7 and not limit.level):
            further = min(1000, 2 * narrowing ** (1 / max(limit.order, SLOWEST_CORRECTION)))
            rising = self.sizes[-1] > self.sizes[0]
            last = roughly(self.sizes[-1] * (further if rising else 1 / further))
            remedies.append(f"more sizes, {'up' if rising else 'down'} to about {last:,g},")
        return ", or ".join(remedies)


def _spread_out(depths: np.ndarray) -> np.ndarray:
    """The indices of all depths in rising order, or of some that are evenly spaced."""
    if len(depths) <= _MOST_SIZES:
        return depths.argsort()
    even = np.linspace(depths.min(), depths.max(), _MOST_SIZES)
    kept = np.unique(np.abs(depths - even[:, None]).argmin(axis=1))
    return kept[depths[kept].argsort()]
