"""`python -m benchmarks.gate BASE HEAD`: exit with 1 if HEAD is slower, larger or less accurate
than BASE.

Each commit runs its own suites, under asv, in this Python environment. What looks worse is measured
again, with the commits in turn, and counts if it is worse both at its best and in most rounds:
noise does not repeat itself.
"""

import math
import re
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks.measure import SIMULATED, SuitesBroken, commit_hash, exported, on_device, run_asv
from benchmarks.results_store import Measurement

DEFAULT_SET = r"gated', 'float64'|StartUp.*--help|SimulatedCuda"
ROUNDS = 5
MOST_ROUNDS = 15  # for a slowdown that shows in most of those, but not in all
# The ratio of HEAD to BASE from which a change is significant.
THRESHOLDS = {"time": 1.13, "memory": 1.4, "error": 2.0, "count": 1.0}
_UNITS = {
    "time": (1e3, "{:.4g} ms"),
    "memory": (1e-6, "{:.4g} MB"),
    "error": (1, "{:.4g}"),
    "count": (1, "{:,.0f} (simulated)"),
}


@dataclass
class Comparison:
    name: str
    rounds: list[tuple[Measurement | None, Measurement | None]]

    @property
    def kind(self) -> str:
        if "SimulatedCuda." in self.name:
            return "count"
        method = self.name.partition("(")[0].rpartition(".")[2]
        return "time" if method.startswith("time") else "memory" if "mem" in method else "error"

    def best(self, side: int) -> float | None:
        """Disturbances only ever add, so the least is the truest."""
        return min(
            (pair[side].value for pair in self.rounds if pair[side] and pair[side].ran),
            default=None,
        )

    @property
    def outcome(self) -> str:
        base, head = self.rounds[0]
        if head is None:
            return "removed"
        if any(now is not None and now.value is None for _, now in self.rounds):
            return "FAILS"
        if not head.ran:
            return "NOW SKIPS" if base and base.ran else "skipped"
        if base is None or not base.ran or base.version != head.version:
            return "new"
        typical = statistics.median(self.ratios)
        return "REGRESSION" if min(typical, self.ratio) > THRESHOLDS[self.kind] else "ok"

    @property
    def ratios(self) -> list[float]:
        pairs = ((old, now) for old, now in self.rounds if old and now and old.ran and now.ran)
        return [now.value / max(old.value, 1e-300) for old, now in pairs]

    @property
    def ratio(self) -> float:
        base, head = self.best(0), self.best(1)
        return math.nan if base is None or head is None else head / max(base, 1e-300)

    @property
    def suspect(self) -> bool:
        """One noisy round can hide much of a slowdown, so at first any is looked at again."""
        if len(self.rounds) >= ROUNDS:
            if self.outcome != "REGRESSION":
                return False
            return len(self.rounds) < ROUNDS + 2 or min(self.ratios) <= THRESHOLDS[self.kind]
        first_timing = self.kind == "time" and len(self.rounds) == 1
        return self.outcome in ("ok", "REGRESSION") and self.ratio > (
            1.04 if first_timing else THRESHOLDS[self.kind]
        )

    def markdown(self) -> str:
        base, head = self.best(0), self.best(1)
        scale, form = _UNITS[self.kind]
        values = ("" if value is None else form.format(value * scale) for value in (base, head))
        ratio = "" if math.isnan(self.ratio) else f"{self.ratio:.2f}"
        cells = f"`{self.name}`", *values, ratio, str(len(self.rounds)), self.outcome
        return f"| {' | '.join(cells)} |"


def measure(tree: Path, commit: str, device: str, pattern: str) -> dict[str, Measurement] | None:
    """None if the suites do not load. The simulated counts go with either device."""
    try:
        return run_asv(tree, commit, device, on_device(pattern, device, SIMULATED), None, tree)
    except SuitesBroken:
        return None


def main(
    base: str,
    head: str,
    bench: Annotated[
        str, typer.Option(help="A regular expression on asv's name(parameters).")
    ] = DEFAULT_SET,
    device: Literal["cpu", "cuda"] = "cpu",
) -> None:
    try:
        commits = commit_hash(base), commit_hash(head)
        re.compile(on_device(bench, device))
    except (subprocess.CalledProcessError, re.error) as error:
        raise typer.BadParameter(
            f"BASE and HEAD must be commits, and --bench a regular expression: {error}"
        ) from error
    comparisons: dict[str, Comparison] = {}
    with exported(commits[0]) as old, exported(commits[1]) as new:
        pattern = bench
        for number in range(MOST_ROUNDS):
            order = (0, 1) if number % 2 == 0 else (1, 0)
            found = {i: measure((old, new)[i], commits[i], device, pattern) for i in order}
            before, after = found[0] or {}, found[1]
            if after is None:
                print(f"The suites of {head} cannot be imported; the output above says why.")
                raise typer.Exit(1)
            if number == 0 and not after:
                raise typer.BadParameter(f"no benchmark of {head} matches {bench}")
            for name in sorted(before.keys() | after.keys()):
                comparisons.setdefault(name, Comparison(name, [])).rounds.append(
                    (before.get(name), after.get(name))
                )
            suspects = [name for name, comparison in comparisons.items() if comparison.suspect]
            # Only timings are noisy enough to need every round.
            if not any(number == 0 or comparisons[name].kind == "time" for name in suspects):
                break
            pattern = "|".join(f"^{re.escape(name)}$" for name in suspects)

    print(
        f"| benchmark | {commits[0][:8]} | {commits[1][:8]} | ratio | rounds | outcome "
        "|\n|---|--:|--:|--:|--:|---|"
    )
    counts = [c for c in comparisons.values() if c.kind == "count"]
    same = [c for c in counts if c.outcome == "ok" and c.best(0) == c.best(1)]
    print("\n".join(c.markdown() for c in comparisons.values() if c not in same))
    if counts:
        print(f"\n{len(same)} of {len(counts)} counts on the simulated CUDA device are unchanged.")
    measured = [c for c in comparisons.values() if c.kind != "count"]
    if measured and all(comparison.outcome == "skipped" for comparison in measured):
        raise typer.BadParameter(f"every benchmark was skipped; is there a {device} device?")
    raise typer.Exit(int(any(comparison.outcome.isupper() for comparison in comparisons.values())))


if __name__ == "__main__":
    typer.run(main)
