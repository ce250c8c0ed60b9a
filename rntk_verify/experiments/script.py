"""A user's Python file as a value, so that a Dask worker runs the very text that was read here."""

import ast
import hashlib
import importlib.util
import sys
import tokenize
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from rntk_verify.verify.options import UsageError


@dataclass(frozen=True)
class Script:
    path: str
    source: str
    package: str  # for its relative imports
    root: str  # the folder from which it imports its neighbours

    @classmethod
    def find(cls, name: str) -> "Script":
        """From the path of a file, or the name of a module."""
        path, package, root = Path(name), "", Path(name).parent
        try:
            if path.suffix != ".py":
                _allow_imports_from(root := Path.cwd())
                spec = importlib.util.find_spec(name)
                if spec is None or not spec.origin:
                    raise ImportError("there is no such module")
                path, package = Path(spec.origin), spec.parent or ""
            with tokenize.open(path) as file:
                return cls(str(path.resolve()), file.read(), package, str(root.resolve()))
        except (OSError, ImportError, SyntaxError, ValueError) as error:
            raise UsageError(f"cannot load {name}: {error}") from error

    @property
    def module(self) -> ModuleType:
        return _executed(self)

    def digest(self, without: Collection[str]) -> str:
        """Of its code and that of the neighbours that it imports, but for comments, layout, and its
        statements that define these names.
        """
        kept = [node for node in ast.parse(self.source).body if _defined(node) not in without]
        found, pending = {Path(self.path): kept}, [Path(self.path)]
        while pending:
            path = pending.pop()
            for other in _imported(ast.Module(found[path], []), path, Path(self.root)):
                if other not in found:
                    found[other] = ast.parse(other.read_bytes()).body
                    pending.append(other)
        return _digest("\n".join(ast.unparse(node) for body in found.values() for node in body))

    def describe(self, error: BaseException) -> str:
        """With the last line of this file that led to the `error`."""
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == self.path]
        return f"{Path(self.path).name}{''.join(lines[-1:])}: {type(error).__name__}: {error}"


@cache
def _executed(script: Script) -> ModuleType:
    """Under a name of its own: a worker may outlive an edit, or serve two files of one name."""
    _allow_imports_from(Path(script.root))
    name = f"sweep_{_digest(script.path + script.source)}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = script.path, script.package
    try:
        exec(compile(script.source, script.path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {script.describe(error)}") from error
    return module


def _imported(tree: ast.Module, path: Path, root: Path) -> Iterator[Path]:
    """The files under `root` that the code of `path` imports, also within functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, prefix = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                place = path.parents[level - 1] if level else root
                for part in f"{prefix}.{alias.name}".strip(".").split("."):
                    place /= part
                    files = place / "__init__.py", place.with_suffix(".py")
                    yield from filter(Path.is_file, files)


def _allow_imports_from(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _defined(statement: ast.stmt) -> str | None:
    match statement:
        case (
            ast.FunctionDef(name=name)
            | ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
        ):
            return name
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
