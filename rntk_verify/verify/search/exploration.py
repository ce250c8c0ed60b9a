"""Hypothesis, set up so that a seed alone decides the examples."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, auto
from typing import Any, TypeAlias

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.errors import Flaky, Unsatisfiable, UnsatisfiedAssumption

from rntk_verify.verify.search.internals import without_local_constants


class Next(Enum):
    """What follows a case that violates a claim."""

    SHRINK = auto()
    STOP = auto()


Strategy: TypeAlias = st.SearchStrategy[Any]
Visit: TypeAlias = Callable[[Any], float | Next]


class _Shrink(Exception):
    pass


class _Leave(BaseException):
    """Hypothesis would shrink any `Exception`."""


def hunt(strategy: Strategy, visit: Visit, examples: int, seed: int, steer: bool = True) -> None:
    """Steer toward examples to which `visit` gives a high number. Its crashes are not shrunk."""
    crashes = []

    def test(example: Any) -> None:
        try:
            outcome = visit(example)
        except UnsatisfiedAssumption:
            raise
        except Exception as error:
            crashes.append(error)
            outcome = Next.STOP
        if isinstance(outcome, Next):
            raise _Shrink if outcome is Next.SHRINK and steer else _Leave
        if steer:
            hypothesis.target(outcome)

    with suppress(
        _Shrink, _Leave, Flaky
    ):  # The confirmation names a violation that comes and goes.
        explore(strategy, test, examples, seed)
    if crashes:
        raise crashes[0]


def sample(strategy: Strategy, visit: Visit, examples: int, seed: int) -> None:
    """Visit random examples, with no shrinking. The simplest is left out if there are others."""
    met = accepted = 0

    def later(example: Any) -> float | Next:
        nonlocal met, accepted
        met += 1
        if met == 1:
            return 0.0
        outcome = visit(example)
        accepted += 1
        return outcome

    hunt(strategy, later, examples + 1, seed, steer=False)
    if not accepted:
        hunt(strategy, visit, 1, seed, steer=False)


def examples_of(strategy: Strategy, count: int) -> list[Any]:
    """Fewer than `count` only if the strategy has no more."""
    examples: list[Any] = []
    explore(strategy, examples.append, count, seed=0)
    return examples


def redrawn(strategy: Strategy, choices: bytes) -> list[Any]:
    """The example that these choices give now, if they still give one."""

    class Holding(InMemoryExampleDatabase):
        def fetch(self, key: bytes) -> Iterable[bytes]:
            return [choices]

    examples: list[Any] = []
    with suppress(Unsatisfiable):
        _given(strategy, examples.append, database=Holding(), phases=[Phase.reuse])()
    return examples[:1]


def explore(strategy: Strategy, test: Callable[[Any], None], examples: int, seed: int) -> None:
    """Call `test` on drawn examples. If it raises, shrink the example and raise that error."""
    phases = [Phase.generate, Phase.target, Phase.shrink]
    run = _given(strategy, test, max_examples=examples, database=None, phases=phases)
    with without_local_constants():
        hypothesis.seed(seed)(run)()


def _given(strategy: Strategy, test: Callable[[Any], None], **settings: Any) -> Callable[[], None]:
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),  # not one that CI or a conftest has loaded
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        # A slow machine must not change a verdict; and plain pytest may run one claim twice.
        suppress_health_check=[
            HealthCheck.too_slow,
            HealthCheck.differing_executors,
            HealthCheck.nested_given,
        ],
        **settings,
    )
    @hypothesis.given(strategy)
    def run(example: Any) -> None:
        test(example)

    return run
