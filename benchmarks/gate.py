"""`python -m benchmarks.gate BASE HEAD`: exit with 1 if HEAD is slower, larger or less accurate
than BASE.

Each commit runs its own suites, under asv, in this Python environment. What looks worse is measured
again, with the commits in turn, and counts if it is worse both at its best and in most rounds:
noise does not repeat itself.
"""

import itertools
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer

from benchmarks.measure import commit_hash, exported, on_device, run_asv

DEFAULT_SET = r"gated', 'float64'|StartUp.*--help"
ROUNDS = 5
# The ratio of HEAD to BASE from which a change is significant.
THRESHOLDS = {"time": 1.13, "memory": 1.4, "error": 2.0}


class Measurement(NamedTuple):
    """`value` is None for a failure and NaN for a skip, as in asv."""

    value: float | None
    version: str

    @property
    def ran(self) -> bool:
        return self.value is not None and not math.isnan(self.value)


@dataclass
class Comparison:
    name: str
    rounds: list[tuple[Measurement | None, Measurement | None]]

    @property
    def kind(self) -> str:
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
        pairs = [
            (old.value, now.value)
            for old, now in self.rounds
            if old and now and old.ran and now.ran
        ]
        typical = statistics.median(now / max(old, 1e-300) for old, now in pairs)
        return "REGRESSION" if min(typical, self.ratio) > THRESHOLDS[self.kind] else "ok"

    @property
    def ratio(self) -> float:
        base, head = self.best(0), self.best(1)
        return math.nan if base is None or head is None else head / max(base, 1e-300)

    @property
    def suspect(self) -> bool:
        """One noisy round can hide much of a slowdown, so at first any is looked at again."""
        first_timing = self.kind == "time" and len(self.rounds) == 1
        return self.outcome in ("ok", "REGRESSION") and self.ratio > (
            1.04 if first_timing else THRESHOLDS[self.kind]
        )

    def markdown(self) -> str:
        base, head = self.best(0), self.best(1)
        scale, unit = {"time": (1e3, " ms"), "memory": (1e-6, " MB"), "error": (1, "")}[self.kind]
        values = ("" if value is None else f"{value * scale:.4g}{unit}" for value in (base, head))
        ratio = "" if math.isnan(self.ratio) else f"{self.ratio:.2f}"
        cells = f"`{self.name}`", *values, ratio, str(len(self.rounds)), self.outcome
        return f"| {' | '.join(cells)} |"


def read_results(folder: Path, pattern: str) -> dict[str, Measurement]:
    """By asv's name for a case.

    asv also writes NaN for the cases that were not selected, so those are left out.
    """
    found = {}
    for file in folder.glob("*/*-existing-*.json"):
        content = json.loads(file.read_text())
        for name, row in content["results"].items():
            columns = dict(zip(content["result_columns"], row, strict=False))
            labels = [
                f"({', '.join(case)})" if case else ""
                for case in itertools.product(*columns["params"])
            ]
            values, samples = (
                columns.get(key) or [None] * len(labels) for key in ("result", "samples")
            )
            for label, value, taken in zip(labels, values, samples, strict=True):
                if re.search(pattern, name + label):
                    found[name + label] = Measurement(
                        min(taken) if taken else value, columns["version"]
                    )
    return found


def measure(tree: Path, commit: str, device: str, pattern: str) -> dict[str, Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        run_asv(tree, commit, device, pattern, Path(folder), suites=tree)
        return read_results(Path(folder), on_device(pattern, device))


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
        for number in range(ROUNDS):
            order = (0, 1) if number % 2 == 0 else (1, 0)
            found = {
                side: measure((old, new)[side], commits[side], device, pattern) for side in order
            }
            if number == 0 and not found[1]:
                if not found[0] and suites_load(new):
                    raise typer.BadParameter(f"no benchmark matches {bench}")
                print(f"No benchmark of {head} ran; asv's output above says why.")
                raise typer.Exit(1)
            for name in sorted(found[0].keys() | found[1].keys()):
                comparisons.setdefault(name, Comparison(name, [])).rounds.append(
                    (found[0].get(name), found[1].get(name))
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
    print("\n".join(comparison.markdown() for comparison in comparisons.values()))
    if all(comparison.outcome == "skipped" for comparison in comparisons.values()):
        raise typer.BadParameter(f"every benchmark was skipped; is there a {device} device?")
    raise typer.Exit(int(any(comparison.outcome.isupper() for comparison in comparisons.values())))


def suites_load(tree: Path) -> bool:
    modules = ", ".join(
        f"benchmarks.suites.{file.stem}"
        for file in (tree / "benchmarks" / "suites").glob("[!_]*.py")
    )
    return subprocess.call([sys.executable, "-c", f"import {modules}"], cwd=tree) == 0


if __name__ == "__main__":
    typer.run(main)
