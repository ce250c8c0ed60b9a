import csv
import errno
import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

from rntk_verify.cli import app
from rntk_verify.experiments.experiment import draw_columns
from rntk_verify.experiments.sweep import Cell, Sweep
from rntk_verify.verify.options import RunError

SETTINGS = (
    "model=squared",
    "corruption=0,0.5",
    "count=30",
    "tests=50",
    "width=32",
    "max_steps=120",
    "replicates=6",
)
COMMAND = [
    sys.executable,
    "-P",
    "-m",
    "rntk_verify",
    "experiment",
    "label-noise",
    "--set",
    *SETTINGS,
]
OWN = """
import torch
from rntk_verify.experiments.experiment import Experiment

def measure(size, shift):
    return {"power": torch.tensor(size)**2, "noise": torch.randn(()) + shift, "note": "=1+1"}

def draw(figure, rows):
    figure.subplots().plot([row["power"] for row in rows])

SWEEP = Experiment("Mine", measure, draw, {"size": [2, 3], "shift": -0.5, "replicates": 2})
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    (path := tmp_path / "work" / "mine.py").write_text(OWN)
    return path


def run_own(reference, *options, out=None):
    """The rows, and how many cells were taken up."""
    command = ["experiment", str(reference), *options, *["--out", out] * bool(out)]
    run = CliRunner().invoke(app, command)
    assert run.exit_code == 0, run.output
    lines = Path(out or "rntk-verify-out/mine", "data.csv").read_text().splitlines()
    return list(csv.DictReader(lines)), int(re.search(r"of which (\d+)", run.stderr)[1])


def square(*, value, device):
    return [{"square": value * value}]


def cells(*values, version=1):
    return [Cell(f"{__name__}:square", version, {"value": value}) for value in values]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def finished(folder):
    return len(list(folder.glob("cells/[!.]*.json")))


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    subprocess.run([*COMMAND, "--out", folder], check=True)
    return (folder / "data.csv").read_bytes()


def test_a_killed_sweep_resumes_to_the_same_data(uninterrupted, tmp_path):
    with subprocess.Popen([*COMMAND, "--out", tmp_path]) as process:
        wait_for(lambda: finished(tmp_path) >= 3)
        process.kill()
    done = finished(tmp_path)
    resumed = subprocess.run(
        [*COMMAND, "--out", tmp_path], capture_output=True, text=True, check=True
    )
    assert done < 12 and f"of which {done} are already" in resumed.stderr
    assert (tmp_path / "data.csv").read_bytes() == uninterrupted


def test_dask_survives_a_killed_worker_and_runs_a_users_file(uninterrupted, tmp_path, own):
    pytest.importorskip("distributed")

    def start(*command):
        process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        common = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        file = tmp_path / "scheduler.json"
        start(
            sys.executable,
            "-m",
            "dask",
            "scheduler",
            *common,
            "--port",
            "0",
            "--scheduler-file",
            file,
        )
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        workers = [
            start(
                sys.executable,
                "-m",
                "dask",
                "worker",
                address,
                *common,
                "--nthreads=1",
                "--no-nanny",
            )
            for _ in "12"
        ]
        sweep = start(*COMMAND, "--out", tmp_path, "--scheduler", address)
        wait_for(lambda: finished(tmp_path) >= 3)
        workers[0].kill()
        assert finished(tmp_path) < 12 and sweep.wait(timeout=120) == 0

        # The worker cannot import this file, and must not keep its first text.
        for power in (2, 3):
            own.write_text(OWN.replace("**2", f"**{power}"))
            rows, _ = run_own(own, "--scheduler", address)
            assert [float(row["power"]) for row in rows] == [2**power, 3**power] * 2
        assert rows == run_own(own, out="here")[0]
    assert (tmp_path / "data.csv").read_bytes() == uninterrupted


def test_cells_with_other_settings_are_never_taken_up(tmp_path):
    assert len(list(Sweep(cells(1, 2), tmp_path).run())) == 2
    assert list(Sweep(cells(2, 3), tmp_path).run()) == cells(3)
    assert list(Sweep(cells(2, version=2), tmp_path).run()) == cells(2, version=2)
    assert Sweep(cells(3, 1), tmp_path).rows() == [
        {"value": 3, "square": 9},
        {"value": 1, "square": 1},
    ]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "",
        lambda text: "[]",
        lambda text: text.replace(": 49", ": 48"),
    ],
)
def test_a_damaged_cell_is_named_and_computed_again(damage, tmp_path):
    list(Sweep(cells(7, 8), tmp_path).run())
    path, warnings = tmp_path / "cells" / cells(7)[0].name, []
    path.write_text(damage(path.read_text()))
    sweep = Sweep(cells(7, 8), tmp_path, warnings.append)
    assert list(sweep.run()) == cells(7) and [row["square"] for row in sweep.rows()] == [49, 64]
    assert len(warnings) == 1 and f"{path} is damaged" in warnings[0]


def test_a_cell_from_a_later_release_is_left_alone(tmp_path):
    (tmp_path / "cells").mkdir()
    (path := tmp_path / "cells" / cells(1)[0].name).write_text('{"format": 99}')
    with pytest.raises(RunError, match="later release"):
        Sweep(cells(1), tmp_path)
    assert path.exists()


def test_cell_of_format_1_opens():
    stored = Path(__file__).parents[1] / "formats"
    assert Sweep([Cell("tests:square", 1, {"value": 3})], stored).rows() == [
        {"value": 3, "square": 9}
    ]


def test_a_full_disk_keeps_the_finished_cells(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    next(running := Sweep(cells(1, 2), tmp_path).run())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match=r"No space left.*1 finished cells are safe"):
        next(running)
    assert [path.name for path in (tmp_path / "cells").iterdir()] == [cells(1)[0].name]


def test_a_refused_write_is_one_line_on_the_command_line(cli):
    run = cli("experiment", "spectrum", limits={"RLIMIT_FSIZE": 1000})
    assert (
        run.returncode == 1
        and "cannot store a cell" in run.stderr
        and "Traceback" not in run.stderr
    )


def test_csv_is_tidy(uninterrupted):
    rows = list(csv.DictReader(uninterrupted.decode().splitlines()))
    assert len({(row["seed"], row["corruption"], row["time"]) for row in rows}) == len(rows) > 100


def test_a_users_sweep_resumes_until_its_cell_is_edited(own):
    rows, found = run_own(own)
    assert found == 0 and [(row["seed"], row["power"], row["note"]) for row in rows] == [
        (seed, power, "'=1+1") for seed in "01" for power in "49"
    ]
    assert rows[0]["noise"] != rows[2]["noise"] and Path("rntk-verify-out/mine/figure.png").exists()
    own.write_text(
        "# a remark" + OWN.replace(".plot(", ".semilogy(").replace("[2, 3]", "[2, 3, 4]")
    )
    more, found = run_own("mine:SWEEP")
    assert found == 4 and len(more) == 6 and more[:2] == rows[:2]
    own.write_text(OWN.replace("+ shift", "- shift"))
    assert run_own("mine.py:SWEEP")[1] == 0


def test_a_users_sweep_starts_anew_when_a_file_that_it_imports_is_edited(own):
    cell = "def cell():\n    from tools.first import VALUE\n    return {'value': VALUE}\n"
    own.write_text(OWN.partition("def")[0] + cell + "SWEEP = Experiment('Mine', cell)")
    Path("tools").mkdir()
    Path("tools/first.py").write_text("from .second import VALUE")
    for text, value, found in ("1", "1", 0), ("1  # a remark", "1", 1), ("22", "22", 0):
        Path("tools/second.py").write_text(f"VALUE = {text}")
        rows, taken_up = run_own(own)
        assert (rows[0]["value"], taken_up) == (value, found)
        for name in ("tools", "tools.first", "tools.second"):
            sys.modules.pop(name, None)


def test_a_users_sweep_tells_one_data_set_from_another(own):
    cell = "lambda data: [{'length': len(open(data).read())}]"
    own.write_text(OWN.partition("def")[0] + f"SWEEP = Experiment('Mine', {cell})")
    for name, text, found in ("a", "12", 0), ("b", "12", 1), ("a", "123", 0):
        Path(name).write_text(text)
        rows, taken_up = run_own(own, "--data", name)
        assert (rows[0]["length"], taken_up) == (str(len(text)), found)


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("import torch", "import nothing", 2, "mine.py, line 2: ModuleNotFoundError"),
        ("SWEEP =", "", 2, "cannot load mine.py: IndentationError"),
        ("SWEEP = ", "", 2, "holds no Experiment"),
        ("SWEEP =", "A = B =", 2, "holds A, B; choose one"),
        ('"shift":', '"shifts":', 2, "did you mean shift?"),
        ('"shift":', '"seed":', 2, "it comes from --seed"),
        ("[2, 3]", "[]", 2, "a setting is a number"),
        ('"replicates": 2', '"replicates": 0', 2, "from 1 up"),
        ("shift):", "shift, data):", 2, "needs --data"),
        ("+ shift", "+ {}[size]", 1, "mine.py, line 6: KeyError: 2"),
        ("return {", "return 1, {", 1, "must return a dict"),
        ('"=1+1"', "print", 1, "a row holds numbers and text"),
        ('row["power"]', 'row["x"]', 1, "are stored, but drawing failed: mine.py, line 9"),
    ],
)
def test_a_mistake_in_a_users_sweep_is_one_line(own, old, new, status, message):
    own.write_text(OWN.replace(old, new))
    run = CliRunner().invoke(app, ["experiment", "mine.py"])
    assert run.exit_code == status and message in run.stderr.splitlines()[-1]


def test_the_default_figure_plots_each_number_against_the_first_swept_setting():
    values = {"kind": ("a", "b"), "size": (1, 100), "fixed": 3}
    rows = [
        {"seed": seed, "kind": kind, "size": size, "fixed": 3, "y": size + 2 * seed, "note": ""}
        for seed in (0, 1)
        for kind in values["kind"]
        for size in values["size"]
    ]
    draw_columns(figure := Figure(), rows, values)
    (axes,) = figure.axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["a", "b"]
    lines = {bars.get_label(): list(bars[0].get_ydata()) for bars in axes.containers}
    assert lines == {"size=1": [2, 2], "size=100": [101, 101]} and axes.get_yscale() == "log"
