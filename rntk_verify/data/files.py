"""Reading users' points from files. Nothing is unpickled."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rntk_verify.data.cifar import read_cifar
from rntk_verify.inputs import as_tensor
from rntk_verify.memory import require_memory


@dataclass(frozen=True)
class Dataset:
    """Finite, non-zero rows as the file has them, not yet projected to the sphere."""

    points: Tensor
    labels: Tensor | None = None


def read_dataset(path: Path | str) -> Dataset:
    """Read a `.npy` file with one point per row (further axes are flattened), or a CIFAR-10 binary folder."""
    path = Path(path)
    if path.is_dir():
        images, labels = read_cifar(path, "all")
        return Dataset(_checked(images.numpy(), path), labels)
    if path.suffix.lower() != ".npy":
        raise ValueError(f"{path} is neither a .npy file nor a CIFAR-10 binary folder")
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of plain numbers: {error}") from error
    return Dataset(_checked(array, path))


def _checked(array: np.ndarray, path: Path) -> Tensor:
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ValueError(f"{path} must hold real numbers of at most 64 bits, got dtype {array.dtype}")
    if array.ndim < 2 or len(array) < 2 or array[0].size < 2:
        raise ValueError(f"{path} must hold two or more points of dimension two or more, got shape {array.shape}")
    require_memory(10 * array.size, torch.device("cpu"), f"reading {path}")
    # Small integers, such as pixels, are exact in float32.
    points = as_tensor(np.array(array, np.result_type(array, np.float32)).reshape(len(array), -1), str(path))
    for problem, bad in (("is not finite", ~points.isfinite().all(dim=1)), ("is all zeros", ~points.any(dim=1))):
        if bad.any():
            raise ValueError(f"row {int(bad.nonzero()[0])} of {path} {problem}, so it has no direction")
    return points
