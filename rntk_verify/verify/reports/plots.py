"""The geometry of a report's log-log plots.

The template draws them: Matplotlib would add seconds to every run.
"""

import math
from statistics import fmean
from typing import Any

from rntk_verify.verify.verdicts import Finding

LEFT, RIGHT, TOP, BOTTOM = 58, 286, 10, 130


def rate_plot(finding: Finding) -> dict[str, Any] | None:
    """The values, the band of slopes that the interval allows, and the claimed slopes, all through
    the mean point.
    """
    details = finding.details
    if "sizes" not in details or "interval" not in details:
        return None
    power = details["log_power"]
    xs = [math.log(size) for size in details["sizes"]]
    ys = [
        math.log(value) - (power and power * math.log(x))
        for x, value in zip(xs, details["values"], strict=True)
    ]
    ends, centre = (min(xs), max(xs)), (fmean(xs), fmean(ys))

    def line(slope: float) -> list[tuple[float, float]]:
        return [(x, centre[1] + slope * (x - centre[0])) for x in ends]

    estimate = finding.value or 0
    low, high = (line(min(max(end, estimate - 3), estimate + 3)) for end in details["interval"])
    claimed = [line(slope) for slope in {details["at_least"], details["at_most"]} - {None}]
    heights = ys + [y for drawn in (low, high, *claimed) for _, y in drawn]
    floor, ceiling = min(heights) - 0.05, max(heights) + 0.05

    def place(x: float, y: float) -> tuple[float, float]:
        across, up = (x - ends[0]) / (ends[1] - ends[0]), (y - floor) / (ceiling - floor)
        return round(LEFT + across * (RIGHT - LEFT), 1), round(BOTTOM - up * (BOTTOM - TOP), 1)

    def path(points: list[tuple[float, float]]) -> str:
        return " ".join("{},{}".format(*place(*point)) for point in points)

    return {
        "points": list(map(place, xs, ys)),
        "band": path(low + high[::-1]),
        "claimed": list(map(path, claimed)),
        "x_labels": [f"{math.exp(x):.5g}" for x in ends],
        "y_labels": [f"{math.exp(min(y, 700)):.2g}" for y in (floor, ceiling)],
    }
