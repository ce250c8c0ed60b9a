"""What claims of every folder share."""

from dataclasses import replace
from typing import Any

import torch

from rntk_verify import Evidence, Verdict, drawn
from rntk_verify.verify.verdicts import Finding

EPS = torch.finfo(torch.float64).eps
FEW_EVALUATIONS = 7  # for claims whose every evaluation takes seconds
# For bounds that hold with high probability at every size, and whose samples are too costly to
# resolve a drift that does not show.
AT_THESE_SIZES: dict[str, Any] = {"of": "typical", "correction": None}


def replicate_count(default: int, least: int = 3) -> Any:
    return drawn(default, least, 100_000)


def tentative(evidence: Evidence, remedy: str, unless: bool = False) -> Evidence:
    """Evidence on a limit from sizes that may fall short of it. It supports, but does not refute.

    `unless` says that the sizes are known to be large enough, by something other than the result.
    """

    def softened(found: Finding) -> Finding:
        if found.verdict != Verdict.REFUTED:
            return found
        reason = f"{found.measured} does not yet meet {found.bound}; {remedy} would settle it"
        return replace(found, verdict=Verdict.INCONCLUSIVE, reason=reason)

    return evidence if unless else evidence.amended(softened)


def widths_that_ran(widths: list[int]) -> Evidence:
    return Evidence.of(Finding("widths", None, ", ".join(map(str, widths))))


def three_widths(most: int) -> Any:
    """An input after `max_width`."""
    return drawn(lambda max_width: [max_width // 16, max_width // 4, max_width], 1, most)
