import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest

CLAIMS = """
from hypothesis import strategies as st
import rntk_verify as rv

@rv.claim("holds", source="[bold]mine[/bold]")
@rv.cases(n=st.integers(0, 9))
def test_holds(n):
    print("noise")
    return rv.at_most("n", n, 9)

@rv.claim("unclear")
def test_unclear():
    return rv.with_probability("event", [True], at_least=0.9)

@rv.claim("crashes")
def test_crashes():
    raise RuntimeError("boom")

def test_ordinary():
    assert False
"""


def verdicts(folder):
    return {claim["id"]: claim["verdict"] for claim in json.loads((folder / "report.json").read_text())["claims"]}


def test_check_writes_a_table_and_both_reports(cli, tmp_path):
    (tmp_path / "conftest.py").write_text("raise SystemExit")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --nonsense")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((30, 5)))
    arguments = (
        "positive-definite",
        "multiplicity-as-printed",
        "--set",
        "depth=3",
        "branch_scale=0.25",
        "--data",
        "x.npy",
    )
    run = cli("check", *arguments, "--out", "out", env={"PYTEST_ADDOPTS": "--nonsense", "CI": "1"})
    assert run.returncode == 0, run.stderr
    assert "1 supported, 1 refuted" in run.stdout and "all 30 rows" in run.stdout and "λ_min" in run.stdout
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["schema"] == 1 and report["environment"]["torch"]
    case = report["claims"][0]["findings"][0]["case"]
    assert (case["depth"], case["branch_scale"], case["dim"]) == (3, 0.25, 5)
    suite = ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "0")
    assert {path.name for path in tmp_path.iterdir()} == {"conftest.py", "pytest.ini", "x.npy", "out"}


def test_a_claim_gives_the_same_result_alone_and_in_company(cli, tmp_path):
    results = []
    for others in ([], ["kernel-limit-as-printed", "holder"]):
        assert cli("check", "lipschitz", *others, "--seed", 3).returncode == 0
        results.append(json.loads((tmp_path / "rntk-verify-out/report.json").read_text())["claims"][-1]["findings"])
    assert results[0] == results[1]


def test_exit_status_follows_fail_on(cli, tmp_path):
    (tmp_path / "mine.py").write_text(CLAIMS)
    run = cli("check", "mine.py")
    assert run.returncode == 1 and "[bold]mine[/bold]" in run.stdout and "RuntimeError: boom" in run.stdout
    assert verdicts(tmp_path / "rntk-verify-out") == {
        "holds": "supported",
        "unclear": "inconclusive",
        "crashes": "error",
    }
    assert cli("check", "mine.py", "unclear").returncode == 1
    assert cli("check", "mine.py", "unclear", "--fail-on", "refuted", "error").returncode == 0
    assert cli("check", "mine.py", "--fail-on", "refuted", "error").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lipshitz"], "did you mean lipschitz"),
        (["missing.py"], "does not exist"),
        (["broken.py"], "SyntaxError"),
        (["empty.py"], "holds no claims"),
        (["--set", "depth"], "NAME=VALUE"),
        (["--set", "depth=0"], "depth must be from 1"),
        (["--device", "cuda:99"], "not available"),
        (["--data", "empty.py"], ".npy"),
        (["--profile", "slow"], "quick"),
        (["holder", "--out", "empty.py/out"], "Not a directory"),
    ],
)
def test_bad_usage_exits_with_2(arguments, message, cli, tmp_path):
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "empty.py").write_text("")
    run = cli("check", *arguments)
    assert run.returncode == 2 and message in run.stderr and "Traceback" not in run.stderr
    assert not (tmp_path / "rntk-verify-out").exists()


def test_list_shows_claims_and_their_inputs(cli):
    run = cli("list")
    assert run.returncode == 0 and all(word in run.stdout for word in ("gradient-bounds", "Lemma 4.1", "max_width"))


def test_command_line_and_plugin_start_without_torch():
    script = (
        "import sys, rntk_verify.verify.runner.plugin; from rntk_verify import cli; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_two_runs_at_once_in_one_folder_agree(cli, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: cli("check", "holder", "policy-lipschitz-as-printed", "--seed", 7), range(2)))
    assert [run.returncode for run in runs] == [0, 0] and runs[0].stdout == runs[1].stdout
    assert len(verdicts(tmp_path / "rntk-verify-out")) == 2 and not list(tmp_path.rglob(".*"))


def test_nowhere_to_cache_compiled_code(cli):
    """As with a read-only install and home, numba finds no folder that it may write to."""
    environment = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator",
        "HOME": "/dev/null",
        "XDG_CACHE_HOME": "/dev/null",
    }
    assert cli("check", "holder", env=environment).returncode == 0
