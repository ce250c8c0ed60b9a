"""Calling a user's module as a function of one row, with neither it nor the rows changed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from rntk_verify.inputs import Array, as_real, require_finite
from rntk_verify.precision import epsilon


def trained_weights(model: nn.Module) -> list[nn.Parameter]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, got {type(model).__name__}")
    if not (weights := [weight for weight in model.parameters() if weight.requires_grad]):
        raise ValueError("the model has no parameters that require a gradient")
    return weights


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, on copies of the buffers. Each part gets its own mode and buffers back."""
    modes = [(part, part.training) for part in model.modules()]
    buffers = [
        (part, name, buffer)
        for part in model.modules()
        for name, buffer in part.named_buffers(recurse=False)
    ]
    try:
        for part, name, buffer in buffers:
            setattr(part, name, buffer.clone())
        model.eval()
        yield
    finally:
        for part, training in modes:  # Parents come first, so a child's own mode wins.
            part.train(training)
        for part, name, buffer in buffers:
            setattr(part, name, buffer)


def as_examples(values: Array, name: str, like: Tensor | None = None) -> Tensor:
    """Finite examples along the first axis, each with the shape of those in `like`."""
    examples = as_real(values, name).detach()
    shape = examples.shape[1:] if like is None else like.shape[1:]
    if examples.ndim < 2 or 0 in shape or examples.shape[1:] != shape:
        expected = "d" if like is None else ", ".join(map(str, shape))
        raise ValueError(
            f"{name} must have shape (n, {expected}), one point per row, "
            f"got {tuple(examples.shape)}"
        )
    return require_finite(examples, name)


def model_inputs(model: nn.Module, x: Tensor) -> Tensor:
    """A copy of `x` for the model, rounded to its dtype only if it insists: these may be tokens."""
    weight = next(model.parameters())
    if not x.is_floating_point() or x.element_size() > weight.element_size():
        with suppress(RuntimeError):
            model(x[:1].to(weight.device, copy=True))
            return x.to(weight.device, copy=True)
    return x.to(weight, copy=True)


def require_function_of_one_row(model: nn.Module, x: Tensor) -> None:
    """Refuse a model whose output for a row is random, or depends on the rest of the batch."""
    for name, part in model.named_modules():
        # Instance normalisation has the same switch, but keeps to its own row.
        if "BatchNorm" in type(part).__name__ and not getattr(part, "track_running_stats", True):
            raise ValueError(
                f"{name or 'the model'} normalises by the batch (track_running_stats=False), so "
                "its rows are coupled and it has no tangent kernel"
            )
    if len(x) == 0:
        return
    other = int((x != x[0]).flatten(1).any(dim=1).int().argmax())
    with torch.random.fork_rng(devices=[x.device] * x.is_cuda):
        first, again, mixed = (model(x[rows]).detach() for rows in ([0, 0], [0, 0], [0, other]))
    if first.numel() != 2:
        shape = tuple(first.shape)
        raise ValueError(f"the model must give one output for each row, got {shape} for two")
    rounding = max(epsilon(first) ** 0.5, 1e-4) * torch.cat([first, mixed]).abs().max()
    if (first - again).abs().max() > rounding:
        raise ValueError(
            "the model's output is random in eval mode too, so it has no tangent kernel; "
            "pass training=self.training to functional dropout"
        )
    if (first - mixed).flatten()[0].abs() > rounding:
        raise ValueError(
            "the model's output for one row depends on the others, so its rows are coupled and "
            "it has no tangent kernel"
        )
