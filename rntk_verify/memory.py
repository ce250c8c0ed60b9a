"""Refuse work that cannot fit, and allocate large results quickly."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

CPU = torch.device("cpu")
ALWAYS_FITS = 2**27  # Asking the system costs more than a small computation.
HUGE_PAGES_FROM = 2**22
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),  # version 1
}


def available_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    available = min([psutil.virtual_memory().available, *room_in_cgroups()])
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            available = min(available, max(0, cap - process.memory_info().vms))
    return available


def room_in_cgroups(root: Path = Path("/")) -> Iterator[int]:
    """The bytes left under each memory limit on this process, as containers set them.

    psutil sees only the host.
    """
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit, usage, reclaimable = _CGROUP_FILES[controller]
        for level in (path := Path(group.lstrip("/")), *path.parents):
            folder = root / "sys/fs/cgroup" / controller / level
            if (folder / limit).exists() and (cap := (folder / limit).read_text().strip()) != "max":
                statistics = dict(
                    entry.split() for entry in (folder / "memory.stat").read_text().splitlines()
                )
                yield max(
                    0,
                    int(cap)
                    - int((folder / usage).read_text())
                    + int(statistics.get(reclaimable, 0)),
                )


def require_memory(size: float, device: torch.device, what: str) -> None:
    """Raise `MemoryError`, before anything is taken, if `size` bytes are not free on `device`."""
    if size > ALWAYS_FITS and size > (available := available_bytes(device)):
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB are free on {device}"
        )


def allocate(shape: tuple[int, ...], like: Tensor, what: str = "a working array") -> Tensor:
    """An uninitialised tensor with the dtype and device of `like`."""
    size = math.prod(shape) * like.element_size()
    require_memory(size, like.device, what)
    if size < HUGE_PAGES_FROM or like.device.type != "cpu":
        return like.new_empty(shape)
    # NumPy asks for huge pages and torch does not: filling torch's memory takes several times
    # longer.
    buffer = np.empty(size + 64, dtype=np.uint8)
    offset = -buffer.ctypes.data % 64
    return (
        torch.frombuffer(buffer.data, dtype=like.dtype, count=math.prod(shape), offset=offset)
        .view(shape)
        .detach()
    )
