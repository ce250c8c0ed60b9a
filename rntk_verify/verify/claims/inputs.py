"""A claim's inputs. Each is declared once, with its source, its type and its range."""

import inspect
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from torch import Tensor

from rntk_verify.verify.settings import Range

Source = TypeVar("Source")


@dataclass(frozen=True)
class by_profile:
    """An input that depends on the profile."""

    quick: Any
    standard: Any
    thorough: Any


@dataclass(frozen=True)
class Rows:
    """An array from `source` or, under `--data`, `count` of the user's rows after `prepare`.

    There are then at most `examples` cases, and `implied` gives the inputs that the data fixes.
    """

    source: Any
    count: int | by_profile
    examples: int | None
    prepare: Callable[[Tensor], Tensor]
    implied: Callable[[Tensor], dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Input:
    source: Any
    range: Range | None = None
    hint: Any = None


def drawn(source: Any, least: float | None = None, most: float | None = None) -> Any:
    """As the default of a parameter or of a field of `Inputs`: where its value comes from.

    `source` is anything that `cases` takes. `--set` may give values of the annotated type from
    `least` to `most`. Without these, the range is that of the source, if it has one.
    """
    if least is None and most is None:
        return Input(source)
    low = -math.inf if least is None else least
    high = math.inf if most is None else most
    if not low <= high:
        raise ValueError(f"least must not lie above most, got {least} and {most}")
    return Input(source, Range(low, high))


def ranged(source: Source, least: float, most: float) -> Source:
    """Give a strategy or a function the range that holds wherever it is used."""
    vars(source)["allowed"] = Range(least, most)
    return source


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Group:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, eq=False)(cls)


class Inputs(_Group):
    """The base of inputs that several claims share. A parameter of such a type gets them all.

    Its fields are `drawn`, but for `rng`, and for `subject` and `labels` if it names them.
    """

    rng: np.random.Generator


def hints_of(owner: Any) -> dict[str, Any]:
    """The annotations of a function, or of a class and its bases, that can be resolved."""
    hints = {}
    for part in reversed(owner.__mro__) if isinstance(owner, type) else [inspect.unwrap(owner)]:
        scope = getattr(part, "__globals__", None) or vars(
            sys.modules.get(part.__module__, inspect)
        )
        for name, hint in inspect.get_annotations(part).items():
            with suppress(NameError):  # The name may exist for type checkers alone.
                hints[name] = eval(hint, scope) if isinstance(hint, str) else hint
    return hints


def named_by(source: Any) -> set[str]:
    """What a source asks for, if it is a function: earlier inputs, or `subject`."""
    source = source.source if isinstance(source, Rows) else source
    return set(inspect.signature(source).parameters) if callable(source) else set()


def call_with(function: Callable[..., Any], available: dict[str, Any]) -> Any:
    """Call `function` with the `available` values that it names, or all if it has `**keywords`."""
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return function(**{k: v for k, v in available.items() if takes_all or k in parameters})
