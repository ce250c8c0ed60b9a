"""All that we use of Hypothesis's private names. tests/verify/test_internals.py holds each."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from hypothesis.control import current_build_context
from hypothesis.database import choices_to_bytes
from hypothesis.internal.conjecture import providers


@contextmanager
def without_local_constants() -> Iterator[None]:
    """Hypothesis mixes in constants from whatever local source is imported.

    That would make a verdict depend on the kind of install, and on which other claims run.
    """
    with mock.patch.object(providers, "_get_local_constants", providers.Constants):
        providers.CONSTANTS_CACHE.cache.clear()
        yield


def current_choices() -> bytes:
    """What the running test has drawn so far, as an example database holds it."""
    return choices_to_bytes(current_build_context().data.choices)
