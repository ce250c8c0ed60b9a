"""A run: options that have been checked against the claims, and the data that they name."""

import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from rntk_verify import __version__
from rntk_verify.data.files import read_dataset
from rntk_verify.verify.cases import CaseSource
from rntk_verify.verify.claims import Claim, require_distinct_ids
from rntk_verify.verify.options import Options, UsageError, require_known
from rntk_verify.verify.own import with_own_objects
from rntk_verify.verify.search import Search
from rntk_verify.verify.subject import Subject
from rntk_verify.verify.verdicts import Result

# The budget is split as if this many claims ran, so that a claim gets the same share alone as in company.
BUDGET_SHARES = 64


class Run:
    """`retry` and `replay` hold stored cases by claim: to be tried before the search, or in place of it.

    `finished` holds the results from before a crash.
    """

    def __init__(
        self,
        claims: Sequence[Claim],
        options: Options,
        retry: dict[str, Any] | None = None,
        replay: dict[str, Any] | None = None,
        finished: dict[str, Any] | None = None,
    ) -> None:
        self.options, self.retry, self.replay, self.finished = (
            options,
            retry or {},
            replay or {},
            finished or {},
        )
        for name in ("data", "kernel", "model"):
            if (
                getattr(options, name) == "" and not replay
            ):  # An unset shell variable must not check our own objects.
                raise UsageError(f"--{name} is empty")
        self.subject = with_own_objects(Subject(usable_device(options.device)), options)
        self.budget = options.false_refutations / max(BUDGET_SHARES, len(claims))
        require_distinct_ids(claims)
        inputs = {name for claim in claims for name in claim.inputs}
        for name in options.settings:
            require_known(name, inputs, "input of the selected claims")
        try:
            self.data = read_dataset(Path(options.data)) if options.data else None
        except (OSError, ValueError, MemoryError) as error:
            raise UsageError(f"--data: {error}") from error
        self.sources = {claim: CaseSource(claim, options, self.data) for claim in claims}
        if (
            self.data is not None
            and not replay
            and not any(source.points for source in self.sources.values())
        ):
            raise UsageError("--data has no effect: none of the selected claims takes points")

    def check(self, claim: Claim, control: bool = False) -> Result:
        if claim.id in self.finished:
            return Result.from_json(self.finished[claim.id])
        source = self.sources[claim]
        search = Search(source, self.subject, self.budget, control)
        if claim.id in self.replay:
            return search.run(self.replay[claim.id], searching=False)
        # An erratum is refuted by a new search every time.
        known = None if claim.erratum else self.retry.get(claim.id)
        return search.run(known if known is not None and source.could_draw(known) else None)

    def describe(self) -> dict[str, Any]:
        device = self.subject.device
        environment = {
            "rntk-verify": __version__,
            **{package: version(package) for package in ("torch", "numpy", "numba", "hypothesis")},
            "python": platform.python_version(),
            "platform": platform.platform(),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        }
        data = self.data and {
            "rows": len(self.data.points),
            "dim": self.data.points.shape[1],
            "labelled": self.data.labels is not None,
        }
        return {"environment": environment, "data": data}


def check_claim(claim: Claim, *, control: bool = False, **options: Any) -> Result:
    """Run one claim, or its control, in this process. `options` are the fields of `Options`."""
    if control and not claim.has_control:
        raise UsageError(f"{claim.id} has neither a fault nor an erratum, so it has no control")
    return Run([claim], Options(**options)).check(claim, control)


def usable_device(name: str) -> torch.device:
    usable = (
        ["cpu"]
        + ["cuda"] * torch.cuda.is_available()
        + [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    )
    if name not in usable:
        raise UsageError(
            f"the device {name} is not available; this machine has: {', '.join(usable)}"
        )
    return torch.device(name)
