import json
from pathlib import Path

import pytest

import rntk_verify as rv
from rntk_verify.verify.options import UsageError
from rntk_verify.verify.reports.counterexamples import to_replay
from rntk_verify.verify.reports.report import Report

FORMATS = Path(__file__).parents[1] / "formats"
READERS = {
    "width.json": rv.WidthStudy.read,
    "report.json": Report.read,
    "counterexample.json": to_replay,
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_again_opens(name, encoding, tmp_path):
    text = (FORMATS / name).read_text(encoding="utf-8")
    (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    assert READERS[name](tmp_path / name) == READERS[name](FORMATS / name)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("width.json", '"seed": 0,', '"seed": 0', "damaged.*line 1 column"),
        ("width.json", '"schema": 1', '"schema": 2', "later release"),
        ("width.json", '"needed"', '"wanted"', "not a whole width study: it has no 'needed'"),
        ("width.json", '"within": 0.05', '"within": null', "within"),
        ("width.json", '"measured"', '"Measured"', "did you mean measured"),
        ("width.json", '"low"', '"least"', "least"),
        ("report.json", '"seed": 0,', '"seed": 0', "damaged.*line 1 column"),
        ("report.json", '"pending"', '"waiting"', "it has no 'pending'"),
        ("counterexample.json", '"seed": 0,', '"seed": 0.5,', "seed must be an integer"),
        ("counterexample.json", '"case": {', '"case": null, "was": {', "neither a report"),
    ],
)
def test_damage_is_named_with_its_file(name, old, new, message, tmp_path):
    text = json.dumps(json.loads((FORMATS / name).read_bytes()))
    (tmp_path / name).write_text(text.replace(old, new))
    with pytest.raises(UsageError, match=f"{name} .*{message}"):
        READERS[name](tmp_path / name)
