"""What `--set` may give an input: by its declaration, or else by the values that it draws."""

import math
import sys
from collections.abc import Callable
from numbers import Integral, Real
from typing import Annotated, Any, Literal

from hypothesis import strategies as st

from rntk_verify.verify.claims.inputs import Input, Rows, by_profile
from rntk_verify.verify.options import UsageError
from rntk_verify.verify.search.exploration import examples_of
from rntk_verify.verify.settings import Range, parse_value

_MOST_CHOICES = 100


def pinned(
    name: str, text: str, declared: Input, source: Any, drawn: Callable[[], list[Any]], owner: str
) -> Any:
    """The value of `--set name=text`. `source` is the input's in this profile."""
    if isinstance(declared.source, Rows):
        raise UsageError(f"--set cannot give {name}; pass your points with --data")
    hint = declared.hint
    if hint in (None, Any):
        hint = _inferred(source, drawn)
    allowed = declared.range or _range_of(declared.source)
    return parse_value(name, text, Annotated[hint, allowed] if allowed else hint, owner)


def _range_of(source: Any) -> Range | None:
    sources = vars(source).values() if isinstance(source, by_profile) else [source]
    ranges = (getattr(source, "allowed", None) for source in sources)
    return next((found for found in ranges if isinstance(found, Range)), None)


def _inferred(source: Any, drawn: Callable[[], list[Any]]) -> Any:
    is_strategy = isinstance(source, st.SearchStrategy)
    if is_strategy:
        values = examples_of(source, _MOST_CHOICES)
    else:
        values = drawn() if callable(source) else [source]
    exhausted = is_strategy and len(values) < _MOST_CHOICES
    values = [value for value in values if value is not None]
    for kind, hint in ((bool, bool), (Integral, int), (Real, float), (str, str)):
        if values and all(isinstance(value, kind) for value in values):
            if hint is str and exhausted:
                return Literal[tuple(values)]
            finite = hint is float and all(map(math.isfinite, values))
            return (
                Annotated[float, Range(-sys.float_info.max, sys.float_info.max)] if finite else hint
            )
    return object
