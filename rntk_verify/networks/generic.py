"""The tangent kernel of any torch module."""

import torch
from torch import Tensor, nn

from rntk_verify.inputs import Array, as_rows, promote, require_finite, require_positive
from rntk_verify.memory import require_memory


def tangent_kernel(model: nn.Module, x: Array, y: Array | None = None, *, memory: float = 1e9) -> Tensor:
    """⟨∇f(x_i), ∇f(y_j)⟩ over the parameters that require a gradient, for a model with one output for each row.

    The model is called as it is, on one row at a time. Two chunks of the Jacobian, within `memory` bytes, are held
    at once; with less memory, gradients are computed more than once.

    >>> tangent_kernel(nn.utils.skip_init(nn.Linear, 2, 1), [[1.0, 0.0], [0.0, 2.0]]).tolist()
    [[2.0, 1.0], [1.0, 5.0]]
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise ValueError("the model has no parameters that require a gradient")
    x = require_finite(as_rows(x, "x"), "x")
    x, other = promote(x=x, y=x if y is None else require_finite(as_rows(y, "y", x.shape[1]), "y"))
    count, like = sum(parameter.numel() for parameter in parameters), parameters[0]
    row_bytes = count * like.element_size()
    chunk = int(require_positive(memory, "memory") / row_bytes - 2) // 2
    if chunk < 1:
        raise MemoryError(f"this model's gradients need memory={4 * row_bytes} bytes at least")
    size = 2 * min(chunk, max(len(x), len(other))) * row_bytes + 16 * len(x) * len(other)
    require_memory(size, like.device, f"a {len(x)}×{len(other)} tangent kernel")

    @torch.enable_grad()
    def jacobian(rows: Tensor) -> Tensor:
        out = like.new_empty(len(rows), count)
        for row, target in zip(rows.detach().to(like), out, strict=True):
            if (value := model(row[None])).numel() != 1:
                raise ValueError(f"the model must give one output for each row, got shape {tuple(value.shape)}")
            gradients = torch.autograd.grad(value.sum(), parameters, materialize_grads=True)
            torch.cat([gradient.flatten() for gradient in gradients], out=target)
        return out

    gram = like.new_zeros(len(x), len(other))
    for top in range(0, len(x), chunk):
        upper = jacobian(x[top : top + chunk])
        for left in range(top if y is None else 0, len(other), chunk):
            same = y is None and left == top
            gram[top : top + chunk, left : left + chunk] = (
                upper @ (upper if same else jacobian(other[left : left + chunk])).T
            )
        del upper
    return (gram.triu() + gram.triu(1).T if y is None else gram).to(x)
