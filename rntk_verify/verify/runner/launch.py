"""Starting the worker, shielded from the user's pytest configuration."""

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
_CONFIGURATION = (
    "[pytest]\npython_files = *.py\njunit_suite_name = rntk-verify\njunit_family = xunit1\n"
)


def builtin_claims() -> Path:
    """`properties` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return next(
        path for path in (package / "properties", package.parent / "properties") if path.is_dir()
    )


def split_targets(targets: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files, and the ids of claims."""
    files = [target for target in targets if target.endswith(".py") or os.sep in target]
    return files, [target for target in targets if target not in files]


def events(
    ids: list[str], options: Options, stored: dict[str, Any], *pytest_arguments: str
) -> Events:
    """Run the claims with these ids, or else all, and yield the worker's events. `stored` goes to `Run`.

    A claim that takes its process down is an error, and a new worker goes on with the rest.
    """
    claims: dict[str, Event] = {}
    finished: dict[str, Event] = {}
    while True:
        running = None
        try:
            with closing(
                _worker(ids, options, stored | {"finished": finished}, pytest_arguments)
            ) as worker:
                for event in worker:
                    if event["event"] == "collected" and not claims:
                        claims = {claim["id"]: claim for claim in event["claims"]}
                        yield event
                    elif event["event"] == "started" and event["id"] not in finished:
                        running = event["id"]
                        yield event
                    elif event["event"] == "result" and running:
                        finished[running], running = event["result"], None
                        yield event
            if not running:
                return
            reason = "the claim ended its process"
        except RunError as error:
            if not running:
                raise
            reason = str(error)
        finished[running] = asdict(Result(**claims[running], verdict=Verdict.ERROR, reason=reason))
        yield {"event": "result", "result": finished[running]}


def _worker(
    ids: list[str], options: Options, stored: dict[str, Any], pytest_arguments: Sequence[str]
) -> Events:
    files = [Path(file).resolve() for file in options.files]
    for file in files:
        if not file.exists():
            raise UsageError(f"{file} does not exist")
    sources = files + ([builtin_claims()] if ids or not files else [])
    with (
        tempfile.TemporaryDirectory(prefix="rntk-verify-") as folder,
        tempfile.TemporaryFile("w+") as log,
    ):
        configuration = Path(folder, "pytest.ini")
        configuration.write_text(_CONFIGURATION)
        arguments = [
            *map(str, sources),
            "-c",
            str(configuration),
            f"--rootdir={_root(sources)}",
            "--noconftest",
        ]
        arguments += [
            "--import-mode=importlib",
            "--assert=plain",
            "--tb=short",
            "-p",
            "no:cacheprovider",
        ]
        content = {
            "arguments": [*arguments, *pytest_arguments],
            "options": asdict(options),
            "ids": ids,
        }
        request = Path(folder, "request.json")
        request.write_text(json.dumps(content | {"files": list(map(str, files)), "stored": stored}))
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")
        }
        environment |= {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "HYPOTHESIS_STORAGE_DIRECTORY": folder,
        }
        command = [sys.executable, "-P", "-m", "rntk_verify.verify.runner.worker", str(request)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=environment, text=True
        ) as worker:
            assert worker.stdout is not None
            try:
                for event in map(json.loads, worker.stdout):
                    if event["event"] == "usage":
                        raise UsageError(event["message"])
                    yield event
            except BaseException:
                _stop(worker)
                raise
        if worker.returncode not in (0, 1):
            log.seek(0)
            if worker.returncode < 0:
                raise RunError(
                    f"the claims' process was ended by a signal: {signal.strsignal(-worker.returncode)}"
                )
            raise RunError(
                f"the claims' process ended with status {worker.returncode}:\n{log.read()[-3000:]}"
            )


def _root(sources: list[Path]) -> Path:
    return Path(os.path.commonpath([source.parent for source in sources]))


def _stop(worker: subprocess.Popen[str]) -> None:
    """Give pytest a moment to write its JUnit file."""
    try:
        worker.wait(timeout=0.2)
    except subprocess.TimeoutExpired:
        worker.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
        try:
            worker.wait(timeout=3)
        except subprocess.TimeoutExpired:
            worker.kill()
