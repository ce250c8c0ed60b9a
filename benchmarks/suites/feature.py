"""What is measured of every feature: time, host memory, GPU memory, and error against an oracle."""

import ctypes
import importlib
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

import rntk_verify as rv

# asv forks each case from the process that imported the suites, so slow first uses happen here,
# once.
# Nothing here may touch CUDA or start threads, neither of which survives a fork.
importlib.import_module("torch._dynamo")  # torch's optimisers load it
importlib.import_module("matplotlib.figure")
for _dtype in (torch.float32, torch.float64):
    rv.ResidualNTK()(*[torch.eye(2, dtype=_dtype)] * 2)

DEVICES = ["cpu", "cuda"]
DTYPES = ["float32", "float64"]
# Errors below these are rounding noise, whose ups and downs are no regressions.
ERROR_FLOORS = {"float32": 1e-5, "float64": 1e-12}
MEMORY_FLOOR = 2**22


class Work(NamedTuple):
    run: Callable[[], Any]
    error: Callable[[Any], Any]  # of what `run` returned


def require_device(device: str) -> None:
    """asv skips a case whose setup raises NotImplementedError."""
    if device == "cuda" and not torch.cuda.is_available():
        raise NotImplementedError("no CUDA device")


def grid(*cases: str) -> tuple[list[str], ...]:
    return list(cases), DTYPES, DEVICES


class Feature(ABC):
    """A subclass sets `params = grid(...)` and gives `prepare`.

    Raise its `version` when it measures other work.

    The gate's default set is the cases that have the word "gated".
    """

    version = "1"
    param_names = ["case", "dtype", "device"]
    timeout = 600
    rounds = 1
    repeat = (5, 40, 0.5)
    warmup_time = 0.05

    @staticmethod
    @abstractmethod
    def prepare(case: str, place: Callable[[Any], Any]) -> Work:
        """`place` moves a tensor or a module to the dtype and the device under test."""

    def setup(self, case: str, dtype: str, device: str) -> None:
        require_device(device)
        if "GPU" in case and device != "cuda":
            raise NotImplementedError("this size is for GPUs")
        self.device = device
        self.work = _prepared(self.prepare, case, dtype, device)
        self._wait()

    def _wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def time_run(self, *_: str) -> None:
        self.work.run()
        self._wait()

    def track_host_memory(self, *_: str) -> float:
        """What one call adds to the process.

        asv's own peakmem would bury that under torch's 300 MB.
        """
        if sys.platform != "linux":
            return float("nan")
        libc = ctypes.CDLL(None)
        libc.mallopt(-3, 2**16)  # M_MMAP_THRESHOLD: freed tensors go straight back to the system.
        libc.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _peak_bytes()
        self.work.run()
        return max(_peak_bytes() - before, MEMORY_FLOOR)

    track_host_memory.unit = "bytes"

    def track_gpu_memory(self, *_: str) -> float:
        if self.device != "cuda":
            return float("nan")
        torch.cuda.reset_peak_memory_stats()
        inputs = torch.cuda.memory_allocated()
        self.work.run()
        return torch.cuda.max_memory_allocated() - inputs

    track_gpu_memory.unit = "bytes"

    def track_error(self, case: str, dtype: str, device: str) -> float:
        return max(float(self.work.error(self.work.run())), ERROR_FLOORS[dtype])

    track_error.unit = "absolute error"


def _peak_bytes() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@cache
def _prepared(prepare: Callable[..., Work], case: str, dtype: str, device: str) -> Work:
    """asv calls `setup` before every sample, so inputs are made, and the code warmed, only once."""
    work = prepare(case, lambda thing: thing.to(device, getattr(torch, dtype)))
    work.run()
    return work


def sizes(case: str) -> dict[str, Any]:
    """ "n=64 d=3 symmetric" as {"n": 64, "d": 3, "symmetric": True}."""
    words = (word.partition("=") for word in case.split())
    return {
        name: (float(value) if "." in value else int(value)) if value else True
        for name, _, value in words
    }


def distance(result: torch.Tensor, expected: torch.Tensor) -> float:
    return (result.detach().cpu().double() - expected.cpu()).abs().max().item()
