"""Inputs that several claims of [ODE] have, with the ranges that `--set` may give them."""

from typing import Any

from rntk_verify import drawn


def size(source: Any) -> Any:
    """Of the hidden state, a state or an action."""
    return drawn(source, 1, 256)


def step_count(source: Any) -> Any:
    return drawn(source, 1, 100_000)


def episode_length(source: Any) -> Any:
    return drawn(source, 1, 100)


def smoothing(source: Any) -> Any:
    return drawn(source, 1e-3, 10)


def population_size(source: Any) -> Any:
    return drawn(source, 1, 1024)
