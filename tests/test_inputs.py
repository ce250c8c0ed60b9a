"""Awkward input, given to everything public that takes points."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import rntk_verify as rv

KERNEL, NET = rv.ResidualNTK(), rv.ResidualNetwork(3, 16, 2, mirrored=False)
AXES = torch.tensor([[1, 0, 0], [0, 0, -1], [0, 1, 0], [0, 0, 1]], dtype=torch.float64)
TARGET, FLOW = rv.rkhs_target(KERNEL, 3), rv.KernelFlow(KERNEL, AXES, [0, 1, 2, 3])


def ones(x):
    return np.broadcast_to(0.1, len(x))


TAKE_POINTS = {
    "project_to_sphere": rv.project_to_sphere,
    "angles_between": lambda x: rv.angles_between(x, AXES),
    "ResidualNTK": KERNEL,
    "DotProductKernel": rv.DotProductKernel(torch.exp),
    "AngleKernel": rv.AngleKernel(torch.cos, 1e-16, 1e-15),
    "ResidualNetwork": NET,
    "ResidualNetwork.tangent_kernel": NET.tangent_kernel,
    "tangent_kernel": lambda x: rv.tangent_kernel(NET, x),
    "sample_tangent_kernel": lambda x: rv.sample_tangent_kernel(KERNEL, x, 32),
    "KernelFlow": lambda x: rv.KernelFlow(KERNEL, x, ones(x)).predict(x, math.inf),
    "KernelFlow.predict": lambda x: FLOW.predict(x, 3),
    "NetworkFlow": lambda x: rv.NetworkFlow(NET, x, ones(x)).predict(x, 3),
    "NetworkFlow.predict": lambda x: rv.NetworkFlow(NET, AXES, ones(AXES)).predict(x, 1),
    "NetworkFlow of any module": lambda x: rv.NetworkFlow(
        torch.nn.Sequential(NET), x, ones(x)
    ).predict(x, 3),
    "stop_on_held_out": lambda x: rv.stop_on_held_out(FLOW, x, ones(x), [1, 2]).losses,
    "excess_risk": lambda x: rv.excess_risk(rv.KernelFlow(KERNEL, x, ones(x)), TARGET, 3).realised,
    "RKHSTarget": TARGET,
    "octant_labels": rv.octant_labels,
    "ODEtoODE": rv.ODEtoODE(3, 4, 2, 3),
    "NeuralODE": rv.NeuralODE(3, 4, 2, 3),
}
NEED_A_POINT = {
    "KernelFlow",
    "NetworkFlow",
    "NetworkFlow of any module",
    "stop_on_held_out",
    "excess_risk",
}
# A module's forward does not look at values, so that torch.func can map it. Like any module, it
# passes NaN on.
FORWARDS = {"ResidualNetwork", "ODEtoODE", "NeuralODE"}
names = pytest.mark.parametrize("name", TAKE_POINTS)


@names
@pytest.mark.parametrize(
    "form",
    [
        AXES.long(),
        AXES.half(),
        AXES.bfloat16(),
        AXES.T.contiguous().T,
        AXES.numpy().astype("i1"),
        AXES.tolist(),
    ],
    ids=["integer", "half", "bfloat16", "transposed", "numpy", "list"],
)
def test_other_forms_give_the_same_values(name, form):
    found, expected = TAKE_POINTS[name](form), TAKE_POINTS[name](AXES)
    torch.testing.assert_close(
        found.double(), expected.double(), rtol=max(1e-12, 2 * eps(found)), atol=eps(form)
    )


def eps(values):
    return (
        torch.finfo(values.dtype).eps
        if torch.is_tensor(values) and values.is_floating_point()
        else 1e-15
    )


@names
def test_no_point_and_one_point(name):
    assert TAKE_POINTS[name](AXES[:1]).isfinite().all()
    if name in NEED_A_POINT:
        with pytest.raises(ValueError, match="n ≥ 1"):
            TAKE_POINTS[name](AXES[:0])
    else:
        assert len(TAKE_POINTS[name](AXES[:0])) == 0


@names
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_values_never_give_a_number(name, value):
    x = AXES.clone()
    x[2, 0] = value
    if name in FORWARDS:
        assert not TAKE_POINTS[name](x)[2].isfinite().any()
    else:
        with pytest.raises(ValueError, match=r"row 2|\[2, 0\]"):
            TAKE_POINTS[name](x)


@names
@pytest.mark.parametrize(
    "x", [AXES[:, 0], AXES[..., None], AXES[:, :0]], ids=["vector", "three axes", "no columns"]
)
def test_wrong_shapes_are_named(name, x):
    with pytest.raises(ValueError, match="shape"):
        TAKE_POINTS[name](x)


ABSURD = """
import resource, torch
import rntk_verify as rv
from tests.peak_memory import peak_bytes
from tests.test_inputs import AXES, FLOW, KERNEL, NET, TAKE_POINTS, TARGET

many = AXES.repeat(100_000, 1)
endless = AXES[:1].expand(10**11, 3)
calls = {name: lambda call=call: call(endless) for name, call in TAKE_POINTS.items()}
calls |= {name + ", squared": lambda name=name: TAKE_POINTS[name](many) for name in (
    "ResidualNTK", "DotProductKernel", "ResidualNetwork.tangent_kernel", "tangent_kernel",
    "sample_tangent_kernel",
    "KernelFlow", "NetworkFlow", "excess_risk")}
calls |= {source: lambda source=source: eval(source) for source in (
    "rv.sample_sphere(10**9, 3)", "rv.separated_points(10**9, 3)", "rv.ResidualNetwork(3, 20_000)",
    "rv.ResidualNetwork(3, 1000, 1)(many)", "rv.ODEtoODE(hidden=10**5)", "rv.GatedGenerator(10**4)",
    "rv.ODEtoODE(steps=10**8)(torch.ones(4))", "rv.rkhs_target(KERNEL, 3, centres=10**6)",
    "rv.sample_tangent_kernel(KERNEL, AXES, 2**27)",
    "rv.sampled_risk(TARGET, TARGET, 3, samples=10**10)",
    "FLOW.predict(many, torch.ones(10**5))",
    "rv.NetworkFlow(NET, AXES, [0] * 4).predict(many, torch.ones(10**5))",
    "rv.train_policy(rv.ODEtoODE(2, 64, 1), rv.Pendulum(), 1, population=10**6)",
    "rv.evaluate_policy(rv.NeuralODE(2, 64, 1), rv.Pendulum(), 10**6)",
    "rv.ConvResidualNetwork()(torch.zeros(5000, 3, 32, 32))",
    "KERNEL.profile(torch.zeros(1).expand(10**11))",
    "rv.add_noise(torch.zeros(1).expand(10**11), 1)",
    "rv.corrupt_labels(torch.zeros(1).expand(10**11), 0.5)")}

import psutil
cap = psutil.Process().memory_info().vms + 2 * 10**9
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
before = peak_bytes()
for name, call in calls.items():
    try:
        call()
        print(name, "was not refused")
    except Exception as error:
        if not (isinstance(error, MemoryError) and "GB are free" in str(error)):
            print(name, repr(error)[:200])
if (growth := peak_bytes() - before) > 4 * 10**8:
    print("the refusals took", growth, "bytes")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the address space")
def test_absurd_sizes_are_refused_before_memory_is_taken(request):
    run = subprocess.run(
        [sys.executable, "-c", ABSURD], cwd=request.config.rootpath, capture_output=True, text=True
    )
    assert (run.stdout, run.returncode) == ("", 0), run.stderr
