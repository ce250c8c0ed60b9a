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
    """Student's interval for the mean of independent samples, with its long side stretched by their skewness.

    The stretch is the first Cornish–Fisher term. Without it, skewed noise is missed several times as often.
    """
    if (count := len(samples)) < 3:
        raise ValueError(f"an interval needs at least 3 replicates, got {count}")
    mean, deviation = float(samples.mean()), float(samples.std(ddof=1))
    t = float(-special.stdtrit(count - 1, alpha / 2))
    skewness = float((((samples - mean) / deviation) ** 3).mean()) if deviation else 0.0
    error, stretch = deviation / count**0.5, skewness * (2 * t * t + 1) / (6 * count**0.5)
    return Interval(
        mean, mean - error * (t - min(stretch, 0)), mean + error * (t + max(stretch, 0))
    )


def slope_interval(x: np.ndarray, y: np.ndarray, alpha: float) -> Interval:
    """The mean least-squares slope of the rows of `y`. Rows must be independent; a row's entries need not be."""
    centred = x - x.mean()
    return mean_interval(y @ centred / (centred @ centred), alpha)


def frequency_interval(successes: int, trials: int, alpha: float) -> Interval:
    """Clopper and Pearson's exact interval."""
    low = special.betaincinv(successes, trials - successes + 1, alpha / 2) if successes else 0.0
    high = (
        special.betaincinv(successes + 1, trials - successes, 1 - alpha / 2)
        if successes < trials
        else 1.0
    )
    return Interval(successes / trials, float(low), float(high))
