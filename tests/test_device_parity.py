"""Every feature on another device agrees with the CPU.

PARITY_DEVICE=cpu tries the tests themselves.
"""

import math
import os
import shutil

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rntk_verify as rv
from rntk_verify.kernels import gram, gram_device
from rntk_verify.odetoode import orthogonal

from .kernels.test_residual_ntk import ACCURACY, by_angles, clusters, dtypes
from .odetoode.test_orthogonal import problem

DEVICE = torch.device(os.environ.get("PARITY_DEVICE", "cuda"))
pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(
        DEVICE.type == "cuda" and not torch.cuda.is_available(), reason="no CUDA device"
    ),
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
    kernel, x = (
        rv.ResidualNTK(*architecture),
        clusters(600, dim, [0, 1e-9, 1e-3, 0.05, 1, 1]).to(dtype),
    )
    expected, there = by_angles(kernel, x, x), x.to(DEVICE)
    assert (kernel(there, there[:77]).cpu() - expected[:, :77]).abs().max() <= ACCURACY[dtype]
    gram = kernel(there)
    assert (
        gram.device.type == DEVICE.type and (gram.cpu() - expected).abs().max() <= ACCURACY[dtype]
    )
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
    assert_parity(
        rv.isospectral_path, *problem(5, size=16, scale=0.2), dtype=dtype, atol=ACCURACY[dtype]
    )


@dtypes
@pytest.mark.parametrize(
    ("solver", "t"), [("eigh", 1e4), ("cholesky", math.inf), ("lanczos", 100), ("matrix-free", 100)]
)
def test_kernel_flow(solver, t, dtype):
    def predict(x):
        return rv.KernelFlow(rv.ResidualNTK(), x[:300], x[:300, :2], solver=solver).predict(
            x[300:], t
        )

    assert_parity(predict, rv.sample_sphere(320, 3), dtype=dtype, atol=max(1e-9, ACCURACY[dtype]))


@dtypes
def test_network_flow(dtype):
    def predict(x):
        return rv.NetworkFlow(rv.ResidualNetwork(3, 128, 2), x[:6], 0.1 * x[:6, 0]).predict(
            x, [3, math.inf]
        )

    assert_parity(
        predict, rv.separated_points(12, 3), dtype=dtype, atol=1e-3
    )  # The steps may differ.


def test_risk():
    def risks(x):
        target = rv.rkhs_target(rv.ResidualNTK(), 3)
        return torch.stack(
            rv.excess_risk(rv.KernelFlow(target.kernel, x, x[:, 0]), target, 100, noise=0.5)
        )

    assert_parity(risks, rv.sample_sphere(100, 3), dtype=torch.float64, atol=1e-10)


@dtypes
@pytest.mark.parametrize("generator", ["isospectral", "gated"])
def test_evolution(generator, dtype):
    policy = rv.ODEtoODE(2, 4, 1, 4, generator=generator)
    space, objective = policy.space(), rv.policy_objective(policy, rv.Pendulum(10))

    def first_step(theta):
        return next(rv.ascend(objective, space, theta, sigma=0.1, population=8, step=0.01)).theta

    assert_parity(
        first_step, space.join(policy.point()).detach(), dtype=dtype, atol=10 * ACCURACY[dtype]
    )


@pytest.mark.skipif(not shutil.which("c++"), reason="torch.compile needs a compiler")
@pytest.mark.parametrize(
    ("dim", "architecture", "dtype"),
    [(3, (5, 0.5), torch.float32), (20, (5, 1e-4), torch.float64)],
    ids=str,
)
def test_fused_gram(dim, architecture, dtype, monkeypatch):
    monkeypatch.setattr(gram_device, "COMPILE_FROM", 0)
    monkeypatch.setattr(gram, "fill_on_cpu", gram_device.fill_on_device)
    kernel, x = rv.ResidualNTK(*architecture), rv.sample_sphere(300, dim).to(dtype)
    for y in (rv.sample_sphere(200, dim, seed=1).to(dtype), -x[:200]):
        assert (
            kernel(x.to(DEVICE), y.to(DEVICE)).cpu() - by_angles(kernel, x, y)
        ).abs().max() <= ACCURACY[dtype]


class CountWaits(TorchDispatchMode):
    """Counts the operations that make the host wait for the device."""

    waits = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        copied = (
            "_to_copy" in str(operation)
            and (keywords or {}).get("device", arguments[0].device) != arguments[0].device
        )
        self.waits += copied or any(
            name in str(operation) for name in ("_local_scalar_dense", "nonzero")
        )
        return operation(*arguments, **keywords or {})


@pytest.mark.parametrize("generator", ["isospectral", "gated"])
def test_waits_do_not_grow_with_the_steps(generator, monkeypatch):
    monkeypatch.setattr(orthogonal, "WAITS_ARE_FREE", ())

    def waits(steps):
        policy = rv.ODEtoODE(1, 4, 1, steps, generator=generator).to(DEVICE)
        with CountWaits() as counter:
            rv.evaluate_policy(
                policy, rv.LinearSystem([1], [[0.5, 0.5]], [0, 1], steps), episodes=2
            )
        return counter.waits

    assert 0 < waits(40) <= waits(10) + 2
