"""Running one claim: the search for a counterexample, its confirmation, and the verdict."""

import json
import math
import time
import traceback
from collections import Counter
from dataclasses import replace
from typing import Any

from rntk_verify.seeds import new_seed, stream
from rntk_verify.verify.cases import FEW_EXAMPLES, Case, CaseSource
from rntk_verify.verify.claims import call_with
from rntk_verify.verify.engine import Next, draw, hunt
from rntk_verify.verify.evidence import STATED_PREMISES, Evidence, PremiseUnmet
from rntk_verify.verify.precise import TooLargeToConfirm
from rntk_verify.verify.stored_cases import restored, stored
from rntk_verify.verify.subject import Subject
from rntk_verify.verify.verdicts import Finding, Result, Verdict

SHRINKS_PER_EXAMPLE = 10
_WEIGHT = {None: 0, Verdict.SUPPORTED: 1, Verdict.INCONCLUSIVE: 2, Verdict.REFUTED: 3}


class Search:
    """`budget` is the chance, at most, that sampling noise refutes this claim although it is true."""

    def __init__(
        self, source: CaseSource, subject: Subject, budget: float, control: bool = False
    ) -> None:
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
                        "the stored case does not fit this claim's inputs, or JSON could not hold it"
                    )
                self._visit(restored(known))
            if searching and not self.violation:
                self._search()
            outcome = self._confirm(*self.violation) if self.violation else self._conclude()
        except (Exception, SystemExit) as error:
            details = {"case": stored(self.latest), "traceback": traceback.format_exc()}
            finding = Finding("error", Verdict.ERROR, details=details)
            outcome = {
                "verdict": Verdict.ERROR,
                "reason": f"{type(error).__name__}: {error}",
                "findings": [finding],
            }
        finally:
            STATED_PREMISES.reset(token)
        return Result(
            **self.claim.describe(self.control),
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
        returned = call_with(
            self.claim.body, self.source.arguments(case, subject.device) | supplied
        )
        evidence = list(returned) if hasattr(returned, "__iter__") else [returned]
        if not evidence or not all(isinstance(piece, Evidence) for piece in evidence):
            raise TypeError(
                f"a claim must return or yield evidence, such as at_most(...); got {evidence!r:.80}"
            )
        # A false refutation needs two independent intervals to miss, so each may miss with the root of its share.
        intervals = (self.source.examples + 1) * max(1, sum(piece.sampled for piece in evidence))
        alpha = math.sqrt(self.budget / intervals)
        return [replace(piece.judge(alpha), case=values) for piece in evidence]

    def _search(self) -> None:
        source, seeds = self.source, stream(self.source.options.seed, self.claim.stream, "cases")
        costly = self.claim.examples <= FEW_EXAMPLES
        if self.claim.first:
            outcome = self._visit(*draw(source.strategy(self.claim.first), 1, new_seed(seeds)))
            # Otherwise the search may yet find a violation that it can shrink. An erratum keeps the paper's case.
            if self.violation and (outcome is Next.STOP or costly or self.claim.erratum):
                return
        if not costly:
            hunt(source.strategy({}), self._visit_or_shrink, source.examples, new_seed(seeds))
            return
        for case in draw(source.strategy({}), source.examples, new_seed(seeds)):
            self._visit(case)
            if self.violation:
                return

    def _visit(self, case: Case) -> float | Next:
        """Take in one case, and say how near it came to a bound."""
        self.cases += 1
        try:
            findings = self.evaluate(case)
        except PremiseUnmet as premise:
            self.unmet[str(premise)] += 1
            return 0.0
        exact = _violated_exactly(findings)
        if not exact:
            findings = self._resample(case, findings)
        if _refuted(findings):
            self.violation = case, findings
            # Shrinking a sampled violation would test many more intervals, and end on the unluckiest.
            return Next.SHRINK if exact else Next.STOP
        self._record(findings)
        return _nearness(findings)

    def _visit_or_shrink(self, case: Case) -> float | Next:
        if not self.violation:
            return self._visit(case)
        self.shrinks += 1
        if self.shrinks > SHRINKS_PER_EXAMPLE * self.source.examples:
            return Next.STOP
        try:
            findings = self.evaluate(case)
        except (
            Exception
        ):  # A case that crashes, or lies outside the premise, is no smaller counterexample.
            return 0.0
        if not _violated_exactly(findings):
            return _nearness(findings)
        self.violation = case, findings
        return Next.SHRINK

    def _resample(self, case: Case, findings: list[Finding]) -> list[Finding]:
        """Replace each sampled refutation by what fresh samples say."""
        doubted = {found.what for found in _refuted(findings) if found.sampled}
        if not doubted:
            return findings
        try:
            second = {found.what: found for found in self.evaluate(case, fresh=True)}
        except PremiseUnmet:
            second = {}
        lost = "fresh samples did not meet the premise; try another seed"
        return [second.get(f.what, _doubted(f, lost)) if f.what in doubted else f for f in findings]

    def _record(self, findings: list[Finding]) -> None:
        for found in findings:
            self.counts[found.what] += bool(found.measured)
            rivals = self.worst.get(found.what, found), found
            self.worst[found.what] = max(
                rivals, key=lambda f: (_WEIGHT[f.verdict], bool(f.measured), f.severity)
            )

    def _confirm(self, case: Case, findings: list[Finding]) -> dict[str, Any]:
        confirmed, reason = set[str](), ""
        if exact := _violated_exactly(findings):
            findings = self._resample(case, findings)
            try:
                confirmed = exact & _violated_exactly(self.evaluate(case, precise=True))
                reason = "a violation vanished in higher precision: the fast code or the rounding allowance is at fault"
            except (TooLargeToConfirm, PremiseUnmet) as obstacle:
                reason = f"a violation could not be confirmed: {obstacle}"
            findings = [
                _doubted(found, reason) if found.what in exact - confirmed else found
                for found in findings
            ]
        if confirmed and (self.subject.own_kernel or self.subject.own_model):
            reason = "beyond rounding; your code has no higher precision to confirm it in"
        elif _refuted(findings):
            reason = "confirmed in higher precision" if confirmed else "confirmed on fresh samples"
        verdict = Verdict.REFUTED if _refuted(findings) else Verdict.INCONCLUSIVE
        return {
            "verdict": verdict,
            "reason": reason,
            "findings": findings,
            "counterexample": stored(case),
        }

    def _conclude(self) -> dict[str, Any]:
        findings = [replace(found, cases=self.counts[what]) for what, found in self.worst.items()]
        doubts = [f"{found.what}: {found.reason}" for found in findings if found.reason]
        if 2 * self.unmet.total() > self.cases:
            premise = self.unmet.most_common(1)[0][0]
            doubts.insert(
                0, f"the premise failed in {self.unmet.total()} of {self.cases} cases: {premise}"
            )
        if not doubts and not any(found.verdict for found in findings):
            doubts = ["the claim only observed; it needs evidence that can fail"]
        verdict = Verdict.INCONCLUSIVE if doubts else Verdict.SUPPORTED
        return {"verdict": verdict, "reason": "; ".join(doubts), "findings": findings}


def _refuted(findings: list[Finding]) -> list[Finding]:
    return [found for found in findings if found.verdict == Verdict.REFUTED]


def _violated_exactly(findings: list[Finding]) -> set[str]:
    return {found.what for found in _refuted(findings) if not found.sampled}


def _nearness(findings: list[Finding]) -> float:
    return max((found.severity for found in findings if found.details.get("bound")), default=0.0)


def _doubted(finding: Finding, reason: str) -> Finding:
    return replace(finding, verdict=Verdict.INCONCLUSIVE, reason=reason)
