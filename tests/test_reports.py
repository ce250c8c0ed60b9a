import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from rntk_verify.verify.options import UsageError
from rntk_verify.verify.reports.comparison import moves
from rntk_verify.verify.reports.folder import ReportFolder
from rntk_verify.verify.reports.mathml import statement_html
from rntk_verify.verify.reports.report import Report

FORMATS = Path(__file__).parent / "formats"
HOSTILE = r'''
import rntk_verify as rv

@rv.claim("hostile", source="<script>window.ran = 1</script> | [x](y)")
def test_hostile():
    r"""<script>window.ran = 1</script>
    $\text{</math><img src=x onerror="window.ran=1">} \href{javascript:x}{y}$
    $x^$"""
    return rv.at_most("<b>bold</b>", 2, 1)
'''
ENDLESS = """
import time
import rntk_verify as rv

@rv.claim("done")
def test_done():
    return rv.at_most("x", 0, 1)

@rv.claim("endless")
def test_endless():
    time.sleep(600)
"""


def wait_for_the_end_of(processes):
    assert processes
    deadline = time.monotonic() + 20
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:  # which nobody may be there to reap
                assert time.monotonic() < deadline
                time.sleep(0.05)


def test_report_in_a_browser_without_a_network(cli, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on the PATH")
    (tmp_path / "mine.py").write_text(HOSTILE)
    cli("check", "mine.py", "hostile", "eigenvalue-decay", "--set", "dim=3")
    out, requests = tmp_path / "rntk-verify-out", []
    with playwright.sync_playwright() as driver:
        page = (
            driver.chromium.launch(executable_path=chromium)
            .new_context(offline=True, bypass_csp=True)
            .new_page()
        )
        page.on("request", lambda request: requests.append(request.url))
        page.goto((out / "report.html").as_uri())
        assert requests == [(out / "report.html").as_uri()] and page.evaluate("window.ran") is None
        assert page.locator("script, img, #hostile b b, [href^=javascript]").count() == 0
        assert page.inner_text("#hostile").count("<script>window.ran = 1</script>") == 2
        base, exponent = (
            part.bounding_box()
            for part in page.locator("#eigenvalue-decay msup").first.locator("> *").all()
        )
        assert (
            exponent["y"] < base["y"] + 1
            and exponent["y"] + exponent["height"] < base["y"] + base["height"]
        )
        section = page.locator("#eigenvalue-decay")
        assert section.locator("svg circle").count() >= 8 and "L ≥ 2" in section.inner_text()
        assert "eigenvalue-decay --seed 0 --set dim=3" in section.inner_text()
        links = [link.get_attribute("href") for link in section.locator("a.pdf").all()]
        assert len(links) == 4 and all((out / link).exists() for link in links)
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert r"\<script\>window.ran = 1\</script\> \| \[x\](y)" in (out / "summary.md").read_text()


def test_formulas_become_mathml():
    assert "<msub><mi>μ</mi><mi>k</mi></msub><mo>≤</mo>" in statement_html("So $μ_k ≤ 1$.")


@pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals")
def test_ctrl_c_leaves_a_valid_partial_report(tmp_path):
    (tmp_path / "mine.py").write_text(ENDLESS)
    command = [sys.executable, "-P", "-m", "rntk_verify", "check", "mine.py", "--out", "."]

    def interruptible():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=interruptible
    ) as process:
        assert process.stdout.readline().split()[:2] == ["done", "supported"]
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == 130
    wait_for_the_end_of(workers)
    report = Report.read(tmp_path / "report.json")
    assert (
        [result.id for result in report.claims] == ["done"]
        and report.pending == ["endless"]
        and not report.passed
    )
    assert "1 not run" in (tmp_path / "report.html").read_text()
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//testcase").get("name") == "done"


def test_report_and_counterexample_of_schema_1_open(cli, tmp_path):
    stored = Path(__file__).parent / "formats"
    report = Report.read(stored / "report.json")
    assert (
        report.passed
        and report.claims[1].findings[0].details["interval"]
        and not list(moves(report, report))
    )
    ReportFolder(tmp_path).write(report)
    assert "refuted, as expected" in cli("replay", stored / "counterexample.json").stdout


def test_a_report_with_pooled_and_extrapolated_evidence_opens(tmp_path):
    report = Report.read(Path(__file__).parent / "formats" / "report-pooled.json")
    ReportFolder(tmp_path).write(report)
    assert report.passed and max(claim.evaluations for claim in report.claims) > 1
    assert "heading for" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "damaged"), ('{"schema": 1}', "not a whole"), ('{"schema": 2}', "later")],
)
def test_unreadable_reports_are_named(content, message, tmp_path):
    (tmp_path / "report.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        Report.read(tmp_path / "report.json")


def test_calibrate_counts_verdicts_faults_and_coverage_and_resumes(cli, tmp_path):
    arguments = "calibrate", "mirrored-init", "multiplicity-as-printed", "--seeds", 2, "--out", "."
    table = cli(*arguments).stdout
    assert (
        "| mirrored-init | 0/2 [0.0%, 84.2%] | 0/2 [0.0%, 84.2%] | 2/2 [15.8%, 100.0%] |" in table
    )
    assert "of 1e-06 planted" in table and "| log-normal, σ = 2 | 0." in table
    again = cli(*arguments)
    assert again.stdout == table and "15 cells, of which 15" in again.stderr
    normal = next(
        c
        for c in map(json.loads, map(Path.read_text, tmp_path.glob("cells/*")))
        if "Gaussian" in c["cell"]["settings"].values()
    )
    assert all(max(row["below"], row["above"]) < 0.01 for row in normal["rows"])


def test_a_stored_report_opens_although_a_new_run_would_refuse_its_options(request, tmp_path):
    content = json.loads((request.config.rootpath / "tests/formats/report.json").read_text())
    content["options"]["kernel"] = ""
    (tmp_path / "report.json").write_text(json.dumps(content))
    assert len(Report.read(tmp_path / "report.json").claims) == len(content["claims"]) > 0


def test_a_killed_check_ends_its_worker_and_leaves_its_own_reports(cli, tmp_path):
    (tmp_path / "mine.py").write_text(ENDLESS)
    ReportFolder(tmp_path).write(Report.read(FORMATS / "report.json"))
    command = [sys.executable, "-P", "-m", "rntk_verify", "check", "mine.py", "--out", "."]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().split()[:2] == ["done", "supported"]
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_for_the_end_of(workers)
    assert "1 not run" in (tmp_path / "summary.md").read_text()
    assert ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("errors") == "1"
