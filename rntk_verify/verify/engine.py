"""Hypothesis, set up so that a seed alone decides the examples."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers


class Next(Enum):
    """What follows a case that violates a claim."""

    SHRINK = auto()
    STOP = auto()


class _Shrink(Exception):
    pass


class _Leave(BaseException):
    """Hypothesis would shrink any `Exception`."""


def hunt(
    strategy: st.SearchStrategy[Any], visit: Callable[[Any], float | Next], examples: int, seed: int
) -> None:
    """Steer toward examples to which `visit` gives a high number. A crash of `visit` is raised without shrinking."""
    crashes = []

    def test(example: Any) -> None:
        try:
            outcome = visit(example)
        except hypothesis.errors.UnsatisfiedAssumption:
            raise
        except Exception as error:
            crashes.append(error)
            outcome = Next.STOP
        if isinstance(outcome, Next):
            raise _Shrink if outcome is Next.SHRINK else _Leave
        hypothesis.target(outcome)

    with suppress(_Shrink, _Leave):
        explore(strategy, test, examples, seed)
    if crashes:
        raise crashes[0]


def explore(
    strategy: st.SearchStrategy[Any], test: Callable[[Any], None], examples: int, seed: int
) -> None:
    """Call `test` on drawn examples. If it raises, shrink the example and raise that error."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile(
            "default"
        ),  # not whichever one the variable CI or a conftest has loaded
        max_examples=examples,
        deadline=None,
        derandomize=False,
        database=None,
        report_multiple_bugs=False,
        phases=[Phase.generate, Phase.target, Phase.shrink],
        verbosity=hypothesis.Verbosity.quiet,
        # A slow machine must not change a verdict; and plain pytest may run one claim twice.
        suppress_health_check=[
            HealthCheck.too_slow,
            HealthCheck.differing_executors,
            HealthCheck.nested_given,
        ],
    )
    @hypothesis.given(strategy)
    def run(example: Any) -> None:
        test(example)

    # Hypothesis mixes in constants from whatever local source is imported. That would make a verdict depend
    # on the kind of install, and on which other claims run.
    with mock.patch.object(providers, "_get_local_constants", providers.Constants):
        providers.CONSTANTS_CACHE.cache.clear()
        run()


def draw(strategy: st.SearchStrategy[Any], count: int, seed: int) -> list[Any]:
    """Up to `count` random examples. Hypothesis starts with the simplest, which is left out if there are others."""
    examples: list[Any] = []
    explore(strategy, examples.append, count + 1, seed)
    return examples[1:] or examples
