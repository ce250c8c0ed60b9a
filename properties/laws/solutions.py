"""The kernel flow and its exact risks, held to their definitions and to known solutions.

The rates have unknown constants, so they cannot see a flow or a risk that is a little off.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import stats
from torch import Tensor

import rntk_verify as rv
from rntk_verify import Evidence, at_most, equal, new_seed, on_average

from .profiles import bandwidth
from .regression import Design

MARGIN = 0.01  # on a risk: half of an error of 2%, which must be refuted
SOLVERS = 1e-10  # relative to k(x, x): above their tolerance and their rounding
# On both sides of the size at which the flow changes its solvers. Odd, so no two are antipodes.
COUNTS = 31, 161


def _entry_error(design: Design) -> float:
    """How far the flow's K may be off in an entry. It drops eigenvalues below 4·n·error."""
    return 8 * design.subject.kernel.gram_error + SOLVERS * design.subject.scale


def flow_equation(design: Design) -> Iterator[Evidence]:
    """f_t = −∫ r(·, X)·(f_s(X) − y)/n ds, on and off the sample, while the mean is fitted."""
    subject, end = design.subject, 2 / design.subject.scale
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(10))
    times = end * torch.cat([(nodes + 1) / 2, nodes.new_ones(1)])
    for count in COUNTS:
        z = design.points(count + 8)
        x, y = z[:count], 1 + torch.from_numpy(design.case.rng.standard_normal(count)).to(z)
        f = subject.kernel_flow(subject.kernel, x, y).predict(z, times)
        mean_residual = weights.to(f) / 2 @ (f[:-1, :count] - y)
        integral = -end * subject.kernel(z, x) @ mean_residual / count
        rounding = 4 * end * _entry_error(design) * y.norm()
        yield equal("f_t by its equation", f[-1], integral, rounding=rounding)
    yield _late_in_training(design)


def _late_in_training(design: Design) -> Evidence:
    """The closed form, at a size and time for which an iterative solver needs many steps."""
    subject, count, t = design.subject, 320, 2000 / design.subject.scale
    x = design.points(count)
    y = torch.from_numpy(design.case.rng.standard_normal(count)).to(x)
    values, vectors = torch.linalg.eigh(subject.kernel(x))
    expected = vectors @ (-torch.expm1(-t * values / count) * (y @ vectors))
    found = subject.kernel_flow(subject.kernel, x, y).predict(x, t)
    return equal("f_t(X) late", found, expected, rounding=4 * t * _entry_error(design) * y.norm())


def known_solution(design: Design, t: float) -> Iterator[Evidence]:
    """On evenly spaced points of a great circle, each wave is an eigenvector of K."""
    subject = design.subject
    for count in COUNTS:
        z = design.points(8)
        places = torch.arange(count, dtype=torch.float64).to(z)
        angles = 2 * math.pi * places / count
        x = torch.stack([angles.cos(), angles.sin()], dim=1) @ torch.eye(2, z.shape[1]).to(z)
        waves = (angles[:, None] * places).cos()
        perturbation = count * _entry_error(design)
        row = subject.kernel.at_angle(torch.minimum(angles, 2 * math.pi - angles))
        eigenvalues = (row @ waves).clamp(min=perturbation)
        gains = -torch.expm1(-t * eigenvalues / count) / eigenvalues

        chosen = [0, 1, 2, 8]
        y = waves[:, chosen]
        found = subject.kernel_flow(subject.kernel, x, y).predict(z, t)
        expected = subject.kernel(z, x) @ y * gains[chosen]
        # An error in K reaches z through weights g(K)·r(X, z), whose length this bounds.
        reach = 1 + (subject.scale * gains.max()).sqrt()
        rounding = perturbation * gains[chosen] * y.norm(dim=0) * reach
        yield equal("f_t on a circle", found, expected, rounding=rounding)


def sampled_risks(design: Design, t: float) -> Iterator[Evidence]:
    """Each part of the exact risk, against the flow's own predictions at test points."""
    subject, rng, count = design.subject, design.case.rng, 8
    kernel, noise = subject.kernel, design.noise
    # The test points must resolve a narrow kernel, which they can in few dimensions only.
    dims = range(3, min(design.case.dim, 4) + 1)
    dim = max((d for d in dims if bandwidth(kernel) ** (d - 1) >= 0.1), default=2)
    x = rv.separated_points(count, dim, seed=new_seed(rng)).to(subject.device)
    target = rv.rkhs_target(kernel, dim, centres=3, seed=new_seed(rng))
    weights, gram = target.coefficients.to(x), kernel(target.centres.to(x))
    rounding = _entry_error(design) * weights.abs().sum() ** 2
    yield equal("‖f‖² in the RKHS", weights @ gram @ weights, 1, rounding=rounding)
    y = target(x) + noise * torch.from_numpy(rng.standard_normal(count)).to(x)
    try:
        exact = rv.excess_risk(subject.kernel_flow(kernel, x, y), target, t, noise)
    except ArithmeticError:
        yield rv.unmet("sampled over exact variance", "the risk is lost in rounding")
        return

    # The flow is linear, so each label's noise can have an output of its own.
    labels = torch.cat([y[:, None], target(x)[:, None], noise * torch.eye(count).to(x)], dim=1)
    flow, lattice = subject.kernel_flow(kernel, x, labels), _lattice(dim).to(x)

    def shares() -> Tensor:
        z = lattice @ torch.from_numpy(stats.ortho_group.rvs(dim, random_state=rng)).to(x)
        f = flow.predict(z, t)
        realised, bias = (f[:, :2] - target(z)[:, None]).square().mean(dim=0)
        variance = f[:, 2:].square().sum(dim=1).mean()
        return torch.stack([realised, bias, variance]) / torch.stack(exact)

    found = torch.stack([shares() for _ in range(16)])
    for name, samples in zip(("risk", "bias", "variance"), found.T, strict=True):
        yield on_average(f"sampled over exact {name}", samples, exactly=1, margin=MARGIN)

    # The heights cancel, and the turns leave less than the radii of the two end points.
    yield at_most("sum of the lattice", _lattice(3).sum(dim=0).norm(), 2 * math.sqrt(2 / 1024))
    constant = rv.sampled_risk(lambda z: 4 * z, lambda z: z, dim, samples=8, device=subject.device)
    yield equal("sampled risk of 4x against x", constant.value, 9, rounding=SOLVERS)


def _lattice(dim: int) -> Tensor:
    """Evenly spread points. Turned at random, they give unbiased means with very little noise."""
    count = 4096 if dim == 4 else 1024
    if dim == 3:
        return rv.separated_points(count, 3)
    index = torch.arange(count, dtype=torch.float64) + 1 / 2
    if dim == 2:
        angles = 2 * math.pi * index / count
        return torch.stack([angles.cos(), angles.sin()], dim=1)
    # A super-Fibonacci spiral: two circles, which turn at rates that no fraction is near.
    angles = 2 * math.pi * index[:, None] / index.new_tensor([math.sqrt(2), 1.5337511687552043])
    radii = torch.stack([index / count, 1 - index / count], dim=1).sqrt()
    return torch.cat([radii * angles.cos(), radii * angles.sin()], dim=1)


def worst_risk_at_one_point(design: Design) -> Iterator[Evidence]:
    """With one point, the flow acts only on the zonal harmonics about it, and with rank one."""
    subject, flow = design.subject, design.flow(1)
    scale, mu, counts = subject.scale, design.spectrum.eigenvalues, design.spectrum.multiplicities
    # r(·, x) in an orthonormal basis of the RKHS, and that basis' lengths in L². One last direction
    # of length 0 stands for all high degrees.
    section = (mu * counts)[:192].sqrt()
    section = torch.cat([section, (scale - section @ section).clamp(min=0).sqrt()[None]])
    lengths = torch.cat([mu[:192], mu.new_zeros(1)]).sqrt()
    unsought = mu[counts.cumsum(0) > 300].max()  # what `worst_case_risk` may leave out
    for t in (0, 0.5 / scale, 2 / scale):
        gain = -math.expm1(-t * scale) / scale
        error = lengths.diag() - gain * torch.outer(lengths * section, section)
        bias = max(torch.linalg.matrix_norm(error, 2).item() ** 2, mu[1:].max().item())
        noise = (design.noise * gain) ** 2
        expected = bias + noise * (mu.square() @ counts)
        rounding = 2 * unsought + (1 + noise * scale) * (mu[-2:].max() + _entry_error(design))
        found = rv.worst_case_risk(flow, t, design.noise)
        yield equal("worst risk at one point", found, expected, rounding=rounding)
