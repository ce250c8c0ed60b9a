import os
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from benchmarks.suites.simulated_cuda import simulated_cuda


@pytest.fixture(autouse=True)
def global_state_is_left_alone():
    def state():
        return (
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.get_float32_matmul_precision(),
        )

    before = state()
    yield
    assert state() == before


@pytest.fixture(params=["highest", "medium"])
def matmul_precision(request):
    """The second allows TF32 on a GPU, and bfloat16 on some CPUs."""
    torch.set_float32_matmul_precision(request.param)
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def device():
    """The GPU, or else the simulated one."""
    with (
        nullcontext(torch.device("cuda", 0))
        if torch.cuda.is_available()
        else simulated_cuda() as found
    ):
        yield found


@pytest.fixture
def cli(tmp_path):
    """Runs the command in an empty folder."""

    def run(*arguments, env=None, limits=None, prefix=()):
        def restrict():
            for limit, value in limits.items():
                resource.setrlimit(getattr(resource, limit), (value, value))

        resource = limits and pytest.importorskip("resource")
        command = [*prefix, sys.executable, "-P", "-m", "rntk_verify", *map(str, arguments)]
        environment = os.environ | (env or {})
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            preexec_fn=restrict if limits else None,
        )

    return run


@pytest.fixture
def cifar(tmp_path):
    """A folder with twenty random images in each split."""
    (folder := tmp_path / "cifar-10-batches-bin").mkdir()
    records = np.random.default_rng(0).integers(0, 10, (20, 3073), dtype=np.uint8)
    for name in ("data_batch_1.bin", "test_batch.bin"):
        records.tofile(folder / name)
    return folder
