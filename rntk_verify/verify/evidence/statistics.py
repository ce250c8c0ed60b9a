"""Two-sided confidence intervals that miss with probability `alpha`."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

FEW = 30  # exceptions to a common value: with fewer, their number is the larger uncertainty
_TAIL = 2.0  # With FEW, the least that keeps the level for log-normal noise with σ = 2.


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class TooLittleSpread(Exception):
    """The samples say nothing of how large another value could be."""


def require_replicates(count: int) -> None:
    if count < 3:
        raise ValueError(f"an interval needs at least 3 replicates, got {count}")


def mean_interval(samples: np.ndarray, alpha: float, wary: bool = True) -> Interval:
    """For the mean of independent samples.

    Two values get an exact interval. Where one value is the rule, the chance of an exception and
    the exceptions' mean are bounded apart. A few samples of a heavy tail can look light, so a
    `wary` interval gives their tails more room.
    """
    require_replicates(count := len(samples))
    values, repeats = np.unique(samples, return_counts=True)
    common = float(values[repeats.argmax()])
    exceptions = samples[samples != common] - common
    rare = len(exceptions) < min(FEW, count / 2)
    if len(values) == 2 and (len(exceptions) > 1 or set(values) == {0, 1}):
        chance, size = frequency_interval(len(exceptions), count, alpha), exceptions[:1]
    elif not rare:
        return smooth_interval(samples, alpha, 1 + wary * (FEW / count) ** 3)
    elif len(exceptions) >= 3:
        chance = frequency_interval(len(exceptions), count, alpha / 2)
        size = np.array(smooth_interval(exceptions, alpha / 2))
    else:
        raise TooLittleSpread(f"{repeats.max()} of its {count} samples are equal")
    shifts = np.outer(chance, size)
    return Interval(
        float(samples.mean()), common + float(shifts.min()), common + float(shifts.max())
    )


def student_quantile(count: int, alpha: float) -> float:
    return float(-special.stdtrit(count - 1, alpha / 2))


def smooth_interval(samples: np.ndarray, alpha: float, doubt: float = 1) -> Interval:
    """Student's, with each side stretched by the skewness and by what its tail may still hide.

    `doubt` multiplies the latter.
    """
    count, mean, deviation = len(samples), float(samples.mean()), float(samples.std(ddof=1))
    t, error = student_quantile(count, alpha), deviation / count**0.5
    skewness = float((((samples - mean) / deviation) ** 3).mean()) if deviation else 0.0
    stretch = skewness * (2 * t * t + 1) / (6 * count**0.5)  # the first Cornish–Fisher term
    rising = np.sort(samples)
    below = error * (t - min(stretch, 0)) + doubt * _unseen_tail(-rising[::-1], alpha)
    above = error * (t + max(stretch, 0)) + doubt * _unseen_tail(rising, alpha)
    return Interval(mean, mean - below, mean + above)


def _unseen_tail(rising: np.ndarray, alpha: float) -> float:
    """How much values above the largest sample could add to the mean.

    They may have a chance of log(2/α)/n. Their size is taken from the largest sample, times a
    factor that grows with Hill's index of the largest ones. On 32 samples that is about 0.3 for
    a Gaussian, 0.8 for an exponential, and 1.6 for a log-normal with σ = 2.
    """
    heights = rising[rising > rising[0]] - rising[0]
    if len(heights) < 2:
        return 0.0
    top = min(len(heights) // 2, round(3 * len(heights) ** 0.5))
    threshold, upper = float(heights[-top - 1]), heights[-top:]
    index = float(np.log(upper).mean()) - math.log(threshold)
    size = float(upper[-1] - threshold) * _TAIL * min(index, 3) ** 2
    return math.log(2 / alpha) / len(rising) * size


def ranged_interval(samples: np.ndarray, alpha: float, low: float, high: float) -> Interval:
    """For samples of any law on [low, high]: the empirical Bernstein bound of Maurer and Pontil."""
    require_replicates(count := len(samples))
    mean, logarithm = float(samples.mean()), math.log(4 / alpha)
    half = math.sqrt(2 * samples.var(ddof=1) * logarithm / count)
    half += 7 * (high - low) * logarithm / (3 * (count - 1))
    return Interval(mean, max(low, mean - half), min(high, mean + half))


@lru_cache(maxsize=4096)  # SciPy finds each end by a root search.
def frequency_interval(successes: int, trials: int, alpha: float) -> Interval:
    """Clopper and Pearson's exact interval."""
    from scipy import stats  # It takes longer to load than most claims take to run.

    low, high = stats.binomtest(successes, trials).proportion_ci(1 - alpha, method="exact")
    return Interval(successes / trials, float(low), float(high))
