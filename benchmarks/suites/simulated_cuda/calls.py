"""The word `cuda` in Python calls, which a torch without CUDA would refuse."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .ledger import LEDGER, means_cuda, on_device, place, tensors_in
from .operators import Intent, intending

_UNTOUCHED = ("__get__", "__set__", "device")
_CONVERTING = ("as_tensor", "asarray")


class Transfer(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor, to_device: bool, blocking: bool) -> Tensor:
        with torch._C.DisableTorchFunction(), intending(Intent.COPY):
            moved = tensor.clone()
            LEDGER.transfer(moved.numel() * moved.element_size(), to_device, blocking)
        if to_device:
            place(moved)
        return moved

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, bool, bool], output: Tensor) -> None:
        ctx.to_device = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return Transfer.apply(grad, not ctx.to_device, True), None, None


class Calls(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in _UNTOUCHED:
            return function(*args, **kwargs)
        if name == "_parse_to":  # Module.to(tensor) would read the real device.
            like = args[0] if args and isinstance(args[0], Tensor) else None
            given = args if like is None else (like.device, like.dtype, *args[1:])
            return function(*given, **kwargs)
        converted = name in _CONVERTING and isinstance(args[0], Tensor)
        if converted or name in ("to", "cpu", "cuda", "type_as"):
            return _moved(name, args[0], args[1:], kwargs)
        if name == "__deepcopy__":
            copied = args[0].detach().clone().requires_grad_(args[0].requires_grad)
            return args[1].setdefault(id(args[0]), copied)

        there = any(map(on_device, tensors_in([*args, *kwargs.values()])))
        if there and name in ("tolist", "numpy", "__array__"):
            if name != "tolist" and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return function(Transfer.apply(args[0].detach(), False, True))
        if name == "tensor" or name in _CONVERTING:
            there = False
        if kwargs.get("device") is not None:
            there = means_cuda(kwargs["device"])
            kwargs["device"] = "cpu" if there else kwargs["device"]
            if name.endswith("_like") or name.startswith("new_"):
                args = _stand_in(args[0], there, name), *args[1:]
        generator = kwargs.get("generator")
        if generator is not None and means_cuda(generator.device) != there:
            raise RuntimeError(
                f"Expected a '{'cuda' if there else 'cpu'}' device type for generator"
            )
        if there and name in _CONVERTING:  # The result may share memory that NumPy owns.
            return Transfer.apply(function(*args, **kwargs), True, True)
        on_it = Intent.FROM_PYTHON if name in ("tensor", "new_tensor") else Intent.DEVICE
        with intending(on_it if there else Intent.HOST):
            return function(*args, **kwargs)


def _moved(name: str, tensor: Tensor, args: Any, kwargs: dict[str, Any]) -> Tensor:
    device = kwargs.pop("device", None) or (name if name in ("cpu", "cuda") else None)
    blocking = not (kwargs.pop("non_blocking", False) or any(arg is True for arg in args))
    for arg in args:
        if isinstance(arg, Tensor):
            device, kwargs["dtype"] = arg.device, arg.dtype
        elif isinstance(arg, torch.dtype):
            kwargs["dtype"] = arg
        elif isinstance(arg, str | torch.device):
            device = arg
    if device is not None and torch.device(device).type == "meta":
        return tensor.to("meta", **kwargs)
    if device is not None and means_cuda(device) != on_device(tensor):
        tensor = Transfer.apply(tensor, means_cuda(device), blocking)
        kwargs.pop("copy", None)
    return tensor.to(**kwargs)


def _stand_in(like: Tensor, there: bool, name: str) -> Tensor:
    """For a factory that takes its shape or dtype from a tensor on the other side."""
    if on_device(like) == there:
        return like
    with intending(Intent.DEVICE if there else Intent.HOST):
        return torch.empty(like.shape if name.endswith("_like") else 0, dtype=like.dtype)
