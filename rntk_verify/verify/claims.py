"""Declaring a claim."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from rntk_verify.inputs import require_integer
from rntk_verify.verify.evidence import Evidence
from rntk_verify.verify.options import UsageError
from rntk_verify.verify.subject import Change
from rntk_verify.verify.verdicts import Verdict

Body: TypeAlias = Callable[..., Evidence | Iterable[Evidence]]
SUPPLIED = ("subject", "rng", "labels")


@dataclass(frozen=True, eq=False)
class Claim:
    id: str
    body: Body
    source: str
    inputs: dict[str, Any]
    examples: int
    stream: str
    first: dict[str, Any] = field(default_factory=dict)
    fault: Change | None = None
    erratum: Change | None = None
    accepts: str | None = None

    @property
    def statement(self) -> str:
        return inspect.getdoc(self.body) or ""

    @property
    def has_control(self) -> bool:
        return bool(self.fault or self.erratum)

    def change(self, control: bool) -> Change | None:
        """A control plants the fault, or takes the erratum out."""
        return self.fault if control else self.erratum

    def expected(self, control: bool = False) -> Verdict:
        return Verdict.REFUTED if self.change(control) else Verdict.SUPPORTED

    def describe(self, control: bool = False) -> dict[str, Any]:
        """The fields of a `Result` that are known before the claim runs."""
        heading = {"id": self.id, "source": self.source, "statement": self.statement}
        return heading | {"expected": self.expected(control), "inputs": list(self.inputs)}


def cases(**inputs: Any) -> Callable[[Body], Body]:
    """Say where each argument of a claim comes from, in the order of drawing.

    An input is a Hypothesis strategy, a constant, `by_profile(...)`, `points(...)`, or a function that returns
    one of these and whose parameters name earlier inputs.
    """

    def attach(body: Body) -> Body:
        if isinstance(body, Claim):
            raise TypeError("@cases goes below @claim")
        body.__dict__["inputs"] = inputs
        return body

    return attach


def claim(
    id: str,
    *,
    source: str = "",
    examples: int = 100,
    first: dict[str, Any] | None = None,
    fault: Change | None = None,
    erratum: Change | None = None,
    stream: str | None = None,
    accepts: Literal["kernel", "model"] | None = None,
) -> Callable[[Body], Claim]:
    """Turn a function that returns or yields evidence into a claim; its docstring is the statement.

    Besides its `cases`, the function may take `subject`; `rng`, the NumPy generator for all its sampling; and
    `labels`, those of the case's rows of `--data`, or None.
    `examples` is the number of cases in the quick profile, and `first` fixes some inputs of one more, tried first.
    `fault` changes the subject so that the claim must be refuted. `erratum` changes it to what a paper prints:
    the claim is then expected to be refuted, and to be supported without the change.
    Claims that name one `stream`, and have the same cases, get the same samples and so can cache shared work.
    `accepts` says that the claim makes sense for any `--kernel`, or any `--model`.
    """
    if not isinstance(id, str) or not re.fullmatch(r"\w[\w.-]*", id) or id in list(Verdict):
        raise ValueError(
            f"a claim's id is made of letters, digits, '.', '-' and '_' and is no verdict, got {id!r}"
        )
    if accepts not in ("kernel", "model", None):
        raise ValueError(f"accepts must be 'kernel' or 'model', got {accepts!r}")
    examples = require_integer(examples, "examples", most=10**6)
    if fault and erratum:
        raise ValueError(
            f"{id} has both a fault and an erratum; an erratum's control is the repaired form"
        )

    def declare(body: Body) -> Claim:
        inputs, parameters = getattr(body, "inputs", {}), inspect.signature(body).parameters
        named = [
            name
            for name, parameter in parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        if missing := [name for name in named if name not in (*inputs, *SUPPLIED)]:
            raise TypeError(f"{id} takes {', '.join(missing)}, which its @cases does not give")
        if unknown := [name for name in first or {} if name not in inputs]:
            raise TypeError(f"{id} has {', '.join(unknown)} in first, but not in its @cases")
        return Claim(
            id, body, source, inputs, examples, stream or id, first or {}, fault, erratum, accepts
        )

    return declare


def require_distinct_ids(claims: Iterable[Claim]) -> None:
    for id, count in Counter(claim.id for claim in claims).items():
        if count > 1:
            raise UsageError(f"{count} claims have the id {id}")


def call_with(function: Callable[..., Any], available: dict[str, Any]) -> Any:
    """Call `function` with those of the `available` values that it names, or with all if it has `**keywords`."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return function(
        **{name: value for name, value in available.items() if takes_all or name in parameters}
    )
