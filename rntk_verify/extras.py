"""Optional dependencies."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f'this needs {module}; run: pip install "rntk-verify[{extra}]"'
        raise ModuleNotFoundError(message, name=module) from error
