"""CUDA's rules for each operator, below autograd: where its inputs may be, and what it costs."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .ledger import LEDGER, on_device, place, tensors_in

LARGEST_EIGH_BATCH = 32_000  # cuSOLVER is reported to fail above this


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their result's shape, or a status, must reach the host.
_WAITING = _names(
    "_local_scalar_dense nonzero masked_select equal allclose _unique2 unique_dim bincount "
    "repeat_interleave _linalg_eigh _linalg_svd linalg_eig _linalg_check_errors linalg_matrix_exp"
)
_NO_LAUNCH = _names(
    "empty empty_like empty_strided new_empty new_empty_strided _unsafe_view resize_ set_ "
    "_local_scalar_dense _linalg_check_errors"
)
_INDEXING = _names("index index_put index_put_ _index_put_impl_")
_TAKING_SCALARS = _names("fill fill_ masked_fill masked_fill_ index_fill_ where floor_divide")
_PRODUCTS = _names("mm bmm addmm addmm_ baddbmm baddbmm_")
_CONVOLUTIONS = _names("convolution convolution_backward")


class Intent(Enum):
    """What the Python call that is running means to do. Operators alone do not show it."""

    HOST = auto()
    DEVICE = auto()
    FROM_PYTHON = auto()  # make a device tensor of Python numbers
    COPY = auto()  # between the two, counted and marked by the caller


_intents = [Intent.HOST]


@contextmanager
def intending(intent: Intent) -> Iterator[None]:
    _intents.append(intent)
    try:
        yield
    finally:
        _intents.pop()


class Operators(TorchDispatchMode):
    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            return _run(operator, args, kwargs or {})


def _run(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name, intent = operator.overloadpacket.__name__, _intents[-1]
    if intent is Intent.COPY:
        return operator(*args, **kwargs)
    if name == "lift_fresh":
        if intent is Intent.FROM_PYTHON or (intent is Intent.DEVICE and args[0].ndim):
            place(args[0])
            LEDGER.transfer(args[0].nbytes, to_device=True)
        return operator(*args)
    given = list(tensors_in([*args, *kwargs.values()]))
    on_host = [tensor for tensor in given if not on_device(tensor)]
    if not (len(on_host) < len(given) if given else intent is not Intent.HOST):
        return operator(*args, **kwargs)
    if name == "copy_" and on_host:
        asked_not_to_wait = bool(args[2:] and args[2]) or kwargs.get("non_blocking", False)
        blocking = args[1].ndim > 0 and not asked_not_to_wait
        LEDGER.transfer(args[0].nbytes, on_device(args[0]), blocking)
        return operator(*args, **kwargs)
    if on_host and _misplaced(operator, name, args, kwargs, on_host):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {operator}"
        )
    if name == "_linalg_eigh" and args[0].shape[:-2].numel() > LARGEST_EIGH_BATCH:
        raise RuntimeError(f"cuSOLVER fails on a batch of {args[0].shape[:-2].numel()} matrices")

    result = operator(*_rounded(name, args), **kwargs)
    for tensor in tensors_in([result]):
        place(tensor)
    if not operator.is_view and name not in _NO_LAUNCH:
        LEDGER.launch()
    indices = tensors_in(args[1]) if name in _INDEXING else ()
    if name in _WAITING or any(i.dtype == torch.bool and on_device(i) for i in indices):
        LEDGER.wait()
    return result


def _misplaced(operator: Any, name: str, args: Any, kwargs: Any, on_host: list[Tensor]) -> bool:
    """Whether these host tensors may not meet device tensors here. Indices and scalars may."""
    if name in _INDEXING and on_device(args[0]):
        indices = [index for index in tensors_in(args[1]) if not on_device(index)]
        for index in indices:
            LEDGER.transfer(index.nbytes, to_device=True)
        return any(t.ndim and all(t is not index for index in indices) for t in on_host)
    if torch.Tag.pointwise in operator.tags or name in _TAKING_SCALARS:
        written = args[0] if name.endswith("_") else kwargs.get("out")
        return any(tensor.ndim or tensor is written for tensor in on_host)
    return True


def _rounded(name: str, args: Any) -> Any:
    """With the factors in TF32, where torch's settings allow that."""
    if name in _PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
        first = len([arg for arg in args if isinstance(arg, Tensor)]) - 2
        return *args[:first], *map(_tf32, args[first:])
    if name in _CONVOLUTIONS and torch.backends.cudnn.conv.fp32_precision == "tf32":
        factors = 2 if name == "convolution" else 3
        return *map(_tf32, args[:factors]), *args[factors:]
    return args


def _tf32(value: Any) -> Any:
    """Rounded to ten bits of mantissa."""
    if not isinstance(value, Tensor) or value.dtype != torch.float32:
        return value
    return ((value.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)
