"""The subprocess behind the command line. It runs pytest on claim files, and reports events as JSON lines."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

import pytest

from rntk_verify.verify.options import Options, UsageError, require_known
from rntk_verify.verify.runner import plugin


class Relay:
    """A pytest plugin that selects claims by id and tells the parent process what happens."""

    def __init__(self, request: dict[str, Any], events: TextIO) -> None:
        self.request, self.events = request, events
        self.options = Options(**request["options"])

    def send(self, event: str, **content: Any) -> None:
        print(
            json.dumps({"event": event, **content}, allow_nan=False), file=self.events, flush=True
        )

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[plugin.REQUEST] = self.options, self.request["stored"]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.send("usage", message=f"cannot load the claims:\n{report.longreprtext}")

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        claims = [item for item in items if isinstance(item, plugin.ClaimItem) and not item.control]
        items.clear()  # pytest goes on to finish the collection even after an error here.
        ids, files = self.request["ids"], set(map(Path, self.request["files"]))
        for id in ids:
            require_known(id, [item.claim.id for item in claims], "claim and no file")
        for file in files:
            if not any(item.path.is_relative_to(file) for item in claims):
                raise UsageError(f"{file} holds no claims")
        named = [item for item in claims if item.claim.id in ids]
        own = [name for name in ("kernel", "model") if getattr(self.options, name)]
        fitting = [
            i
            for i in named or claims
            if not own or i.claim.accepts in own or any(map(i.path.is_relative_to, files))
        ]
        if unfit := [item.claim.id for item in named if item not in fitting]:
            raise UsageError(f"--{' or --'.join(own)} does not apply to {', '.join(unfit)}")
        items[:] = {item.claim: item for item in fitting}.values()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not session.testsfailed and plugin.RUN in session.config.stash:
            run = session.config.stash[plugin.RUN]
            self.send(
                "collected", claims=[claim.describe() for claim in run.sources], **run.describe()
            )

    def pytest_runtest_setup(self, item: plugin.ClaimItem) -> None:
        self.send("started", id=item.claim.id)

    def pytest_runtest_teardown(self, item: plugin.ClaimItem) -> None:
        if item.result:
            self.send("result", result=asdict(item.result))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Any:
        try:
            return (yield)
        except (UsageError, pytest.UsageError) as error:
            self.send("usage", message=str(error))
            pytest.exit(str(error), returncode=2)


def main() -> int:
    request = json.loads(Path(sys.argv[1]).read_text())
    # As with `python my_claims.py`, a file of claims may import its neighbours.
    sys.path += [str(Path(file).parent) for file in request["files"]]
    # Whatever a claim prints must not mix with the events.
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return pytest.main(request["arguments"], plugins=[plugin, Relay(request, events)])


if __name__ == "__main__":
    sys.exit(main())
