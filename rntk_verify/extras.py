"""Optional dependencies."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f'this needs {module}; in your clone of rntk_verify, run: pip install ".[{extra}]"'
        raise ModuleNotFoundError(message, name=module) from error
