"""asv's result files: reading their cases, and adding a run to those of earlier runs."""

import itertools
import json
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_PER_BENCHMARK = ("params", "version", "started_at", "duration")


class Measurement(NamedTuple):
    """`value` is None for a failure and NaN for a skip, as in asv."""

    value: float | None
    version: str

    @property
    def ran(self) -> bool:
        return self.value is not None and not math.isnan(self.value)


def _labels(row: dict[str, Any]) -> list[str]:
    return [f"({', '.join(case)})" if case else "" for case in itertools.product(*row["params"])]


def _rows(content: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, row in content["results"].items():
        yield name, dict(zip(content["result_columns"], row, strict=False))


def read_results(folder: Path, pattern: str) -> dict[str, Measurement]:
    """By asv's name for a case. It also writes NaN for the cases that `pattern` did not select."""
    found = {}
    for file in folder.glob("*/*-existing-*.json"):
        for name, row in _rows(json.loads(file.read_text())):
            labels = _labels(row)
            values, samples = (
                row.get(key) or [None] * len(labels) for key in ("result", "samples")
            )
            for label, value, taken in zip(labels, values, samples, strict=True):
                if re.search(pattern, name + label):
                    found[name + label] = Measurement(
                        min(taken) if taken else value, row["version"]
                    )
    return found


def file_away(file: Path, folder: Path, pattern: str, environment: dict[str, Any]) -> None:
    """Add a result to `folder`, under a name without the interpreter's path.

    The `environment` stands beside the results and not among the machine's parameters, where each
    change would start a new series.
    """
    content, name = json.loads(file.read_text()), file.name
    if "env_name" in content:
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        content |= {"env_name": f"existing-py{python}", "python": python}
        content["params"]["python"] = python
        name = f"{content['commit_hash'][:8]}-{content['env_name']}.json"
        earlier = json.loads((folder / name).read_text()) if (folder / name).exists() else None
        if earlier:
            content["results"] = merged(earlier, content, pattern)
        others = [
            known for known in (earlier or {}).get("environments", []) if known != environment
        ]
        content["environments"] = [*others, environment]
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f".{name}"
    scratch.write_text(json.dumps(content) + "\n")
    scratch.replace(folder / name)


def merged(earlier: dict[str, Any], latest: dict[str, Any], pattern: str) -> dict[str, list[Any]]:
    """The `earlier` results, with the cases that `pattern` selected taken from the `latest`."""
    rows, columns = dict(_rows(earlier)), latest["result_columns"]
    for name, row in _rows(latest):
        old, labels = rows.get(name), _labels(row)
        if old and old["version"] == row["version"]:
            known = _labels(old)
            kept = [x for x in labels if x in known and not re.search(pattern, name + x)]
            for column in (column for column in columns if column not in _PER_BENCHMARK):
                if old.get(column) and kept:
                    row[column] = row.get(column) or [None] * len(labels)
                    for label in kept:
                        row[column][labels.index(label)] = old[column][known.index(label)]
        rows[name] = row
    last = {name: max(i for i, c in enumerate(columns) if c in row) for name, row in rows.items()}
    return {name: [row.get(c) for c in columns[: last[name] + 1]] for name, row in rows.items()}
