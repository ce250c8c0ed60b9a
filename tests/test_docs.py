"""The manual cannot drift: its Python runs, its links lead somewhere, and its reference pages are generated."""

import inspect
import os
import re
from pathlib import Path

import pytest

import rntk_verify as rv
from rntk_verify.verify.runner.loading import claims_in

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pages
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        if "GymEnvironment" in block:
            pytest.importorskip("gymnasium")
        exec(block, namespace)


@pages
def test_links_and_claim_ids_exist(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    assert set(re.findall(r"rntk-verify check ([a-z]+(?:-[a-z]+)+)", text)) <= claims_in("").keys()


def claims_page():
    yield "# Claims\n\nGenerated from `properties/` by `UPDATE_DOCS=1 pytest tests/test_docs.py`."
    for id, claim in claims_in("").items():
        change = claim.fault or claim.erratum
        yield f"## {id}\n\n{claim.source}. Expected: **{claim.expected()}**.\n\n{claim.statement}"
        size = inspect.signature(change).parameters.get("size")
        lines = [f"{'Planted fault' if claim.fault else 'As printed'}: {' '.join(inspect.getdoc(change).split())}"]
        lines[0] += f" Here `size` is {size.default:g}." if size else ""
        lines.append(f"Inputs: {', '.join(f'`{name}`' for name in claim.inputs)}")
        yield "\n".join(f"- {line}" for line in lines + [f"Takes `--{claim.accepts}`"] * bool(claim.accepts))


def test_claims_page_is_current():
    page, text = ROOT / "docs" / "claims.md", "\n\n".join(claims_page()) + "\n"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(text)
    assert page.read_text() == text


def test_api_page_names_everything_public():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("api.md", "own-claims.md", "odetoode.md"))
    assert [name for name in rv.__all__ if not re.search(rf"[`.]{name}\b", text)] == []
