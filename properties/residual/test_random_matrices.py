"""The facts about Gaussian matrices on which [RN] builds, checked on the network's own weights."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

import rntk_verify as rv
from rntk_verify import (
    Evidence,
    at_most,
    bounded,
    claim,
    drawn,
    on_average,
    premise,
    rate,
    with_probability,
)

from ..common import AT_THESE_SIZES
from . import faults
from .inputs import dense_width
from .subject import ResidualSubject


def weights(subject: ResidualSubject, rng: np.random.Generator, width: int, count: int) -> Tensor:
    """`count` independent weight matrices of a new network."""
    net = subject.network(
        2, width, math.ceil(count / 2), mirrored=False, seed=rv.new_seed(rng), device=subject.device
    )
    return torch.stack([weight.detach() for weight in net.parameters()][:count])


def images(subject: ResidualSubject, rng: np.random.Generator, width: int, count: int) -> Tensor:
    """W·h for `count` unit vectors h.

    One matrix serves m of them: orthonormal h have independent images.
    """
    return weights(subject, rng, width, math.ceil(count / width)).mT.flatten(0, 1)[:count]


@claim(
    "gaussian-norms",
    source="[RN] Lemma 7.3, Cor. 7.4",
    examples=4,
    evaluations=32,
    fault=partial(faults.larger_variance, size=0.04),
)
def test_spectral_norms_have_gaussian_tails(
    subject: ResidualSubject,
    rng: np.random.Generator,
    width: int = dense_width(st.integers(16, 64)),
    columns: int = dense_width(lambda width: st.integers(1, width)),
    t: float = drawn(st.sampled_from([1.5, 2.0, 2.5, 3.0]), 1.2, 3.5),
) -> Iterator[Evidence]:
    """$‖M‖_2 ≤ √a + √b + t$ with probability $1 − 2 exp(−t²/2)$, for a Gaussian $a × b$ matrix.

    So $‖W‖_2 = O(√m)$.
    """
    premise(columns <= width, "columns ≤ width")
    failure = 2 * math.exp(-t * t / 2)
    norms = torch.linalg.matrix_norm(
        weights(subject, rng, width, math.ceil(15 / failure) + 100)[..., :columns], 2
    )
    yield with_probability(
        "P(within the bound)", norms <= width**0.5 + columns**0.5 + t, at_least=1 - failure
    )

    widths = [32, 64, 128]
    squares = [weights(subject, rng, m, 24) / m**0.5 for m in widths]
    rows = squares[-1].square().sum(dim=2)
    yield on_average("variance of the entries", rows, exactly=1, margin=0.02)
    scaled = torch.stack([torch.linalg.matrix_norm(each, 2) for each in squares], dim=1)
    yield bounded("‖W‖/√m", widths, scaled, axes=("width m", "‖W‖/√m"), margin=0.1, of="typical")


@claim(
    "norm-preservation",
    source="[RN] Lemmas 7.6, 7.7",
    examples=4,
    evaluations=32,
    fault=faults.larger_variance,
)
def test_layers_preserve_norms(
    subject: ResidualSubject,
    rng: np.random.Generator,
    width: int = dense_width(st.integers(32, 128)),
) -> Iterator[Evidence]:
    """$‖W h‖/√m$ and $‖relu(√(2/m) W h)‖$ are within $(1 ± ε) ‖h‖$, but for a chance of
    $2 exp(−c ε² m)$.

    The lemmas leave $c$ open. It tends to 1 without the ReLU and to 2/5 with it; $c = 1/4$ is
    checked.
    """
    premise(width > 16, "m > 16, so that ε < 1")
    pre = images(subject, rng, width, 16 * 2000)
    for name, v in (("linear", pre / width**0.5), ("ReLU", (pre * (2 / width) ** 0.5).relu())):
        scaled = width * (v.norm(dim=1) - 1) ** 2  # the least ε²m at which a trial holds
        yield with_probability(
            f"P(holds at ε²m = 16), {name}", scaled <= 16, at_least=1 - 2 * math.exp(-16 / 4)
        )
        early, late = (((scaled.view(16, -1) > level).sum(dim=1) + 0.5).log() for level in (1, 3))
        yield on_average(
            f"fall of log P(fails) per ε²m, {name}", (early - late) / (3 - 1), at_least=1 / 4
        )


@claim(
    "sign-flips",
    source="[RN] Lemma 7.10",
    examples=4,
    evaluations=32,
    fault=partial(faults.larger_variance, size=0.2),
)
def test_small_perturbations_flip_few_signs(
    subject: ResidualSubject,
    rng: np.random.Generator,
    width: int = dense_width(st.integers(1024, 2048)),
    delta: float = drawn(st.integers(5, 10).map(lambda percent: percent / 100), 1e-6, 10),
) -> Iterator[Evidence]:
    """A change of norm $δ$ in $√(2/m) W h$ flips $O(m δ^{2/3})$ signs.

    The worst flips $(3/π)^{1/3} m δ^{2/3}$.
    """
    deltas = torch.tensor([delta / 4, delta / 2, delta], device=subject.device)
    premise(
        delta <= 0.1 and width * (delta / 4) ** (2 / 3) >= 40, "δ ≤ 0.1, and m·(δ/4)^(2/3) ≥ 40"
    )
    # The cheapest signs to flip are those of the smallest entries.
    cost = (images(subject, rng, width, 256).square() * 2 / width).sort(dim=1).values.cumsum(dim=1)
    flips = (cost[:, :, None] <= deltas**2).sum(dim=1)
    expected = (3 / math.pi) ** (1 / 3) * width * delta ** (2 / 3)
    yield on_average("flips over the formula", flips[:, -1] / expected, exactly=1, margin=0.05)
    yield rate(
        "exponent in δ",
        deltas,
        flips,
        axes=("δ", "flipped signs"),
        exactly=2 / 3,
        margin=0.05,
        **AT_THESE_SIZES,
    )


def largest_sparse_form(matrix: Tensor, sparsity: int) -> Tensor:
    """A lower bound on max uᵀWv over sparse unit vectors: truncated power iteration from the 64
    most promising rows.
    """

    def truncated(rows: Tensor) -> Tensor:
        kept = rows.abs().topk(sparsity, dim=1).indices
        return torch.nn.functional.normalize(
            torch.zeros_like(rows).scatter(1, kept, rows.gather(1, kept)), dim=1
        )

    v = truncated(matrix[matrix.abs().amax(dim=1).topk(64).indices])
    for _ in range(4):
        u = truncated(v @ matrix.T)
        v = truncated(u @ matrix)
    return ((u @ matrix) * v).sum(dim=1).max()


@claim("sparse-bilinear", source="[RN] Lemma 7.11", examples=8, fault=faults.heavy_tails)
def test_sparse_bilinear_forms_are_small(
    subject: ResidualSubject,
    rng: np.random.Generator,
    width: int = dense_width(st.integers(1024, 1536)),
    sparsity: int = drawn(st.integers(1, 4), 1, 64),
) -> Evidence:
    """$|u^T W v| ≤ 9 √(s log m) ‖u‖ ‖v‖$ for all $u$ and $v$ with at most $s$ non-zero entries
    each.

    This is the form that the proof gives. It may fail with probability $m^{−s}$, but with so loose
    a constant the real chance is below 1e-100, so one violation counts as a refutation.
    """
    premise(width >= 1024, "m ≥ 1024, since the bound is trivial for small matrices")
    value = largest_sparse_form(weights(subject, rng, width, 1)[0].to(subject.single), sparsity)
    rounding = 4 * sparsity * torch.finfo(subject.single).eps * value
    return at_most(
        "largest uᵀWv found", value, 9 * math.sqrt(sparsity * math.log(width)), rounding=rounding
    )
