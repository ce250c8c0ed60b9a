"""`--set NAME=VALUE`, for claims and experiments alike.

A type annotation says what a value may be.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from rntk_verify.verify.options import UsageError


@dataclass(frozen=True)
class Range:
    """In `Annotated[int, Range(1, 9)]` on a parameter: the values that `--set` may give it."""

    least: float
    most: float


def parse_settings(pairs: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not name or not value:
            raise UsageError(f"--set takes NAME=VALUE, got {pair!r}")
        if settings.setdefault(name.replace("-", "_"), value) != value:
            raise UsageError(f"--set gives {name} two values")
    return settings


def parse_value(name: str, text: str, hint: Any, owner: str) -> Any:
    """`hint` is int, float, str, bool, a `Literal` or a list of such, with or without a `Range`."""
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else [hint]
    if get_origin(kind) is list:
        item = Annotated[get_args(kind)[0], *notes] if notes else get_args(kind)[0]
        return [parse_value(name, part, item, owner) for part in text.split(",")]
    if get_origin(kind) is Literal or kind is bool:
        choices = {str(choice).lower(): choice for choice in get_args(kind) or (True, False)}
        if text.lower() not in choices:
            raise UsageError(f"--set {name} takes one of {', '.join(choices)}, got {text!r}")
        return choices[text.lower()]
    if kind not in (int, float, str):
        raise UsageError(f"--set cannot give {name}: it is not a number or a word in {owner}")
    value = _converted(name, text, kind)
    for allowed in notes:
        if isinstance(allowed, Range) and not allowed.least <= value <= allowed.most:
            raise UsageError(
                f"--set {name} must be from {allowed.least} to {allowed.most} in {owner}, "
                f"got {text}"
            )
    return value


def _converted(name: str, text: str, kind: type) -> Any:
    with suppress(ValueError):
        value = kind(text)
        if kind is not float or not math.isnan(value):
            return value
    expected = "an integer" if kind is int else "a number"
    raise UsageError(f"--set {name} takes {expected}, got {text!r}")
