"""Starting the worker, shielded from the user's pytest configuration."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rntk_verify.verify.options import Options, RunError, UsageError

_CONFIGURATION = "[pytest]\npython_files = *.py\njunit_suite_name = rntk-verify\njunit_family = xunit1\n"


def builtin_claims() -> Path:
    """`properties` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return next(path for path in (package / "properties", package.parent / "properties") if path.is_dir())


def split_targets(targets: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files, and the ids of claims."""
    files = [target for target in targets if target.endswith(".py") or os.sep in target]
    return files, [target for target in targets if target not in files]


def events(
    ids: list[str], options: Options, stored: dict[str, Any], *pytest_arguments: str
) -> Generator[dict[str, Any], None, None]:
    """Run the claims with these ids, or else all, and yield the worker's events. `stored` goes to `Run`."""
    files = [Path(file).resolve() for file in options.files]
    for file in files:
        if not file.exists():
            raise UsageError(f"{file} does not exist")
    sources = files + ([builtin_claims()] if ids or not files else [])
    with tempfile.TemporaryDirectory(prefix="rntk-verify-") as folder, tempfile.TemporaryFile("w+") as log:
        configuration = Path(folder, "pytest.ini")
        configuration.write_text(_CONFIGURATION)
        arguments = [*map(str, sources), "-c", str(configuration), f"--rootdir={_root(sources)}", "--noconftest"]
        arguments += ["--import-mode=importlib", "--assert=plain", "--tb=short", "-p", "no:cacheprovider"]
        request = {"arguments": [*arguments, *pytest_arguments], "options": asdict(options), "ids": ids}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "HYPOTHESIS_STORAGE_DIRECTORY": folder}
        Path(folder, "request.json").write_text(
            json.dumps(request | {"files": list(map(str, files)), "stored": stored})
        )
        command = [sys.executable, "-P", "-m", "rntk_verify.verify.runner.worker", str(Path(folder, "request.json"))]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment, text=True) as worker:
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
            raise RunError(f"the claims' process ended with status {worker.returncode}:\n{log.read()[-3000:]}")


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
