"""Running one claim: the search for a counterexample, its confirmation, and the verdict."""

import json
import math
import time
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import hypothesis

from rntk_verify.seeds import new_seed, stream
from rntk_verify.verify.cases import FEW_EXAMPLES, Case, CaseSource, restored, stored
from rntk_verify.verify.claims import call_with
from rntk_verify.verify.engine import draw, explore
from rntk_verify.verify.evidence import STATED_PREMISES, Evidence, PremiseUnmet
from rntk_verify.verify.precise import TooLargeToConfirm
from rntk_verify.verify.subject import Subject
from rntk_verify.verify.verdicts import Finding, Result, Verdict

SHRINKS_PER_EXAMPLE = 10
_WEIGHT = {None: 0, Verdict.SUPPORTED: 1, Verdict.INCONCLUSIVE: 2, Verdict.REFUTED: 3}


class _Violated(Exception):
    """Asks Hypothesis to shrink the case."""


class _Stop(BaseException):
    """Leaves Hypothesis at once, without shrinking."""


class Search:
    """`budget` is the chance, at most, that sampling noise refutes this claim although it is true."""

    def __init__(self, source: CaseSource, subject: Subject, budget: float, control: bool = False) -> None:
        self.source, self.claim, self.subject = source, source.claim, subject
        self.budget, self.control = budget, control
        self.worst: dict[str, Finding] = {}
        self.counts: Counter[str] = Counter()
        self.unmet: Counter[str] = Counter()
        self.cases = self.shrinks = 0
        self.latest: Case = {}
        self.violation: tuple[Case, list[Finding]] | None = None

    def run(self, known: Case | None = None, searching: bool = True) -> Result:
        """`known` is a stored case, which is tried first."""
        started, premises = time.perf_counter(), dict[str, None]()
        token = STATED_PREMISES.set(premises)
        try:
            if known is not None:
                if not self.source.could_draw(known):
                    raise ValueError(
                        "the stored case does not fit this claim's inputs, or holds values that JSON cannot"
                    )
                with suppress(_Violated, _Stop):
                    self._visit(restored(known))
            if searching and not self.violation:
                self._search()
            outcome = self._confirm(*self.violation) if self.violation else self._conclude()
        except Exception as error:
            details = {"case": stored(self.latest), "traceback": traceback.format_exc()}
            finding = Finding("error", Verdict.ERROR, details=details)
            outcome = {"verdict": Verdict.ERROR, "reason": f"{type(error).__name__}: {error}", "findings": [finding]}
        finally:
            STATED_PREMISES.reset(token)
        return Result(
            self.claim.id,
            self.claim.source,
            self.claim.statement,
            self.claim.expected(self.control),
            inputs=list(self.claim.inputs),
            premises=list(premises),
            cases=self.cases,
            cases_outside_premise=self.unmet.total(),
            data=self.source.data_use,
            seconds=round(time.perf_counter() - started, 3),
            **outcome,
        )

    def evaluate(self, case: Case, *, fresh: bool = False, precise: bool = False) -> list[Finding]:
        """The findings on one case. Its samples depend on the seed, the claim and the case alone."""
        self.latest, values = case, stored(case)
        subject = self.subject.in_higher_precision() if precise else self.subject
        change = self.claim.change(self.control)
        rng = stream(self.source.options.seed, self.claim.stream, json.dumps(values), fresh)
        supplied = {"subject": change(subject) if change else subject, "rng": rng}
        returned = call_with(self.claim.body, self.source.arguments(case, subject.device) | supplied)
        evidence = list(returned) if hasattr(returned, "__iter__") else [returned]
        if not evidence or not all(isinstance(piece, Evidence) for piece in evidence):
            raise TypeError(f"a claim must return or yield evidence, such as at_most(...); got {evidence!r:.80}")
        # A false refutation needs two independent intervals to miss, so each may miss with the root of its share.
        intervals = (self.source.examples + 1) * max(1, sum(piece.sampled for piece in evidence))
        alpha = math.sqrt(self.budget / intervals)
        return [replace(piece.judge(alpha), case=values) for piece in evidence]

    def _search(self) -> None:
        seeds, crashes = stream(self.source.options.seed, self.claim.stream, "cases"), []

        def test(case: Case) -> None:
            try:
                severity = self._visit(case)
            except (_Violated, hypothesis.errors.UnsatisfiedAssumption):
                raise
            except Exception as error:
                crashes.append(error)
                raise _Stop from None
            hypothesis.target(severity)

        try:
            if self.claim.first:
                # A violation here is kept unless the search finds and shrinks its own. An erratum keeps the paper's.
                with suppress(*() if self.claim.erratum else (_Violated,)):
                    self._visit(*draw(self.source.strategy(self.claim.first), 1, new_seed(seeds)))
            if self.claim.examples > FEW_EXAMPLES:
                explore(self.source.strategy({}), test, self.source.examples, new_seed(seeds))
            else:
                for case in draw(self.source.strategy({}), self.source.examples, new_seed(seeds)):
                    self._visit(case)
        except (_Violated, _Stop):
            pass
        if crashes and not self.violation:
            raise crashes[0]

    def _visit(self, case: Case) -> float:
        """Take in one case, and say how near it came to a bound."""
        self.cases += not self.violation
        self.shrinks += bool(self.violation)
        if self.shrinks > SHRINKS_PER_EXAMPLE * self.source.examples:
            raise _Stop
        try:
            findings = self.evaluate(case)
        except PremiseUnmet as premise:
            self.unmet[str(premise)] += not self.violation
            return 0.0
        if any(found.verdict == Verdict.REFUTED and not found.sampled for found in findings):
            self.violation = case, findings
            raise _Violated
        if not self.violation:
            findings = self._resample(case, findings)
            if _refuted(findings):
                # Shrinking would test many more intervals, and end on the unluckiest.
                self.violation = case, findings
                raise _Stop
            self._record(findings)
        return max((found.severity for found in findings if found.details.get("bound")), default=0.0)

    def _resample(self, case: Case, findings: list[Finding]) -> list[Finding]:
        """Replace each sampled refutation by what fresh samples say."""
        doubted = {found.what for found in _refuted(findings) if found.sampled}
        if not doubted:
            return findings
        try:
            second = {found.what: found for found in self.evaluate(case, fresh=True)}
        except PremiseUnmet:
            second = {}
        lost = {"verdict": Verdict.INCONCLUSIVE, "reason": "fresh samples did not meet the premise; try another seed"}
        return [second.get(f.what, replace(f, **lost)) if f.what in doubted else f for f in findings]  # type: ignore[arg-type]

    def _record(self, findings: list[Finding]) -> None:
        for found in findings:
            self.counts[found.what] += bool(found.measured)
            rivals = self.worst.get(found.what, found), found
            self.worst[found.what] = max(rivals, key=lambda f: (_WEIGHT[f.verdict], bool(f.measured), f.severity))

    def _confirm(self, case: Case, findings: list[Finding]) -> dict[str, Any]:
        exact = {found.what for found in _refuted(findings) if not found.sampled}
        how = "confirmed on fresh samples"
        if exact:
            own = self.subject.own_kernel or self.subject.own_model
            how = (
                "beyond rounding; your code has no higher precision to confirm it in"
                if own
                else "confirmed in higher precision"
            )
            findings = self._resample(case, findings)
            try:
                confirmed = exact & {found.what for found in _refuted(self.evaluate(case, precise=True))}
                doubt = "a violation vanished in higher precision: the fast code or the rounding allowance is at fault"
            except (TooLargeToConfirm, PremiseUnmet) as obstacle:
                confirmed, doubt = set(), f"a violation could not be confirmed: {obstacle}"
            findings = [
                replace(f, verdict=Verdict.INCONCLUSIVE, reason=doubt) if f.what in exact - confirmed else f
                for f in findings
            ]
            if not confirmed:
                how = "confirmed on fresh samples" if _refuted(findings) else doubt
        verdict = Verdict.REFUTED if _refuted(findings) else Verdict.INCONCLUSIVE
        return {"verdict": verdict, "reason": how, "findings": findings, "counterexample": stored(case)}

    def _conclude(self) -> dict[str, Any]:
        findings = [replace(found, cases=self.counts[what]) for what, found in self.worst.items()]
        doubts = [f"{found.what}: {found.reason}" for found in findings if found.reason]
        if 2 * self.unmet.total() > self.cases:
            premise = self.unmet.most_common(1)[0][0]
            doubts.insert(0, f"the premise failed in {self.unmet.total()} of {self.cases} cases: {premise}")
        if not doubts and not any(found.verdict for found in findings):
            doubts = ["the claim only observed; it needs evidence that can fail"]
        verdict = Verdict.INCONCLUSIVE if doubts else Verdict.SUPPORTED
        return {"verdict": verdict, "reason": "; ".join(doubts), "findings": findings}


def _refuted(findings: list[Finding]) -> list[Finding]:
    return [found for found in findings if found.verdict == Verdict.REFUTED]
