"""Running one claim: the search for a counterexample, and the verdict."""

import itertools
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from hypothesis.errors import UnsatisfiedAssumption

from rntk_verify.progress import Progress
from rntk_verify.seeds import new_seed, stream
from rntk_verify.verify.evidence.base import STATED_PREMISES, PremiseUnmet
from rntk_verify.verify.evidence.targets import roughly
from rntk_verify.verify.options import UsageError
from rntk_verify.verify.search.cases import REPEAT, Case, CaseSource
from rntk_verify.verify.search.confirmation import confirmed, resampled
from rntk_verify.verify.search.evaluation import Evaluation, evaluate
from rntk_verify.verify.search.exploration import Next, hunt, sample
from rntk_verify.verify.search.internals import current_choices
from rntk_verify.verify.search.pooling import MOST_BYTES, Pool
from rntk_verify.verify.search.stored_cases import stored
from rntk_verify.verify.verdicts import MORE_MEMORY, Finding, Result, Verdict

SHRINKS_PER_EXAMPLE = 10
_WEIGHT = {None: 0, Verdict.SUPPORTED: 1, Verdict.INCONCLUSIVE: 2, Verdict.REFUTED: 3}


class Violation(NamedTuple):
    evaluation: Evaluation
    choices: str  # Hypothesis's, in drawing the case
    findings: list[Finding] | None = None  # if they are sampled, and fresh samples agree


class Search:
    """`budget` is the chance, at most, that sampling noise refutes this claim if it is true."""

    def __init__(self, source: CaseSource, budget: float) -> None:
        self.source, self.claim, self.budget = source, source.claim, budget
        self.worst: dict[str, Finding] = {}
        self.counts: Counter[str] = Counter()
        self.unmet: Counter[str] = Counter()
        self.cases = self.shrinks = 0
        self.latest: Case = {}
        self.violation: Violation | None = None
        self.open: dict[Pool, str] = {}  # cases that want more samples, with their choices
        self.spent = self.too_rare = 0
        self.missing = 0.0  # evaluations that open cases wanted when the budget ended
        self.worth_repeating: list[tuple[Case, str]] = []
        self.progress = Progress("cases", source.examples + bool(self.claim.first))

    def run(self, known: Sequence[dict[str, Any]] = (), replay: Case | None = None) -> Result:
        """Try the `known` counterexamples and then search, or evaluate the case to `replay`."""
        started, premises = time.perf_counter(), dict[str, None]()
        token = STATED_PREMISES.set(premises)
        try:
            if replay is None:
                with self.progress:
                    self._retry(known)
                    self._search()
            else:
                self._visit(self.source.replayed(replay), "")
            self._settle()
            if self.violation:
                with Progress("confirmations", total=1):
                    outcome = self._confirm(self.violation)
            else:
                outcome = self._conclude()
        except (Exception, SystemExit) as error:
            outcome = self._failure(error)
        finally:
            STATED_PREMISES.reset(token)
        return Result(
            **self.claim.describe(self.source.control),
            premises=list(premises),
            cases=self.cases,
            cases_outside_premise=self.unmet.total(),
            evaluations=self.cases + self.spent,
            data=self.source.data_use,
            unused=self.source.supplies.unused,
            seconds=round(time.perf_counter() - started, 3),
            **outcome,
        )

    def _retry(self, known: Sequence[dict[str, Any]]) -> None:
        for entry in () if self.claim.erratum else known:  # An erratum is found anew every time.
            case = self.source.redrawn(entry["case"], entry["choices"])
            if case is not None and not self.violation:
                with suppress(UnsatisfiedAssumption):
                    self._visit(case, entry["choices"])

    def _search(self) -> None:
        if self.violation:
            return
        source, seeds = self.source, stream(self.source.options.seed, self.claim.stream, "cases")
        if self.claim.first:
            sample(source.strategy(source.first), self._visit_drawn, 1, new_seed(seeds))
            # An erratum keeps the paper's case. Otherwise the search may find one that it can
            # shrink.
            keep = self.claim.costly or self.claim.erratum
            if self.violation and (keep or not self.violation.evaluation.violated_exactly):
                return
        explore = sample if self.claim.costly else hunt
        explore(source.strategy({}), self._visit_drawn, source.examples, new_seed(seeds))
        # With few distinct cases, one draw of a random inequality would stand for all.
        repeats = itertools.cycle(self.worth_repeating.copy())
        for number, (case, choices) in zip(
            range(self.cases, source.examples), repeats, strict=False
        ):
            if not self.violation:
                with suppress(UnsatisfiedAssumption):
                    self._visit(case | {REPEAT: number + 1}, choices)

    def _visit_drawn(self, case: Case) -> float | Next:
        choices = current_choices().hex()
        return self._shrink(case, choices) if self.violation else self._visit(case, choices)

    def _visit(self, case: Case, choices: str) -> float | Next:
        """Take in one case, and say how near it came to a bound."""
        self.latest = case
        try:
            evaluation = evaluate(self.source, case)
        except PremiseUnmet as premise:
            self._count_case()
            self.unmet[str(premise)] += 1
            return 0.0
        self._count_case()
        if evaluation.violated_exactly:
            self.violation = Violation(evaluation, choices)
            return Next.SHRINK
        if evaluation.random and not any(piece.sampled for piece in evaluation.evidence):
            self.worth_repeating.append((case, choices))
        self._review(Pool(self.source, evaluation, self.budget), choices)
        # Shrinking would test many more intervals, and end on the unluckiest.
        return Next.STOP if self.violation else evaluation.nearness

    def _count_case(self) -> None:
        self.cases += 1
        self.progress.reach(self.cases)

    def _review(self, pool: Pool, choices: str) -> None:
        """Keep the case open if more samples could change its findings, and else take those."""
        self.open.pop(pool, None)
        if pool.violation:
            self.violation = Violation(pool.violation, choices)
        elif pool.refuted:
            findings = resampled(self.source, pool, self.budget)
            if any(found.verdict == Verdict.REFUTED for found in findings):
                self.violation = Violation(pool.first, choices, findings)
            else:
                self._record(findings)
        elif pool.shortfall(self._floor) > 1 and self._room > pool.bytes:
            self.open[pool] = choices
        else:
            self._record(pool.findings)

    @property
    def _floor(self) -> float:
        return self.source.floor / self.cases

    @property
    def _room(self) -> int:
        return MOST_BYTES - sum(pool.bytes for pool in self.open)

    def _settle(self) -> None:
        """Spend the evaluations on the open cases: first on those that are cheapest to settle."""
        while self.open and not self.violation:
            pool = min(self.open, key=lambda pool: (pool.only_rare, _cost(pool, self._floor)))
            left = self.source.evaluations - self.spent
            hopeless = pool.only_rare and _cost(pool, 0) > 2 * left
            count = 0 if hopeless else pool.step(self._floor, left, self._room)
            if count:
                self.latest, before = pool.first.case, pool.evaluations
                pool.cases = self.cases
                pool.grow(count)
                self.spent += pool.evaluations - before
                self._review(pool, self.open[pool])
            else:
                del self.open[pool]
                self._record(pool.findings)
                if not pool.only_rare:
                    self.missing += pool.evaluations * (pool.shortfall(0) - 1)

    def _record(self, findings: list[Finding]) -> None:
        self.too_rare += any(found.details.get("rare") for found in findings)
        for found in findings:
            if found.details.get("rare"):  # It says nothing, so some other case must.
                found = replace(found, verdict=None, measured="")
            self.worst[found.what] = max(self.worst.get(found.what, found), found, key=_gravity)
        tested = (found for found in findings if found.measured and not found.details.get("rare"))
        self.counts.update({found.what for found in tested})

    def _shrink(self, case: Case, choices: str) -> float | Next:
        self.shrinks += 1
        self.progress.what, self.progress.total = "shrinking, cases", None
        self.progress.reach(self.cases + self.shrinks)
        if self.shrinks > SHRINKS_PER_EXAMPLE * self.source.examples:
            return Next.STOP
        try:
            evaluation = evaluate(self.source, case)
        except Exception:  # A case that crashes, or lies outside the premise, is no smaller one.
            return 0.0
        if not evaluation.violated_exactly:
            return evaluation.nearness
        self.violation = Violation(evaluation, choices)
        return Next.SHRINK

    def _confirm(self, violation: Violation) -> dict[str, Any]:
        evaluation, choices, findings = violation
        self.latest = evaluation.case
        findings = findings or resampled(
            self.source, Pool(self.source, evaluation, self.budget), self.budget
        )
        findings, reason = confirmed(self.source, evaluation.case, findings)
        refuted = any(found.verdict == Verdict.REFUTED for found in findings)
        return {
            "verdict": Verdict.REFUTED if refuted else Verdict.INCONCLUSIVE,
            "reason": reason,
            "findings": findings,
            "counterexample": evaluation.values,
            "choices": choices,
        }

    def _conclude(self) -> dict[str, Any]:
        findings = [replace(found, cases=self.counts[what]) for what, found in self.worst.items()]
        doubts = [f"{found.what}: {found.reason}" for found in findings if found.reason]
        if doubts and self.missing:
            enough = int(roughly(1.5 * (self.spent + self.missing)))
            doubts.append(f"--evaluations {enough} would draw them")
        if 2 * (outside := self.unmet.total()) > self.cases:
            premise = self.unmet.most_common(1)[0][0]
            doubts.insert(0, f"the premise failed in {outside} of {self.cases} cases: {premise}")
        if not doubts and not any(found.verdict for found in findings):
            doubts = ["the claim only observed; it needs evidence that can fail"]
        if not doubts and self.claim.erratum and not self.source.control and self.source.pins:
            pins = ", ".join(self.source.pins)
            doubts = [f"the misprint did not show with {pins} fixed; other values would settle it"]
        verdict = Verdict.INCONCLUSIVE if doubts else Verdict.SUPPORTED
        untested = [f"{self.too_rare} of {self.cases} cases were too rare to test"]
        reason = "; ".join(doubts or untested * bool(self.too_rare))
        return {"verdict": verdict, "reason": reason, "findings": findings}

    def _failure(self, error: BaseException) -> dict[str, Any]:
        # On the CPU, torch reports want of memory as a plain RuntimeError.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate" in str(
            error
        ):
            reason = f"{str(error) or 'memory ran out'}; {MORE_MEMORY}"
            return {"verdict": Verdict.INCONCLUSIVE, "reason": reason}
        if isinstance(error, UsageError) and not self.latest:  # A stored case is damaged.
            return {"verdict": Verdict.ERROR, "reason": str(error)}
        details = {"case": stored(self.latest), "traceback": traceback.format_exc()}
        return {
            "verdict": Verdict.ERROR,
            "reason": f"{type(error).__name__}: {error}",
            "findings": [Finding("error", Verdict.ERROR, details=details)],
        }


def _cost(pool: Pool, floor: float) -> float:
    """About how many evaluations it takes in all."""
    return pool.evaluations * pool.shortfall(floor)


def _gravity(finding: Finding) -> tuple[int, bool, float]:
    return _WEIGHT[finding.verdict], bool(finding.measured), finding.severity
