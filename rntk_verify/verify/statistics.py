"""Two-sided confidence intervals that miss with probability `alpha`."""

from typing import NamedTuple

import numpy as np
from scipy import special


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.3g} [{self.low:.3g}, {self.high:.3g}]"


def mean_interval(samples: np.ndarray, alpha: float) -> Interval:
    """Student's interval for the mean of independent samples."""
    if len(samples) < 3:
        raise ValueError(f"an interval needs at least 3 replicates, got {len(samples)}")
    mean, error = float(samples.mean()), samples.std(ddof=1) / np.sqrt(len(samples))
    half = float(-special.stdtrit(len(samples) - 1, alpha / 2) * error)
    return Interval(mean, mean - half, mean + half)


def slope_interval(x: np.ndarray, y: np.ndarray, alpha: float) -> Interval:
    """The mean least-squares slope of the rows of `y`. Rows must be independent; a row's entries need not be."""
    centred = x - x.mean()
    return mean_interval(y @ centred / (centred @ centred), alpha)


def frequency_interval(successes: int, trials: int, alpha: float) -> Interval:
    """Clopper and Pearson's exact interval."""
    low = special.betaincinv(successes, trials - successes + 1, alpha / 2) if successes else 0.0
    high = special.betaincinv(successes + 1, trials - successes, 1 - alpha / 2) if successes < trials else 1.0
    return Interval(successes / trials, float(low), float(high))
