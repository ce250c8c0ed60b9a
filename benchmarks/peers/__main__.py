"""`python -m benchmarks.peers`: print the speed table.

Exits with 1 if the two sides of a row disagree.
"""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.peers.rows import GROUPS, Bench, Row, measure


def markdown(row: Row) -> str:
    target = (
        ""
        if row.target is None
        else f"{row.target:.3g}×" + ("" if row.ratio >= row.target else " (missed)")
    )
    difference = f"{row.difference:.0e}" + (
        "" if row.difference <= row.tolerance else " (DISAGREE)"
    )
    times = f"{row.seconds * 1e3:.4g} | {row.peer_seconds * 1e3:.4g}"
    return f"| {row.work} | {row.peer} | {times} | {row.ratio:.3g}× | {target} | {difference} |"


def main(
    peer_python: Annotated[
        Path | None,
        typer.Option(
            exists=True, help="A Python with requirements.txt; else those rows are left out."
        ),
    ] = None,
    device: str = "cpu",
    only: Annotated[
        list[str] | None, typer.Option(help=", ".join(group.__name__ for group in GROUPS))
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write the rows to this JSON file.")] = None,
) -> None:
    groups = [group for group in GROUPS if not only or group.__name__ in only]
    if not groups or (peer_python and device != "cpu"):
        raise typer.BadParameter(
            "--only must name a group, and neural-tangents runs on the CPU alone"
        )
    print("| work | peer | ours, ms | peer, ms | ratio | target | largest difference |")
    print("|---|---|--:|--:|--:|--:|--:|")
    rows = []
    for group in groups:
        # A process for each, since what ran before changes how fast the allocator is, for some
        # peers by half.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found = process.submit(
                measure, group, Bench(device, peer_python and peer_python.absolute())
            ).result()
        rows += found
        print(*map(markdown, found), sep="\n", end="\n" * bool(found), flush=True)
        if out:  # after each group, so that a run that is cut off keeps its rows
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(json.dumps([asdict(row) for row in rows], indent=1) + "\n")
    raise typer.Exit(0 if all(row.difference <= row.tolerance for row in rows) else 1)


if __name__ == "__main__":
    typer.run(main)
