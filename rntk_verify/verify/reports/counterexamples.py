"""Counterexamples on disk, one to a file, with the options under which each was found."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rntk_verify.storage import write_atomically
from rntk_verify.verify.options import Options, UsageError
from rntk_verify.verify.reports.report import SCHEMA, Report, read_json
from rntk_verify.verify.verdicts import Result


def _subject(options: Options) -> str:
    """A counterexample says nothing about another kernel, model or data set."""
    named = [options.kernel, options.model, options.data]
    return "-" + hashlib.sha256(json.dumps(named).encode()).hexdigest()[:8] if any(named) else ""


def save(result: Result, options: Options, out: Path) -> None:
    (folder := out / "counterexamples").mkdir(exist_ok=True)
    content = {
        "schema": SCHEMA,
        "id": result.id,
        "case": result.counterexample,
        "options": asdict(options),
    }
    write_atomically(folder / f"{result.id}{_subject(options)}.json", json.dumps(content, indent=1))


def stored_for(options: Options, out: Path) -> dict[str, Any]:
    """The cases under `out` that are about the same subject, by claim."""
    found = (to_replay(path) for path in sorted(out.glob("counterexamples/[!.]*.json")))
    return {
        id: case
        for theirs, cases in found
        if _subject(theirs) == _subject(options)
        for id, case in cases.items()
    }


def to_replay(path: Path) -> tuple[Options, dict[str, Any]]:
    """The options and the cases of a counterexample's file, or of a report."""
    content = read_json(path)
    if "claims" in content:
        report = Report.read(path)
        cases = {
            result.id: result.counterexample
            for result in report.claims
            if result.counterexample is not None
        }
        return report.options, cases
    try:
        return replace(Options(), **content["options"]), {content["id"]: content["case"]}
    except (KeyError, TypeError) as error:
        raise UsageError(f"{path} is neither a report nor a counterexample") from error
