"""The sizes of the network's layers, and how far they move when the weights and the input do."""

import math
from collections.abc import Iterator
from typing import Annotated, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, ResidualNetwork, Subject, bounded, by_profile, cases, claim, premise, rate
from rntk_verify.precision import working_dtype
from rntk_verify.verify.strategies import BranchScale, Depth, Dim, Replicates, branch_scales, depths, dims, points

from . import faults
from .layers import Layer, layers, squared_gradient

MARGIN = 0.05


def new_network(subject: Subject, rng: np.random.Generator, *sizes: float) -> ResidualNetwork:
    dtype = working_dtype(torch.zeros(0, dtype=torch.float32, device=subject.device))
    net = subject.network(*sizes, mirrored=False, seed=rv.new_seed(rng), dtype=dtype, device=subject.device)
    return net.requires_grad_(False)


@claim("layer-norms", source="[RN] Lemmas 7.5, 7.8, 7.9", examples=2, fault=faults.growing_embedding)
@cases(depth=depths(most=4), branch_scale=branch_scales, dim=dims(), x=points(8, 24), replicates=32)
def test_layers_have_their_natural_size(
    subject: Subject,
    rng: np.random.Generator,
    depth: Depth,
    branch_scale: BranchScale,
    dim: Dim,
    x: Tensor,
    replicates: Replicates,
) -> Iterator[Evidence]:
    """At initialisation $‖α‖ = Θ(1)$, $‖δ‖ = O(√m)$, and each layer's gradient is $O(1)$, for all points and layers."""

    def sizes(width: int) -> list[float]:
        found = layers(new_network(subject, rng, dim, width, depth, branch_scale), x.float())
        alpha, delta = (
            torch.stack([getattr(layer, name).norm(dim=1) for layer in found]) for name in ("alpha", "delta")
        )
        gradient = max((a.norm(dim=1) * b.norm(dim=1)).max().item() for layer in found for a, b in layer.gradients())
        return [alpha.max().item(), 1 / alpha.min().item(), delta.max().item() / math.sqrt(width), gradient]

    widths = [32, 128, 512]
    samples = np.array([[sizes(width) for width in widths] for _ in range(replicates)])
    for index, what in enumerate(["‖α‖", "1/‖α‖", "‖δ‖/√m", "‖∇f‖ of a layer"]):
        yield bounded(what, widths, samples[..., index], margin=MARGIN)


def worst_change(net: ResidualNetwork, before: Layer, now: Layer, tau: float) -> ResidualNetwork:
    """The last layer's W and V, each moved by τ in the worst direction known. Random changes do almost nothing.

    ΔW = u·αᵀ/‖α‖ pushes pre-activations across zero, first those that are cheap and carry a large gradient.
    `before` is that layer at the original point, and `now` at the point where the change is to act.
    """
    *others, w, v = net.parameters()
    alpha, delta, eta = (vector[0] / vector.norm() for vector in (now.alpha, now.delta, now.eta))
    push = -0.5 * before.g[0] - now.g[0]  # to the far side, by half the distance
    u = push / (math.sqrt(2 / net.width) * now.alpha.norm())
    order = (u / (delta @ v)).abs().argsort()
    affordable = int((u[order].square().cumsum(dim=0) <= tau**2).sum())
    u[order[max(1, affordable) :]] = 0
    return net.with_weights([*others, w.addr(u / u.norm(), alpha, alpha=tau), v.addr(delta, eta, alpha=tau)])


def lemmas(p: float) -> dict[str, tuple[float, float]]:
    """For τ ∝ m^p, the exponents of m and of log m in each lemma's bound, in the order of `changes`."""
    return {
        "‖g′‖": (p - 1 / 2, 0),
        "flipped signs": (2 / 3 + 2 * p / 3, 0),
        "‖D′Wα‖": (p, 0),
        "‖Δα‖": (p - 1 / 2, 0),
        "‖Δδ‖": (1 / 3 + p / 3, 1 / 2),
        "‖Δγ‖": (p / 3 - 1 / 6, 1 / 2),
        "‖Δη‖": (p - 1, 0),
        "‖Δ∇f‖": (p / 3 - 1 / 6, 1 / 2),
        "|Δr^m|": (p / 3 - 1 / 6, 1 / 2),
    }


def changes(net: ResidualNetwork, z: Tensor, x: Tensor, tau: float) -> Tensor:
    both = layers(net, torch.cat([z, x]))
    first, now = ([Layer(*(rows[i : i + 1] for rows in layer)) for layer in both] for i in (0, 1))
    last = layers(worst_change(net, first[-1], now[-1], tau), x)
    old, new = first[-1], last[-1]
    flipped = (old.g > 0) != (new.g > 0)
    # This bounds ‖c·dᵀ − a·bᵀ‖ for each of the layer's two gradients, as in the proof.
    pairs = zip(old.gradients(), new.gradients(), strict=True)
    gradients = torch.stack([(c - a).norm() * b.norm() + c.norm() * (d - b).norm() for (a, b), (c, d) in pairs])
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


class Perturbed(TypedDict):
    subject: Subject
    rng: np.random.Generator
    depth: Depth
    branch_scale: BranchScale
    dim: Dim
    max_width: Annotated[int, rv.Range(512, 8192)]
    replicates: Replicates


def exponents(case: Perturbed, regimes: dict[str, tuple[float, float, float]]) -> Iterator[Evidence]:
    """In a regime (c, p, s), the weights move by τ = c·m^p and the input by s/m."""
    rng, dim, max_width, replicates = case["rng"], case["dim"], case["max_width"], case["replicates"]
    premise(case["depth"] >= 2, "L ≥ 2")

    def measure(width: int) -> np.ndarray:
        net = new_network(case["subject"], rng, dim, width, case["depth"], case["branch_scale"])
        z, side = torch.linalg.qr(torch.from_numpy(rng.standard_normal((dim, 2)))).Q.T[:, None].to(net.embedding)
        found = [changes(net, z, z + s / width * side, c * width**p) for c, p, s in regimes.values()]
        return torch.stack(found).cpu().numpy()

    # Narrow networks are noisy and cheap, so a replicate averages several.
    runs = {max_width // 12: 5, max_width: 1}
    samples = np.array(
        [[np.mean([measure(m) for _ in range(count)], axis=0) for m, count in runs.items()] for _ in range(replicates)]
    )
    for i, (label, (_, p, _)) in enumerate(regimes.items()):
        for j, (name, (power, logs)) in enumerate(lemmas(p).items()):
            what = f"exponent of {name}{label}"
            yield rate(what, list(runs), samples[..., i, j], at_most=power, log_power=logs, margin=MARGIN)


PERTURBED = {
    "depth": by_profile(2, depths(most=3), depths(most=5)),
    "branch_scale": branch_scales,
    "dim": dims(),
    "max_width": by_profile(1024, 1024, 4096),
    "replicates": 128,
}


@claim("perturbation-stability", source="[RN] 7.12–7.16", examples=1, fault=faults.units_on_the_kink)
@cases(**PERTURBED)
def test_layers_are_stable_under_weight_changes(**case: Unpack[Perturbed]) -> Iterator[Evidence]:
    """When the weights move by $τ ∝ m^{1/4}$, each layer's vectors and the kernel move as little as the lemmas say.

    The lemmas assume $τ ≤ √m/log³ m$ up to a constant; with the constant 1 that first holds near $m = 10^{20}$.
    """
    yield from exponents(case, {"": (1 / 4, 1 / 4, 0)})


@claim("near-holder", source="[RN] 7.20–7.24", examples=1, fault=faults.growing_embedding)
@cases(**PERTURBED)
def test_layers_are_stable_when_the_input_moves_too(**case: Unpack[Perturbed]) -> Iterator[Evidence]:
    """The same bounds hold when $x$ also moves by $O(1/m)$, down to $τ ∝ m^{−1/2}$, where that move matters."""
    regimes = {", τ ∝ m^(1/4)": (1 / 4, 1 / 4, 1.0), ", τ ∝ m^(−1/2)": (12, -1 / 2, 8.0)}
    yield from exponents(case, regimes)
