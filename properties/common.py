"""What claims of every folder share."""

from dataclasses import replace
from typing import Any

import torch

from rntk_verify import Evidence, Verdict, drawn
from rntk_verify.verify.verdicts import Finding

EPS = torch.finfo(torch.float64).eps


def replicate_count(default: int, least: int = 3) -> Any:
    return drawn(default, least, 100_000)


def tentative(evidence: Evidence, remedy: str, unless: bool = False) -> Evidence:
    """Evidence on a limit from sizes that may fall short of it. It supports, but does not refute.

    `unless` says that the sizes are known to be large enough, by something other than the result.
    """

    def judge(alpha: float) -> Finding:
        found = evidence.judge(alpha)
        if unless or found.verdict == Verdict.SUPPORTED or not found.measured:
            return found
        reason = f"{found.measured} does not yet meet {found.bound}; {remedy} would settle it"
        return replace(found, verdict=Verdict.INCONCLUSIVE, reason=reason)

    return Evidence(judge, evidence.sampled)
