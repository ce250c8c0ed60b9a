"""Counterexamples on disk, one to a file, with the options under which each was found."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rntk_verify.storage import write_atomically
from rntk_verify.verify.options import Options
from rntk_verify.verify.reports.report import SCHEMA, Report
from rntk_verify.verify.reports.stored import blaming, read_json
from rntk_verify.verify.verdicts import Result


def _about(options: Options) -> list[str | None]:
    """A counterexample says nothing about another kernel, model or data set."""
    return [options.kernel, options.model, options.data]


def save(result: Result, options: Options, out: Path) -> None:
    (folder := out / "counterexamples").mkdir(exist_ok=True)
    pins = sorted(pin for pin in options.settings.items() if pin[0] in result.inputs)
    context = [*_about(options), *pins]
    suffix = (
        "-" + hashlib.sha256(json.dumps(context).encode()).hexdigest()[:8] if any(context) else ""
    )
    content = {
        "schema": SCHEMA,
        "id": result.id,
        "case": result.counterexample,
        "choices": result.choices,
        "options": asdict(options),
    }
    write_atomically(folder / f"{result.id}{suffix}.json", json.dumps(content, indent=1))


def stored_for(options: Options, out: Path) -> dict[str, list[dict[str, Any]]]:
    """By claim, the cases under `out` that are about the same objects and can be drawn again."""
    found: dict[str, list[dict[str, Any]]] = {}
    for path in sorted(out.glob("counterexamples/[!.]*.json")):
        content = read_json(path, SCHEMA)
        if _about(to_replay(path)[0]) == _about(options) and "choices" in content:
            found.setdefault(content["id"], []).append(content)
    return found


def to_replay(path: Path) -> tuple[Options, dict[str, Any]]:
    """The options and the cases of a counterexample's file, or of a report."""
    content = read_json(path, SCHEMA)
    if "claims" in content:
        report = Report.read(path)
        cases = {
            result.id: result.counterexample
            for result in report.claims
            if result.counterexample is not None
        }
        return report.options, cases
    with blaming(path, "neither a report nor a counterexample"):
        return Options(**content["options"]), {content["id"]: {**content["case"]}}
