"""What moved between two reports."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rntk_verify.verify.reports.report import Report
from rntk_verify.verify.verdicts import Finding, by_name


class Move(NamedTuple):
    claim: str
    what: str
    before: str
    after: str


def moves(baseline: Report, report: Report) -> Iterator[Move]:
    earlier = {result.id: result for result in baseline.claims}
    for result in report.claims:
        if (old := earlier.get(result.id)) is None or old.verdict != result.verdict:
            yield Move(result.id, "verdict", old.verdict if old else "not run", result.verdict)
        figures = by_name(old.findings if old else [])
        for key, found in by_name(result.findings).items():
            if key in figures and _moved(figures[key], found):
                yield Move(result.id, found.what, figures[key].measured, found.measured)


def _moved(old: Finding, new: Finding) -> bool:
    """Beyond rounding, and in the four digits that a report shows."""
    if old.value is None or new.value is None:
        return old.value != new.value
    rounding = max(found.details.get("rounding", 0) for found in (old, new))
    return not math.isclose(old.value, new.value, rel_tol=1e-4, abs_tol=rounding)
