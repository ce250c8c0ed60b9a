import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import measure
from benchmarks.gate import Comparison
from benchmarks.results_store import Measurement, file_away, read_results


def outcome(method, *rounds, head_version="1"):
    def measurement(value, version):
        return None if value == "absent" else Measurement(value, version)

    pairs = [(measurement(base, "1"), measurement(head, head_version)) for base, head in rounds]
    return Comparison(f"kernels.Gram.{method}('n=1.5', 'cpu')", pairs).outcome


@pytest.mark.parametrize(
    ("method", "rounds", "expected"),
    [
        ("time_run", [(1, 1.3), (1.05, 1.31)], "REGRESSION"),
        ("time_run", [(1, 1.3), (1.05, 1.06)], "ok"),
        ("time_run", [(1.25, 1.3), (1, 1.31), (1, 1.4)], "REGRESSION"),
        ("time_run", [(0.8, 1), (1, 1), (1, 1.02)], "ok"),
        ("time_run", [(1, 0.5)], "ok"),
        ("track_host_memory", [(100, 130)], "ok"),
        ("track_host_memory", [(100, 200)], "REGRESSION"),
        ("track_error", [(1e-12, 1e-9)], "REGRESSION"),
        ("time_run", [(1, None)], "FAILS"),
        ("time_run", [("absent", None)], "FAILS"),
        ("time_run", [(1, math.nan)], "NOW SKIPS"),
        ("time_run", [(math.nan, math.nan)], "skipped"),
        ("time_run", [("absent", 1)], "new"),
        ("time_run", [(None, 1)], "new"),
        ("time_run", [(1, "absent")], "removed"),
    ],
)
def test_outcome(method, rounds, expected):
    assert outcome(method, *rounds) == expected


def test_a_benchmark_of_another_version_is_new():
    assert outcome("time_run", (1, 9), head_version="2") == "new"


@pytest.mark.parametrize(
    "arguments", [["HEAD"], ["HEAD", "no-such-commit"], ["HEAD", "HEAD", "--bench", "("]]
)
def test_bad_usage_exits_with_2(arguments):
    command = [sys.executable, "-m", "benchmarks.gate", *arguments]
    assert (
        subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True).returncode == 2
    )


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [(0, 1, "REGRESSION"), (10**9, 10**9 + 1, "REGRESSION"), (0, 0, "ok"), (7, 7, "ok")],
)
def test_a_simulated_count_may_not_rise_at_all(base, head, expected):
    rounds = [(Measurement(base, "1"), Measurement(head, "1"))]
    comparison = Comparison("counts.SimulatedCuda.track_waits('Gram')", rounds)
    assert comparison.outcome == expected and "(simulated)" in comparison.markdown()


def test_a_partial_run_keeps_the_other_cases(tmp_path):
    def store(row, pattern, torch):
        content = {"commit_hash": "a" * 40, "env_name": "x", "params": {}, "results": {"b": row}}
        content["result_columns"] = ["result", "params", "version", "started_at", "samples"]
        (tmp_path / "run.json").write_text(json.dumps(content))
        file_away(tmp_path / "run.json", tmp_path / "machine", pattern, {"torch": torch})
        return {name: found.value for name, found in read_results(tmp_path, ".").items()}

    store([[1, 2], [["p", "q"]], "1", 0, [[1, 9], [2, 9]]], ".", "2.13")
    later = store([[5, math.nan, math.nan], [["r", "q", "p"]], "1", 0], r"\(r", "2.14")
    assert later == {"b(r)": 5, "b(q)": 2, "b(p)": 1}
    (file,) = (tmp_path / "machine").iterdir()
    assert json.loads(file.read_text())["environments"] == [{"torch": "2.13"}, {"torch": "2.14"}]


def test_the_machine_is_the_same_whatever_its_memory():
    assert "ram" not in measure.machine("cpu")


def test_suites_that_do_not_load_are_no_empty_selection(tmp_path):
    if not (measure.ROOT / ".git").exists():
        pytest.skip("asv needs a repository")
    (suites := tmp_path / "benchmarks" / "suites").mkdir(parents=True)
    (suites / "__init__.py").touch()
    (suites / "one.py").write_text("def track_one():\n    return 1")
    arguments = tmp_path, measure.commit_hash("HEAD"), "cpu", "other", None, tmp_path
    assert measure.run_asv(*arguments) == {}
    (suites / "two.py").write_text("import no_such_module")
    with pytest.raises(measure.SuitesBroken):
        measure.run_asv(*arguments)
