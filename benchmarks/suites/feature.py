"""What is measured of every feature: time, host memory, GPU memory, and error against an oracle."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

import rntk_verify.api  # noqa: F401  (loaded once, before asv forks; it must leave CUDA untouched)

DEVICES = ["cpu", "cuda"]
DTYPES = ["float32", "float64"]
# Errors below these are rounding noise, whose ups and downs are no regressions.
ERROR_FLOORS = {"float32": 1e-5, "float64": 1e-12}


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
    """A subclass sets `params = grid(...)` and gives `prepare`. Raise its `version` when it measures other work."""

    version = "1"
    param_names = ["case", "dtype", "device"]
    timeout = 600
    rounds = 1
    repeat = (5, 15, 1.5)
    warmup_time = 0.05

    @staticmethod
    @abstractmethod
    def prepare(case: str, place: Callable[[Any], Any]) -> Work:
        """`place` moves a tensor or a module to the dtype and the device under test."""

    def setup(self, case: str, dtype: str, device: str) -> None:
        require_device(device)
        self.device = device
        self.work = _prepared(self.prepare, case, dtype, device)
        self._wait()

    def _wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def time_run(self, *_: str) -> None:
        self.work.run()
        self._wait()

    def peakmem_run(self, *_: str) -> None:
        self.work.run()

    def track_gpu_memory(self, *_: str) -> float:
        if self.device != "cuda":
            return float("nan")
        torch.cuda.reset_peak_memory_stats()
        self.work.run()
        return torch.cuda.max_memory_allocated()

    track_gpu_memory.unit = "bytes"

    def track_error(self, case: str, dtype: str, device: str) -> float:
        return max(float(self.work.error(self.work.run())), ERROR_FLOORS[dtype])

    track_error.unit = "absolute error"


@cache
def _prepared(prepare: Callable[..., Work], case: str, dtype: str, device: str) -> Work:
    """asv calls `setup` before every sample, so inputs are made, and the code warmed, only once."""
    work = prepare(case, lambda thing: thing.to(device, getattr(torch, dtype)))
    work.run()
    return work


def sizes(case: str) -> dict[str, Any]:
    """ "n=64 d=3 symmetric" as {"n": 64, "d": 3, "symmetric": True}."""
    words = (word.partition("=") for word in case.split())
    return {name: (float(value) if "." in value else int(value)) if value else True for name, _, value in words}


def distance(result: torch.Tensor, expected: torch.Tensor) -> float:
    return (result.detach().cpu().double() - expected.cpu()).abs().max().item()
