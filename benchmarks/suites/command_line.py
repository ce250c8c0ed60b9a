import subprocess
import sys
import tempfile

from .feature import DEVICES, require_device


def run(*arguments: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "rntk_verify", *arguments],
            cwd=folder,
            check=True,
            capture_output=True,
        )


class StartUp:
    version = "1"
    params = ["--help", "list"]
    param_names = ["command"]
    rounds, number, repeat = 1, 1, (5, 10, 2.0)

    def time_run(self, command):
        run(command)


class Check:
    """The claims are named, so that a new claim does not look like a slowdown."""

    version = "1"
    params = (
        ["lipschitz", "positive-definite kernel-gap-init eigenvalue-decay orthogonal-flow"],
        DEVICES,
    )
    param_names = ["claims", "device"]
    rounds, number, repeat, warmup_time, timeout = 1, 1, 3, 0, 600

    def setup(self, claims, device):
        require_device(device)

    def time_run(self, claims, device):
        run("check", *claims.split(), "--device", device)
