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
_SLACK = 0.002  # of the last changes: what the grid of orders cannot resolve
# A refutation shares the run's budget with all claims, and support does not. So support takes the
# extrapolation at this level.
_LIKELY, _LIKELY_QUANTILE = 0.02, 2.326
_HINT = 1.645  # standard errors from which a drift is worth allowing for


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

    def limit(self) -> Limit:
        count, level = len(self.values), self._level()
        if count == 2:
            open_ = _Fit(slice(None), np.zeros_like(_ORDERS))
            return self._hull(open_, self.slowest, 1, max(1, self.slowest), level)
        fit = next(filter(self._holds, (self._fit(slice(i, None)) for i in range(count - 2))), None)
        if fit is None:
            return self._irregular()
        orders = _ORDERS[fit.misfits <= fit.misfits.min() + self.series.quantile**2]
        if orders[-1] < 5 * _ORDERS[0]:
            return self._irregular()
        tested = len(self.values[fit.window]) > 3  # Some order fits any three values.
        known = orders[-1] < 3 * orders[0]
        before = self._fit(slice(-4, -1)) if known and not tested and count > 3 else None
        if before and not (self._holds(before) and 2 / 3 < fit.order / before.order < 1.5):
            return self._irregular()
        if known and not tested and not before and orders[0] > _FAST:
            return self._irregular()

        # The order errs by noise, and by the terms that the model lacks. The two add as squares.
        by_model = math.log(1.05 if before else 1.15 if tested else 1.5)
        by_noise = math.log(orders[-1] / orders[0]) / 2 * _LIKELY_QUANTILE / self.series.quantile
        by_noise = by_noise if self.series.random else 0
        widening = math.exp(math.hypot(by_model, by_noise) - by_noise)
        lowest = min(self.slowest, orders[-1] / widening)
        found = self._hull(fit, lowest, widening, max(lowest, fit.order), level)
        if before:  # The extrapolated values drift too, and faster.
            now, then = (self._extrapolated(each.window, each.order) for each in (fit, before))
            order = fit.order * (1.5 if fit.order >= before.order else 0.5)
            found = _reaching(found, now + (now - then) * self._rest(order))
        if 1.1 * orders[-1] < self.slowest:
            found = _reaching(found, self.values[-1])
        if self._drift > _HINT**2 and orders[0] < self._logarithmic:
            found = self._with_a_logarithm(found, fit.window, max(orders[0], self._logarithmic / 2))
        if orders[-1] > 1.2 * orders[0]:  # More replicates would narrow the order too.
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
        return fit.misfits[self.slowest / 1.1 <= _ORDERS].min() <= special.chdtri(spare, 0.02)

    def _fit(self, window: slice) -> _Fit:
        shapes = self._shapes(_ORDERS)
        ones, values, shapes = self._whitened(
            window, np.ones(len(self.values)), self.values, shapes
        )
        unit = ones / np.linalg.norm(ones)
        values, shapes = values - unit * (unit @ values), shapes - np.outer(unit, unit @ shapes)
        shapes /= np.abs(shapes).max(axis=0) + 1e-300
        rest = values[:, None] - shapes * (values @ shapes) / (
            np.square(shapes).sum(axis=0) + 1e-300
        )
        return _Fit(window, np.square(rest).sum(axis=0))

    def _weights(self, window: slice, orders: np.ndarray) -> np.ndarray:
        """For each order, those of the series in the least-squares limit."""
        ones, shapes, local = self._whitened(
            window, np.ones(len(self.values)), self._shapes(orders), self.local
        )
        shapes /= np.abs(shapes).max(axis=0) + 1e-300
        rest = ones[:, None] - shapes * (ones @ shapes) / (np.square(shapes).sum(axis=0) + 1e-300)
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


def _around(centre: float, intervals: list[Interval]) -> Interval:
    low, high = min(each.low for each in intervals), max(each.high for each in intervals)
    return Interval(min(max(centre, low), high), low, high)


def _reaching(limit: Limit, *points: float) -> Limit:
    more = [Interval(*[float(point)] * 3) for point in points]
    possible, likely = (_around(i.estimate, [i, *more]) for i in (limit.possible, limit.likely))
    return limit._replace(possible=possible, likely=likely)
