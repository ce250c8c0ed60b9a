import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rntk_verify as rv
from examples.my_mlp import MLP
from rntk_verify.data.samples import made_up_table
from rntk_verify.networks.scaling import Scaling
from rntk_verify.threads import torch_threads
from rntk_verify.widths.fit import fitted

X, Y = made_up_table(40, 3)
FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(), torch_threads(1):
        torch.manual_seed(0)
        yield


def test_the_interval_covers_the_true_width():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        gaps = {m: 3 / m**0.5 * rng.gamma(9, 1 / 9, 6) for m in (64, 128, 256, 512)}
        _, low, high = fitted(gaps, 0.05).widths_for(0.05)
        covered += low <= 3600 <= high
    assert covered >= 185


def test_dense_networks_of_the_needed_width_have_that_gap(tmp_path):
    study = rv.needed_width(MLP, X, Y / 4, within=0.15, effort=0.1)
    needed, x = study.needed["kernel"], X.float()
    assert needed.status == study.needed["predictions"].status == "measured"
    limit = rv.Architecture([rv.Dense(3**0.5), rv.Activation(), rv.Dense(2**0.5)]).ntk(x)

    def gap(width):
        kernels = (rv.tangent_kernel(MLP(3, width, seed), x) for seed in range(150))
        return np.mean([(kernel - limit).norm() / limit.norm() for kernel in kernels])

    assert gap(needed.high) < 0.15 < gap(needed.low)
    study.write(tmp_path)
    assert rv.WidthStudy.read(tmp_path / "width.json") == study
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".csv", ".png", ".pdf"}


def test_no_width_will_do_under_mean_field_scaling():
    class MeanField(MLP):
        def forward(self, x):
            return super().forward(x) / len(self.outer) ** 0.5

    study = rv.needed_width(MeanField, X, Y, within=0.02, effort=0.1)
    assert study.needed["predictions"].width is None and "no width will do" in str(study)


def test_a_module_that_cannot_be_read_is_marked_as_extrapolated():
    def model(dim, width, seed):
        return nn.Sequential(MLP(dim, width, seed), nn.Tanh())

    study = rv.needed_width(model, X, Y / 10, within=0.2, effort=0.02)
    assert study.needed["kernel"].status == "extrapolated" and "ends in tanh" in study.notes[0]


def test_a_convolutional_model_with_classes():
    arch = rv.Architecture([rv.Conv(1.4), rv.Activation(), rv.GlobalPool(), rv.Dense()], outputs=2)
    images = torch.randn(12, 1, 3, 3)
    study = rv.needed_width(arch, images, torch.arange(12) % 2, within=0.3, effort=0.02)
    assert study.needed["kernel"].width and study.rows[0]["predictions"]


def test_readings_at_two_widths_give_the_module_at_a_third():
    def model(dim, width, seed):
        layers = nn.Linear(dim, width), nn.ReLU(), nn.Linear(width, width // 2), nn.Tanh()
        return nn.Sequential(*layers, nn.Linear(width // 2, 1))

    x = X[:6].float()
    scaled, read = Scaling(model, x)(4096), rv.Architecture.from_module(model(3, 4096, 0), x)
    assert scaled.layers[2].breadth == 0.5
    assert (scaled.ntk(x) - read.ntk(x)).abs().max() < 0.06 * read.ntk(x).max()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"within": 0}, "within"),
        ({"y": 0 * Y}, "all 0"),
        ({"y": X}, "1 outputs"),
        ({"model": MLP(3, 8, 0)}, "seed"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rv.needed_width(**{"model": MLP, "x": X, "y": Y} | change)


def test_the_command_needs_labels(cli, tmp_path):
    np.save(tmp_path / "x.npy", X.numpy())
    model = Path(__file__).parents[1] / "examples" / "my_mlp.py"
    run = cli("width", "--model", f"{model}:mlp", "--data", "x.npy")
    assert run.returncode == 2 and "--label" in run.stderr


def test_stored_results_open_whole():
    stored = json.loads((FORMATS / "width.json").read_text())
    study = rv.WidthStudy.read(FORMATS / "width.json")
    assert study.rows == stored["rows"]
    assert vars(study.needed["kernel"]) == stored["needed"]["kernel"]


def test_stored_tiles_are_found_again(tmp_path):
    shutil.copytree(FORMATS / "gram", tmp_path, dirs_exist_ok=True)
    calls = []

    def kernel(x, y):
        calls.append(len(x))
        return x @ y.T

    x = torch.arange(10.0).view(5, 2)
    assert torch.equal(rv.stored_gram(kernel, x, folder=tmp_path, tile=4), x @ x.T)
    assert calls == [3, 1, 1, 1]  # the first points, and a row of each tile
