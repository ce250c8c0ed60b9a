"""One clock for both sides.

The peers' environment imports this too, so it needs the standard library alone.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Timed(NamedTuple):
    seconds: float
    value: Any


def timed(run: Callable[[], Any], budget: float = 1.0, least: int = 3, warm: bool = False) -> Timed:
    """The median over at least `least` calls and `budget` seconds, after one to warm up unless it
    is `warm`.
    """
    value, samples = None if warm else run(), []
    while len(samples) < least or sum(samples) < budget:
        del value
        start = time.perf_counter()
        value = run()
        samples.append(time.perf_counter() - start)
    return Timed(statistics.median(samples), value)
