"""Every feature on another device agrees with the CPU. PARITY_DEVICE=cpu tries the tests themselves."""

import math
import os

import pytest
import torch

import rntk_verify as rv

from .flows.test_orthogonal import problem
from .kernels.test_residual_ntk import ACCURACY, by_angles, clusters, dtypes

DEVICE = torch.device(os.environ.get("PARITY_DEVICE", "cuda"))
pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(DEVICE.type == "cuda" and not torch.cuda.is_available(), reason="no CUDA device"),
    pytest.mark.usefixtures("matmul_precision"),
]


def assert_parity(function, *inputs, dtype, atol):
    inputs = [tensor.to(dtype) for tensor in inputs]
    result = function(*(tensor.to(DEVICE) for tensor in inputs))
    assert result.device.type == DEVICE.type and result.dtype == dtype
    torch.testing.assert_close(result.cpu(), function(*inputs), rtol=0, atol=atol)


@dtypes
@pytest.mark.parametrize("dim", [3, 200])
@pytest.mark.parametrize("architecture", [(5, 0.5), (128, 1.0), (5, 1e-4)], ids=str)
def test_gram(architecture, dim, dtype):
    kernel, x = rv.ResidualNTK(*architecture), clusters(600, dim, [0, 1e-9, 1e-3, 0.05, 1, 1]).to(dtype)
    expected, there = by_angles(kernel, x, x), x.to(DEVICE)
    assert (kernel(there, there[:77]).cpu() - expected[:, :77]).abs().max() <= ACCURACY[dtype]
    gram = kernel(there)
    assert gram.device.type == DEVICE.type and (gram.cpu() - expected).abs().max() <= ACCURACY[dtype]
    assert torch.equal(gram, gram.T) and (gram.diagonal() == 1).all()


@dtypes
def test_gram_gradient_and_profile(dtype):
    kernel, x = rv.ResidualNTK(), rv.sample_sphere(50, 4)
    assert_parity(torch.func.grad(lambda x: kernel(x).mean()), x, dtype=dtype, atol=ACCURACY[dtype])
    assert_parity(kernel.profile, x, dtype=dtype, atol=ACCURACY[dtype])


@dtypes
def test_networks(dtype):
    x, net = rv.sample_sphere(9, 4), rv.ResidualNetwork(4, 64, mirrored=False)
    for function in (net, net.tangent_kernel, rv.ODEtoODE(4, 16, 2)):
        assert_parity(function, x, dtype=dtype, atol=10 * ACCURACY[dtype])


@dtypes
def test_kernel_draw(dtype):
    kernel, x = rv.ResidualNTK(), rv.sample_sphere(6, 3).to(DEVICE, dtype)
    assert (rv.sample_tangent_kernel(kernel, x, 2**18) - kernel(x)).abs().max() < 12 / 2**9
    assert rv.sample_tangent_kernel(kernel, x, 2).isfinite().all()


@dtypes
def test_path(dtype):
    assert_parity(rv.isospectral_path, *problem(5, size=16, scale=0.2), dtype=dtype, atol=ACCURACY[dtype])


@dtypes
@pytest.mark.parametrize(
    ("solver", "t"), [("eigh", 1e4), ("cholesky", math.inf), ("lanczos", 100), ("matrix-free", 100)]
)
def test_kernel_flow(solver, t, dtype):
    def predict(x):
        return rv.KernelFlow(rv.ResidualNTK(), x[:300], x[:300, :2], solver=solver).predict(x[300:], t)

    assert_parity(predict, rv.sample_sphere(320, 3), dtype=dtype, atol=max(1e-9, ACCURACY[dtype]))


@dtypes
def test_network_flow(dtype):
    def predict(x):
        return rv.NetworkFlow(rv.ResidualNetwork(3, 128, 2), x[:6], 0.1 * x[:6, 0]).predict(x, [3, math.inf])

    assert_parity(predict, rv.separated_points(12, 3), dtype=dtype, atol=1e-3)  # The steps may differ.


def test_risk():
    def risks(x):
        target = rv.rkhs_target(rv.ResidualNTK(), 3)
        return torch.stack(rv.excess_risk(rv.KernelFlow(target.kernel, x, x[:, 0]), target, 100, noise=0.5))

    assert_parity(risks, rv.sample_sphere(100, 3), dtype=torch.float64, atol=1e-10)


@dtypes
@pytest.mark.parametrize("generator", ["isospectral", "gated"])
def test_evolution(generator, dtype):
    policy = rv.ODEtoODE(2, 4, 1, 4, generator=generator)
    space, objective = policy.space(), rv.policy_objective(policy, rv.Pendulum(10))

    def first_step(theta):
        return next(rv.ascend(objective, space, theta, sigma=0.1, population=8, step=0.01)).theta

    assert_parity(first_step, space.join(policy.point()).detach(), dtype=dtype, atol=10 * ACCURACY[dtype])
