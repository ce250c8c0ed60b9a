"""`python -m benchmarks.on_device`: parity tests, claims, peers and asv on one device, for one
commit.
"""

import operator
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
    peer_python: Annotated[
        Path | None, typer.Option(help="A Python with neural-tangents, for the CPU.")
    ] = None,
) -> None:
    if not (ROOT / ".git").exists():
        raise typer.Exit(from_pack([*sys.argv[1:], "--out", str(out.absolute())]))
    if device == "cuda" and subprocess.call(
        [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    ):
        raise typer.BadParameter(
            "torch sees no CUDA device; --device cpu runs the same steps without one"
        )
    commit, out, start = commit_hash(commit), out.absolute(), time.perf_counter()
    jobs, statuses = max(2, (os.cpu_count() or 1) // 2), {}
    with exported(commit) as tree:

        def python(*arguments: str, **variables: str) -> int:
            environment = (
                os.environ
                | {"PARITY_DEVICE": device, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
                | variables
            )
            return subprocess.call([sys.executable, "-m", *arguments], cwd=tree, env=environment)

        def asv(pattern: str, **variables: str) -> int:
            status = run_asv(
                tree, commit, device, rf"^(?=.*(?:{bench}))(?:{pattern})", out, variables=variables
            )
            # asv exits with 1 when nothing is selected, which --bench may well cause here, and with
            # 2 on a failure.
            return 0 if status == 1 and bench != "." else status

        # What is not timed runs side by side, on one thread each.
        test, untimed = partial(python, "pytest", "-q", OMP_NUM_THREADS="1"), {}
        if tests:
            untimed["parity tests"] = partial(test, "tests/test_device_parity.py")
            for part in (f"{index}/{jobs}" for index in range(jobs)):
                untimed[f"claims {part}"] = partial(
                    test, "tests/test_device_claims.py", PARITY_PART=part
                )
        for suites in ("kernels", "networks", "flows|evolution"):
            untimed[f"memory and error of {suites}"] = partial(
                asv, rf"({suites})\..*track_", OMP_NUM_THREADS="1"
            )
        with ThreadPoolExecutor(jobs) as pool:
            statuses |= zip(untimed, pool.map(operator.call, untimed.values()), strict=True)

        statuses["timings"] = asv(r".*\.time_")
        if tests:
            file = out.with_name("peer-results") / f"{machine(device)['machine']}-{commit[:8]}.json"
            more = ["--peer-python", str(peer_python.absolute())] if peer_python else []
            statuses["peers"] = python(
                "benchmarks.peers", "--device", device, "--out", str(file), *more
            )
    print(f"Finished in {time.perf_counter() - start:.0f} s.")
    print(
        ", ".join(f"{name} {'FAILED' if status else 'passed'}" for name, status in statuses.items())
    )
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
