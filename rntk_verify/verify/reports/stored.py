"""Opening the JSON files that this or an earlier release wrote."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rntk_verify.verify.options import UsageError


def read_json(path: Path, schema: int) -> dict[str, Any]:
    """`schema` is the latest that this release knows for such a file."""
    with blaming(path, "damaged, or was not written by rntk-verify"):
        content = json.loads(path.read_bytes())
        later = content["schema"] > schema
    if later:
        raise UsageError(
            f"{path} has schema {content['schema']}, from a later release; upgrade rntk_verify"
        )
    return content


@contextmanager
def blaming(path: Path, fault: str) -> Iterator[None]:
    """What goes wrong in taking the file apart becomes "`path` is `fault`", with the cause."""
    try:
        yield
    except KeyError as error:
        raise UsageError(f"{path} is {fault}: it has no {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is {fault}: {error}") from error
