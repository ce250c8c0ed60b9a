"""A quantity at several sizes, with the error of any linear combination of its values."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from rntk_verify.verify.evidence.statistics import (
    Interval,
    TooLittleSpread,
    mean_interval,
    require_replicates,
    smooth_interval,
    student_quantile,
)

_LIGHT = (
    1.75  # Light tails stretch Student's interval by less, and a combination's own covers them.
)
_BOUND = 3.0  # A bound on rounding counts as this many standard errors.


class Series(Protocol):
    random: ClassVar[bool]

    @property
    def values(self) -> np.ndarray: ...

    @property
    def covariance(self) -> np.ndarray:
        """A working one, to weigh the sizes and to tell a misfit from noise."""

    @property
    def quantile(self) -> float:
        """How many standard errors still count as noise."""

    def combined(self, weights: np.ndarray, alpha: float) -> Interval:
        """For weights·values."""


@dataclass(frozen=True)
class Exact:
    values: np.ndarray
    errors: np.ndarray
    random: ClassVar[bool] = False
    quantile = _BOUND

    @property
    def covariance(self) -> np.ndarray:
        return np.diag((self.errors / _BOUND) ** 2)

    def combined(self, weights: np.ndarray, alpha: float) -> Interval:
        value, error = float(weights @ self.values), float(np.abs(weights) @ self.errors)
        return Interval(value, value - error, value + error)


@dataclass(frozen=True)
class Means:
    """The means of the columns of `rows`, or with `logarithm` their logarithms.

    A combination hides the tail of a single column, so `heavy` columns are also bounded alone.
    """

    rows: np.ndarray
    alpha: float
    logarithm: bool = False
    heavy: bool = True
    random: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_replicates(len(self.rows))
        if (self.rows == self.rows[0]).all():
            raise TooLittleSpread(f"its {len(self.rows)} replicates are equal")

    @cached_property
    def _means(self) -> np.ndarray:
        return self.rows.mean(axis=0)

    @cached_property
    def values(self) -> np.ndarray:
        return np.log(self._means) if self.logarithm else self._means

    @cached_property
    def _deviations(self) -> np.ndarray:
        return self.rows / self._means - 1 if self.logarithm else self.rows - self._means

    @property
    def quantile(self) -> float:
        return student_quantile(len(self.rows), self.alpha)

    @cached_property
    def _tails(self) -> np.ndarray:
        """How far each column's own interval reaches below Student's, and how far above."""
        tails = np.zeros((2, len(self._means)))
        for index, column in enumerate(self.rows.T if self.heavy else ()):
            if index == 0 and column.min() == column.max():  # A process may start from one point.
                continue
            mean, low, high = mean_interval(column, self.alpha, wary=False)
            tails[:, index] = mean - low, high - mean
            if self.logarithm:
                tails[:, index] = -np.log(max(low / mean, 1e-3)), np.log(high / mean)
        student = self.quantile * self._deviations.std(axis=0, ddof=1) / len(self.rows) ** 0.5
        return np.maximum(tails - _LIGHT * student, 0)

    @cached_property
    def covariance(self) -> np.ndarray:
        count, sizes = self.rows.shape
        estimated = np.cov(self._deviations, rowvar=False) / count
        trust = count / (count + 10 * sizes)  # Few replicates give correlations that are noise.
        variances = (1 - trust) * estimated.diagonal()
        variances += (self._tails.max(axis=0) / self.quantile) ** 2
        return trust * estimated + np.diag(variances)

    def combined(self, weights: np.ndarray, alpha: float) -> Interval:
        doubt = 1 if self.heavy else 1 / 4  # Logarithms have light tails.
        centre, low, high = smooth_interval(self._deviations @ weights, alpha, doubt)
        towards = np.where(weights > 0, self._tails, self._tails[::-1]) * weights
        below, above = np.linalg.norm(towards, axis=1) * np.log(2 / alpha) / np.log(2 / self.alpha)
        value = float(weights @ self.values)
        low, high = value + low - centre - float(below), value + high - centre + float(above)
        return Interval(value, low, high)
