"""One call of a claim on one case. Its samples depend on the seed, the claim and the case alone."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from rntk_verify.seeds import new_seed, stream
from rntk_verify.verify.evidence.base import Evidence
from rntk_verify.verify.evidence.inequalities import allowing_for
from rntk_verify.verify.search.cases import Case, CaseSource
from rntk_verify.verify.search.randomness import seeded_globals
from rntk_verify.verify.search.stored_cases import stored
from rntk_verify.verify.verdicts import Finding, Verdict


@dataclass(frozen=True)
class Evaluation:
    case: Case
    evidence: list[Evidence]
    findings: list[Finding]
    random: bool  # whether the claim drew any random number

    @property
    def violated_exactly(self) -> bool:
        return any(
            found.verdict == Verdict.REFUTED and not found.sampled for found in self.findings
        )

    @property
    def nearness(self) -> float:
        """The largest share of a bound that was used."""
        bounded = (found for found in self.findings if found.details.get("bound"))
        return max((found.severity for found in bounded), default=0.0)


def evaluate(
    source: CaseSource, case: Case, budget: float, *, fresh: bool = False, refined: bool = False
) -> Evaluation:
    """`budget` is the chance, at most, that sampling noise refutes the claim if it is true."""
    claim, values = source.claim, stored(case)
    labels = source.options.seed, claim.stream, json.dumps(values), fresh
    rng = stream(*labels)
    start = rng.bit_generator.state
    supplied = {"subject": source.subject(refined), "rng": rng} | source.supplies.fixtures
    with seeded_globals(new_seed(stream(*labels, "globals")), source.supplies.device) as used:
        evidence = claim.call(source.arguments(case) | supplied)
        random = used() or rng.bit_generator.state != start
    # A false refutation needs two independent intervals to miss, so each gets the root of its
    # share.
    intervals = (source.examples + 1) * max(1, sum(piece.sampled for piece in evidence))
    alpha = math.sqrt(budget / intervals)
    findings = [replace(piece.judge(alpha), case=values) for piece in evidence]
    if any(found.verdict == Verdict.REFUTED for found in findings):
        size = max(_sizes(list(case.values())), default=0.0)
        findings = [allowing_for(found, size) for found in findings]
    return Evaluation(case, evidence, findings, random)


def _sizes(value: Any) -> Iterator[float]:
    """Of the finite floating-point numbers in an input, whose rounding the claim may inherit."""
    if isinstance(value, Tensor) and value.is_floating_point():
        value = value.detach().cpu().double().numpy()
    if isinstance(value, list | tuple):
        for item in value:
            yield from _sizes(item)
    elif (
        isinstance(value, float | np.floating | np.ndarray) and np.asarray(value).dtype.kind == "f"
    ):
        yield float(np.abs(value).max(initial=0, where=np.isfinite(value)))
