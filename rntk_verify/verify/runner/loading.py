"""The claims of a file, without pytest: for sweeps, whose cells each run one claim."""

import hashlib
import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path

from rntk_verify.verify.claims import Claim, require_distinct_ids
from rntk_verify.verify.options import UsageError
from rntk_verify.verify.runner.launch import builtin_claims


@cache
def source_digest(source: str) -> str:
    """Of a file of claims, or of the built-in ones for ""."""
    files = [Path(source)] if source else sorted(builtin_claims().glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


@cache
def claims_in(source: str) -> dict[str, Claim]:
    """The claims of a file, or the built-in ones for ""."""
    path = Path(source) if source else builtin_claims() / "__init__.py"
    spec = importlib.util.spec_from_file_location(f"claims_{source_digest(source)}", path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path} is not a Python file")
    sys.path += [str(path.parent)] * bool(source)  # A user's file may import its neighbours.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {path}: {type(error).__name__}: {error}") from error
    files = [] if source else sorted(path.parent.glob("test_*.py"))
    modules = [module, *(importlib.import_module(f"{spec.name}.{file.stem}") for file in files)]
    claims = dict.fromkeys(
        item for module in modules for item in vars(module).values() if isinstance(item, Claim)
    )
    if not claims:
        raise UsageError(f"{path} holds no claims")
    require_distinct_ids(claims)
    return {claim.id: claim for claim in claims}
