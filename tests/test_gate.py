import math
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.gate import Comparison, Measurement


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
