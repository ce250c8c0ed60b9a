"""The Jacobian and the tangent kernel of any torch module."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from rntk_verify.inputs import Array, as_tensor, promote, require_positive
from rntk_verify.memory import allocate, require_memory
from rntk_verify.networks.modules import (
    as_examples,
    evaluating,
    model_inputs,
    require_function_of_one_row,
    trained_weights,
)
from rntk_verify.precision import full_precision


def tangent_kernel(
    model: nn.Module, x: Array, y: Array | None = None, *, memory: float = 1e9
) -> Tensor:
    """⟨∇f(x_i), ∇f(y_j)⟩ over the parameters that require a gradient.

    f is `model` in eval mode, with one output for each row. The model and the rows are left as
    they were. Integer rows are tokens if the model takes them. Two chunks of the Jacobian, within
    `memory` bytes, are held at once; with less memory, gradients are computed more than once.

    >>> tangent_kernel(nn.utils.skip_init(nn.Linear, 2, 1), [[1.0, 0.0], [0.0, 2.0]]).tolist()
    [[2.0, 1.0], [1.0, 5.0]]
    """
    weights = trained_weights(model)
    x = as_examples(x, "x")
    other = x if y is None else as_examples(y, "y", like=x)
    like = promote(x=as_tensor(x[:0], "x"), y=as_tensor(other[:0], "y"))[0]
    row_bytes = sum(weight.numel() for weight in weights) * _summed_like(weights[0]).element_size()
    chunk = int(require_positive(memory, "memory") / row_bytes - 2) // 2
    if chunk < 1:
        raise MemoryError(f"this model's gradients need memory={4 * row_bytes} bytes at least")
    size = 2 * min(chunk, max(len(x), len(other))) * row_bytes + 16 * len(x) * len(other)
    require_memory(size, weights[0].device, f"a {len(x)}×{len(other)} tangent kernel")

    gram = _summed_like(weights[0]).new_zeros(len(x), len(other))
    with evaluating(model), full_precision(gram.device):
        x, other = model_inputs(model, x), model_inputs(model, other)
        require_function_of_one_row(model, torch.cat([x, other]))
        for top in range(0, len(x), chunk):
            upper = jacobian(model, x[top : top + chunk])[1]
            for left in range(top if y is None else 0, len(other), chunk):
                on_diagonal = y is None and left == top
                lower = upper if on_diagonal else jacobian(model, other[left : left + chunk])[1]
                gram[top : top + chunk, left : left + chunk] = upper @ lower.T
                del lower
            del upper
    return (gram.triu() + gram.triu(1).T if y is None else gram).to(like)


def _summed_like(weight: Tensor) -> Tensor:
    """Half precision is summed in float32."""
    return weight.new_empty(0, dtype=torch.promote_types(weight.dtype, torch.float32))


@torch.enable_grad()
def jacobian(model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """f(x), and its gradients as rows over the flattened `trained_weights`."""
    weights = trained_weights(model)
    values = weights[0].new_empty(len(x))
    rows = allocate((len(x), sum(weight.numel() for weight in weights)), _summed_like(weights[0]))
    for index, point in enumerate(x):
        value = model(point[None].clone())  # A first layer may work in place.
        gradients = torch.autograd.grad(
            value, weights, torch.ones_like(value), materialize_grads=True
        )
        torch.cat([gradient.flatten() for gradient in gradients], out=rows[index])
        values[index] = value.detach().squeeze()
    return values, rows


def with_weights(model: nn.Module, theta: Tensor) -> nn.Module:
    """A copy whose `trained_weights` are the pieces of the vector `theta`.

    It shares the frozen ones.
    """
    weights = trained_weights(model)
    replacements: dict[int, Any] = {id(frozen): frozen for frozen in model.parameters()}
    for weight, piece in zip(
        weights, theta.split([weight.numel() for weight in weights]), strict=True
    ):
        replacements[id(weight)] = nn.Parameter(piece.view(weight.shape))
    return copy.deepcopy(model, replacements)


class Centred(nn.Module):
    """f − f_0, for the `model` f that is now f_0.

    It starts at 0, like a mirrored network, with f's tangent kernel.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.initial = model, copy.deepcopy(model).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.model(x.clone()) - self.initial(x)).reshape(len(x))

    def tangent_kernel(self, x: Array, y: Array | None = None) -> Tensor:
        return tangent_kernel(self.model, x, y)
