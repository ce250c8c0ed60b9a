"""Run the asv suites on a commit, in this Python environment: nothing is installed, and no network
is needed.
"""

import json
import os
import platform
import re
import shutil
import site
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.results_store import Measurement, file_away, read_results

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
SIMULATED = "simulated"  # a device, beside cpu and cuda
_COUNTS = r"SimulatedCuda\."


def git(*arguments: str | Path, repository: Path = ROOT) -> str:
    return subprocess.run(
        ["git", "-C", repository, *arguments], check=True, capture_output=True, text=True
    ).stdout.strip()


def commit_hash(revision: str) -> str:
    return git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


@contextmanager
def exported(commit: str) -> Iterator[Path]:
    """The commit's own files, so that results cannot be filed under a commit whose code did not
    run.
    """
    with tempfile.TemporaryDirectory() as folder:
        git("archive", "--output", archive := Path(folder, "tree.tar"), commit)
        with tarfile.open(archive) as tar:
            tar.extractall(Path(folder, "tree"), filter="data")
        yield Path(folder, "tree")


class SuitesBroken(Exception):
    """asv could not import the suites."""


def _ask_torch(expression: str) -> str:
    """In another process, so that this one holds no memory of the GPU."""
    query = [sys.executable, "-c", f"import torch; print({expression})"]
    return subprocess.check_output(query, text=True).strip()


def has_cuda() -> bool:
    return _ask_torch("torch.cuda.is_available()") == "True"


@cache
def machine(device: str) -> dict[str, str]:
    """asv's machine record. Each field splits the history when it changes, so there are few.

    It has none for a GPU, so the card goes into the name. Simulated counts have one record for all.
    """
    from asv.machine import Machine

    if device == SIMULATED:
        return {"machine": "simulated-CUDA"}
    record = {name: Machine.get_defaults()[name] for name in ("arch", "cpu", "num_cpu")}
    name = f"{record['cpu']} {os.cpu_count()} cores"
    if device == "cuda":
        name = _ask_torch("torch.cuda.get_device_name()")
    return record | {"machine": re.sub(r"\W+", "-", name).strip("-"), "os": platform.system()}


@cache
def environment(device: str) -> dict[str, Any]:
    found = {package: version(package) for package in ("torch", "numpy", "numba")}
    if device == "cuda":
        found["cuda"] = _ask_torch("torch.version.cuda")
        if shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
            found["driver"] = subprocess.check_output(query, text=True).split()[0]
    return found


def on_device(pattern: str, *devices: str) -> str:
    """Narrow an asv pattern, which is matched against `name(parameters)`, to these devices."""
    cases = {
        "cpu": rf"(?!.*('cuda'\)|gpu_memory|{_COUNTS}))",
        "cuda": r"(?=.*'cuda'\))",
        SIMULATED: rf"(?=.*{_COUNTS})",
    }
    return rf"^(?=.*(?:{pattern}))(?:{'|'.join(cases[device] for device in devices)})"


def run_asv(
    tree: Path, commit: str, device: str, pattern: str, results: Path | None, suites: Path = ROOT
) -> dict[str, Measurement]:
    """Measure the package in `tree` with the suites of the checkout `suites`.

    The cases that `pattern` selects are returned, and added to the folder `results`.
    """
    record = machine(device)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        configuration = json.loads((ROOT / "asv.conf.json").read_text()) | {
            "repo": str(ROOT),
            "branches": ["HEAD"],
            "matrix": {},
            "benchmark_dir": str(suites / "benchmarks" / "suites"),
            "results_dir": str(fresh := scratch / "results"),
        }
        (scratch / "asv.conf.json").write_text(json.dumps(configuration))
        machines = {record["machine"]: record, "version": 1}
        (scratch / ".asv-machine.json").write_text(json.dumps(machines))
        command = [
            sys.executable,
            "-m",
            "asv",
            "run",
            "--environment",
            f"existing:{sys.executable}",
        ]
        command += ["--set-commit-hash", commit, "--machine", record["machine"]]
        command += ["--record-samples", "--show-stderr", "--bench", pattern]
        # Forking saves importing torch for every case. It is safe while importing the suites
        # leaves CUDA alone.
        command += ["--launch-method", "forkserver" if sys.platform == "linux" else "spawn"]
        search_path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
        variables = os.environ | {
            "HOME": folder,
            "USERPROFILE": folder,
            "ASV_PYTHONPATH": search_path,
        }
        variables.setdefault("PYTHONUSERBASE", site.getuserbase())
        subprocess.run(command, cwd=scratch, env=variables, stdout=sys.stderr)
        # asv's exit status does not tell an empty selection from suites that do not load.
        found = read_results(fresh, pattern)
        if not found and not _suites_load(suites, search_path):
            raise SuitesBroken(f"the suites cannot be imported at {commit[:8]}")
        for file in fresh.rglob("*.json") if found and results else ():
            file_away(file, results / file.parent.relative_to(fresh), pattern, environment(device))
    return found


def _suites_load(suites: Path, search_path: str) -> bool:
    files = (suites / "benchmarks" / "suites").glob("[!_]*.py")
    script = "import " + ", ".join(f"suites.{file.stem}" for file in files)
    variables = os.environ | {"PYTHONPATH": search_path}
    command = [sys.executable, "-c", script]
    return subprocess.call(command, cwd=suites / "benchmarks", env=variables) == 0
