"""The options of one run."""

from dataclasses import dataclass, field
from enum import StrEnum

from rntk_verify.verify.verdicts import Verdict


class UsageError(ValueError):
    """Bad options or input, as opposed to a claim that went wrong."""


class RunError(RuntimeError):
    """A run that broke off through no fault of its options."""


class Profile(StrEnum):
    QUICK = "quick"
    STANDARD = "standard"
    THOROUGH = "thorough"


@dataclass(frozen=True)
class Options:
    profile: str = Profile.QUICK
    seed: int = 0
    device: str = "cpu"
    settings: dict[str, str] = field(default_factory=dict)
    data: str | None = None
    false_refutations: float = 1e-3
    fail_on: tuple[str, ...] = (Verdict.REFUTED, Verdict.INCONCLUSIVE, Verdict.ERROR)
    kernel: str | None = None
    model: str | None = None
    files: tuple[str, ...] = ()


def parse_settings(pairs: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not name or not value:
            raise UsageError(f"--set takes NAME=VALUE, got {pair!r}")
        if settings.setdefault(name.replace("-", "_"), value) != value:
            raise UsageError(f"--set gives {name} two values")
    return settings
