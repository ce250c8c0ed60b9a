import threading

import pytest
import torch

import rntk_verify as rv
from rntk_verify.verify.options import RunError

X = rv.sample_sphere(7, 4)
IMAGES = torch.randn(7, 2, 4, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",  # In memory, Dask would hand over the tasks without pickling them.
        host="127.0.0.1",
        dashboard_address=None,
    ) as cluster:
        yield cluster.scheduler_address


def used(kernel, x):
    kernel(x)  # What it has cached by now must not keep it from a worker.
    return kernel, x


def of_module():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = torch.nn.Linear(4, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1)
    return rv.Architecture.from_module(torch.nn.Sequential(*layers).double(), X).ntk


def of_images():
    return rv.Architecture([rv.Conv(), rv.Activation(), rv.GlobalPool(), rv.Dense()]).ntk


KERNELS = {
    "residual": lambda: used(rv.ResidualNTK(), X),
    "mlp": lambda: used(rv.mlp(depth=2, activation="relu").ntk, X.float()),
    "own activation": lambda: used(rv.mlp(depth=2, activation=lambda z: z.sin()).nngp, X),
    "module": lambda: used(of_module(), X),
    "images": lambda: used(of_images(), IMAGES),
    "function": lambda: (lambda a, b: (a @ b.T).numpy() ** 2, X),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("columns", [None, 4])
def test_dask_stores_the_tiles_that_one_process_does(name, columns, scheduler, tmp_path):
    kernel, x = KERNELS[name]()
    y, threads = columns and x[:columns], torch.get_num_threads()
    found = rv.stored_gram(kernel, x, y, folder=tmp_path / "dask", tile=3, scheduler=scheduler)
    assert torch.equal(found, rv.stored_gram(kernel, x, y, folder=tmp_path / "here", tile=3))
    there, here = ({p.name for p in tmp_path.glob(f"{d}/cells/*")} for d in ("dask", "here"))
    assert there == here and len(here) == 6 and torch.get_num_threads() == threads


def test_a_failed_tile_is_named_and_the_others_serve_the_next_call(scheduler, tmp_path):
    x, calls = torch.arange(7.0)[:, None], []

    def failing(a, b):
        return a @ b.T / (len(a) - 1)

    def mended(a, b):
        calls.append(len(a))
        return a @ b.T / 2

    with pytest.raises(
        RunError, match=r"1 cells failed.*The first: the cell {[^}]*} failed: the kernel .*finite"
    ):
        rv.stored_gram(failing, x, folder=tmp_path, tile=3, scheduler=scheduler)
    assert torch.equal(rv.stored_gram(mended, x, folder=tmp_path, tile=3), x @ x.T / 2)
    assert calls == [3] + [1] * 6  # the first points, a row of each of five tiles, and the sixth


def test_a_kernel_that_cannot_be_sent_is_named(scheduler, tmp_path):
    lock = threading.Lock()

    def kernel(a, b):
        with lock:
            return a @ b.T

    with pytest.raises(RunError, match=r"cannot send.*lock"):
        rv.stored_gram(kernel, X, folder=tmp_path, scheduler=scheduler)


def test_tiles_of_a_kernel_that_agrees_on_the_first_points_are_refused(tmp_path):
    x = torch.cat([100 * X[:3], X])

    def within(reach):
        return lambda a, b: (1 - torch.cdist(a, b) / reach).clamp(min=0) ** 3

    for _ in range(2):
        stored = rv.stored_gram(within(2), x, folder=tmp_path, tile=4)
        assert torch.allclose(stored, within(2)(x, x))
    with pytest.raises(ValueError, match="holds tiles of another kernel"):
        rv.stored_gram(within(2.01), x, folder=tmp_path, tile=4)
