"""CIFAR-10's official binary layout: each record is a label byte, then 1,024 bytes each of red,
green, blue.
"""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rntk_verify.memory import CPU, require_memory

SOURCE = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
RECORD = 1 + 3 * 32 * 32
_FILES = {
    "train": ["data_batch_*.bin"],
    "test": ["test_batch.bin"],
    "all": ["data_batch_*.bin", "test_batch.bin"],
}


def read_cifar(
    folder: Path | str, split: Literal["train", "test", "all"] = "train"
) -> tuple[Tensor, Tensor]:
    """Images (n, 3, 32, 32) as uint8, and labels, from whichever batch files of `split` the folder
    has.
    """
    if split not in _FILES:
        raise ValueError(f"split must be one of {', '.join(_FILES)}, got {split!r}")
    files = [file for pattern in _FILES[split] for file in sorted(Path(folder).glob(pattern))]
    if not files:
        names = " or ".join(_FILES[split])
        raise ValueError(
            f"{folder} has no {names}; give the folder cifar-10-batches-bin from {SOURCE}"
        )
    require_memory(3 * sum(file.stat().st_size for file in files), CPU, f"reading {folder}")
    records = np.concatenate([_records(file) for file in files])
    return torch.from_numpy(records[:, 1:].reshape(-1, 3, 32, 32).copy()), torch.from_numpy(
        records[:, 0]
    ).long()


def _records(file: Path) -> np.ndarray:
    content = np.fromfile(file, dtype=np.uint8)
    if len(content) == 0 or len(content) % RECORD:
        raise ValueError(
            f"{file} is cut short: its {len(content)} bytes are not whole records of {RECORD}"
        )
    records = content.reshape(-1, RECORD)
    if len(bad := np.flatnonzero(records[:, 0] > 9)):
        raise ValueError(
            f"record {bad[0]} of {file} has the label {records[bad[0], 0]}, but CIFAR-10 has 0 to 9"
        )
    return records
