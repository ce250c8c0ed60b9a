"""`report.json`."""

import bisect
import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rntk_verify.storage import write_atomically
from rntk_verify.verify.options import Options
from rntk_verify.verify.reports.notebook import ShownResult
from rntk_verify.verify.reports.stored import blaming, read_json
from rntk_verify.verify.verdicts import Result, Verdict

SCHEMA = 1


@dataclass
class Report:
    options: Options
    environment: dict[str, Any]
    data: dict[str, Any] | None
    pending: list[str]  # ids that were selected and have no result
    claims: list[Result] = field(default_factory=list)
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @property
    def passed(self) -> bool:
        return not self.pending and not any(
            result.fails(self.options.fail_on) for result in self.claims
        )

    @property
    def summary(self) -> str:
        counts = Counter(result.verdict for result in self.claims)
        surprises = sum(result.verdict != result.expected for result in self.claims)
        found = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
        ending = f"{surprises} not as expected" if surprises else "all as expected"
        parts = [found, ending] * bool(found) + [f"{len(self.pending)} not run"] * bool(
            self.pending
        )
        return "; ".join(parts)

    @property
    def data_summary(self) -> str:
        """What was read, and which columns were used for what."""
        if not self.data:
            return ""
        points = "labelled points" if self.data.get("labelled") else "points"
        text = f"Data: {self.data['rows']} {points} of dimension {self.data['dim']}"
        text += ", as they are." if self.data.get("as_given") else ", projected to the sphere."
        for role, names in self.data.get("columns", {}).items():
            listed = names if len(names) <= 12 else [*names[:8], "…", names[-1]]
            text += f" {role.capitalize()}: {', '.join(listed)}." * bool(names)
        return text

    @classmethod
    def read(cls, path: Path) -> "Report":
        content = read_json(path, SCHEMA)
        with blaming(path, "not a whole report"):
            claims: list[Result] = [ShownResult.from_json(claim) for claim in content["claims"]]
            return cls(
                Options(**content["options"]),
                content["environment"],
                content["data"],
                content["pending"],
                claims,
                content["created"],
            )

    def add(self, result: Result, order: list[str]) -> None:
        """`order` has the ids of all claims, which may end in any other."""
        self.pending.remove(result.id)
        bisect.insort(self.claims, result, key=lambda each: order.index(each.id))

    def write(self, folder: Path) -> None:
        content = {"schema": SCHEMA, "passed": self.passed, **asdict(self)}
        write_atomically(
            folder / "report.json",
            json.dumps(content, ensure_ascii=False, allow_nan=False, indent=1),
        )
