"""Check learning theory by experiment.

Each name of `api.py` loads on first use. So the command line starts without torch, and a claim
that needs no kernel loads none.
"""

import ast
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rntk_verify.api import *  # noqa: F403

__version__ = "0.1.0"


@cache
def _homes() -> dict[str, str]:
    source = resources.files(__name__).joinpath("api.py").read_text(encoding="utf-8")
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name not in _homes():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(_homes()[name], fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(_homes())
