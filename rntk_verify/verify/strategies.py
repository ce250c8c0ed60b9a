"""Hypothesis strategies for claims. They use the mathematics; the engine never uses them.

Arrays are drawn as a structure and a seed for their generic part, since Hypothesis's buffer is
small. Matrices and vectors shrink toward the identity and zero, so that a counterexample can be
checked by hand.
"""

import math
from functools import partial

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

from rntk_verify.numerics.matrices import orthonormal, symmetric_part
from rntk_verify.numerics.sphere import directions, project_to_sphere
from rntk_verify.seeds import stream
from rntk_verify.verify.claims.inputs import Rows, by_profile, ranged


def depths(least: int = 2, most: int = 32) -> st.SearchStrategy[int]:
    return ranged(st.deferred(lambda: st.integers(least, most)), 1, 1000)


def dims(least: int = 2, most: int = 8) -> st.SearchStrategy[int]:
    return ranged(st.deferred(lambda: st.integers(least, most)), 2, 100_000)


@partial(ranged, least=1e-6, most=100)
def branch_scales(depth: int) -> st.SearchStrategy[float]:
    """The paper's range: L^(−γ) with ½ < γ ≤ 1, or a constant below 1."""
    constants = st.integers(-45, 49).map(lambda step: (50 + step) / 100)
    return constants | st.integers(51, 100).map(lambda percent: depth ** (-percent / 100))


def scales(least: float, most: float) -> st.SearchStrategy[float]:
    """Positive numbers, evenly spread in the logarithm, that shrink toward 1."""
    exponents = st.integers(math.ceil(8 * math.log10(least)), math.floor(8 * math.log10(most)))
    return exponents.map(lambda eighths: 10 ** (eighths / 8))


def generators() -> st.SearchStrategy[np.random.Generator]:
    """For the generic part of an input.

    Monte-Carlo samples come from a claim's `rng`, never from here.
    """
    return st.integers(0, 2**20).map(lambda seed: stream(seed, "strategy"))


@st.composite
def angle_pairs(draw: st.DrawFn) -> Tensor:
    """Two angles in [0, π], at any distance from each other, and often at or near a cusp."""
    anywhere = st.integers(0, 1000).map(lambda step: step * math.pi / 1000)
    first = draw(
        anywhere
        | st.sampled_from([0.0, math.pi])
        | scales(1e-12, 1)
        | scales(1e-12, 1).map(math.pi.__sub__)
    )
    step = draw(scales(1e-12, 3)) * draw(st.sampled_from([1, -1]))
    second = first + step if 0 <= first + step <= math.pi else first - step
    return torch.tensor([first, second], dtype=torch.float64).clamp(0, math.pi)


@st.composite
def point_sets(draw: st.DrawFn, dim: int, min_size: int = 2, max_size: int = 12) -> Tensor:
    """Unit rows in float64.

    Each is generic, an axis, or ± an earlier one moved by anything from 0 to 1.
    """
    rng, rows = draw(generators()), list[Tensor]()
    for _ in range(draw(st.integers(min_size, max_size))):
        row = directions(torch.from_numpy(rng.standard_normal(dim)))
        kind = draw(st.sampled_from(["generic", "near", "opposite", "axis"]))
        if kind == "axis":
            row = (torch.arange(dim) == draw(st.integers(0, dim - 1))).double()
        elif kind != "generic" and rows:
            earlier = rows[draw(st.integers(0, len(rows) - 1))] * (1 if kind == "near" else -1)
            row = directions(earlier + draw(scales(1e-12, 0.9) | st.just(0.0)) * row)
        rows.append(row)
    return torch.stack(rows)


def points(
    min_size: int = 2,
    max_size: int = 12,
    *,
    data_rows: int | by_profile | None = None,
    data_examples: int | None = None,
) -> Rows:
    """An input for `cases`, after `dim`: `point_sets`, or under `--data` a subsample of the user's
    points.
    """
    return Rows(
        source=lambda dim: point_sets(dim, min_size, max_size),
        count=data_rows or max_size,
        examples=data_examples,
        prepare=lambda rows: project_to_sphere(rows.double()),
        implied=lambda rows: {"dim": rows.shape[1]},
    )


def data_rows(count: int) -> Rows:
    """An input after `dim`: None, or under `--data` a subsample of the rows as they are."""
    return Rows(None, count, None, Tensor.double, implied=lambda rows: {"dim": rows.shape[1]})


@st.composite
def orthogonal_matrices(draw: st.DrawFn, rows: int, columns: int | None = None) -> Tensor:
    """Orthonormal columns, or rows if the matrix is wide: generic, the identity, or a signed
    permutation.
    """
    rng, shape = draw(generators()), (rows, columns or rows)
    kind = draw(st.sampled_from(["identity", "generic", "generic", "permutation"]))
    if kind == "generic":
        return orthonormal(torch.from_numpy(rng.standard_normal(shape)))
    identity = np.eye(*shape)
    return torch.from_numpy(
        identity if kind == "identity" else rng.permutation(identity) * rng.choice([-1, 1], shape)
    )


@st.composite
def symmetric_matrices(draw: st.DrawFn, size: int, max_norm: float = 10) -> Tensor:
    """Of spectral norm 0, or 0.01 to `max_norm`, with a spectrum that is generic, ±1 or of rank
    one.
    """
    spectra = {
        "generic": draw(generators()).uniform(-1, 1, size),
        "signs": (-1.0) ** np.arange(size),
    }
    spectra |= {"rank one": np.eye(size)[0], "zero": np.zeros(size)}
    spectrum = torch.from_numpy(
        spectra[draw(st.sampled_from(["zero", "generic", "signs", "generic", "rank one"]))]
    )
    basis = draw(orthogonal_matrices(size))
    matrix = (
        basis
        * (spectrum / spectrum.abs().max().clamp(min=1e-300) * draw(scales(0.01, max_norm)))
        @ basis.T
    )
    return symmetric_part(matrix)


@st.composite
def vectors(draw: st.DrawFn, size: int, max_norm: float = 10) -> Tensor:
    """Of length 0, or 0.01 to `max_norm`: along the first axis, generic, or with all entries of one
    sign.
    """
    generic = directions(torch.from_numpy(draw(generators()).standard_normal(size)))
    axis = (torch.arange(size) == 0).double()
    direction = draw(st.sampled_from([0 * axis, axis, generic, generic.abs(), -generic.abs()]))
    return direction * draw(scales(0.01, max_norm))
