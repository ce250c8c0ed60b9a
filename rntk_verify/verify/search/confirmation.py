"""A violation counts only once it has shown again: on fresh samples, or with a refined subject."""

from dataclasses import replace

from hypothesis.errors import UnsatisfiedAssumption

from rntk_verify.verify.evidence.base import PremiseUnmet
from rntk_verify.verify.search.cases import CaseSource
from rntk_verify.verify.search.evaluation import Evaluation, evaluate
from rntk_verify.verify.verdicts import Finding, Verdict, by_name

_NO_ACCIDENT = 1e-9  # Intervals at this level that do not meet show that the claim is at fault.


class FlakyClaim(Exception):
    """Two evaluations of one case disagree by more than chance explains."""


def resampled(source: CaseSource, first: Evaluation, budget: float) -> Evaluation:
    """With each sampled refutation replaced by what fresh samples make of it."""
    findings = by_name(first.findings)
    doubted = [key for key, found in findings.items() if _refutes(found) and found.sampled]
    if not doubted:
        return first
    try:
        second = evaluate(source, first.case, budget, fresh=True)
    except (PremiseUnmet, UnsatisfiedAssumption):
        second = replace(first, evidence=[], findings=[])
    fresh = by_name(second.findings)
    for key in doubted:
        before, now = findings[key], fresh.get(key)
        if now is None or "interval" not in now.details:
            findings[key] = _doubted(
                before, "fresh samples gave no such evidence; try another seed"
            )
            continue
        wide = [_wide_interval(evaluation, key) for evaluation in (first, second)]
        disagreement = f"it was {before.measured}, and {now.measured} on fresh samples"
        if not _refutes(now) and max(low for low, _ in wide) > min(high for _, high in wide):
            raise FlakyClaim(
                f"{before.what} is flaky: {disagreement}. Samples must be independent: "
                "draw what they share as an input, and keep no state between calls"
            )
        unsettled = _doubted(now, f"{disagreement}; more replicates would settle it")
        findings[key] = now if _refutes(now) else unsettled
    return replace(first, findings=list(findings.values()))


def confirmed(source: CaseSource, first: Evaluation, budget: float) -> tuple[list[Finding], str]:
    """The findings that stand, and which confirmation ran. Sampled ones have had theirs."""
    findings = by_name(first.findings)
    exact = [key for key, found in findings.items() if _refutes(found) and not found.sampled]
    if not exact:
        return first.findings, "confirmed on fresh samples"
    again = by_name(evaluate(source, first.case, budget).findings)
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
            finer = by_name(evaluate(source, first.case, budget, refined=True).findings)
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


def _wide_interval(evaluation: Evaluation, key: tuple[str, int]) -> list[float]:
    place = list(by_name(evaluation.findings)).index(key)
    return evaluation.evidence[place].judge(_NO_ACCIDENT).details["interval"]


def _numbers(finding: Finding | None) -> object:
    return finding and (finding.value, finding.details.get("bound"))


def _refutes(finding: Finding | None) -> bool:
    return finding is not None and finding.verdict == Verdict.REFUTED


def _doubted(finding: Finding, reason: str) -> Finding:
    return replace(finding, verdict=Verdict.INCONCLUSIVE, reason=reason)
