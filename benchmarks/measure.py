"""Run the asv suites on a commit, in this Python environment: nothing is installed, and no network
is needed.
"""

import json
import os
import platform
import re
import site
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
_FILING = threading.Lock()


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


@cache
def machine(device: str) -> dict[str, str]:
    """asv's machine record. It has no field for a GPU, so the card goes into the name."""
    from asv.machine import Machine

    record = Machine.get_defaults()
    name = f"{record['cpu']} {os.cpu_count()} cores"
    if device == "cuda":
        query = [sys.executable, "-c", "import torch; print(torch.cuda.get_device_name())"]
        name = subprocess.check_output(query, text=True)
    return record | {"machine": re.sub(r"\W+", "-", name).strip("-"), "os": platform.system()}


def on_device(pattern: str, device: str) -> str:
    """Narrow an asv pattern, which is matched against `name(parameters)`, to the cases of one
    device.
    """
    return rf"^(?=.*(?:{pattern}))" + (
        r"(?=.*'cuda'\))" if device == "cuda" else r"(?!.*('cuda'\)|gpu_memory))"
    )


def run_asv(
    tree: Path,
    commit: str,
    device: str,
    pattern: str,
    results: Path,
    suites: Path = ROOT,
    variables: dict[str, str] | None = None,
) -> int:
    """Measure the package in `tree` with the suites of the checkout `suites`, and add to the folder
    `results`.
    """
    record = machine(device)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        configuration = json.loads((ROOT / "asv.conf.json").read_text()) | {
            "repo": str(ROOT),
            "branches": ["HEAD"],
            "matrix": {},
            "benchmark_dir": str(suites / "benchmarks" / "suites"),
            "results_dir": str(scratch / "results"),
        }
        (scratch / "asv.conf.json").write_text(json.dumps(configuration))
        (scratch / ".asv-machine.json").write_text(
            json.dumps({record["machine"]: record, "version": 1})
        )
        search_path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
        command = [
            sys.executable,
            "-m",
            "asv",
            "run",
            "--environment",
            f"existing:{sys.executable}",
        ]
        command += [
            "--set-commit-hash",
            commit,
            "--machine",
            record["machine"],
            "--record-samples",
            "--show-stderr",
        ]
        # Forking saves importing torch for every case. It is safe while importing the suites leaves
        # CUDA alone.
        command += ["--launch-method", "forkserver" if sys.platform == "linux" else "spawn"]
        command += ["--bench", on_device(pattern, device)]
        environment = (
            os.environ | {"HOME": folder, "ASV_PYTHONPATH": search_path} | (variables or {})
        )
        environment.setdefault("PYTHONUSERBASE", site.getuserbase())
        status = subprocess.run(command, cwd=scratch, env=environment, stdout=sys.stderr).returncode
        for file in (scratch / "results").rglob("*.json"):
            with _FILING:
                _file_away(file, results / file.parent.relative_to(scratch / "results"))
    return status


def _file_away(file: Path, folder: Path) -> None:
    """Copy a result, under a name without the interpreter's path, keeping what earlier runs
    measured.
    """
    content, name = json.loads(file.read_text()), file.name
    if "env_name" in content:
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        content |= {"env_name": f"existing-py{python}", "python": python}
        content["params"]["python"] = python
        name = f"{content['commit_hash'][:8]}-{content['env_name']}.json"
        if (folder / name).exists():
            content["results"] = (
                json.loads((folder / name).read_text())["results"] | content["results"]
            )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps(content) + "\n")
