"""What all evidence shares, and the forms that judge nothing."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_tensor, require_finite
from rntk_verify.verify.verdicts import Finding, shown


@dataclass(frozen=True, eq=False)
class Replicates:
    """Independent rows. Those of two evaluations may be pooled if they have one `question`."""

    rows: np.ndarray
    question: Hashable
    # The number in each row that the verdict turns on.
    score: Callable[[np.ndarray], np.ndarray] = lambda rows: rows


@dataclass(frozen=True)
class Evidence:
    """What a claim returns or yields.

    `assess` takes the rows of the `replicates`, and the chance with which an interval may miss.
    """

    assess: Callable[[Any, float], Finding]
    replicates: Replicates | None = None

    @classmethod
    def of(cls, finding: Finding) -> "Evidence":
        return cls(lambda *_: finding)

    @property
    def sampled(self) -> bool:
        return self.replicates is not None

    def judge(self, alpha: float) -> Finding:
        return self.assess(self.replicates and self.replicates.rows, alpha)

    def amended(self, change: Callable[[Finding], Finding]) -> "Evidence":
        return replace(self, assess=lambda rows, alpha: change(self.assess(rows, alpha)))


class PremiseUnmet(Exception):
    pass


STATED_PREMISES: ContextVar[dict[str, None]] = ContextVar("premises")


def premise(holds: bool | Tensor, statement: str, otherwise: str = "") -> None:
    """End this case, which then counts for nothing, unless the theorem's assumption `holds`.

    `otherwise` says what was found and what would settle it.
    """
    STATED_PREMISES.get({})[statement] = None
    if not holds:
        raise PremiseUnmet(f"{statement} ({otherwise})" if otherwise else statement)


def unmet(what: str, reason: str) -> Evidence:
    """In place of one piece of evidence that this case cannot give.

    Some other case must give it.
    """
    return Evidence.of(Finding(what, None, reason=reason))


def observed(what: str, value: float | Tensor) -> Evidence:
    """A figure for the report, with no bearing on the verdict.

    The largest over all cases is shown.
    """
    number = measurements(f"the value of {what}", value).item()
    return Evidence.of(Finding(what, None, shown(number, most=8)[0], value=number, severity=number))


def measurements(what: str, values: Array) -> Tensor:
    """Finite float64 numbers on the CPU.

    NaN would compare as neither true nor false, so it is an error.
    """
    numbers = as_tensor(values, what).detach().to("cpu", torch.float64)
    if numbers.numel() == 0:
        raise ValueError(f"{what} has no entries, so it could not fail")
    return require_finite(numbers, what)


def allowance(what: str, rounding: Array) -> Tensor:
    errors = measurements(f"the rounding of {what}", rounding)
    if (errors < 0).any():
        raise ValueError(f"the rounding of {what} must be 0 or more, got {errors.min().item()}")
    return errors
