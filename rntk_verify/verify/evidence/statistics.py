"""Two-sided confidence intervals that miss with probability `alpha`."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

FEW = 30  # exceptions to a common value: with fewer, their number is the larger uncertainty


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class TooLittleSpread(Exception):
    """The samples say nothing of how large another value could be."""


def mean_interval(samples: np.ndarray, alpha: float) -> Interval:
    """For the mean of independent samples.

    Two values get an exact interval. Where one value is the rule, the chance of an exception and
    the exceptions' mean are bounded apart. Otherwise it is Student's.
    """
    if (count := len(samples)) < 3:
        raise ValueError(f"an interval needs at least 3 replicates, got {count}")
    values, repeats = np.unique(samples, return_counts=True)
    common = float(values[repeats.argmax()])
    exceptions = samples[samples != common] - common
    rare = len(exceptions) < min(FEW, count / 2)
    if len(values) == 2 and (len(exceptions) > 1 or set(values) == {0, 1}):
        chance, size = frequency_interval(len(exceptions), count, alpha), exceptions[:1]
    elif not rare:
        return _student_interval(samples, alpha)
    elif len(exceptions) >= 3:
        chance = frequency_interval(len(exceptions), count, alpha / 2)
        size = np.array(_student_interval(exceptions, alpha / 2))
    else:
        raise TooLittleSpread(f"{repeats.max()} of its {count} samples are equal")
    shifts = np.outer(chance, size)
    return Interval(
        float(samples.mean()), common + float(shifts.min()), common + float(shifts.max())
    )


def _student_interval(samples: np.ndarray, alpha: float) -> Interval:
    """With its long side stretched by the skewness: the first Cornish–Fisher term."""
    count, mean, deviation = len(samples), float(samples.mean()), float(samples.std(ddof=1))
    t = float(-special.stdtrit(count - 1, alpha / 2))
    skewness = float((((samples - mean) / deviation) ** 3).mean()) if deviation else 0.0
    error = deviation / count**0.5
    stretch = skewness * (2 * t * t + 1) / (6 * count**0.5)
    below, above = t - min(stretch, 0), t + max(stretch, 0)
    return Interval(mean, mean - error * below, mean + error * above)


def slope_interval(x: np.ndarray, y: np.ndarray, alpha: float) -> Interval:
    """For the mean least-squares slope of the rows of `y`, which must be independent."""
    if len(y) < 3:
        raise ValueError(f"an interval needs at least 3 replicates, got {len(y)}")
    if (y == y[0]).all():
        raise TooLittleSpread(f"its {len(y)} replicates are equal")
    centred = x - x.mean()
    return _student_interval(y @ centred / (centred @ centred), alpha)


@lru_cache(maxsize=4096)  # SciPy finds each end by a root search.
def frequency_interval(successes: int, trials: int, alpha: float) -> Interval:
    """Clopper and Pearson's exact interval."""
    from scipy import stats  # It takes longer to load than most claims take to run.

    low, high = stats.binomtest(successes, trials).proportion_ci(1 - alpha, method="exact")
    return Interval(successes / trials, float(low), float(high))
