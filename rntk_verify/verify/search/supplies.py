"""What a run hands to one claim. The engine does not know where any of it comes from."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Supplies:
    device: torch.device
    subject: Any = None
    rows: Tensor | None = None  # of --data
    labels: Tensor | None = None
    unused: list[str] = field(default_factory=list)  # options that do not reach this claim
    fixtures: dict[str, Any] = field(default_factory=dict)
