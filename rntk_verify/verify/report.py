"""`report.json`."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rntk_verify.storage import write_atomically
from rntk_verify.verify.options import Options
from rntk_verify.verify.verdicts import Result

SCHEMA = 1


@dataclass
class Report:
    options: Options
    environment: dict[str, Any]
    data: dict[str, int] | None
    pending: list[str]  # ids that were selected and have no result
    claims: list[Result] = field(default_factory=list)
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @property
    def passed(self) -> bool:
        return not self.pending and not any(result.fails(self.options.fail_on) for result in self.claims)

    def add(self, result: Result) -> None:
        self.pending.remove(result.id)
        self.claims.append(result)

    def write(self, folder: Path) -> None:
        content = {"schema": SCHEMA, "passed": self.passed, **asdict(self)}
        write_atomically(folder / "report.json", json.dumps(content, ensure_ascii=False, allow_nan=False, indent=1))
