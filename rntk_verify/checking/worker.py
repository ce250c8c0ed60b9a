"""The subprocess behind the command line. It reads one request, and writes events as JSON lines."""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import psutil

from rntk_verify.verify.options import Options, UsageError


def events(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from rntk_verify.checking import catalogue
    from rntk_verify.checking.runs import Run, require_no_fixtures

    options, ids = Options(**request["options"]), request["ids"]
    if options.ignore:  # The further words of `--ignore a b` arrive as ids.
        known = {claim.id for claim in catalogue.known(ids, options.files, options.own)}
        options = replace(options, ignore=(*options.ignore, *(id for id in ids if id not in known)))
        ids = [id for id in ids if id in known]
    claims = catalogue.select(ids, options.files, options.own)
    collected = {"event": "collected", "claims": [claim.describe() for claim in claims]}
    if request.get("listing"):
        yield collected
        return
    require_no_fixtures(claims)
    run = Run(claims, options)
    yield collected | run.describe() | {"options": asdict(options)}
    for claim in claims:
        if claim.id not in request["finished"]:
            yield {"event": "started", "id": claim.id}
            known_cases = request.get("retry", {}).get(claim.id, ())
            result = run.search(claim).run(known_cases, request.get("replay", {}).get(claim.id))
            yield {"event": "result", "result": asdict(result)}


def _end_with_the_parent(pipe: int) -> None:
    """The parent holds the pipe open for as long as it lives, however it ends."""
    os.read(pipe, 1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Whatever a claim prints must not mix with the events.
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        for event in events(request):
            print(json.dumps(event, allow_nan=False), file=out, flush=True)
    except UsageError as error:
        print(json.dumps({"event": "usage", "message": str(error)}), file=out, flush=True)


if __name__ == "__main__":
    main()
