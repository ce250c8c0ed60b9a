"""Running claims in a worker, so that one which kills its process does not end the run."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

from rntk_verify.verify.options import Options, RunError, UsageError
from rntk_verify.verify.verdicts import Result, Verdict

Event: TypeAlias = dict[str, Any]
Events: TypeAlias = Generator[Event, None, None]


def split_targets(targets: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files and folders, and the ids of claims."""

    def is_path(target: str) -> bool:
        holds_python = Path(target).is_dir() and any(Path(target).rglob("*.py"))
        return target.endswith(".py") or os.sep in target or "/" in target or holds_python

    files = list(filter(is_path, targets))
    return files, [target for target in targets if target not in files]


def events(ids: list[str], options: Options, **request: Any) -> Events:
    """Run the claims with these ids, or else all, and yield the worker's events.

    A claim that takes its process down is an error, and a new worker goes on with the rest.
    """
    claims: dict[str, Event] = {}
    finished: list[str] = []
    request |= {"ids": ids, "options": asdict(options), "finished": finished}
    while True:
        running, reason = None, "the claim ended its process"
        try:
            with closing(_worker(request)) as worker:
                for event in worker:
                    if event["event"] == "collected":
                        if claims:
                            continue
                        claims = {claim["id"]: claim for claim in event["claims"]}
                    elif running := event.get("id"):
                        finished.append(running)
                    yield event
        except RunError as error:
            if not running:
                raise
            reason = str(error)
        if not running:
            return
        result = Result(**claims[running], verdict=Verdict.ERROR, reason=reason)
        yield {"event": "result", "result": asdict(result)}


def _worker(request: dict[str, Any]) -> Events:
    command = [sys.executable, "-P", "-m", "rntk_verify.checking.worker"]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryDirectory(prefix="rntk-verify-") as folder,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=log,
            env=os.environ | {"HYPOTHESIS_STORAGE_DIRECTORY": folder},
            text=True,
        ) as worker,
    ):
        assert worker.stdin and worker.stdout
        try:
            print(json.dumps(request), file=worker.stdin, flush=True)
            for event in map(json.loads, worker.stdout):
                if event["event"] == "usage":
                    raise UsageError(event["message"])
                yield event
        except BaseException:
            worker.stdin.close()  # The worker then ends, with whatever it has started.
            try:
                worker.wait(timeout=2)
            except subprocess.TimeoutExpired:
                worker.kill()
            raise
        if (status := worker.wait()) < 0:
            raise RunError(
                f"the claims' process was ended by a signal: {signal.strsignal(-status)}"
            )
        if status:
            log.seek(0)
            raise RunError(f"the claims' process ended with status {status}:\n{log.read()[-3000:]}")
