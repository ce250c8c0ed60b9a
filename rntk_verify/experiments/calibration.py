"""How often verdicts are wrong: on the true code, on planted faults, and in the intervals
themselves.
"""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rntk_verify import __version__
from rntk_verify.checking.catalogue import BUILT_IN, select
from rntk_verify.checking.launch import split_targets
from rntk_verify.checking.runs import check_claim
from rntk_verify.experiments.experiment import grouped
from rntk_verify.experiments.sweep import Cell, Row
from rntk_verify.seeds import stream
from rntk_verify.verify.claims.declaration import Claim
from rntk_verify.verify.claims.loading import claims_in, source_digest
from rntk_verify.verify.evidence import statistics

ALPHA, TRIALS = 0.002, 20_000  # about the level at which a quick run judges an interval
NOISES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
    "log-normal": lambda rng, shape: rng.lognormal(size=shape) - np.exp(0.5),
}


def cells(
    targets: list[str], seeds: range, fault_seeds: range, profile: str, device: str
) -> list[Cell]:
    files, ids = split_targets(targets)
    claims = select(ids, files)
    sources = {claim.id: file for file in files for claim in claims_in(Path(file))}
    digests = {source: source_digest(Path(source or BUILT_IN)) for source in ["", *files]}

    def cell(function: str, id: str, seed: int, **more: object) -> Cell:
        source = sources.get(id, "")
        code = f"{__version__}-{digests[source]}"  # Edited claims must not take up old verdicts.
        settings = {"source": source, "code": code, "claim": id, "seed": seed, "profile": profile}
        return Cell(f"{__name__}:{function}", 1, settings | more, device)

    found = [cell("verdict", c.id, seed, control=False) for seed in seeds for c in claims]
    found += [
        cell("verdict", c.id, seed, control=True)
        for seed in fault_seeds
        for c in claims
        if c.has_control
    ]
    found += [
        cell("smallest_fault", c.id, seed) for seed in fault_seeds[:1] for c in claims if _size(c)
    ]
    return found + [
        Cell(f"{__name__}:coverage", 1, {"noise": noise, "seed": seeds[0]}) for noise in NOISES
    ]


def _claim(source: str, id: str) -> Claim[Any]:
    return select([id], [source] if source else [])[0]


def verdict(*, source: str, code: str, claim: str, **options: Any) -> list[Row]:
    result = check_claim(_claim(source, claim), **options)
    return [{"verdict": result.verdict, "expected": result.expected, "reason": result.reason}]


def _size(claim: Claim) -> float | None:
    parameter = inspect.signature(claim.fault).parameters.get("size") if claim.fault else None
    return parameter.default if parameter else None


def smallest_fault(*, source: str, code: str, claim: str, **options: object) -> list[Row]:
    """Quarter the fault's `size` until the claim misses it, at most 12 times."""
    original, smallest = _claim(source, claim), None
    planted = _size(original)
    assert original.fault and planted
    for size in (planted / 4**step for step in range(13)):
        weaker = replace(original, fault=partial(original.fault, size=size))  # type: ignore[call-arg]
        if check_claim(weaker, control=True, **options).verdict != "refuted":
            break
        smallest = size
    return [{"planted": planted, "smallest": smallest}]


def coverage(*, noise: str, seed: int, device: str) -> list[Row]:
    """How often each interval misses a known answer."""
    rng, x = stream(seed, "coverage", noise), np.log([1, 4, 16])

    def misses(intervals: Iterator[statistics.Interval], truth: float) -> int:
        return sum(not low <= truth <= high for _, low, high in intervals)

    found = {}
    for count in (12, 32):
        samples = NOISES[noise](rng, (TRIALS, count, 3))
        found["mean", count] = misses(
            (statistics.mean_interval(sample[:, 0], ALPHA) for sample in samples), 0
        )
        # As in a width sweep, the smallest size is the noisiest, so the noise's skew does not
        # cancel.
        found["exponent", count] = misses(
            (statistics.slope_interval(x, y * [2, 1, 1] - x, ALPHA) for y in samples), -1
        )
    if noise == "normal":
        counts = rng.binomial(200, 0.97, TRIALS).tolist()
        found["probability", 200] = misses(
            (statistics.frequency_interval(k, 200, ALPHA) for k in counts), 0.97
        )
    return [
        {"estimator": name, "replicates": count, "misses": value}
        for (name, count), value in found.items()
    ]


def _share(count: int, total: int) -> str:
    _, low, high = statistics.frequency_interval(count, total, 0.05) if total else (0, 0, 1)
    return f"{count}/{total} [{low:.1%}, {high:.1%}]" if total else ""


def tables(rows: list[Row]) -> Iterator[str]:
    """Markdown. Brackets hold exact 95% intervals."""
    verdicts = "wrong verdict | inconclusive or error | control as expected"
    yield f"| claim | {verdicts} | smallest fault caught |"
    yield "|---|---|---|---|---|"
    judged = [row for row in rows if "claim" in row]
    for id, runs in (
        grouped(judged, "claim") | {"**all**": [row for row in judged if "verdict" in row]}
    ).items():
        plain, controls = (
            [row for row in runs if row.get("control") is flag] for flag in (False, True)
        )
        unclear = sum(row["verdict"] in ("inconclusive", "error") for row in plain)
        wrong = sum(row["verdict"] != row["expected"] for row in plain) - unclear
        caught = sum(row["verdict"] == row["expected"] for row in controls)
        sizes = [row["smallest"] for row in runs if "smallest" in row]
        size = (
            f"{max(sizes):.2g}, of {runs[-1]['planted']:g} planted"
            if sizes and all(sizes)
            else "none" * bool(sizes)
        )
        shares = (
            _share(wrong, len(plain)),
            _share(unclear, len(plain)),
            _share(caught, len(controls)),
        )
        yield f"| {id} | {' | '.join(shares)} | {size} |"
    yield f"\n| interval | noise | replicates | misses, of a nominal {ALPHA:.1%} |"
    yield "|---|---|--:|---|"
    for row in (row for row in rows if "estimator" in row):
        noise = "binomial" if row["estimator"] == "probability" else row["noise"]
        share = row["misses"] / TRIALS
        yield f"| {row['estimator']} | {noise} | {row['replicates']} | {share:.2%} |"
