"""Evidence without sampling error: inequalities, with an allowance for rounding."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_tensor, require_finite
from rntk_verify.verify.verdicts import Finding, Verdict


@dataclass(frozen=True)
class Evidence:
    """What a claim returns or yields. `judge` takes the chance with which a sampled interval may miss."""

    judge: Callable[[float], Finding]
    sampled: bool = False

    @classmethod
    def of(cls, finding: Finding) -> "Evidence":
        return cls(lambda _: finding)


class PremiseUnmet(Exception):
    pass


STATED_PREMISES: ContextVar[dict[str, None]] = ContextVar("premises")


def premise(holds: bool | Tensor, statement: str, otherwise: str = "") -> None:
    """End this case, which then counts for nothing, unless the theorem's assumption `holds`.

    `otherwise` says what was found and what would settle it.
    """
    STATED_PREMISES.get({})[statement] = None
    if not holds:
        raise PremiseUnmet(f"{statement} ({otherwise})" if otherwise else statement)


def unmet(what: str, reason: str) -> Evidence:
    """In place of one piece of evidence that this case cannot give. Some other case must give it."""
    return Evidence.of(Finding(what, None, reason=reason))


def observed(what: str, value: float | Tensor) -> Evidence:
    """A figure for the report, with no bearing on the verdict. The largest over all cases is shown."""
    number = measurements(f"the value of {what}", value).item()
    return Evidence.of(Finding(what, None, f"{number:.4g}", value=number, severity=number))


def at_most(what: str, value: Array, bound: Array, *, rounding: Array = 0.0) -> Evidence:
    """value ≤ bound in every entry. `rounding` bounds the floating-point error of their difference."""
    return Evidence.of(_inequality(what, value, bound, rounding, sign=1))


def at_least(what: str, value: Array, bound: Array, *, rounding: Array = 0.0) -> Evidence:
    """value ≥ bound in every entry. `rounding` bounds the floating-point error of their difference."""
    return Evidence.of(_inequality(what, value, bound, rounding, sign=-1))


def equal(what: str, value: Array, expected: Array, *, rounding: Array = 0.0) -> Evidence:
    """value = expected in every entry, up to `rounding`."""
    value, expected, rounding = _aligned(what, rounding, value=value, expected=expected)
    finding = _inequality(what, (value - expected).abs(), 0, rounding, sign=1)
    got, wanted = (side[finding.details["entry"]].item() for side in (value, expected))
    measured = (
        f"{got:.6g}" if finding.verdict == Verdict.REFUTED else f"off by {abs(got - wanted):.1e}"
    )
    bound = f"= {wanted:.6g} ± {finding.details['rounding']:.1e}"
    return Evidence.of(replace(finding, value=got, measured=measured, bound=bound))


def positive(what: str, value: Array, *, rounding: Array) -> Evidence:
    """value > 0 in every entry. Within `rounding` of zero nothing can be said, and that is inconclusive."""
    value, rounding = _aligned(what, rounding, value=value)
    worst = (value - rounding).argmin()
    least, floor = value[worst].item(), rounding[worst].item()
    refuted = bool((value <= -rounding).any())
    verdict = (
        Verdict.REFUTED if refuted else Verdict.SUPPORTED if least > floor else Verdict.INCONCLUSIVE
    )
    reason = "its sign is lost in rounding; a better-conditioned case would settle it"
    reason = reason if verdict == Verdict.INCONCLUSIVE else ""
    return Evidence.of(
        Finding(
            what, verdict, f"{least:.4g}", f"> {floor:.1e}", least, floor - least, reason=reason
        )
    )


def measurements(what: str, values: Array) -> Tensor:
    """Finite float64 numbers on the CPU. NaN would compare as neither true nor false, so it is an error."""
    numbers = as_tensor(values, what).detach().to("cpu", torch.float64)
    if numbers.numel() == 0:
        raise ValueError(f"{what} has no entries, so it could not fail")
    return require_finite(numbers, what)


def allowance(what: str, rounding: Array) -> Tensor:
    errors = measurements(f"the rounding of {what}", rounding)
    if (errors < 0).any():
        raise ValueError(f"the rounding of {what} must be 0 or more, got {errors.min().item()}")
    return errors


def _aligned(what: str, rounding: Array, **sides: Array) -> list[Tensor]:
    """The sides and then the rounding, as vectors of one length."""
    tensors = [measurements(f"the {name} of {what}", side) for name, side in sides.items()]
    tensors.append(allowance(what, rounding))
    try:
        return [side.flatten() for side in torch.broadcast_tensors(*tensors)]
    except RuntimeError as error:
        shapes = ", ".join(str(tuple(side.shape)) for side in tensors)
        raise ValueError(
            f"the {', '.join(sides)} and rounding of {what} must broadcast, got {shapes}"
        ) from error


def _inequality(what: str, value: Array, bound: Array, rounding: Array, sign: int) -> Finding:
    value, bound, rounding = _aligned(what, rounding, value=value, bound=bound)
    excess = sign * (value - bound) - rounding
    # The share of the room that is used: value/bound for an upper bound, bound/value for a positive lower one.
    room = torch.where((bound > 0) & (sign < 0), value.abs(), bound.abs()) + rounding
    ratio = torch.where(room > 0, 1 + excess / room, 2.0 * (excess > 0)).nan_to_num()
    refuted = excess > 0
    worst = int((ratio + refuted).argmax())
    got, limit, slack, used = (side[worst].item() for side in (value, bound, rounding, ratio))
    relation = "≤" if sign > 0 else "≥"
    return Finding(
        what,
        Verdict.REFUTED if refuted.any() else Verdict.SUPPORTED,
        measured=f"{got:.4g}" + (f" ({used:.3g} of the bound)" if limit else ""),
        bound=f"{relation} {limit:.4g}"
        if limit or not slack
        else f"{relation} {sign * slack:.1e} (rounding)",
        value=got,
        severity=used,
        details={"bound": limit, "rounding": slack, "ratio": used, "entry": worst},
    )
