"""What a check concludes. Nothing here imports torch: the command line reads these too."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

MORE_MEMORY = "smaller sizes or more memory would settle it"


class Verdict(StrEnum):
    SUPPORTED = "supported"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"


@dataclass(frozen=True)
class Finding:
    """One piece of evidence, judged. `verdict` is None where it speaks neither for nor against."""

    what: str
    verdict: Verdict | None
    measured: str = ""
    bound: str = ""
    value: float | None = None
    severity: float = 0.0  # orders the findings of one `what`: the report shows the largest
    sampled: bool = False
    reason: str = ""  # why there is no clear verdict, and what would settle it
    details: dict[str, Any] = field(default_factory=dict)
    case: dict[str, Any] = field(default_factory=dict)
    cases: int = 1


@dataclass(frozen=True)
class Result:
    """The outcome of one claim, as it stands in `report.json`."""

    id: str
    source: str
    statement: str
    expected: Verdict
    verdict: Verdict
    reason: str = ""
    findings: list[Finding] = field(default_factory=list)
    counterexample: dict[str, Any] | None = None
    cases: int = 0
    cases_outside_premise: int = 0
    data: str = ""
    seconds: float = 0.0
    inputs: list[str] = field(default_factory=list)
    premises: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # those of --data, --kernel and --model
    choices: str = ""  # what Hypothesis chose in drawing the counterexample
    evaluations: int = 0  # of the cases, and of those again that needed more samples

    @property
    def outcome(self) -> str:
        """The verdict, marked where a refutation is the right one."""
        foreseen = self.verdict == self.expected == Verdict.REFUTED
        return self.verdict + ", as expected" * foreseen

    @property
    def caveat(self) -> str:
        """What must stand beside the verdict."""
        return f"{' and '.join(self.unused)} not used" if self.unused else ""

    @property
    def lacked_memory(self) -> bool:
        return self.reason.endswith(MORE_MEMORY)

    def explanation(self) -> Iterator[str]:
        """The lines of a failed test."""
        yield f"{self.id} is {self.verdict}, but should be {self.expected}. {self.reason}"
        for found in self.findings:
            line = f"{found.what}: {found.measured} {found.bound} ({found.verdict})"
            yield found.details.get("traceback", f"{line} at {describe_case(found.case)}")

    @property
    def headline(self) -> Finding | None:
        """The first finding with the claim's own verdict. A rate says more than what backs it."""
        agreeing = [f for f in self.findings if f.verdict == self.verdict and f.measured]
        rates = [f for f in agreeing if "sizes" in f.details and f.verdict == Verdict.SUPPORTED]
        return next(iter(rates + agreeing), None)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Result":
        findings = [
            Finding(**{**found, "verdict": found["verdict"] and Verdict(found["verdict"])})
            for found in stored["findings"]
        ]
        verdicts = {name: Verdict(stored[name]) for name in ("expected", "verdict")}
        return cls(**{**stored, **verdicts, "findings": findings})

    def fails(self, fail_on: tuple[str, ...]) -> bool:
        """An expected verdict never fails, and support for what should have been refuted always
        does.
        """
        return self.verdict != self.expected and self.verdict in (*fail_on, Verdict.SUPPORTED)


def by_name(findings: Iterable[Finding]) -> dict[tuple[str, int], Finding]:
    """Evidence may share a name, so each finding goes by its name and its turn with that name."""
    turns: Counter[str] = Counter()
    named = {}
    for found in findings:
        named[found.what, turns[found.what]] = found
        turns[found.what] += 1
    return named


def shown(*numbers: float, digits: int = 4, most: int = 17) -> list[str]:
    """The numbers with enough digits, up to `most`, to tell them from each other and from 0 and ±1.

    >>> shown(0.99997, 0.12345), shown(2.00001, 2)
    (['0.99997', '0.12345'], ['2.00001', '2'])
    """
    distinct = {*numbers, 0, 1, -1}
    while digits < most and len({f"{number:.{digits}g}" for number in distinct}) < len(distinct):
        digits += 1
    return [f"{number:.{digits}g}" for number in numbers]


def describe_case(case: dict[str, Any], longest: int = 100) -> str:
    """The stored values of a case on one line, with large arrays reduced to their shape."""

    def describe(value: Any) -> str:
        if isinstance(value, dict) and "rows" in value:
            return f"<{len(value['rows'])} rows of the data>"
        if isinstance(value, dict) and "tensor" in value:
            text = describe(value["tensor"])
            return text if len(text) <= longest else f"<{'×'.join(map(str, value['shape']))} array>"
        if isinstance(value, list):
            return f"[{', '.join(map(describe, value))}]"
        return shown(value, digits=6)[0] if isinstance(value, float) else str(value)

    return ", ".join(f"{name}={describe(value)}" for name, value in case.items())
