"""Which tensors are on the device, and what has been counted."""

import gc
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch

CUDA = torch.device("cuda", 0)


@dataclass
class Counts:
    launches: int = 0  # operators that run on the device; views and allocations are none
    waits: int = 0  # times that the host stops until the device has caught up
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    peak_bytes: int = 0  # of tensors, above those that were there at the start


class _Ledger:
    def __init__(self) -> None:
        self.counts = Counts()
        self.held = self.baseline = 0
        self.fusing = False

    def hold(self, size: int) -> None:
        self.held += size
        if not self.fusing:
            self.counts.peak_bytes = max(self.counts.peak_bytes, self.held - self.baseline)

    def release(self, size: int) -> None:
        self.held -= size

    def launch(self) -> None:
        self.counts.launches += not self.fusing

    def wait(self) -> None:
        self.counts.waits += 1

    def transfer(self, size: int, to_device: bool, blocking: bool = True) -> None:
        self.counts.bytes_to_device += size * to_device
        self.counts.bytes_to_host += size * (not to_device)
        # An upload is staged at once. A download into pageable memory always waits.
        self.counts.waits += blocking or not to_device


LEDGER = _Ledger()


@contextmanager
def counting() -> Iterator[Counts]:
    """The counts of the block. The collector rests meanwhile, or the peak would depend on it."""
    gc.collect()
    gc.disable()
    LEDGER.counts, LEDGER.baseline = Counts(), LEDGER.held
    try:
        yield LEDGER.counts
    finally:
        LEDGER.counts = Counts()
        gc.enable()


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """In place of `torch.compile`, for pointwise code: one launch, with no temporaries."""

    def run(*arguments: Any) -> Any:
        LEDGER.launch()
        LEDGER.fusing = True
        try:
            return function(*arguments)
        finally:
            LEDGER.fusing = False

    return run


def _storage(tensor: Tensor) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        dense = tensor.layout == torch.strided and torch._C._has_storage(tensor)
        return tensor.untyped_storage() if dense else None


def on_device(tensor: Tensor) -> bool:
    return getattr(_storage(tensor), "simulated", False)


def place(tensor: Tensor) -> None:
    storage = _storage(tensor)
    if storage is not None and not getattr(storage, "simulated", False):
        storage.simulated = True
        LEDGER.hold(storage.nbytes())
        weakref.finalize(storage, LEDGER.release, storage.nbytes()).atexit = False


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def means_cuda(device: Any) -> bool:
    return isinstance(device, int) or torch.device(device).type == "cuda"
