import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import rntk_verify as rv
from rntk_verify.checking.runs import Run
from rntk_verify.verify.options import Options, UsageError
from rntk_verify.verify.reports.counterexamples import to_replay
from rntk_verify.verify.reports.report import Report
from rntk_verify.verify.search.stored_cases import restored, stored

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


@pytest.mark.parametrize("entries", [["n/a"], [None], [1.0, 2.0]])
def test_a_damaged_array_of_a_case_is_named(entries):
    claim = rv.claim("c")(rv.cases(bias=torch.ones(1))(lambda bias: rv.at_most("b", bias, 0)))
    case = {"bias": stored(torch.ones(1)) | {"tensor": entries}}
    result = Run([claim], Options()).search(claim).run(replay=case)
    assert result.verdict == "error" and "has a damaged bias" in result.reason


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_arrays_that_are_not_finite_fit_in_a_report(array):
    values = array([[1.5, math.inf], [-math.inf, math.nan]])
    found = restored(json.loads(json.dumps(stored(values), allow_nan=False)))
    torch.testing.assert_close(found, values, rtol=0, atol=0, equal_nan=True)
