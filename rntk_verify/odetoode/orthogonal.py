"""Flows on the orthogonal group."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from torch import Tensor

from rntk_verify.inputs import Array, as_tensor, promote, require_finite, require_integer
from rntk_verify.memory import allocate, require_memory
from rntk_verify.numerics.exponential import largest_of, skew_expm1
from rntk_verify.numerics.matrices import symmetric_part
from rntk_verify.precision import epsilon, working_dtype

WAITS_ARE_FREE: tuple[str, ...] = ("cpu",)
_CACHED_BYTES = 2**20  # per batch of matrices, so that a step's temporaries stay in the CPU's cache


def bracket(w: Tensor, q: Tensor, n: Tensor) -> Tensor:
    """[WᵀQW, N̂] for symmetric Q and N̂."""
    product = w.mT @ (q @ (w @ n))
    return product - product.mT


def steps_from(w: Tensor, generator: Callable[[Tensor], Tensor], steps: int) -> Iterable[Tensor]:
    """W_0 = `w`, then W_i = W_{i−1}·exp(generator(W_{i−1})), for a batch (b, h, h)."""

    def walk(largest: Callable[[Tensor], float]) -> Iterator[Tensor]:
        yield (current := w)
        for _ in range(steps):
            change = skew_expm1(generator(current), largest)
            yield (current := torch.baddbmm(current, current, change))

    if w.device.type in WAITS_ARE_FREE:
        return walk(largest_of)
    # Reading each step's norms would stall a GPU. So plan for steps of twice the first, whose
    # cubes are eight times as large, check at the end, and redo if need be.
    seen: list[Tensor] = []
    bound = 0.0

    def planned(norms: Tensor) -> float:
        nonlocal bound
        seen.append(norms)
        bound = bound if len(seen) > 1 else max(bound, 8 * largest_of(norms))
        return bound

    while True:
        path = list(walk(planned))
        if (found := largest_of(torch.stack(seen))) <= bound:
            return path
        seen, bound = [], 8 * found if math.isfinite(found) else 64 * bound + 1


def isospectral_path(w0: Array, q: Array, n: Array, steps: int = 25) -> Tensor:
    """W_0, …, W_N of W_i = W_{i−1}·exp([W_{i−1}ᵀ·Q·W_{i−1}, N̂]/N), with N = `steps` and N̂ = `n`.

    Choromanski et al., arXiv 2006.11421. `q` and `n` are symmetric. Each W_i is `w0` times an
    orthogonal matrix. The inputs (..., h, h) broadcast over their leading axes, and the result is
    (..., steps + 1, h, h).

    >>> q, n = torch.tensor([[0.0, 1.0], [1.0, 0.0]]), torch.diag(torch.tensor([1.0, 0.0]))
    >>> w = isospectral_path(torch.eye(2), q, n, steps=25)[-1]
    >>> torch.allclose(w.T @ w, torch.eye(2), atol=1e-6)
    True
    """
    steps = require_integer(steps, "steps")
    w0, q, n = _square_matrices(w0=w0, q=q, n=n)
    *batch, size, _ = shape = torch.broadcast_shapes(w0.shape, q.shape, n.shape)
    members, dtype = shape[:-2].numel(), w0.dtype
    what = f"a path of {steps} steps for {members} matrices of size {size}"
    require_memory((steps + 4) * shape.numel() * w0.element_size(), w0.device, what)
    w0, q, n = (
        matrix.to(working_dtype(w0)) for matrix in (w0, _symmetric(q, "q"), _symmetric(n, "n"))
    )
    w0, q, n = (matrix.expand(shape).reshape(members, size, size) for matrix in (w0, q, n / steps))

    differentiated = torch.is_grad_enabled() and any(part.requires_grad for part in (w0, q, n))
    if members and (differentiated or not w0.is_cpu):
        path = torch.stack(list(steps_from(w0, partial(bracket, q=q, n=n), steps)), dim=1)
    else:
        path = allocate((members, steps + 1, size, size), w0, what)
        group = max(1, _CACHED_BYTES // (size * size * w0.element_size()))
        for part in (slice(start, start + group) for start in range(0, members, group)):
            for index, w in enumerate(
                steps_from(w0[part], partial(bracket, q=q[part], n=n[part]), steps)
            ):
                path[part, index] = w
    return path.view(*batch, steps + 1, size, size).to(dtype)


def generated_path(w0: Tensor, generator: Callable[[Tensor], Tensor], steps: int) -> Tensor:
    """The same for W_i = W_{i−1}·exp(B(W_{i−1})/N), where `generator` is B on a batch (b, h, h)."""

    def step(w: Tensor) -> Tensor:
        b = generator(w)
        return (b - b.mT) / (2 * steps)

    start = w0.reshape(-1, *w0.shape[-2:])
    b = generator(start)
    if b.shape != start.shape or (b + b.mT).abs().max() > 1e-4 * b.abs().max() + 100 * epsilon(w0):
        raise ValueError(
            f"the generator must return a skew matrix of shape {tuple(w0.shape[-2:])}, "
            "such as h − h.mT"
        )
    require_memory(
        2 * steps * w0.numel() * w0.element_size(), w0.device, f"a path of {steps} steps"
    )
    path = torch.stack(list(steps_from(start, step, steps)), dim=1)
    return path.view(*w0.shape[:-2], *path.shape[1:])


def _square_matrices(**given: Array) -> list[Tensor]:
    matrices = {
        name: require_finite(as_tensor(values, name), name) for name, values in given.items()
    }
    sizes = {tuple(matrix.shape[-2:]) for matrix in matrices.values()}
    size = sizes.pop()
    try:
        torch.broadcast_shapes(*(matrix.shape for matrix in matrices.values()))
        valid = not sizes and len(size) == 2 and size[0] == size[1] > 0
    except RuntimeError:
        valid = False
    if not valid:
        shapes = ", ".join(f"{name} {tuple(matrix.shape)}" for name, matrix in matrices.items())
        raise ValueError(
            f"expected shapes (..., h, h) with one h and leading axes that broadcast, got {shapes}"
        )
    return promote(**matrices)


def _symmetric(matrix: Tensor, name: str) -> Tensor:
    """The symmetric part.

    The check leaves room for rounding, and for finite differences of single entries.
    """
    symmetric = symmetric_part(matrix)
    asymmetry, size = (m.detach().abs().amax(dim=(-2, -1)) for m in (matrix - symmetric, symmetric))
    if (asymmetry > max(1e-4, 4 * epsilon(matrix)) * size).any():
        raise ValueError(
            f"{name} must be symmetric; pass ({name} + {name}.mT) / 2 if its symmetric part is "
            "meant"
        )
    return symmetric
