"""Following a module's operations, to find the path from its input to each tensor.

Operations are watched where torch dispatches them, so it does not matter how `forward` spells them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from rntk_verify.layers.kinds import LayerNorm, Scale
from rntk_verify.layers.structure import NoLimit
from rntk_verify.networks.paths import (
    Fixed,
    Fork,
    Gain,
    Operand,
    Pad,
    Path,
    Product,
    Shift,
    apply_fixed,
    forked,
    is_fixed,
)
from rntk_verify.networks.pooling import pooled, pooling, unpadded

_VIEWS = {
    *("view", "_unsafe_view", "reshape", "_reshape_alias", "t", "transpose", "permute", "squeeze"),
    *("unsqueeze", "expand", "clone", "alias", "detach", "_to_copy", "select", "slice"),
}
_SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones"}
_STATISTICS = {"mean", "sum", "var", "std", "linalg_vector_norm"}  # which a normalisation may use
_PRODUCTS = {"mm", "mv", "bmm", "dot", "addmm", "addmv"}


class Signal(NamedTuple):
    path: Path


class Unknown(NamedTuple):
    """What has no formula. That is an error only if the output depends on it."""

    reason: str


class Tracer(TorchDispatchMode):
    def __init__(self, parameters: Iterable[tuple[str, Tensor]], x: Tensor) -> None:
        super().__init__()
        self.count, self.shape = len(x), x.shape[1:]
        # The tensors are held, so that no other takes the id of one.
        self.known: dict[int, tuple[Tensor, Signal | Operand | Unknown]] = {id(x): (x, Signal(()))}
        for name, parameter in parameters:
            if parameter.requires_grad:
                self.known[id(parameter)] = parameter, Operand(parameter, name, 1.0)

    def path_to(self, tensor: Tensor) -> Path:
        found = self._meaning(tensor)
        if not isinstance(found, Signal):
            raise NoLimit(getattr(found, "reason", "the output does not depend on the input"))
        return found.path

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        result = func(*args, **kwargs)
        if name in _SHAPE_ONLY or not any(id(tensor) in self.known for tensor in tensors):
            return result
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if not outputs:
            raise NoLimit("the network branches on the values of its input or its weights")
        meanings = list(map(self._meaning, tensors))
        found: Signal | Operand | Unknown
        try:
            if failed := [meaning for meaning in meanings if isinstance(meaning, Unknown)]:
                found = failed[0]
            elif name in _VIEWS and _is_view(
                tensors[0], outputs[0], isinstance(meanings[0], Signal)
            ):
                found = meanings[0]
            elif any(isinstance(meaning, Signal) for meaning in meanings):
                found = Signal(self._of_signals(name, func, args, kwargs, outputs[0]))
            else:
                found = self._of_weights(name, args, kwargs)
        except NoLimit as error:
            found = Unknown(str(error))
        self.known[id(outputs[0])] = outputs[0], found
        for other in outputs[1:]:
            self.known[id(other)] = other, Unknown(f"{name} has no limit formula")
        return result

    def _meaning(self, value: Any) -> Signal | Operand | Unknown:
        if not isinstance(value, Tensor):
            return Operand(torch.tensor(value, dtype=torch.float64))
        found = self.known.get(id(value), (value, Operand(value)))[1]
        return found._replace(values=value.detach()) if isinstance(found, Operand) else found

    def _factor(self, name: str, args: Any, kwargs: Any) -> tuple[Any, float] | None:
        """If it multiplies one operand by a fixed number: that operand, and the number."""
        if name == "neg":
            return self._meaning(args[0]), -1.0
        if name not in ("mul", "div") or kwargs.get("rounding_mode"):
            return None
        first, second = map(self._meaning, args[:2])
        if (number := _number(second)) is not None:
            return first, number if name == "mul" else 1 / number
        return (
            (second, number) if name == "mul" and (number := _number(first)) is not None else None
        )

    def _of_weights(self, name: str, args: Any, kwargs: Any) -> Operand:
        if not (scaled := self._factor(name, args, kwargs)):
            raise NoLimit(
                f"a weight passes through {name}; only a fixed factor has a limit formula"
            )
        return scaled[0]._replace(scale=scaled[0].scale * scaled[1])

    def _of_signals(self, name: str, func: Any, args: Any, kwargs: Any, result: Tensor) -> Path:
        if scaled := self._factor(name, args, kwargs):
            return *scaled[0].path, Scale(scaled[1])
        if name in _PRODUCTS:
            return self._product(name, args, kwargs)
        if name == "convolution":
            return self._convolution(*args)
        if "pool" in name or (name in ("mean", "sum") and self._is_over_positions(args, result)):
            path, inputs = self.path_to(args[0]), args[0].shape
            if not is_fixed(path):
                return pooled(path, pooling(name, args, inputs, result))
        meanings = [
            self._meaning(leaf) for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)
        ]
        paths = [meaning.path for meaning in meanings if isinstance(meaning, Signal)]
        operands = [meaning for meaning in meanings if isinstance(meaning, Operand)]
        trunk, branches = forked(paths)
        raw = all(map(is_fixed, paths))
        numbers = all(_number(operand) is not None for operand in operands)
        fixed = raw and not any(operand.parameter for operand in operands)
        if not fixed and (known := self._with_weights(name, args, kwargs, result, numbers)):
            return known
        if name in ("add", "sub") and len(paths) == 2 and not all(map(is_fixed, branches)):
            factor = kwargs.get("alpha", 1) * (1 if name == "add" else -1)
            return *trunk, Fork((branches[0], (*branches[1], *[Scale(factor)] * (factor != 1))))
        shapes = {t.shape for t in tree_leaves(args) if self._is_signal(t)}
        rowwise = name in _STATISTICS or result.shape in shapes
        if fixed or (numbers and rowwise and all(map(is_fixed, branches))):
            return *trunk, Fixed(self._replay(func, args, kwargs, len(trunk), raw), name)
        used = [operand.parameter for operand in operands if operand.parameter]
        raise NoLimit(f"{name}{f' with {used[0]}' if used else ''} has no limit formula")

    def _with_weights(
        self, name: str, args: Any, kwargs: Any, result: Tensor, numbers: bool
    ) -> Path:
        """Normalisations, and vectors that shift or scale the units. Empty for anything else."""
        first = self._meaning(args[0]) if torch.is_tensor(args[0]) else None
        if name in ("add", "sub", "mul") and not numbers:
            second = self._meaning(args[1])
            factor = kwargs.get("alpha", 1) * (-1 if name == "sub" else 1)
            kind = Gain if name == "mul" else Shift
            if isinstance(first, Signal) and isinstance(second, Operand):
                return *first.path, kind(second.times(factor))
            if isinstance(first, Operand) and isinstance(second, Signal) and factor == 1:
                return *second.path, kind(first)
        if not isinstance(first, Signal):
            return ()
        path = first.path
        if name == "sum" and path and isinstance(path[-1], Gain) and result.numel() == self.count:
            vector = path[-1].vector
            return *path[:-1], Product(vector._replace(values=vector.values.reshape(1, -1)))
        if name == "native_layer_norm":
            return *path, LayerNorm(args[4]), *self._affine(*args[2:4])
        if "batch_norm" in name:
            mean, variance = map(_number, map(self._meaning, args[3:5]))
            if mean != 0 or variance is None:
                raise NoLimit("batch normalisation with statistics from training has no formula")
            return *path, Scale((variance + args[-1]) ** -0.5), *self._affine(*args[1:3])
        return ()

    def _affine(self, gain: Tensor | None, shift: Tensor | None) -> Path:
        given = (Gain, gain), (Shift, shift)
        return tuple(kind(self._operand(vector)) for kind, vector in given if vector is not None)

    def _operand(self, tensor: Tensor) -> Operand:
        if not isinstance(found := self._meaning(tensor), Operand):
            raise NoLimit("a product of two functions of the input has no limit formula")
        return found

    def _product(self, name: str, args: Any, kwargs: Any) -> Path:
        left, right = args[-2:]
        signal, weight = (left, right) if self._is_signal(left) else (right, left)
        matrix, path = self._operand(weight), self.path_to(signal)
        values = matrix.values[0] if matrix.values.ndim == 3 else matrix.values
        values = values[None] if values.ndim == 1 else values.T if signal is left else values
        if signal.numel() != self.count * values.shape[1] or values.numel() != weight.numel():
            shared = matrix.parameter or "a matrix"
            raise NoLimit(
                f"{shared} is shared among tokens or positions, which has no formula here"
            )
        matrix, alpha = matrix._replace(values=values), kwargs.get("alpha", 1)
        path = *path, Product(matrix if alpha == 1 else matrix.times(alpha))
        if name.startswith("add"):
            return *path, Shift(self._operand(args[0]).times(kwargs.get("beta", 1)))
        return path

    def _convolution(self, x: Tensor, filters: Tensor, bias: Tensor | None, *options: Any) -> Path:
        stride, padding, dilation, transposed, _, groups = options
        weight = self._operand(filters)
        if transposed or groups != 1 or filters.ndim > 4:
            kind = "transposed" if transposed else "grouped" if groups != 1 else "three-dimensional"
            raise NoLimit(f"{weight.parameter} is a {kind} convolution, which has no formula here")

        def by_axis(values: list[int]) -> tuple[int, ...]:
            return tuple(values) * ((filters.ndim - 2) // len(values))

        path, ends, circular = unpadded(self._as_image(x), by_axis(padding))
        window: dict[str, Any] = {
            "size": tuple(filters.shape[2:]),
            "stride": by_axis(stride),
            "padding": ends,
        }
        window |= {"dilation": by_axis(dilation), "circular": circular}
        product = Product(weight._replace(values=weight.values.flatten(1)), window)
        return *path, product, *self._affine(None, bias)

    def _as_image(self, x: Tensor) -> Path:
        """Views leave no link, but the shape of an input matters to a convolution."""
        path, shape = self.path_to(x), x.shape[1:]
        if not is_fixed(path) or (not path and shape == self.shape):
            return path
        return *path, Fixed(lambda given: given.reshape(len(given), *shape), "view")

    def _is_over_positions(self, args: Any, result: Tensor) -> bool:
        axes = args[1] if len(args) > 1 and isinstance(args[1], list) else []
        return bool(axes) and args[0].ndim > 2 and all(axis % args[0].ndim > 1 for axis in axes)

    def padding(
        self, x: Tensor, result: Tensor, ends: Sequence[int], mode: str, value: Any
    ) -> None:
        if not self._is_signal(x):
            return
        found: Signal | Unknown = Unknown(f"{mode} padding with {value or 0} has no formula here")
        if mode in ("constant", "circular") and not value and min(ends) >= 0 and len(ends) <= 4:
            pairs = [*zip(ends[::2], ends[1::2], strict=True), (0, 0)][: x.ndim - 2]
            found = Signal((*self._as_image(x), Pad(tuple(pairs[::-1]), mode == "circular")))
        self.known[id(result)] = result, found

    def _is_signal(self, value: Any) -> bool:
        return isinstance(value, Tensor) and isinstance(self._meaning(value), Signal)

    def _replay(self, func: Any, args: Any, kwargs: Any, skip: int, raw: bool) -> Any:
        """The operation as a function of what its operands have in common, `skip` links in."""

        def supplier(leaf: Any) -> Callable[[Tensor], Any]:
            if not isinstance(leaf, Tensor):
                return lambda x: x.device if isinstance(leaf, torch.device) else leaf
            if self._is_signal(leaf):
                branch, shape = self.path_to(leaf)[skip:], leaf.shape[1:]
                if raw:
                    return lambda x: apply_fixed(branch, x).reshape(len(x), *shape).clone()
                return lambda x: apply_fixed(branch, x).clone()
            constant = leaf.detach().clone() if raw else leaf.detach().flatten()[0].clone()
            return lambda x: constant.to(x if constant.is_floating_point() else x.device)

        suppliers = tree_map(supplier, (args, kwargs))

        def function(x: Tensor) -> Tensor:
            given, named = tree_map(lambda supply: supply(x), suppliers)
            result = tree_leaves(func(*given, **named))[0]
            return result.to(x.dtype) if result.is_floating_point() else result

        return function


class Padding(TorchFunctionMode):
    """Circular padding reaches the dispatcher as copies into slices, so it is watched above."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is functional.pad:
            given = dict(zip(("input", "pad", "mode", "value"), args, strict=False)) | (
                kwargs or {}
            )
            options = given["pad"], given.get("mode", "constant"), given.get("value")
            self.tracer.padding(given["input"], result, *options)
        return result


def _is_view(given: Tensor, result: Tensor, is_signal: bool) -> bool:
    real = given.is_floating_point() and result.is_floating_point()
    same = given.numel() == result.numel() or (not is_signal and given.numel() < result.numel())
    return same and (real or given.dtype == result.dtype)


def _number(meaning: Any) -> float | None:
    """The value of a fixed tensor whose entries are all the same."""
    if not isinstance(meaning, Operand) or meaning.parameter or not meaning.values.numel():
        return None
    first = meaning.values.flatten()[0]
    return float(first) if bool((meaning.values == first).all()) else None
