"""`python -m benchmarks.on_device`: parity tests, claims, peers and asv for one commit.

The work comes in parts, the most valuable first. Each saves as it goes, and can run alone.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks.measure import (
    RESULTS,
    ROOT,
    SIMULATED,
    SuitesBroken,
    commit_hash,
    exported,
    git,
    has_cuda,
    machine,
    on_device,
    run_asv,
)
from benchmarks.offline import PACK


@dataclass
class Job:
    tree: Path
    commit: str
    device: str
    out: Path
    bench: str
    peer_python: Path | None

    def python(self, *arguments: str) -> bool:
        variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", *arguments]
        return subprocess.call(command, cwd=self.tree, env=variables) == 0

    def pytest(self, file: str) -> bool:
        return self.python("pytest", "-q", f"tests/{file}")

    def peers(self) -> bool:
        name = f"{machine(self.device)['machine']}-{self.commit[:8]}.json"
        options = ["--device", self.device, "--out", str(self.out.with_name("peer-results") / name)]
        options += ["--peer-python", str(self.peer_python.absolute())] if self.peer_python else []
        return self.python("benchmarks.peers", *options)

    def asv(self, *patterns: str, device: str | None = None) -> bool | None:
        """Each pattern is a run of its own, and is stored when it ends. None if nothing ran."""
        device, found = device or self.device, {}
        for pattern in patterns:
            selected = on_device(rf"^(?=.*(?:{self.bench}))(?:{pattern})", device)
            found |= run_asv(self.tree, self.commit, device, selected, self.out)
        if any(measurement.value is None for measurement in found.values()):
            return False
        return any(measurement.ran for measurement in found.values()) or None


_LEFT = r"(?!.*gated)"
PARTS: dict[str, Callable[[Job], bool | None]] = {
    "parity": lambda job: job.pytest("test_device_parity.py"),
    "gated": lambda job: job.asv(".*gated"),
    "peers": Job.peers,
    "claims": lambda job: job.pytest("test_device_claims.py"),
    "kernels": lambda job: job.asv(_LEFT + "kernels", _LEFT + "networks"),
    "flows": lambda job: job.asv(_LEFT + "flows", _LEFT + "(evolution|command_line)"),
    "counts": lambda job: job.asv("counts", device=SIMULATED),
}
_TESTS = ("parity", "peers", "claims")


def main(
    part: Annotated[list[str] | None, typer.Option(help=f"Of: {', '.join(PARTS)}.")] = None,
    device: Literal["cuda", "cpu"] = "cuda",
    commit: str = "HEAD",
    out: Annotated[Path, typer.Option(help="asv's results folder.")] = RESULTS,
    bench: Annotated[str, typer.Option(help="A regular expression for asv.")] = ".",
    tests: Annotated[bool, typer.Option(help="Run the tests and the peers too.")] = True,
    peer_python: Annotated[
        Path | None, typer.Option(help="A Python with neural-tangents, for the CPU.")
    ] = None,
) -> None:
    if unknown := set(part or ()) - set(PARTS):
        raise typer.BadParameter(f"{min(unknown)} is no part; there are: {', '.join(PARTS)}")
    if not (ROOT / ".git").exists():
        raise typer.Exit(from_pack([*sys.argv[1:], "--out", str(out.absolute())]))
    names = part or [name for name in PARTS if tests or name not in _TESTS]
    if device == "cuda" and names != ["counts"] and not has_cuda():
        raise typer.BadParameter("torch sees no CUDA device; --device cpu needs none")
    commit, outcomes = commit_hash(commit), {}
    with exported(commit) as tree:
        job = Job(tree, commit, device, out.absolute(), bench, peer_python)
        for name in names:
            start = time.perf_counter()
            try:
                outcomes[name] = PARTS[name](job)
            except SuitesBroken as error:
                print(f"{name} FAILED: {error}")
                raise typer.Exit(1) from error
            outcome = {True: "passed", False: "FAILED", None: "had nothing to run"}[outcomes[name]]
            print(f"{name} {outcome}, in {time.perf_counter() - start:.0f} s", flush=True)
    measured = [outcome for name, outcome in outcomes.items() if name not in _TESTS]
    if measured and all(outcome is None for outcome in measured):
        raise typer.BadParameter(f"no benchmark matches {bench}")
    raise typer.Exit(int(False in outcomes.values()))


def from_pack(arguments: list[str]) -> int:
    """Restore the repository and asv from the pack, and start again in there."""
    if not PACK.exists():
        raise typer.BadParameter(
            "there is no .git here; run `python -m benchmarks.offline` before copying the checkout"
        )
    with tempfile.TemporaryDirectory() as folder:
        clone, packages = Path(folder, "clone"), Path(folder, "packages")
        git("clone", PACK / "repository.bundle", clone)
        install = [
            "pip",
            "install",
            "--quiet",
            "--no-index",
            "--no-deps",
            "--target",
            packages,
            *PACK.glob("*.whl"),
        ]
        subprocess.run([sys.executable, "-m", *install], check=True)
        environment = os.environ | {"PYTHONPATH": str(packages)}
        return subprocess.call(
            [sys.executable, "-m", "benchmarks.on_device", *arguments], cwd=clone, env=environment
        )


if __name__ == "__main__":
    typer.run(main)
