"""A controller with two launches a step in place of four, for rollouts that launches bound.

It carries the pair (x, u) of a state and its pending activation. One product then gives both
x′ = x + u/N and the next pre-activation W·x′ + b.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rntk_verify.odetoode.environments import Actor
from rntk_verify.odetoode.policy import Controller

_IN_PLACE: dict[object, Callable[[Tensor], Tensor]] = {
    torch.abs: Tensor.abs_,
    torch.relu: Tensor.relu_,
    torch.tanh: Tensor.tanh_,
}
# The folded matrices are four times as large. Past these sizes, reading them takes longer than
# the launches that they save.
_STEP_ENTRIES, _PATH_ENTRIES = 2**18, 2**24


def for_rollouts(controller: Controller) -> Actor:
    """The cheapest form of a batch of controllers that will be called many times."""
    path = controller.path
    small = path[:, 0].numel() <= _STEP_ENTRIES and path.numel() <= _PATH_ENTRIES
    differentiated = any(part.requires_grad for part in controller[:4])
    if path.is_cpu or not small or differentiated or controller.activation not in _IN_PLACE:
        return controller
    return Folded(controller)


class Folded:
    def __init__(self, controller: Controller) -> None:
        self.bias, self.activate = controller.bias, _IN_PLACE[controller.activation]
        weights = controller.path[:, 1:].mT
        steps, hidden = weights.shape[1:3]
        identity = torch.eye(hidden, dtype=weights.dtype, device=weights.device)
        from_state = torch.cat([identity.expand_as(weights), weights], dim=-1)

        def from_pair(matrices: Tensor) -> Tensor:
            return torch.cat([matrices, matrices / steps], dim=-2)

        first = controller.encoder.mT @ from_state[:, 0]
        self.matrices = first, *from_pair(from_state[:, 1:]).unbind(1)
        self.decoder = from_pair(controller.decoder.mT)
        self.offset = torch.nn.functional.pad(self.bias, (hidden, 0)).unsqueeze(-2)

    def __call__(self, state: Tensor) -> Tensor:
        hidden = self.bias.shape[-1]
        for matrix in self.matrices:
            state = torch.baddbmm(self.offset, state, matrix)
            self.activate(state[..., hidden:])
        return state @ self.decoder
