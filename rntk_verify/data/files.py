"""Reading users' points from files. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from rntk_verify.data.cifar import read_cifar
from rntk_verify.data.columns import LABEL_NAMES, Key, Split, Table, split_columns, table_of_frame
from rntk_verify.inputs import as_tensor, require_finite
from rntk_verify.memory import CPU, require_memory

_TEXT = (".csv", ".tsv", ".txt", ".data", ".dat")


@dataclass(frozen=True)
class Dataset:
    """Finite rows as the file has them, not yet projected to the sphere.

    For a table, `columns` names those used as "coordinates", as "labels", and "ignored".
    """

    points: Tensor
    labels: Tensor | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)
    shape: tuple[int, ...] = ()  # of one point, before it was flattened


def read_dataset(
    path: Any,
    *,
    label: Key | None = None,
    ignore: Key | Sequence[Key] = (),
    keep: Key | Sequence[Key] = (),
    header: bool | None = None,
    directions: bool = True,
) -> Dataset:
    """Points, one to a row, from a table, `.npy`, `.npz`, a CIFAR-10 folder, a DataFrame or an
    array.

    `label` is the column of the labels, `ignore` are columns to leave out, and `keep` are
    coordinates whatever they look like. Each is a name, or a place counted from 1. `header` says
    whether a first row of numbers gives the names. What could mean two things is refused. So,
    with `directions`, are rows of zeros and rows of one number, which have no place on a sphere.

    >>> read_dataset([[7, 0.5, 2.5], [9, 1.5, 0.5]], label=1).labels.tolist()
    [7.0, 9.0]
    """
    ignore, keep = ([keys] if isinstance(keys, Key) else list(keys) for keys in (ignore, keep))
    on_disk = isinstance(path, str | PathLike)
    name = str(path) if on_disk else "the data"
    try:
        content = _read(Path(path), label, header) if on_disk else _in_memory(path)
        if isinstance(content, Split) and content.labels is not None and content.roles:
            label = None  # It named an array of the archive.
        if isinstance(content, Split) and (label is not None or ignore or keep):
            content = _split_array(content, label, ignore, keep)
        if isinstance(content, Table):
            content = split_columns(content, label, ignore, keep)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    points, labels = _checked(content.points, name, directions), content.labels
    if labels is None:
        return Dataset(points, None, content.roles, content.points.shape[1:])
    if labels.dtype.kind not in "biuf" or labels.shape[:1] != (len(points),):
        expected = f"a number as the label of each of its {len(points)} points"
        raise ValueError(f"{name} must have {expected}, got {labels.shape}")
    numbers = require_finite(as_tensor(labels, "labels"), f"{name}'s labels")
    return Dataset(points, numbers, content.roles, content.points.shape[1:])


def _read(path: Path, label: Key | None, header: bool | None) -> Table | Split:
    suffix = path.suffix.lower()
    if path.is_dir():
        images, classes = read_cifar(path, "all")
        return Split(images.numpy(), classes.numpy(), {})
    if suffix == ".npy":
        try:
            return Split(np.lib.format.open_memmap(path, mode="r"), None, {})
        except ValueError as error:
            raise ValueError(f"it is not a whole .npy file of plain numbers: {error}") from error
    if suffix == ".npz":
        return _read_npz(path, label)
    if suffix not in _TEXT:
        kinds = ", ".join([".npy", ".npz", *_TEXT])
        raise ValueError(f"it is neither a {kinds} file nor a CIFAR-10 binary folder")
    from rntk_verify.data.tables import read_table  # pandas takes a third of a second to load.

    require_memory(40 * path.stat().st_size, CPU, f"reading {path} (a .npy file needs far less)")
    return read_table(path, header)


def _in_memory(data: Any) -> Table | Split:
    if hasattr(data, "columns") and hasattr(data, "index"):
        return table_of_frame(data)
    return Split(as_tensor(data, "the data").detach().cpu().double().numpy(), None, {})


def _read_npz(path: Path, label: Key | None) -> Split:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            require_memory(size, CPU, f"reading {path}")
        with np.load(path, allow_pickle=False) as arrays:
            chosen = [name for name in arrays if name == label]
            labelled = chosen or [name for name in arrays if name.lower() in LABEL_NAMES]
            others = [name for name in arrays if name not in labelled]
            usual = [name for name in others if name.lower() in ("x", "points", "data", "images")]
            if len(named := usual or others) == 1 and len(labelled) <= 1:
                labels = arrays[labelled[0]] if labelled else None
                roles = {"coordinates": named, "labels": chosen, "ignored": []}
                return Split(arrays[named[0]], labels, roles if chosen else {})
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"it is not a whole .npz file of plain numbers: {error}") from error
    held = ", ".join(others + labelled)
    raise ValueError(f"it holds {held}; name the points x, and the labels, if any, y")


def _split_array(whole: Split, label: Key | None, ignore: list[Key], keep: list[Key]) -> Split:
    """An array's columns have no names, and all are coordinates unless the user says otherwise."""
    array = whole.points
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueError("--label, --ignore and --keep need a table or a matrix of numbers")
    require_memory(24 * array.size, CPU, "choosing columns")
    places = [f"row {index}" for index in range(len(array))]
    table = Table(None, list(array.T.astype(float)), places, doubtful=False)
    found = split_columns(table, label, ignore, keep)
    return found._replace(labels=whole.labels) if label is None else found


def _checked(array: np.ndarray, path: str, directions: bool) -> Tensor:
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ValueError(
            f"{path} must hold real numbers of at most 64 bits, got dtype {array.dtype}"
        )
    if array.ndim < 2 or len(array) < 2 or array[0].size < 1 + directions:
        raise ValueError(
            f"{path} must hold two or more points of dimension two or more, got shape {array.shape}"
        )
    require_memory(10 * array.size, CPU, f"reading {path}")
    # Small integers, such as pixels, are exact in float32.
    points = as_tensor(
        np.array(array, np.result_type(array, np.float32), order="C").reshape(len(array), -1),
        str(path),
    )
    for problem, bad in (
        ("is not finite", ~points.isfinite().all(dim=1)),
        ("is all zeros", ~points.any(dim=1) & directions),
    ):
        if bad.any():
            raise ValueError(
                f"row {int(bad.nonzero()[0])} of {path} {problem}, so it has no direction"
            )
    return points
