"""The built-in claims, and which claims a command selects."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from rntk_verify.verify.claims.declaration import Claim
from rntk_verify.verify.claims.loading import claims_in, distinct
from rntk_verify.verify.options import UsageError, require_known

Claims: TypeAlias = list[Claim[Any]]
_PACKAGE = Path(__file__).resolve().parents[1]
# `properties` lies inside the package in a wheel, and beside it in a checkout.
BUILT_IN = next(p for p in (_PACKAGE / "properties", _PACKAGE.parent / "properties") if p.is_dir())
TEXTBOOK = "textbook"  # As a target, it stands for all claims of that folder.
_NO_PAPERS = "laws", TEXTBOOK


def papers() -> Claims:
    """Every other folder is a paper."""
    folders = sorted(file.parent for file in BUILT_IN.glob("*/__init__.py"))
    return distinct(
        claim for folder in folders if folder.name not in _NO_PAPERS for claim in claims_in(folder)
    )


def textbook() -> Claims:
    return claims_in(BUILT_IN / TEXTBOOK)


def laws(own: Collection[str] = ("kernel", "model")) -> Claims:
    return [claim for claim in claims_in(BUILT_IN / "laws") if claim.accepts in own]


def known(ids: Sequence[str], files: Sequence[str], own: Collection[str] = ()) -> Claims:
    """The claims of the files, and the built-in ones if there are no files or `ids` names others.

    A claim of a file hides a built-in one with its id.
    """
    yours = distinct(claim for file in files for claim in claims_in(Path(file)))
    taken = {claim.id for claim in yours}
    if files and taken >= set(ids):
        return yours
    ours = laws(own) if own else papers() + (textbook() if ids else [])
    return yours + [claim for claim in ours if claim.id not in taken]


def select(ids: Sequence[str], files: Sequence[str], own: Collection[str] = ()) -> Claims:
    """Those with these ids, or else all. `own` names the user's objects, which get the laws."""
    claims = known(ids, files, own)
    found = {claim.id for claim in claims}
    if TEXTBOOK in ids and TEXTBOOK not in found and not own:
        ids = [id for id in ids if id != TEXTBOOK] + [claim.id for claim in textbook()]
    for id in ids:
        if id not in found and own and any(claim.id == id for claim in papers()):
            raise UsageError(f"--{' or --'.join(own)} does not apply to {id}")
        require_known(id, found, "claim and no file")
    return [claim for claim in claims if claim.id in ids or not ids]
