"""ODEtoODE: a neural ODE whose weights flow on the orthogonal group."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from rntk_verify.flows.orthogonal import isospectral_path
from rntk_verify.inputs import Array, as_tensor, require_integer
from rntk_verify.memory import require_memory
from rntk_verify.precision import working_dtype
from rntk_verify.seeds import standard_normal, torch_stream


def orthonormal(matrix: Tensor) -> Tensor:
    """Gram–Schmidt on the columns, or on the rows of a wide matrix. Its gradient is finite at full rank."""
    if matrix.shape[-2] < matrix.shape[-1]:
        return orthonormal(matrix.mT).mT
    basis, triangle = torch.linalg.qr(matrix)
    return basis * torch.where(triangle.diagonal(dim1=-2, dim2=-1) < 0, -1, 1).unsqueeze(-2)


def hidden_states(
    start: Tensor, path: Tensor, bias: Tensor, activation: Callable[[Tensor], Tensor] = torch.abs
) -> Iterator[Tensor]:
    """x_0 = `start`, then x_i = x_{i−1} + f(W_i·x_{i−1} + b)/N, for rows x and a path W_0, …, W_N."""
    weights = path.unbind(-3)[1:]
    yield (state := start)
    for w in weights:
        yield (state := torch.add(state, activation(state @ w.mT + bias), alpha=1 / len(weights)))


class ODEtoODE(nn.Module):
    """g(s) = Ω2·x_N, where x_0 = Ω1·s, x_i = x_{i−1} + |W_i·x_{i−1} + b|/N, and W_i is the `isospectral_path`.

    Choromanski et al., arXiv 2006.11421, with N = `steps`. The parameters are unconstrained: Ω1, Ω2 and W_0 are
    their orthonormal factors, and Q and N̂ their symmetric parts.

    >>> tuple(ODEtoODE(state_dim=4, hidden=16, action_dim=2)(torch.ones(7, 4)).shape)
    (7, 2)
    """

    def __init__(
        self, state_dim: int = 4, hidden: int = 16, action_dim: int = 2, steps: int = 25, *, seed: int = 0
    ) -> None:
        super().__init__()
        self.state_dim, self.hidden = (require_integer(state_dim, "state_dim"), require_integer(hidden, "hidden"))
        self.action_dim, self.steps = (require_integer(action_dim, "action_dim"), require_integer(steps, "steps"))
        size = 4 * hidden * (6 * hidden + 2 * state_dim + 2 * action_dim)
        require_memory(size, torch.device("cpu"), f"a policy with {hidden} hidden units")
        generator = torch_stream(seed, "odetoode")
        self.encoder = nn.Parameter(orthonormal(standard_normal(generator, hidden, state_dim)))
        self.decoder = nn.Parameter(orthonormal(standard_normal(generator, action_dim, hidden)))
        self.w0 = nn.Parameter(orthonormal(standard_normal(generator, hidden, hidden)))
        self.q = nn.Parameter(standard_normal(generator, hidden, hidden) / math.sqrt(2 * hidden))
        self.n = nn.Parameter(standard_normal(generator, hidden, hidden) / math.sqrt(2 * hidden))
        self.bias = nn.Parameter(torch.zeros(hidden))

    def forward(self, state: Array) -> Tensor:
        """Actions (..., action_dim) for states (..., state_dim)."""
        given = as_tensor(state, "state")
        if given.shape[-1:] != (self.state_dim,):
            raise ValueError(f"state must have shape (..., {self.state_dim}), got {tuple(given.shape)}")
        state = given.to(working_dtype(given))
        encoder, decoder, w0 = (orthonormal(m.to(state)) for m in (self.encoder, self.decoder, self.w0))
        q, n = ((m + m.T).to(state) / 2 for m in (self.q, self.n))
        *_, last = hidden_states(state @ encoder.T, isospectral_path(w0, q, n, self.steps), self.bias.to(state))
        return (last @ decoder.T).to(given.dtype)
