"""Calling a user's module as a function of one row, with neither it nor the rows changed."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointFunction

from rntk_verify.inputs import Array, as_real, require_finite
from rntk_verify.precision import epsilon

Inputs: TypeAlias = Array | tuple[Array, ...] | Mapping[str, Array]
Select: TypeAlias = int | str | Callable[[Any], Tensor] | None
Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class Examples:
    """One tensor or several, each with the examples along its first axis."""

    tensors: tuple[Tensor, ...]
    keys: tuple[str, ...] | None = None
    several: bool = False

    @classmethod
    def of(cls, values: Inputs, name: str, like: "Examples | None" = None) -> "Examples":
        """Finite ones, in the form of those in `like`."""
        given: Any = values
        keys = tuple(given) if isinstance(values, Mapping) else None
        keys = like.keys if like and like.keys and set(like.keys) == set(keys or ()) else keys
        arrays = isinstance(values, tuple) and all(
            isinstance(v, Tensor | np.ndarray) for v in values
        )
        parts = [given[key] for key in keys] if keys is not None else given if arrays else [given]
        tensors = tuple(require_finite(as_real(part, name).detach(), name) for part in parts)
        found = cls(tensors, keys, several=arrays or keys is not None)
        sizes = {tensor.shape[:1] for tensor in tensors}
        numbers = not found.several and tensors[0].ndim < 2 and tensors[0].is_floating_point()
        if len(sizes) != 1 or numbers or any(0 in t.shape[1:] or not t.ndim for t in tensors):
            raise ValueError(f"{name} must have shape (n, d, ...), one point per row, got {found}")
        if like is not None and (found.keys, found.ranks) != (like.keys, like.ranks):
            raise ValueError(f"{name} must be shaped like {like}, one point per row, got {found}")
        return found

    @property
    def ranks(self) -> list[int]:
        return [tensor.ndim for tensor in self.tensors]

    @property
    def like(self) -> Tensor:
        """Empty, with the device and the dtype of results: float64 for integers."""
        dtypes = [tensor.dtype for tensor in self.tensors if tensor.is_floating_point()]
        return self.tensors[0].new_empty(0, dtype=(*dtypes, torch.float64)[0])

    def map(self, change: Callable[[Tensor], Tensor]) -> "Examples":
        return replace(self, tensors=tuple(map(change, self.tensors)))

    def __getitem__(self, rows: Any) -> "Examples":
        return self.map(lambda tensor: tensor[rows])

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        shapes = [str(tuple(tensor.shape)) for tensor in self.tensors]
        named = map("{}: {}".format, self.keys, shapes) if self.keys else shapes
        return ", ".join(named)


@dataclass(frozen=True)
class RowFunction:
    """A module as a map from examples to (n, k) outputs. `dtypes` are those that it takes."""

    model: nn.Module
    select: Select = None
    dtypes: tuple[torch.dtype, ...] | None = None

    @cached_property
    def weights(self) -> list[nn.Parameter]:
        return trained_weights(self.model)

    def __call__(self, x: Examples) -> Tensor:
        return self._outputs(self.model, x).reshape(len(x), -1)

    def _outputs(self, call: Callable[..., Any], x: Examples) -> Tensor:
        device, dtypes = self.weights[0].device, self.dtypes or [t.dtype for t in x.tensors]
        # Copies, since a first layer may work in place.
        copies = [
            t.to(device, dtype, copy=True) for t, dtype in zip(x.tensors, dtypes, strict=True)
        ]
        if not x.several:
            return chosen_output(call(copies[0]), self.select)
        args: Any
        args, kwargs = ((), dict(zip(x.keys, copies, strict=True))) if x.keys else (copies, {})
        try:
            inspect.signature(self.model.forward).bind(*args, **kwargs)
        except TypeError:  # It takes them as one argument.
            args, kwargs = [kwargs or tuple(args)], {}
        return chosen_output(call(*args, **kwargs), self.select)

    def fitted_to(self, x: Examples) -> tuple["RowFunction", Tensor]:
        """With the dtypes in which the model takes `x`, and its outputs for the first row, twice.

        An input is rounded to the model's dtype only if it insists: it may hold tokens.
        """
        own = self.weights[0].dtype
        _require_no_batch_statistics(self.model)

        def cast(dtype: torch.dtype, eagerness: int) -> torch.dtype:
            if dtype.is_floating_point:
                return own if eagerness or dtype.itemsize <= own.itemsize else dtype
            return own if eagerness == 2 else dtype

        attempts = dict.fromkeys(tuple(cast(t.dtype, i) for t in x.tensors) for i in range(3))
        twice, errors = x.map(lambda tensor: torch.cat([tensor[:1], tensor[:1]])), []
        for dtypes in attempts:
            function = replace(self, dtypes=dtypes)
            try:
                outputs = function._outputs(self.model, twice)
            except RuntimeError as error:
                errors.append(error)
                continue
            if outputs.shape[:1] != (2,) or not outputs.is_floating_point() or not outputs.numel():
                found = f"{outputs.dtype} of shape {tuple(outputs.shape)} for two"
                raise ValueError(f"the model must give real outputs for each row, got {found}")
            return function, outputs.reshape(2, -1)
        raise ValueError(f"the model fails on rows of shape {twice}: {errors[-1]}") from errors[0]

    def require_of_one_row(self, x: Examples, twice: Tensor, in_company: Tensor) -> None:
        """Refuse a model whose output for a row is random, or depends on the rest of the batch."""
        twice, in_company = twice.detach(), in_company.detach()
        size = torch.maximum(twice.abs().max(), in_company.abs().max())
        rounding = max(epsilon(twice) ** 0.5, 1e-4) * size
        if not (twice - in_company[0]).abs().max() > rounding:
            return
        if (self(x).detach() - in_company).abs().max() > rounding:
            raise ValueError(
                "the model's output is random in eval mode too, so it has no tangent kernel; "
                "pass training=self.training to functional dropout"
            )
        raise ValueError(
            "the model's output for one row depends on the others, so its rows are coupled and "
            "it has no tangent kernel"
        )

    def formed_jacobian(self, x: Examples, indices: list[int], chosen: slice) -> list[Tensor]:
        """For the `weights` with these indices, each as (k, n, entries)."""
        weights = [self.weights[index] for index in indices]
        with suppress(Exception):  # torch.func cannot map every module. A real error comes again.
            return self._mapped_jacobian(x, weights, chosen)
        rows = []
        for row in range(len(x)):
            for value in self(x[row : row + 1])[0, chosen]:
                found = torch.autograd.grad(
                    value, weights, retain_graph=True, materialize_grads=True
                )
                rows.append([gradient.to_dense().flatten() for gradient in found])
        return [
            torch.stack(of_weight).view(len(x), -1, weight.numel()).transpose(0, 1)
            for of_weight, weight in zip(zip(*rows, strict=True), weights, strict=True)
        ]

    def _mapped_jacobian(
        self, x: Examples, weights: Sequence[Tensor], chosen: slice
    ) -> list[Tensor]:
        names = {id(weight): name for name, weight in self.model.named_parameters()}
        given = {names[id(weight)]: weight.detach() for weight in weights}

        def of_one(values: dict[str, Tensor], row: tuple[Tensor, ...]) -> Tensor:
            def call(*args: Any, **kwargs: Any) -> Any:
                return torch.func.functional_call(self.model, values, args, kwargs)

            one = replace(x, tensors=tuple(tensor[None] for tensor in row))
            return self._outputs(call, one).flatten()[chosen]

        with evaluating(self.model), torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            found = torch.func.vmap(torch.func.jacrev(of_one), in_dims=(None, 0))(given, x.tensors)
        return [part.reshape(*part.shape[:2], -1).transpose(0, 1) for part in found.values()]


def _require_no_batch_statistics(model: nn.Module) -> None:
    for name, part in model.named_modules():
        # Instance normalisation has the same switch, but keeps to its own row.
        if "BatchNorm" in type(part).__name__ and not getattr(part, "track_running_stats", True):
            raise ValueError(
                f"{name or 'the model'} normalises by the batch (track_running_stats=False), "
                "so its rows are coupled and it has no tangent kernel"
            )


def chosen_output(result: Any, select: Select) -> Tensor:
    """By default a tensor itself, `logits`, the only entry, or the first of a sequence."""
    if callable(select):
        result = select(result)
    elif isinstance(select, str):
        result = result[select] if isinstance(result, Mapping) else getattr(result, select)
    elif select is not None:
        result = result[:, select] if isinstance(result, Tensor) else result[select]
    elif hasattr(result, "logits"):
        result = result.logits
    elif isinstance(result, Mapping) and ("logits" in result or len(result) == 1):
        result = result.get("logits", next(iter(result.values())))
    elif isinstance(result, Sequence):
        result = result[0]
    if not isinstance(result, Tensor):
        held = f" with {', '.join(map(str, result))}" if isinstance(result, Mapping) else ""
        raise TypeError(
            f"the output is a {type(result).__name__}{held}; choose a tensor by select="
        )
    return result


def trained_weights(model: nn.Module) -> list[nn.Parameter]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, got {type(model).__name__}")
    if not (weights := [weight for weight in model.parameters() if weight.requires_grad]):
        raise ValueError("the model has no parameters that require a gradient")
    return weights


def _derived_tensors(parts: Sequence[nn.Module]) -> list[tuple[nn.Module, str, Tensor]]:
    """Such as the weight that pruning sets anew in every call."""
    attributes = ((part, *item) for part in parts for item in vars(part).items())
    return [attribute for attribute in attributes if isinstance(attribute[2], Tensor)]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, on copies of the buffers. Each part gets its own mode and tensors back."""
    parts = list(model.modules())
    modes = [(part, part.training) for part in parts]
    buffers = [(part, *named) for part in parts for named in part.named_buffers(recurse=False)]
    tensors = buffers + _derived_tensors(parts)
    try:
        for part, name, buffer in buffers:
            setattr(part, name, buffer.clone())
        model.eval()
        with transparent(parts):
            yield
    finally:
        for part, training in modes:  # Parents come first, so a child's own mode wins.
            if part.training != training:
                part.train(training)
        for part, name, tensor in tensors:
            setattr(part, name, tensor)


@contextmanager
def transparent(parts: Iterable[nn.Module]) -> Iterator[None]:
    """Without what hides weights from autograd's graph: reentrant checkpoints and fused RNNs."""
    with ExitStack() as stack:
        if "apply" not in vars(CheckpointFunction):  # Else an outer block has done this.
            CheckpointFunction.apply = _without_checkpoint  # type: ignore[method-assign]
            stack.callback(delattr, CheckpointFunction, "apply")
        if any(isinstance(part, nn.RNNBase) for part in parts):
            for backend in torch.backends.mkldnn, torch.backends.cudnn:
                stack.callback(setattr, backend, "enabled", backend.enabled)
                backend.enabled = False  # type: ignore[attr-defined]
        yield


def _without_checkpoint(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
    return function(*args)


def copy_of(model: Module, replaced: dict[int, Any] | None = None) -> Module:
    """A deep copy, with some objects `replaced`, by their id."""
    derived = _derived_tensors(list(model.modules()))
    detached = {id(tensor): tensor.detach() for _, _, tensor in derived if not tensor.is_leaf}
    return copy.deepcopy(model, detached | (replaced or {}))
