"""`python -m benchmarks.on_device`: parity tests, claims, peers and asv on one device, for one commit."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks.measure import RESULTS, ROOT, commit_hash, exported, git, machine, run_asv
from benchmarks.offline import PACK


def main(
    device: Literal["cuda", "cpu"] = "cuda",
    commit: str = "HEAD",
    out: Annotated[Path, typer.Option(help="asv's results folder.")] = RESULTS,
    bench: Annotated[str, typer.Option(help="A regular expression for asv.")] = ".",
    tests: Annotated[bool, typer.Option(help="Run the tests and the peers too.")] = True,
) -> None:
    if not (ROOT / ".git").exists():
        raise typer.Exit(from_pack([*sys.argv[1:], "--out", str(out.absolute())]))
    if device == "cuda" and subprocess.call(
        [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    ):
        raise typer.BadParameter("torch sees no CUDA device; --device cpu runs the same steps without one")
    commit, out, statuses = commit_hash(commit), out.absolute(), {}
    with exported(commit) as tree:
        environment = os.environ | {"PARITY_DEVICE": device, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        peers = out.with_name("peer-results") / f"{machine(device)['machine']}-{commit[:8]}.json"
        pytest = ["pytest", "-q", "-p", "rntk_verify.verify.plugin"]
        steps = {
            "parity tests": [*pytest, "tests/test_device_parity.py"],
            "claims": [*pytest, "properties", "-k", "not control", "--claim-device", device],
            "peers": ["benchmarks.peers", "--device", device, "--out", str(peers)],
        }
        for name, arguments in steps.items() if tests else ():
            start = time.perf_counter()
            statuses[name] = subprocess.call([sys.executable, "-m", *arguments], cwd=tree, env=environment)
            print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
        statuses["asv"] = run_asv(tree, commit, device, bench, out)
    print(", ".join(f"{name} {'FAILED' if status else 'passed'}" for name, status in statuses.items()))
    raise typer.Exit(int(any(statuses.values())))


def from_pack(arguments: list[str]) -> int:
    """Restore the repository and asv from the pack, and start again in there."""
    if not PACK.exists():
        raise typer.BadParameter(
            "there is no .git here; run `python -m benchmarks.offline` before copying the checkout"
        )
    with tempfile.TemporaryDirectory() as folder:
        clone, packages = Path(folder, "clone"), Path(folder, "packages")
        git("clone", PACK / "repository.bundle", clone)
        install = ["pip", "install", "--quiet", "--no-index", "--no-deps", "--target", packages, *PACK.glob("*.whl")]
        subprocess.run([sys.executable, "-m", *install], check=True)
        environment = os.environ | {"PYTHONPATH": str(packages)}
        return subprocess.call([sys.executable, "-m", "benchmarks.on_device", *arguments], cwd=clone, env=environment)


if __name__ == "__main__":
    typer.run(main)
