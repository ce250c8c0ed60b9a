"""Where local values are heading, if they differ from their limit by a correction c·n^(−p).

The order p is unknown. All orders that fit the largest sizes are kept, and the interval holds the
limit that each of them gives.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, special

from rntk_verify.verify.evidence.series import Series
from rntk_verify.verify.evidence.statistics import Interval

SLOWEST_CORRECTION = 0.5
_ORDERS = np.geomspace(0.02, 12, 220)
_FAST = 2.5  # Above this order, a turning point is the likelier cause.
_PAST_A_TURN = 6
_FASTER = 1.25, 4  # the range of a second correction's order, over the slowest
_SLACK = 0.002  # of the last changes: what the grid of orders cannot resolve
# A refutation shares the run's budget with all claims, and support does not. So support takes the
# extrapolation at this level.
_LIKELY, _LIKELY_QUANTILE = 0.02, 2.326
_HINT = 1.645  # standard errors from which a drift is worth allowing for
_STALLED = 5 * _ORDERS[0]  # Below this order, the changes do not shrink.
# Ratios of the highest order that fits to the lowest: one that gives the order, and one that noise
# has no part in.
_KNOWN, _SHARP = 3, 1.2
_STEADY = 1.5  # the factor within which the order must stay when the window moves back by a size
_CLEARLY = 1.1  # the factor by which an order must fall short of the slowest to count as slower
# Factors by which the model errs in the order: an earlier window gave it too, a spare value tested
# it, or neither.
_CONFIRMED, _TESTED, _UNTESTED = 1.05, 1.15, 1.5
# The order of the extrapolated values' own drift, over the fitted one, as that rises or falls.
_IF_RISING, _IF_FALLING = 1.5, 0.5


class Limit(NamedTuple):
    possible: Interval  # A refutation rests on this one,
    likely: Interval  # and support on this one.
    level: Interval | None  # of the local values, if they show no drift
    noise: float  # the half-width that more replicates would shrink
    order: float


class _Fit(NamedTuple):
    window: slice
    misfits: np.ndarray  # χ² for each of _ORDERS

    @property
    def order(self) -> float:
        return float(_ORDERS[self.misfits.argmin()])


class _Correction(NamedTuple):
    """A fit that the extrapolation can rest on."""

    fit: _Fit
    low: float  # the range of the orders that fit
    high: float
    model_error: float  # in the order, as a factor
    before: _Fit | None = None  # the window one size earlier, where that had to confirm the order


@dataclass(frozen=True)
class Drift:
    """`local` maps the `series` to two or more local values. `depths` are log n, and rise."""

    series: Series
    depths: np.ndarray
    local: np.ndarray
    slowest: float  # the order that is assumed where the data gives none
    alpha: float

    @cached_property
    def values(self) -> np.ndarray:
        return self.local @ self.series.values

    def limit(self, may_turn: bool = True) -> Limit:
        found = self._by_one_correction(level := self._level())
        return found if level or not may_turn else self._with_a_turn(found)

    def _by_one_correction(self, level: Interval | None) -> Limit:
        if len(self.values) == 2:
            open_ = _Fit(slice(None), np.zeros_like(_ORDERS))
            return self._hull(open_, self.slowest, 1, max(1, self.slowest), level)
        if (correction := self._correction()) is None:
            return self._irregular()
        fit, widening = correction.fit, self._widening(correction)
        lowest = min(self.slowest, correction.high / widening)
        found = self._hull(fit, lowest, widening, max(lowest, fit.order), level)
        return self._with_doubts(found, correction)

    def _with_a_turn(self, found: Limit) -> Limit:
        """A faster correction of the other sign may hide a slow one."""
        last = self.values[-1]
        if len(self.values) == 2:
            reach = _PAST_A_TURN * abs(last - self.values[0]) * self._rest(self.slowest)
            # At the turn itself the change says nothing. So allow for a constant of 1 as well.
            reach += self.slowest * math.exp(-self.slowest * max(0, self._places[-1]))
            ends = [last - reach, last + reach]
        else:
            # Two orders magnify the noise, so only what stands out of it counts.
            both = (self._with_two_orders(self.slowest * np.array([1, k])) for k in _FASTER)
            ends = [min(max(found.possible.estimate, low), high) for _, low, high in both]
        return found._replace(possible=_reaching(found, *ends).possible)

    def _with_two_orders(self, orders: np.ndarray) -> Interval:
        """The limit that the last three values give."""
        shapes = np.column_stack([np.ones(3), self._shapes(orders)[-3:]])
        return self.series.combined(np.linalg.pinv(shapes)[0] @ self.local[-3:], 2 * _LIKELY)

    def _correction(self) -> _Correction | None:
        """From the longest window that fits. None where its order is not to be trusted."""
        count = len(self.values)
        fits = (self._fit(slice(start, None)) for start in range(count - 2))
        if (fit := next(filter(self._holds, fits), None)) is None:
            return None
        orders = _ORDERS[fit.misfits <= fit.misfits.min() + self.series.quantile**2]
        low, high = orders[0], orders[-1]
        if high < _STALLED:
            return None
        if len(self.values[fit.window]) > 3:  # Some order fits any three values.
            return _Correction(fit, low, high, _TESTED)
        if high >= _KNOWN * low:
            return _Correction(fit, low, high, _UNTESTED)
        if count == 3:
            return None if low > _FAST else _Correction(fit, low, high, _UNTESTED)
        before = self._fit(slice(-4, -1))
        steady = self._holds(before) and 1 / _STEADY < fit.order / before.order < _STEADY
        return _Correction(fit, low, high, _CONFIRMED, before) if steady else None

    def _widening(self, correction: _Correction) -> float:
        """The order errs by noise, and by the terms that the model lacks. They add as squares."""
        by_model, spread = math.log(correction.model_error), correction.high / correction.low
        by_noise = math.log(spread) / 2 * _LIKELY_QUANTILE / self.series.quantile
        by_noise = by_noise if self.series.random else 0
        return math.exp(math.hypot(by_model, by_noise) - by_noise)

    def _with_doubts(self, found: Limit, correction: _Correction) -> Limit:
        """Allow for what one power of n does not describe."""
        fit, low, high, _, before = correction
        if before:  # The extrapolated values drift too, and faster.
            now, then = (self._extrapolated(each.window, each.order) for each in (fit, before))
            order = fit.order * (_IF_RISING if fit.order >= before.order else _IF_FALLING)
            found = _reaching(found, now + (now - then) * self._rest(order))
        if _CLEARLY * high < self.slowest:
            found = _reaching(found, self.values[-1])
        if self._drift > _HINT**2 and low < self._logarithmic:
            found = self._with_a_logarithm(found, fit.window, max(low, self._logarithmic / 2))
        if high > _SHARP * low:  # More replicates would narrow the order too.
            found = found._replace(noise=(found.possible.high - found.possible.low) / 4)
        return found

    @property
    def _logarithmic(self) -> float:
        """Up to this order the correction may be 1/log n, which looks like 2/log n."""
        return 0 if self.slowest > SLOWEST_CORRECTION else 2.2 / max(self._places[-2], 2.2)

    def _with_a_logarithm(self, found: Limit, window: slice, order: float) -> Limit:
        """Under 1/√(log n), a power's extrapolation goes a third of the way at most."""
        last = self.values[-1]
        far = _reaching(found, last + 4 * (self._extrapolated(window, order) - last))
        return found._replace(possible=far.possible)

    def measured(self, limit: Limit) -> Interval:
        """The level, or else all local values and the best guess of where they are heading."""
        if limit.level:
            return limit.level
        each = [self.series.combined(weights, self.alpha) for weights in self.local]
        guess = limit.likely.estimate
        return _around(guess, [*each, Interval(guess, guess, guess)])

    @cached_property
    def _drift(self) -> float:
        """How much better a correction fits all local values than a constant does, as a χ²."""
        ones, values = self._whitened(slice(None), np.ones(len(self.values)), self.values)
        rest = values - ones * (ones @ values) / (ones @ ones)
        return float(rest @ rest - self._fit(slice(None)).misfits.min())

    def _level(self) -> Interval | None:
        """The common value, unless a correction stands out of the noise."""
        if self._drift > self.series.quantile**2:
            return None
        ones, local = self._whitened(slice(None), np.ones(len(self.values)), self.local)
        return self.series.combined(ones @ local / (ones @ ones), self.alpha)

    def _hull(
        self, fit: _Fit, lowest: float, widening: float, best: float, level: Interval | None
    ) -> Limit:
        """Over the orders from `lowest` on that lie within a factor `widening` of one that fits."""
        steps = round(math.log(widening) / math.log(_ORDERS[1] / _ORDERS[0]))
        padded = np.pad(fit.misfits, steps, mode="edge")
        misfits = sliding_window_view(padded, 2 * steps + 1).min(axis=1)[lowest / 1.02 <= _ORDERS]
        weights = self._weights(fit.window, _ORDERS[-len(misfits) :])
        lenient = min(self.series.quantile, _LIKELY_QUANTILE if self.series.random else math.inf)
        levels = (self.alpha, self.series.quantile), (max(self.alpha, _LIKELY), lenient)
        possible, likely = (self._profile(weights, misfits, *each) for each in levels)
        centre = level.estimate if level else self._extrapolated(fit.window, best)
        noise = self.series.combined(weights[misfits.argmin()], self.alpha)
        plain = [level] if level else []
        return Limit(
            _around(centre, possible + likely + plain),
            _around(centre, likely + plain),
            level,
            (noise.high - noise.low) / 2,
            best,
        )

    def _profile(
        self, weights: np.ndarray, misfits: np.ndarray, alpha: float, quantile: float
    ) -> list[Interval]:
        """The ends of a profile interval: an order that fits worse leaves less room for noise."""
        spare = 1 - (misfits - misfits.min()) / quantile**2
        weights, room = weights[spare >= 0], np.sqrt(spare[spare >= 0])
        variances = ((weights @ self.series.covariance) * weights).sum(axis=1)
        centres, reach = weights @ self.series.values, quantile * room * np.sqrt(variances.clip(0))
        ends = []
        for index in {(centres - reach).argmin(), (centres + reach).argmax()}:
            centre, low, high = self.series.combined(weights[index], alpha)
            ends.append(
                Interval(
                    centre, *(float(centre + room[index] * (end - centre)) for end in (low, high))
                )
            )
        return ends

    def _irregular(self) -> Limit:
        """The changes do not shrink by a steady ratio."""
        last = self.series.combined(self.local[-1], self.alpha)
        changes = np.diff(self.values)[-3:]
        speeds = np.abs(changes / np.diff(self._places)[-3:])
        found = Limit(last, last, None, (last.high - last.low) / 2, self.slowest)
        if (changes * changes[-1] > 0).all() and speeds[-1] > 0.9 * speeds[-2]:
            return _reaching(found, math.copysign(math.inf, changes[-1]))
        reach = np.abs(changes[-2:]).max() * self._rest(self.slowest)
        # Just past a turn the changes are small, and say little of the way that is left.
        ahead = last.estimate + math.copysign(_PAST_A_TURN * reach, changes[-1])
        return _reaching(found, last.low - reach, last.high + reach, ahead)

    def _holds(self, fit: _Fit) -> bool:
        """A longer window must fit well, or a shorter one has its turn."""
        spare = len(self.values[fit.window]) - 3
        if not spare:
            return fit.misfits.min() <= self.series.quantile**2
        return fit.misfits[self.slowest / _CLEARLY <= _ORDERS].min() <= special.chdtri(spare, 0.02)

    def _fit(self, window: slice) -> _Fit:
        shapes = self._shapes(_ORDERS)
        ones, values, shapes = self._whitened(
            window, np.ones(len(self.values)), self.values, shapes
        )
        unit = ones / np.linalg.norm(ones)
        values, shapes = values - unit * (unit @ values), shapes - np.outer(unit, unit @ shapes)
        return _Fit(window, np.square(_without_each(values, shapes)).sum(axis=0))

    def _weights(self, window: slice, orders: np.ndarray) -> np.ndarray:
        """For each order, those of the series in the least-squares limit."""
        ones, shapes, local = self._whitened(
            window, np.ones(len(self.values)), self._shapes(orders), self.local
        )
        rest = _without_each(ones, shapes)
        return (rest / (ones @ rest)).T @ local

    def _extrapolated(self, window: slice, order: float) -> float:
        return float(self._weights(window, np.array([order]))[0] @ self.series.values)

    def _shapes(self, orders: np.ndarray) -> np.ndarray:
        """What a correction of each order adds to the local values."""
        exponents = np.outer(self.depths - self.depths[0], orders)
        return self.local @ np.exp(-np.minimum(exponents, 600))

    def _whitened(self, window: slice, *arrays: np.ndarray) -> list[np.ndarray]:
        covariance = (self.local @ self.series.covariance @ self.local.T)[window, window]
        changes = np.abs(np.diff(self.values[window])[-2:]).max()
        rounding = 1e-13 * np.abs(self.local).sum(axis=1).max() * np.abs(self.series.values).max()
        floor = max((_SLACK * changes + rounding) ** 2, 1e-12 * covariance.max(), 1e-200)
        factor = np.linalg.cholesky(covariance + floor * np.eye(len(covariance)))
        return [linalg.solve_triangular(factor, array[window], lower=True) for array in arrays]

    @property
    def _places(self) -> np.ndarray:
        """Of the local values, among the depths."""
        return np.abs(self.local) @ self.depths / np.abs(self.local).sum(axis=1)

    def _rest(self, order: float) -> float:
        """The rest of the way, in units of the last change: ρ/(1 − ρ) for geometric sizes."""
        return 1 / math.expm1(min(600, order * np.diff(self._places)[-1]))


def _without_each(vector: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """For each column of `shapes`, what is left of `vector` once that is projected out."""
    shapes = shapes / (np.abs(shapes).max(axis=0) + 1e-300)
    return vector[:, None] - shapes * (vector @ shapes) / (np.square(shapes).sum(axis=0) + 1e-300)


def _around(centre: float, intervals: list[Interval]) -> Interval:
    low, high = min(each.low for each in intervals), max(each.high for each in intervals)
    return Interval(min(max(centre, low), high), low, high)


def _reaching(limit: Limit, *points: float) -> Limit:
    more = [Interval(*[float(point)] * 3) for point in points]
    possible, likely = (_around(i.estimate, [i, *more]) for i in (limit.possible, limit.likely))
    return limit._replace(possible=possible, likely=likely)
