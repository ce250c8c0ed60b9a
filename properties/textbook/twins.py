"""The numbers that a result states, and the slips that make its twin."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Stated:
    exponent_error: float = 0.0
    constant_error: float = 0.0

    def exponent(self, true: float) -> float:
        return true + self.exponent_error

    def constant(self, true: float) -> float:
        return true * (1 + self.constant_error)


def higher_exponent(subject: Stated, size: float = 0.1) -> Stated:
    """The stated exponent is too high by `size`."""
    return replace(subject, exponent_error=size)


def lower_exponent(subject: Stated, size: float = 0.1) -> Stated:
    """The stated exponent is too low by `size`."""
    return replace(subject, exponent_error=-size)


def larger_constant(subject: Stated, size: float = 0.05) -> Stated:
    """The stated constant is too large by the share `size`."""
    return replace(subject, constant_error=size)


def smaller_constant(subject: Stated, size: float = 0.05) -> Stated:
    """The stated constant is too small by the share `size`."""
    return replace(subject, constant_error=-size)
