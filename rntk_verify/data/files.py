"""Reading users' points from files. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from rntk_verify.data.cifar import read_cifar
from rntk_verify.data.tables import LABEL_NAMES, read_table
from rntk_verify.inputs import as_tensor, require_finite
from rntk_verify.memory import CPU, require_memory


@dataclass(frozen=True)
class Dataset:
    """Finite, non-zero rows as the file has them, not yet projected to the sphere."""

    points: Tensor
    labels: Tensor | None = None


def read_dataset(path: Path | str) -> Dataset:
    """Read `.npy`, `.npz`, `.csv` or `.tsv` with one point to a row, or a CIFAR-10 binary folder."""
    path = Path(path)
    if path.is_dir():
        images, classes = read_cifar(path, "all")
        return Dataset(_checked(images.numpy(), path), classes)
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise ValueError(f"{path} is neither a {', '.join(_READERS)} file nor a CIFAR-10 binary folder")
    array, labels = reader(path)
    points = _checked(array, path)
    if labels is not None and (labels.dtype.kind not in "biuf" or labels.shape[:1] != (len(points),)):
        raise ValueError(
            f"{path} must have a number as the label of each of its {len(points)} points, got {labels.shape}"
        )
    return Dataset(points, None if labels is None else require_finite(as_tensor(labels, "labels"), f"{path}'s labels"))


def _read_npy(path: Path) -> tuple[np.ndarray, None]:
    try:
        return np.lib.format.open_memmap(path, mode="r"), None
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of plain numbers: {error}") from error


def _read_npz(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(sum(entry.file_size for entry in archive.infolist()), CPU, f"reading {path}")
        with np.load(path, allow_pickle=False) as arrays:
            labelled = [name for name in arrays if name.lower() in LABEL_NAMES]
            others = [name for name in arrays if name not in labelled]
            named = [name for name in others if name.lower() in ("x", "points", "data", "images")] or others
            if len(named) == 1 and len(labelled) <= 1:
                return arrays[named[0]], arrays[labelled[0]] if labelled else None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole .npz file of plain numbers: {error}") from error
    raise ValueError(f"{path} holds {', '.join(others + labelled)}; name the points x, and the labels, if any, y")


def _read_text(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    require_memory(40 * path.stat().st_size, CPU, f"reading {path} (a .npy file needs far less)")
    return read_table(path)


_READERS: dict[str, Callable[[Path], tuple[np.ndarray, np.ndarray | None]]]
_READERS = {".npy": _read_npy, ".npz": _read_npz, ".csv": _read_text, ".tsv": _read_text, ".txt": _read_text}


def _checked(array: np.ndarray, path: Path) -> Tensor:
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ValueError(f"{path} must hold real numbers of at most 64 bits, got dtype {array.dtype}")
    if array.ndim < 2 or len(array) < 2 or array[0].size < 2:
        raise ValueError(f"{path} must hold two or more points of dimension two or more, got shape {array.shape}")
    require_memory(10 * array.size, CPU, f"reading {path}")
    # Small integers, such as pixels, are exact in float32.
    points = as_tensor(np.array(array, np.result_type(array, np.float32), order="C").reshape(len(array), -1), str(path))
    for problem, bad in (("is not finite", ~points.isfinite().all(dim=1)), ("is all zeros", ~points.any(dim=1))):
        if bad.any():
            raise ValueError(f"row {int(bad.nonzero()[0])} of {path} {problem}, so it has no direction")
    return points
