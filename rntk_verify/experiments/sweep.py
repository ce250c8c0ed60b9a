"""Sweeps: cells that are computed once, stored atomically, and found again by their settings."""

import hashlib
import importlib
import json
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeAlias

import torch

from rntk_verify.extras import import_extra
from rntk_verify.storage import write_atomically
from rntk_verify.threads import torch_threads
from rntk_verify.verify.options import RunError

FORMAT = 1
_ONE_AT_A_TIME = threading.Lock()
Row: TypeAlias = dict[str, Any]


def rows_of(**columns: torch.Tensor) -> list[Row]:
    values = (column.tolist() for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


@dataclass(frozen=True)
class Cell:
    """A call of `function`, given as "module:name", with `settings`.

    Its rows depend on nothing else. With `call`, the function need not be importable.

    Raise `version` when the function comes to compute something different. `threads` is here
    because the order of floating-point sums follows it.
    """

    function: str
    version: int | str
    settings: dict[str, Any]
    device: str = "cpu"
    threads: int = 1
    call: Callable[..., list[Row]] | None = field(default=None, compare=False)

    @property
    def identity(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self) if part.compare}

    @property
    def name(self) -> str:
        return _digest(self.identity)[:24] + ".json"

    def compute(self, local: dict[str, Any], gpu: int | None = None) -> list[Row]:
        """`local` holds arguments that do not affect the result, such as where on this machine the
        data is.
        """
        module, _, name = self.function.partition(":")
        device = (
            f"cuda:{gpu % torch.cuda.device_count()}"
            if self.device == "cuda" and gpu is not None
            else self.device
        )
        function = self.call or getattr(importlib.import_module(module), name)
        try:
            with torch_threads(self.threads):
                return function(**self.settings, **local, device=device)
        except (ValueError, ArithmeticError) as error:
            raise self.failure(error) from error

    def failure(self, cause: object) -> RunError:
        return RunError(f"the cell {self.settings} failed: {cause}")


class Sweep:
    def __init__(
        self, cells: Sequence[Cell], folder: Path, warn: Callable[[str], object] = print
    ) -> None:
        self.cells, self.folder = {cell.name: cell for cell in cells}, folder / "cells"
        self.folder.mkdir(parents=True, exist_ok=True)
        loaded = {name: self._load(cell, warn) for name, cell in self.cells.items()}
        self.results = {name: rows for name, rows in loaded.items() if rows is not None}

    def run(
        self, scheduler: str | None = None, local: dict[str, Any] | None = None
    ) -> Iterator[Cell]:
        """Compute the missing cells, and yield each once it is safely stored."""
        missing = [cell for name, cell in self.cells.items() if name not in self.results]
        local = local or {}
        if scheduler and missing:
            finished = _on_dask(missing, scheduler, local)
        else:
            finished = ((cell, cell.compute(local)) for cell in missing)
        with closing(finished):
            for cell, rows in finished:
                self._store(cell, rows)
                yield cell

    def rows(self) -> list[Row]:
        """All finished rows, each with its cell's settings, in the order of the cells."""
        return [
            cell.settings | row
            for name, cell in self.cells.items()
            for row in self.results.get(name, [])
        ]

    def _store(self, cell: Cell, rows: list[Row]) -> None:
        text = json.dumps(
            {"format": FORMAT, "cell": cell.identity, "rows": rows, "checksum": _digest(rows)}
        )
        try:
            write_atomically(self.folder / cell.name, text)
        except OSError as error:
            kept = f"The {len(self.results)} finished cells are safe; the same command resumes."
            raise RunError(
                f"cannot store a cell in {self.folder}: {error.strerror}. {kept}"
            ) from error
        self.results[cell.name] = json.loads(text)["rows"]  # exactly what a resumed run would read

    def _load(self, cell: Cell, warn: Callable[[str], object]) -> list[Row] | None:
        path = self.folder / cell.name
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise RunError(
                    f"{path} has format {stored['format']}, from a later release; "
                    "upgrade rntk_verify"
                )
            if stored["checksum"] == _digest(stored["rows"]) and _digest(stored["cell"]) == _digest(
                cell.identity
            ):
                return stored["rows"]
        except (ValueError, KeyError, TypeError):
            pass
        warn(
            f"{path} is damaged. It is kept as {path.replace(path.with_suffix('.damaged')).name}, "
            "and computed again."
        )
        return None


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _on_dask(
    cells: list[Cell], address: str, local: dict[str, Any]
) -> Generator[tuple[Cell, list[Row]], None, None]:
    """Only this process writes, so the workers need no shared folder.

    Dask reruns the cells of a lost worker.
    """
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise RunError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        futures = {_submitted(client, cell, local): cell for cell in cells}
        failures = []
        for future in distributed.as_completed(futures):
            if future.status == "finished":
                yield futures[future], future.result()
            else:
                failures.append(_failure(future, futures[future]))
    if failures:
        raise RunError(
            f"{len(failures)} cells failed and the others are stored. The first: {failures[0]}"
        )


def _submitted(client: Any, cell: Cell, local: dict[str, Any]) -> Any:
    try:
        return client.submit(_compute_on_worker, cell, local, pure=False)
    except TypeError as error:  # Dask's, around the one from pickling.
        cause = error.__cause__ or error
        raise RunError(f"cannot send the function to Dask's workers: {cause}") from error


def _failure(future: Any, cell: Cell) -> str:
    if future.cancelled():
        return f"the cell {cell.settings} was cancelled"
    error = future.exception()
    return str(error if isinstance(error, RunError) else cell.failure(repr(error)))


def _compute_on_worker(cell: Cell, local: dict[str, Any]) -> list[Row]:
    """One cell at a time in each worker, which sets torch's thread count.

    The workers of a host take a GPU each.
    """
    distributed = import_extra("distributed", "dask")
    with _ONE_AT_A_TIME:
        if cell.device != "cuda":
            return cell.compute(local)
        me, workers = distributed.get_worker().address, distributed.get_client().nthreads()
        neighbours = sorted(
            worker for worker in workers if worker.rpartition(":")[0] == me.rpartition(":")[0]
        )
        return cell.compute(local, gpu=neighbours.index(me))
