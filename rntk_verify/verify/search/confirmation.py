"""A violation counts only once it has shown again: on fresh samples, or with a refined subject."""

import math
from dataclasses import replace
from typing import TypeAlias

from hypothesis.errors import UnsatisfiedAssumption

from rntk_verify.verify.evidence.base import PremiseUnmet
from rntk_verify.verify.search.cases import Case, CaseSource
from rntk_verify.verify.search.evaluation import Evaluation, evaluate
from rntk_verify.verify.search.pooling import MOST_BYTES, Pool
from rntk_verify.verify.verdicts import Finding, Verdict, by_name

Key: TypeAlias = tuple[str, int]
_NO_ACCIDENT = 1e-9  # Intervals at this level that do not meet show that the claim is at fault.


class FlakyClaim(Exception):
    """Two evaluations of one case disagree by more than chance explains."""


def resampled(source: CaseSource, first: Pool, budget: float) -> list[Finding]:
    """With each sampled refutation replaced by what a pool of fresh samples makes of it."""
    findings = by_name(first.findings)
    doubted = [key for key, found in findings.items() if _refutes(found) and found.sampled]
    if not doubted:
        return first.findings
    try:
        second = Pool(
            source,
            evaluate(source, first.first.case, fresh=True),
            budget,
            fresh=True,
            cases=first.cases,
        )
    except (PremiseUnmet, UnsatisfiedAssumption):
        fresh = {}
    else:
        for key in doubted if first.evaluations == 1 else ():
            _require_agreement(key, first, second)
        fresh = _settled(second, doubted)
    for key in doubted:
        before, now = findings[key], fresh.get(key)
        if now is None or "interval" not in now.details:
            reason = "fresh samples gave no such evidence; try another seed"
            findings[key] = _doubted(before, reason)
        else:
            reason = f"{_disagreement(before, now)}; more replicates would settle it"
            findings[key] = now if _refutes(now) else _doubted(now, reason)
    return list(findings.values())


def _settled(pool: Pool, keys: list[Key]) -> dict[Key, Finding]:
    """Grow the pool until it refutes one of these, or leaves none of them open."""
    source = pool.source
    while True:
        findings = by_name(pool.findings)
        mine = [findings[key] for key in keys if key in findings]
        few = any(found.details.get("replicates", math.inf) < source.floor for found in mine)
        open_ = not any(map(_refutes, mine)) and any("needed" in found.details for found in mine)
        left = source.evaluations + 1 - pool.evaluations
        if not (few or open_) or not (
            count := pool.step(source.floor, left, MOST_BYTES - pool.bytes)
        ):
            return findings
        pool.grow(count)


def _require_agreement(key: Key, first: Pool, second: Pool) -> None:
    before, now = (by_name(pool.findings).get(key) for pool in (first, second))
    if before is None or now is None or _refutes(now) or "interval" not in now.details:
        return
    lows, highs = zip(*(_wide_interval(pool, key) for pool in (first, second)), strict=True)
    if max(lows) > min(highs):
        raise FlakyClaim(
            f"{before.what} is flaky: {_disagreement(before, now)}. Samples must be independent: "
            "draw what they share as an input, and keep no state between calls"
        )


def _disagreement(before: Finding, now: Finding) -> str:
    return f"it was {before.measured}, and {now.measured} on fresh samples"


def confirmed(source: CaseSource, case: Case, first: list[Finding]) -> tuple[list[Finding], str]:
    """The findings that stand, and which confirmation ran. Sampled ones have had theirs."""
    findings = by_name(first)
    exact = [key for key, found in findings.items() if _refutes(found) and not found.sampled]
    if not exact:
        return first, "confirmed on fresh samples"

    def repeated(refined: bool = False) -> dict[Key, Finding]:
        """What follows the last violation may be the costly part, and is not in doubt."""
        pieces = 1 + list(findings).index(exact[-1])
        found = _findings(evaluate(source, case, refined=refined, pieces=pieces))
        complete = all(key in found for key in exact)
        return found if complete else _findings(evaluate(source, case, refined=refined))

    again = repeated()
    if not any(_refutes(again.get(key)) for key in exact):
        raise FlakyClaim(
            f"{exact[0][0]} is flaky: it was {findings[exact[0]].measured}, but held when the case "
            "ran again. Draw random numbers from rng, and keep no state between calls"
        )
    how, doubt = "it lies beyond rounding, and repeats in the same precision", ""
    if _can_refine(source.supplies.subject):
        doubt = (
            "a violation vanished in higher precision: the fast code or the rounding is at fault"
        )
        try:
            finer = repeated(refined=True)
        except Exception as obstacle:
            finer, doubt = {}, f"a violation could not be confirmed: {obstacle}"
        standing = [key for key in exact if _refutes(finer.get(key))]
        if any(_numbers(finer[key]) != _numbers(again.get(key)) for key in standing):
            how = "confirmed in higher precision"
        else:
            how = "it lies beyond rounding, and refining the subject changed none of its numbers"
        again = finer
    lost = [key for key in exact if not _refutes(again.get(key))]
    findings |= {key: _doubted(findings[key], doubt or "it did not repeat") for key in lost}
    if len(lost) == len(exact):
        how = "confirmed on fresh samples" if any(map(_refutes, findings.values())) else doubt
    return list(findings.values()), how


def _can_refine(subject: object) -> bool:
    return hasattr(subject, "refined") and subject.refined() is not subject


def _findings(evaluation: Evaluation) -> dict[Key, Finding]:
    return by_name(evaluation.judged(piece, _NO_ACCIDENT) for piece in evaluation.evidence)


def _wide_interval(pool: Pool, key: Key) -> list[float]:
    return _findings(pool.first)[key].details["interval"]


def _numbers(finding: Finding | None) -> object:
    return finding and (finding.value, finding.details.get("bound"))


def _refutes(finding: Finding | None) -> bool:
    return finding is not None and finding.verdict == Verdict.REFUTED


def _doubted(finding: Finding, reason: str) -> Finding:
    return replace(finding, verdict=Verdict.INCONCLUSIVE, reason=reason)
