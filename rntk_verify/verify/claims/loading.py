"""Finding the claims of a file or a folder."""

import hashlib
import importlib
import sys
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from rntk_verify.verify.claims.declaration import Claim
from rntk_verify.verify.options import UsageError

_NO_CLAIMS = ("conftest.py", "setup.py", "__main__.py")


def python_files(path: Path) -> Iterator[Path]:
    """The file itself, or those of the folder and of its folders, in order."""
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        hidden = entry.name.startswith(".") or entry.name in _NO_CLAIMS
        if entry.is_dir() and not (hidden or entry.is_symlink() or (entry / "pyvenv.cfg").exists()):
            yield from python_files(entry)
        elif entry.suffix == ".py" and not hidden:
            yield entry


def source_digest(path: Path) -> str:
    content = b"".join(file.read_bytes() for file in python_files(path))
    return hashlib.sha256(content).hexdigest()[:16]


def claims_in(path: Path) -> list[Claim[Any]]:
    """The claims of a file or a folder, in the order of the source."""
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    found = [
        item
        for file in python_files(path.resolve())
        for item in vars(_load(file)).values()
        if isinstance(item, Claim)
    ]
    if not found:
        raise UsageError(f"{path} holds no claims")
    return distinct(found)


def distinct(claims: Iterable[Claim[Any]]) -> list[Claim[Any]]:
    """Each claim once, although a neighbour may have imported its file under another name."""
    kept: list[Claim[Any]] = []
    for claim in dict.fromkeys(claims):
        twins = (other.body for other in kept if other.id == claim.id)
        if not any(
            _place(body) == _place(claim.body) and body.__module__ != claim.body.__module__
            for body in twins
        ):
            kept.append(claim)
    for id, count in Counter(claim.id for claim in kept).items():
        if count > 1:
            raise UsageError(f"{count} claims have the id {id}")
    return kept


def _place(body: Any) -> tuple[str, int]:
    return body.__code__.co_filename, body.__code__.co_firstlineno


def _load(file: Path) -> ModuleType:
    """As part of its package, if it is in one, and under a name that no other module has."""
    root = file.parent
    while (root / "__init__.py").exists() and (root.parent / "__init__.py").exists():
        root = root.parent
    in_package = (root / "__init__.py").exists()
    # As with `python my_claims.py`, a file may import its neighbours.
    if (neighbours := str(root.parent if in_package else root)) not in sys.path:
        sys.path.append(neighbours)
    package = "claims_" + hashlib.sha256(bytes(root)).hexdigest()[:12]
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(root)]
        sys.modules[package] = module_from_spec(spec)
    folders = ".".join([package, *file.parent.relative_to(root).parts])
    name = f"{folders}.{file.stem.replace('.', '_')}"
    try:
        if name not in sys.modules:
            importlib.import_module(folders)
            _execute(name, file)
        return sys.modules[name]
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A script may call `exit`, and a test file pytest's `skip`.
        sys.modules.pop(name, None)
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"cannot load {file}{''.join(lines[-1:])}: {cause}") from error


def _execute(name: str, file: Path) -> None:
    spec = spec_from_file_location(name, file, submodule_search_locations=None)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
