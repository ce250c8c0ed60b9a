"""`python -m benchmarks.mutation`: how many mutants of the mathematics the claims refute."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.mutation.mutants import shuffled
from benchmarks.mutation.study import OF_CLAIMS, OF_PROBES, THRESHOLD, Record, Study


def summary(records: list[Record]) -> Iterator[str]:
    """The counts, after the mutants that need a look."""
    for record in records:
        if record["outcome"] in OF_CLAIMS[1:]:
            size, effect = record["size"], record["probe"] or "no probe reaches it"
            effect += f" changes by {size:.0%}" if size and size < math.inf else ""
            yield f"{record['outcome']}: {record['name']} ({effect})\n{record['diff']}\n"
    probed = Counter(record["outcome"] for record in records if record["size"] is not None)
    others = Counter(record["outcome"] for record in records if record["size"] is None)
    yield "| outcome | mutants that a probe reaches | others |\n|---|--:|--:|"
    for outcome in OF_PROBES + OF_CLAIMS:
        yield f"| {outcome} | {probed[outcome]} | {others[outcome]} |"
    changing = sum(probed[outcome] for outcome in OF_CLAIMS)
    yield (
        f"\n{changing} of {len(records)} change a result by {THRESHOLD:.0%} or more, and "
        f"{probed['refuted']} of these are refuted."
    )


def main(
    paths: Annotated[
        list[str] | None, typer.Argument(help="Such as odetoode/, or flows/risk.py:68: for a line.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="The size of the sample.")] = 100,
    seed: Annotated[int, typer.Option(help="Of the sample. The claims run at seed 0.")] = 0,
    claim: Annotated[list[str] | None, typer.Option(help="Test with these claims only.")] = None,
    jobs: Annotated[int, typer.Option(min=1)] = 1,
    out: Annotated[Path, typer.Option(file_okay=False)] = Path("rntk-verify-out", "mutation"),
) -> None:
    """Mutate a sample of the lines that the claims reach, and run `quick` on each mutant.

    Fixed calls of the public API, the probes, decide whether a mutant changes a result. If it does,
    the claims that reach it run, cheapest first, until one is refuted. A run resumes from `--out`
    for as long as the source stays the same.
    """
    try:
        study = Study(out, claim or (), jobs)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    if not (mutants := study.mutants(paths or ())):
        raise typer.BadParameter("the claims reach no mutant there")
    sample, records = shuffled(mutants, seed)[:count], []
    print(f"{len(sample)} of {len(mutants)} mutants, with the seed {seed}\n", flush=True)
    with ThreadPoolExecutor(jobs) as pool:
        for record in pool.map(study.trial, sample):
            records.append(record)
            progress = f"{len(records)}/{len(sample)} {record['name']}"
            print(progress, record["outcome"], record["claim"], file=sys.stderr, flush=True)
    print("\n".join(summary(records)))


if __name__ == "__main__":
    typer.run(main)
