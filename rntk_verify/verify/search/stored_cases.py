"""Cases as JSON values, and back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class DataRows:
    rows: list[int]


def stored(value: Any) -> Any:
    """A case, or a part of one, as JSON values."""
    if isinstance(value, Tensor | np.ndarray):
        # JSON has no infinity and no NaN. Looking at each entry is slow, so only then.
        special = bool(((value != value) | (value == math.inf) | (value == -math.inf)).any())
        entries = stored(value.tolist()) if special else value.tolist()
        return {"tensor": entries, "shape": list(value.shape), "dtype": str(value.dtype)}
    if isinstance(value, DataRows):
        return {"rows": value.rows}
    if isinstance(value, dict):
        return {str(name): stored(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [stored(item) for item in value]
    if isinstance(value, np.generic):
        return stored(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value if isinstance(value, bool | int | float | str | None) else {"repr": repr(value)}


def restored(value: Any) -> Any:
    """The inverse of `stored`, except that tuples come back as lists."""
    match value:
        case {"tensor": entries, "shape": shape, "dtype": str(dtype)} if dtype.startswith("torch."):
            kind = getattr(torch, dtype.removeprefix("torch."))
            return torch.tensor(restored(entries), dtype=kind).view(shape)
        case {"tensor": entries, "shape": shape, "dtype": dtype}:
            return np.array(restored(entries), dtype=dtype).reshape(shape)
        case {"rows": rows, **others} if not others:
            return DataRows(rows)
        case {"float": text, **others} if not others:
            return float(text)
        case dict():
            return {name: restored(item) for name, item in value.items()}
        case list():
            return [restored(item) for item in value]
    return value
