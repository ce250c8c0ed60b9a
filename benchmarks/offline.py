"""`python -m benchmarks.offline`: pack what `benchmarks.on_device` needs on a machine with no
network and no `.git`.
"""

import shutil
import subprocess
import sys
from typing import Annotated

import typer

from benchmarks.measure import ROOT, git

PACK = ROOT / ".offline"
ASV = [
    "asv",
    "asv_runner",
    "json5",
    "tabulate",
    "packaging",
    "importlib_metadata",
    "zipp",
    "lazy_importer",
]
SMALL_DEPENDENCIES = ["latex2mathml"]  # of ours, those that a machine with torch seldom has


def main(
    python: Annotated[str, typer.Option(help="The Python version on that machine.")] = "3.12",
    architecture: str = "x86_64",
) -> None:
    shutil.rmtree(PACK, ignore_errors=True)
    PACK.mkdir()
    git("bundle", "create", PACK / "repository.bundle", "HEAD")
    platforms = [f"--platform=manylinux{tag}_{architecture}" for tag in ("_2_28", "_2_17", "2014")]
    command = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--no-deps",
        "--only-binary=:all:",
        *platforms,
    ]
    subprocess.run(
        [*command, "--python-version", python, "--dest", PACK, *ASV, *SMALL_DEPENDENCIES],
        check=True,
    )
    print(f"Copy the checkout with {PACK.name}/, and run there: python -m benchmarks.on_device")


if __name__ == "__main__":
    typer.run(main)
