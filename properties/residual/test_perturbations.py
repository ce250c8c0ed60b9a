"""The sizes of the network's layers, and how far they move when the weights and the input do."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rntk_verify import Evidence, bounded, cases, claim, drawn, premise, rate
from rntk_verify.verify.strategies import depths, dims, points

from ..common import AT_THESE_SIZES, FEW_EVALUATIONS, replicate_count
from . import faults
from .inputs import Architecture
from .layers import layers, new_network
from .perturbations import Perturbed, Regime, sampled_changes

MARGIN = 0.05


@claim(
    "layer-norms",
    source="[RN] Lemmas 7.5, 7.8, 7.9",
    examples=2,
    evaluations=32,
    fault=faults.growing_embedding,
)
@cases(depth=depths(most=4))
def test_layers_have_their_natural_size(
    case: Architecture,
    dim: int = drawn(dims()),
    x: Tensor = drawn(points(8, 24)),
    replicates: int = replicate_count(32),
) -> Iterator[Evidence]:
    """At initialisation $‖α‖ = Θ(1)$, $‖δ‖ = O(√m)$, and each layer's gradient is $O(1)$, for all
    points and layers.
    """

    def sizes(width: int) -> list[float]:
        found = layers(new_network(case, dim, width), x.to(case.instance.dtype))
        alpha = torch.stack([layer.alpha.norm(dim=1) for layer in found])
        delta = torch.stack([layer.delta.norm(dim=1) for layer in found])
        gradient = max(
            (a.norm(dim=1) * b.norm(dim=1)).max().item()
            for layer in found
            for a, b in layer.gradients()
        )
        return [
            alpha.max().item(),
            1 / alpha.min().item(),
            delta.max().item() / math.sqrt(width),
            gradient,
        ]

    widths = [32, 128, 512]
    samples = np.array([[sizes(width) for width in widths] for _ in range(replicates)])
    for index, what in enumerate(["‖α‖", "1/‖α‖", "‖δ‖/√m", "‖∇f‖ of a layer"]):
        yield case.on_widths(
            bounded(
                what,
                widths,
                samples[..., index],
                axes=("width m", what),
                margin=MARGIN,
                **AT_THESE_SIZES,
            ),
            widths,
        )


def lemmas(p: float) -> dict[str, tuple[float, float]]:
    """For τ ∝ m^p, the exponents of m and of log m in each lemma's bound, in the order of
    `perturbations.changes`.
    """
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


def exponents(case: Perturbed, regimes: dict[str, Regime]) -> Iterator[Evidence]:
    premise(case.depth >= 2, "L ≥ 2")
    widths, samples = sampled_changes(case, list(regimes.values()))
    for i, (label, regime) in enumerate(regimes.items()):
        for j, (name, (power, logs)) in enumerate(lemmas(regime.power).items()):
            what = f"exponent of {name}{label}"
            exponent = rate(
                what,
                widths,
                samples[..., i, j],
                axes=("width m", name),
                at_most=power,
                log_power=logs,
                margin=MARGIN,
                **AT_THESE_SIZES,
            )
            yield case.on_widths(exponent, widths)


@claim(
    "perturbation-stability",
    source="[RN] 7.12–7.16",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    fault=faults.units_on_the_kink,
)
@cases(replicates=64)
def test_layers_are_stable_under_weight_changes(case: Perturbed) -> Iterator[Evidence]:
    """When the weights move by $τ ∝ m^{1/4}$, each layer's vectors and the kernel move as little as
    the lemmas say.

    The lemmas assume $τ ≤ √m/log³ m$ up to a constant; with the constant 1 that first holds near
    $m = 10^{20}$.
    """
    yield from exponents(case, {"": Regime(size=1 / 4, power=1 / 4, shift=0)})


@claim(
    "near-holder",
    source="[RN] 7.20–7.24",
    examples=1,
    evaluations=FEW_EVALUATIONS,
    fault=partial(faults.growing_embedding, size=0.25),
)
def test_layers_are_stable_when_the_input_moves_too(case: Perturbed) -> Iterator[Evidence]:
    """The same bounds hold when $x$ also moves by $O(1/m)$, down to $τ ∝ m^{−1/2}$, where that move
    matters.
    """
    regimes = {
        ", τ ∝ m^(1/4)": Regime(size=1 / 4, power=1 / 4, shift=1),
        ", τ ∝ m^(−1/2)": Regime(size=12, power=-1 / 2, shift=8),
    }
    yield from exponents(case, regimes)
