"""Inputs that several claims of [RN] have."""

from typing import Any

from rntk_verify import Evidence, Inputs, drawn, premise
from rntk_verify.verify.strategies import branch_scales, depths

from ..common import tentative
from .subject import Instance, ResidualSubject

PAPER_SETTING = {"depth": 5, "branch_scale": 0.5, "dim": 3}  # that of section 5


class Architecture(Inputs):
    subject: ResidualSubject
    depth: int = drawn(depths())
    branch_scale: float = drawn(branch_scales)

    @property
    def instance(self) -> Instance:
        return Instance(self.subject, self.depth, self.branch_scale)

    @property
    def deep_instance(self) -> Instance:
        """For the results that assume two layers or more."""
        premise(self.depth >= 2, "L ≥ 2")
        return self.instance

    def on_widths(self, evidence: Evidence, widths: list[int]) -> Evidence:
        """Layers compound their fluctuations, so a rate in m shows only well above m = w·L."""
        weight = self.branch_scale**2 / (1 + self.branch_scale**2)
        remedy = "a larger width, or a smaller depth,"
        return tentative(evidence, remedy, unless=min(widths) >= 8 * weight * self.depth)


def dense_width(source: Any, least: int = 1) -> Any:
    """Of a network whose matrices are formed."""
    return drawn(source, least, 8192)
