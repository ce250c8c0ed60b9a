"""What `needed_width` finds, as text and as files."""

import json
import textwrap
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from rntk_verify.inputs import require_positive
from rntk_verify.storage import replacing, write_atomically
from rntk_verify.verify.options import require_known
from rntk_verify.verify.reports.spreadsheet import csv_text
from rntk_verify.verify.reports.stored import blaming, read_json
from rntk_verify.widths.fit import LEVEL, Line
from rntk_verify.widths.measuring import Measurements

SCHEMA = 1
GAPS = {"kernel": "kernel at the start", "drift": "its drift", "predictions": "predictions"}
Status: TypeAlias = Literal["measured", "extrapolated", "none", "unknown"]


@dataclass(frozen=True)
class Needed:
    """A width with its 95% interval, or the `reason` why there is none.

    `confirmed_gap` is the mean gap of networks at `confirmed_width`, which was the first estimate.
    """

    width: int | None
    low: int | None
    high: int | None
    status: Status
    reason: str = ""
    confirmed_width: int | None = None
    confirmed_gap: float | None = None

    @classmethod
    def none(cls, reason: str) -> Self:
        return cls(None, None, None, "none", reason)

    @classmethod
    def unknown(cls, reason: str) -> Self:
        return cls(None, None, None, "unknown", reason)

    def __str__(self) -> str:
        if self.width is None:
            return f"{'no width will do' if self.status == 'none' else 'no answer'}: {self.reason}"
        text = f"width {self.width:,} ({LEVEL:.0%}: {self.low:,} to {self.high:,}), {self.status}"
        if self.confirmed_gap is None:
            return text
        return f"{text}; a run at {self.confirmed_width:,} gave {self.confirmed_gap:.1%}"


@dataclass(frozen=True)
class WidthStudy:
    """`rows` has each width's mean gaps, their standard errors, and the numbers of networks."""

    within: float
    seed: int
    training_rows: int
    held_out_rows: int
    rows: list[dict[str, Any]]
    needed: dict[str, Needed]
    notes: list[str]
    lines: dict[str, Line] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        def cell(row: dict[str, Any], name: str) -> str:
            return "" if row[name] is None else f"{row[name]:.2%} ± {row[f'{name}_error']:.2%}"

        table = [["width", *GAPS.values()]]
        table += [[f"{row['width']:,}", *(cell(row, name) for name in GAPS)] for row in self.rows]
        lines = [f"{width:>10}" + "".join(f"{c:>22}" for c in cells) for width, *cells in table]
        answers = [
            f"{name} within {self.within:.3g}: {found}" for name, found in self.needed.items()
        ]
        prose = [*answers, *(f"note: {note}" for note in self.notes)]
        return "\n".join(
            [*lines, "", *(textwrap.fill(p, 100, subsequent_indent="  ") for p in prose)]
        )

    def write(self, folder: str | PathLike[str]) -> None:
        """`width.json`, the table as `width.csv`, and the figure as `width.png` and `width.pdf`."""
        (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
        stored = {"schema": SCHEMA} | asdict(self)
        stored["lines"] = {name: line._asdict() for name, line in self.lines.items()}
        write_atomically(folder / "width.json", json.dumps(stored, indent=1, allow_nan=False))
        write_atomically(folder / "width.csv", csv_text(self.rows, self.rows[0]))
        figure = self.figure()
        for name in ("width.png", "width.pdf"):
            with replacing(folder / name) as scratch:
                figure.savefig(scratch, dpi=130)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """A `width.json`."""
        stored = read_json(path := Path(path), SCHEMA)
        del stored["schema"]
        with blaming(path, "not a whole width study"):
            needed = {name: Needed(**found) for name, found in stored["needed"].items()}
            lines = {name: Line(**line) for name, line in stored["lines"].items()}
            require_positive(stored["within"], "within", most=1)
            for found in needed.values():
                require_known(found.status, get_args(Status), "status")
            stored.update(needed=needed, lines=lines)
            return cls(**stored)

    def figure(self) -> Any:
        """A Matplotlib figure of the gaps, their fits and the answers."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6.4, 4.2), layout="constrained")
        axes = figure.subplots()
        for colour, (name, label) in zip(("C0", "C7", "C1"), GAPS.items(), strict=True):
            rows = [(r["width"], r[name], r[f"{name}_error"]) for r in self.rows if r[name]]
            if not rows:
                continue
            widths, means, errors = np.array(rows).T
            axes.errorbar(widths, means, errors, fmt="o", color=colour, capsize=2, label=label)
            if (found := self.needed.get(name)) and found.width and name in self.lines:
                span = np.geomspace(min(widths[0], found.width), max(widths[-1], found.width))
                middle, low, high = self.lines[name].at(span)
                axes.plot(span, middle, color=colour, linewidth=1)
                axes.fill_between(span, low, high, color=colour, alpha=0.15, linewidth=0)
                axes.axvline(
                    found.width, color=colour, linestyle=":", label=f"needs {found.width:,}"
                )
        axes.axhline(self.within, color="0.2", linestyle="--", linewidth=1, label="target")
        axes.set(xscale="log", yscale="log", xlabel="width", ylabel="relative gap (mean ± s.e.)")
        axes.legend(fontsize=8)
        return figure


def row_at(measured: Measurements, width: int) -> dict[str, Any]:
    row: dict[str, Any] = {"width": width}
    for name in GAPS:
        gaps = np.array(getattr(measured, name).get(width, []))
        error = float(gaps.std(ddof=1) / np.sqrt(len(gaps))) if len(gaps) else None
        row |= {name: float(gaps.mean()) if len(gaps) else None, f"{name}_error": error}
        row[f"{name}_networks"] = len(gaps)
    return row | {"time": measured.stopped(width).time if row["predictions"] else None}
