"""One version of the project, its mutants, and what becomes of each. All of it is kept on disk."""

import hashlib
import json
import math
import shutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.mutation import tasks
from benchmarks.mutation.mutants import Mutant, mutants_of
from benchmarks.mutation.workers import Change, Failure, Task, results

ROOT = Path(__file__).parents[2]
COPIED = "rntk_verify", "properties"
THRESHOLD = 0.02
OF_CLAIMS = "refuted", "error", "inconclusive", "survived"
OF_PROBES = "no change", "raises or hangs"
Record = dict[str, Any]


class Study:
    """`claims` restricts those that test the mutants."""

    def __init__(self, out: Path, claims: Sequence[str] = (), jobs: int = 1) -> None:
        self.folder = out.resolve() / _version()
        self.copy = self.folder / "copy"
        if not self.copy.exists():
            partial_copy = self.folder / "partial"
            for name in COPIED:
                shutil.copytree(ROOT / name, partial_copy / name, dirs_exist_ok=True)
            partial_copy.rename(self.copy)

        names = self._kept("names", lambda: self._alone(tasks.names))
        if unknown := set(claims) - set(names["claim"]):
            raise ValueError(f"no claim has the id {', '.join(sorted(unknown))}")
        self.probes = self._baselines(tasks.probe, names["probe"], jobs)
        self.claims = self._baselines(tasks.claim, claims or names["claim"], jobs)
        for id in [id for id, found in self.claims.items() if found["result"] != "expected"]:
            print(f"{id} is left out: unmutated, it is {self.claims.pop(id)['result']}")

    def mutants(self, prefixes: Sequence[str] = ()) -> list[Mutant]:
        """Those that some claim reaches, and whose names start with one of the `prefixes`."""
        starts = tuple(prefix.removeprefix("rntk_verify/") for prefix in prefixes) or ("",)
        files = tuple(start.partition(":")[0] for start in starts)
        reached = {f for found in self.claims.values() for f, ran in found["lines"].items() if ran}
        return [
            mutant
            for file in sorted(reached)
            if file.startswith(files)
            for mutant in mutants_of(self.copy / "rntk_verify", file)
            if mutant.name.startswith(starts) and _reaching(self.claims, mutant)
        ]

    def trial(self, mutant: Mutant) -> Record:
        key = _digest([mutant.name, *sorted(_reaching(self.claims, mutant))])
        return self._kept(f"mutant-{key}", partial(self._tried, mutant))

    def _tried(self, mutant: Mutant) -> Record:
        source = (self.copy / "rntk_verify" / mutant.file).read_text(encoding="utf-8")
        jitted = mutant.file in next(iter(self.claims.values()))["jitted"]
        change = Change(mutant.file, mutant.applied(source), jitted)
        size, probe, broken = self._effect(mutant, change)
        record = {"name": mutant.name, "diff": mutant.diff(source), "size": size, "probe": probe}
        if broken or (size is not None and size < THRESHOLD):
            return record | {"outcome": OF_PROBES[broken], "claim": ""}

        ids, seen = _reaching(self.claims, mutant), {}
        work = [_task(tasks.claim, id, self.claims[id], change) for id in ids]
        with closing(results(self.copy, work, change)) as verdicts:
            for id, verdict in zip(ids, verdicts, strict=True):
                seen.setdefault("error" if isinstance(verdict, Failure) else verdict, id)
                if verdict == "refuted":
                    break
        outcome = next((outcome for outcome in OF_CLAIMS if outcome in seen), "survived")
        return record | {"outcome": outcome, "claim": seen.get(outcome, "")}

    def _effect(self, mutant: Mutant, change: Change) -> tuple[float | None, str, bool]:
        """The relative change of a result, the probe that showed it, and whether that one failed.

        The change is None if no probe reaches the mutant.
        """
        names, largest, where = _reaching(self.probes, mutant), None, ""
        work = [_task(tasks.probe, name, self.probes[name], change) for name in names]
        with closing(results(self.copy, work, change)) as found:
            for name, values in zip(names, found, strict=True):
                if isinstance(values, Failure):
                    return math.inf, f"{name}: {values.reason}", True
                size = relative_change(self.probes[name]["result"], values)
                if largest is None or size > largest:
                    largest, where = size, name
                if size >= THRESHOLD:
                    break
        return largest, where, False

    def _baselines(
        self, task: Callable[[str], Any], names: Sequence[str], jobs: int
    ) -> dict[str, Record]:
        """Each in a process of its own, or a cache would hide from one what another has run."""

        def measured(name: str) -> Record:
            print(f"tracing {name}", file=sys.stderr, flush=True)
            return self._alone(partial(tasks.traced, task, name))

        def baseline(name: str) -> Record:
            found = self._kept(f"{task.__name__}-{name}", partial(measured, name))
            return found | {"lines": {file: set(ran) for file, ran in found["lines"].items()}}

        with ThreadPoolExecutor(jobs) as pool:
            return dict(zip(names, pool.map(baseline, names), strict=True))

    def _alone(self, call: Callable[[], Any]) -> Any:
        (result,) = results(self.copy, [Task(call, 3600)])
        if isinstance(result, Failure):
            raise RuntimeError(f"{call} fails on the unmutated code: {result.reason}")
        return result

    def _kept(self, name: str, compute: Callable[[], Record]) -> Record:
        path = self.folder / f"{name}.json"
        if not path.exists():
            unfinished = path.with_suffix(".partial")
            unfinished.write_text(json.dumps(compute()))
            unfinished.replace(path)
        return json.loads(path.read_text())


def relative_change(before: list[list[float]], after: list[list[float]]) -> float:
    """The largest over the results, each relative to its own largest entry."""
    if list(map(len, before)) != list(map(len, after)):
        return math.inf
    pairs = zip(before, after, strict=True)
    changes = [np.abs(np.subtract(new, old)).max() / np.abs(old).max() for old, new in pairs]
    return float(np.nan_to_num(changes, nan=math.inf, posinf=math.inf).max())


def _reaching(baselines: dict[str, Record], mutant: Mutant) -> list[str]:
    """The cheapest first."""
    names = (
        n for n, b in baselines.items() if not b["lines"][mutant.file].isdisjoint(mutant.scope)
    )
    return sorted(names, key=lambda name: baselines[name]["seconds"])


def _task(task: Callable[[str], Any], name: str, baseline: Record, change: Change) -> Task:
    """A refutation is shrunk and confirmed, so it may take several times as long as a pass."""
    spare = (30 if task is tasks.claim else 5) + 60 * change.jitted
    return Task(partial(task, name), spare + 4 * baseline["seconds"])


def _version() -> str:
    files = [
        file for name in (*COPIED, "benchmarks/mutation") for file in (ROOT / name).rglob("*.py")
    ]
    return _digest([file.read_text(encoding="utf-8") for file in sorted(files)])


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]
