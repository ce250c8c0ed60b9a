"""Switching the simulation on and off."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from .calls import Calls
from .ledger import CUDA, LEDGER, means_cuda, on_device
from .operators import Operators

MEMORY = 8 * 2**30


class Generator(torch.Generator):
    """A generator of the CPU that says where it was asked to be."""

    def __new__(cls, device: Any = "cpu") -> "Generator":
        return super().__new__(cls)

    def __init__(self, device: Any = "cpu") -> None:
        self._on_device = means_cuda(device)

    @property
    def device(self) -> torch.device:
        return CUDA if self._on_device else torch.device("cpu")


def _asked_by_a_user() -> bool:
    """torch itself must not see the device, or it would call the driver."""
    return not sys._getframe(2).f_globals["__name__"].startswith("torch")


@contextmanager
def simulated_cuda() -> Iterator[torch.device]:
    """Within the block, and on this thread, `cuda` is the simulated device."""
    importlib.import_module("torch._dynamo")  # It keeps what it finds in torch when it is loaded.
    real_device, run_backward = (
        torch._C.TensorBase.device.__get__,
        torch.autograd._engine_run_backward,
    )

    def backward(*args: Any, **kwargs: Any) -> Any:
        with Calls():  # autograd has switched it off, and custom functions need it.
            return run_backward(*args, **kwargs)

    replacements = {
        Tensor: {
            "device": property(lambda self: CUDA if on_device(self) else real_device(self)),
            "is_cuda": property(on_device),
            "is_cpu": property(lambda self: self.device.type == "cpu"),
        },
        torch: {"Generator": Generator},
        torch.autograd: {"_engine_run_backward": backward},
        torch.backends.cudnn: {"is_acceptable": lambda _: False},  # as in a build without it
        torch.cuda: {
            "is_available": lambda: _asked_by_a_user(),
            "device_count": lambda: int(_asked_by_a_user()),
            "get_device_name": lambda *_: "simulated CUDA",
            "device": nullcontext,
            "synchronize": lambda *_: LEDGER.wait(),
            "mem_get_info": lambda *_: (MEMORY - LEDGER.held, MEMORY),
            "memory_reserved": lambda *_: LEDGER.held,
            "memory_allocated": lambda *_: LEDGER.held,
            # The device shares the host's default generator.
            "manual_seed": torch.default_generator.manual_seed,
            "get_rng_state": lambda *_: torch.get_rng_state(),
            "set_rng_state": lambda state, *_: torch.set_rng_state(state),
        },
    }
    with ExitStack() as stack:
        for owner, attributes in replacements.items():
            stack.enter_context(mock.patch.multiple(owner, **attributes))
        stack.enter_context(Calls())
        stack.enter_context(Operators())
        yield CUDA
