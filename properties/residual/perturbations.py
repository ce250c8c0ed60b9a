"""How far the last layer's vectors move under the worst known change of weights and input."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rntk_verify import ResidualNetwork, by_profile, drawn
from rntk_verify.verify.strategies import depths, dims

from ..common import replicate_count
from .inputs import Architecture, dense_width
from .layers import Layer, layers, new_network, squared_gradient


class Perturbed(Architecture):
    depth: int = drawn(by_profile(2, depths(most=3), depths(most=5)))
    dim: int = drawn(dims())
    max_width: int = dense_width(by_profile(1024, 1024, 4096), least=512)
    replicates: int = replicate_count(128)


class Regime(NamedTuple):
    """The weights move by τ = size·m^power, and the input by shift/m."""

    size: float
    power: float
    shift: float


def worst_change(net: ResidualNetwork, before: Layer, now: Layer, tau: float) -> ResidualNetwork:
    """The last layer's W and V, each moved by τ in the worst direction known.

    Random changes do almost nothing.

    ΔW = u·αᵀ/‖α‖ pushes pre-activations across zero, first those that are cheap and carry a large
    gradient. `before` is that layer at the original point, and `now` at the point where the change
    is to act.
    """
    *others, w, v = net.parameters()
    alpha, delta, eta = (vector[0] / vector.norm() for vector in (now.alpha, now.delta, now.eta))
    push = -0.5 * before.g[0] - now.g[0]  # to the far side, by half the distance
    u = push / (math.sqrt(2 / net.width) * now.alpha.norm())
    order = (u / (delta @ v)).abs().argsort()
    affordable = int((u[order].square().cumsum(dim=0) <= tau**2).sum())
    u[order[max(1, affordable) :]] = 0
    return net.with_weights(
        [*others, w.addr(u / u.norm(), alpha, alpha=tau), v.addr(delta, eta, alpha=tau)]
    )


def changes(net: ResidualNetwork, z: Tensor, x: Tensor, tau: float) -> Tensor:
    both = layers(net, torch.cat([z, x]))
    first, now = ([Layer(*(rows[i : i + 1] for rows in layer)) for layer in both] for i in (0, 1))
    last = layers(worst_change(net, first[-1], now[-1], tau), x)
    old, new = first[-1], last[-1]
    flipped = (old.g > 0) != (new.g > 0)
    # This bounds ‖c·dᵀ − a·bᵀ‖ for each of the layer's two gradients, as in the proof.
    pairs = zip(old.gradients(), new.gradients(), strict=True)
    gradients = torch.stack(
        [(c - a).norm() * b.norm() + c.norm() * (d - b).norm() for (a, b), (c, d) in pairs]
    )
    return torch.stack(
        [
            (new.g - old.g).norm(),
            flipped.sum(),
            (new.g * flipped).norm() * math.sqrt(net.width / 2),
            (new.output - old.output).norm(),
            (last[-2].delta - first[-2].delta).norm(),
            (new.gamma - old.gamma).norm(),
            (new.eta - old.eta).norm(),
            gradients.max(),
            (squared_gradient(last) - squared_gradient(first)).norm(),
        ]
    )


@torch.inference_mode()  # It spares a tenth of the time.
def sampled_changes(case: Perturbed, regimes: list[Regime]) -> tuple[list[int], np.ndarray]:
    """Three widths, and new networks' `changes` as (replicates, widths, regimes, quantities)."""
    rng, dim = case.rng, case.dim

    def measure(width: int) -> np.ndarray:
        net = new_network(case, dim, width)
        z, side = (
            torch.linalg.qr(torch.from_numpy(rng.standard_normal((dim, 2))))
            .Q.T[:, None]
            .to(net.embedding)
        )
        found = [
            changes(net, z, z + shift / width * side, size * width**power)
            for size, power, shift in regimes
        ]
        return torch.stack(found).cpu().numpy()

    # Narrow networks are noisy and cheap, so a replicate averages several.
    runs = {case.max_width // 12: 5, round(case.max_width / 12**0.5): 2, case.max_width: 1}

    def replicate() -> list[np.ndarray]:
        return [
            np.mean([measure(width) for _ in range(count)], axis=0) for width, count in runs.items()
        ]

    return list(runs), np.array([replicate() for _ in range(case.replicates)])
