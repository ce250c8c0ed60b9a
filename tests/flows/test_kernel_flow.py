import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import linalg

import rntk_verify as rv

from ..oracles import randn

KERNEL = rv.ResidualNTK()


def problem(count, *outputs, dim=3):
    return rv.sample_sphere(count, dim), randn(count, *outputs), rv.sample_sphere(13, dim, seed=1)


def by_expm(kernel, x, y, x_new, t):
    """The flow as one matrix exponential: (c, 1)′ = ((y − K·c)/n, 0)."""
    gram, n = kernel(x, x).numpy(), len(x)
    labels = y.reshape(n, -1).numpy()
    if t == math.inf:
        coefficients = linalg.lstsq(gram, labels, cond=1e-11)[0]
    else:
        system = np.block([[-gram, labels], [np.zeros((labels.shape[1], n + labels.shape[1]))]])
        coefficients = linalg.expm(system * t / n)[:n, n:]
    return (kernel(x_new, x) @ torch.from_numpy(coefficients)).view(len(x_new), *y.shape[1:])


@pytest.mark.parametrize("outputs", [(), (3,)])
@pytest.mark.parametrize(
    ("solver", "times"),
    [
        ("eigh", [0, 0.1, 300, 1e5, math.inf]),
        ("cholesky", [math.inf]),
        ("lanczos", [0, 0.1, 300, 1e5]),
        ("matrix-free", [5, 1e4]),
    ],
)
def test_every_solver_has_the_same_accuracy(solver, times, outputs):
    x, y, x_new = problem(200, *outputs)
    flow = rv.KernelFlow(KERNEL, x, y, solver=solver)
    expected = torch.stack([by_expm(KERNEL, x, y, x_new, t) for t in times])
    torch.testing.assert_close(flow.predict(x_new, times), expected, rtol=0, atol=1e-9)
    assert flow.solver == solver


@pytest.mark.parametrize(
    ("count", "t", "memory", "solver"),
    [
        (128, 10, None, "eigh"),
        (129, 10, None, "lanczos"),
        (129, math.inf, None, "cholesky"),
        (400, [10, math.inf], None, "lanczos+cholesky"),
        (150, 1e6, None, "eigh"),
        (400, 1e30, None, "eigh"),
        (1100, 100, 8e6, "matrix-free"),
    ],
)
def test_solver_follows_the_work(count, t, memory, solver):
    x, y, x_new = problem(count)
    flow = rv.KernelFlow(KERNEL, x, y, memory=memory)
    expected = rv.KernelFlow(KERNEL, x, y, solver="eigh").predict(x_new, t)
    torch.testing.assert_close(flow.predict(x_new, t), expected, rtol=0, atol=1e-9)
    assert flow.solver == solver


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_one_point_twice_predicts_the_mean_and_is_continuous_in_time(count, dtype):
    x, y, _ = problem(count)
    x, y = torch.cat([x[:1], x]).to(dtype), torch.cat([torch.tensor([0.0, 1.0]), y[1:]])
    flow = rv.KernelFlow(KERNEL, x, y)
    start, soon, late, end = (flow.predict(x[:1], t) for t in (0, 1e-12, 1e30, math.inf))
    assert start == 0 and abs(soon) < 1e-12 and late == end == pytest.approx(0.5, abs=1e-7)
    assert flow.rank == count and end.dtype == dtype


def test_singular_matrix_of_any_callable():
    def linear(a, b):
        return a.numpy() @ b.numpy().T

    x, y, x_new = randn(200, 4), randn(200, seed=1), randn(5, 4, seed=2)
    for t in (3, math.inf):
        flow = rv.KernelFlow(linear, x, y)
        torch.testing.assert_close(
            flow.predict(x_new, t), by_expm(lambda a, b: a @ b.T, x, y, x_new, t)
        )
        assert flow.rank == 4
    single = rv.KernelFlow(linear, x.float(), y)
    torch.testing.assert_close(
        single.predict(x_new.float(), math.inf), flow.predict(x_new, math.inf).float()
    )


def test_float32_points_still_interpolate():
    x, y, _ = problem(1000)
    torch.testing.assert_close(
        rv.KernelFlow(KERNEL, x.float(), y).predict(x.float(), math.inf), y.float()
    )


@pytest.mark.parametrize("count", [3, 140])
@pytest.mark.parametrize("outputs", [(), (1,), (3,)])
def test_shapes_are_kept(count, outputs):
    x, y, x_new = problem(count, *outputs)
    flow = rv.KernelFlow(KERNEL, x.numpy(), y.numpy())
    assert flow.predict(x_new, 1).shape == (13, *outputs) and flow.coefficients(1).shape == y.shape
    assert flow.predict(x_new[:3], [1, 2, 3]).shape == (3, 3, *outputs)
    assert flow.predict(x_new[:0], [1]).shape == (1, 0, *outputs) and flow.predict(
        x_new, []
    ).shape == (0, 13, *outputs)


def test_zero_repeated_and_tiny_label_columns():
    x, y, x_new = problem(300)
    scales = torch.tensor([0, 1, 1, 1e-30], dtype=torch.float64)
    values = rv.KernelFlow(KERNEL, x, y[:, None] * scales).predict(x_new, 50)
    torch.testing.assert_close(
        values, by_expm(KERNEL, x, y, x_new, 50)[:, None] * scales, rtol=1e-8, atol=0
    )
    assert not rv.KernelFlow(KERNEL, x, 0 * y).predict(x_new, 50).any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, y: rv.KernelFlow(KERNEL, x, y[1:]), ValueError, "y must have shape"),
        (lambda x, y: rv.KernelFlow(KERNEL, x[:0], y[:0]), ValueError, "n ≥ 1"),
        (lambda x, y: rv.KernelFlow(KERNEL, x, y / 0), ValueError, "y must be finite"),
        (lambda x, y: rv.KernelFlow(KERNEL, 2 * x, y), ValueError, "project_to_sphere"),
        (lambda x, y: rv.KernelFlow(KERNEL, x, y).predict(x, -1), ValueError, "t must be"),
        (lambda x, y: rv.KernelFlow(KERNEL, x, y).predict(x, math.nan), ValueError, "t must be"),
        (
            lambda x, y: rv.KernelFlow(KERNEL, x, y, solver="cholesky").predict(x, 1),
            ValueError,
            "only t = ∞",
        ),
        (
            lambda x, y: rv.KernelFlow(KERNEL, x, y, memory=1e5).predict(x, math.inf),
            MemoryError,
            "GB",
        ),
        (
            lambda x, y: rv.KernelFlow(lambda a, b: 1 - (a @ b.T) ** 2, x, y).predict(x, 1),
            ValueError,
            "semidefinite",
        ),
        (
            lambda x, y: rv.KernelFlow(lambda a, b: a @ b.T + a[:, :1], x, y).predict(x, 1),
            ValueError,
            "symmetric",
        ),
        (
            lambda x, y: rv.KernelFlow(lambda a, b: (a @ b.T).log(), x, y).predict(x, 1),
            ValueError,
            "finite",
        ),
        (
            lambda x, y: rv.KernelFlow(KERNEL, x.repeat(5000, 1), y.repeat(5000)).predict(
                x, math.inf
            ),
            MemoryError,
            "GB",
        ),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(*problem(200)[:2])


def test_streaming_stays_within_its_budget(request):
    script = """
import rntk_verify as rv
from tests.peak_memory import peak_bytes
kernel, x = rv.ResidualNTK(), rv.sample_sphere(8000, 3)
rv.KernelFlow(kernel, x[:900], x[:900, 0], solver="matrix-free").predict(x[:9], 1)
before = peak_bytes()
rv.KernelFlow(kernel, x, x[:, 0], memory=1e8).predict(x, 200)
print((peak_bytes() - before))
"""
    assert (
        float(subprocess.check_output([sys.executable, "-c", script], cwd=request.config.rootpath))
        < 1e8
    )  # K itself takes 5e8


def test_held_out_stopping_is_near_the_best_time():
    target, x = rv.rkhs_target(KERNEL, 3), rv.sample_sphere(3300, 3)
    y = rv.add_noise(target(x), 0.3)
    flow = rv.KernelFlow(KERNEL, x[:300], y[:300])
    stop = rv.stop_on_held_out(flow, x[300:], y[300:])
    risks = rv.excess_risk(flow, target, [stop.time, math.inf, *np.logspace(0, 6, 60)]).realised
    assert risks[0] < 1.3 * risks.min() < risks[1] / 3 and stop.loss == stop.losses.min()
    assert rv.stop_on_held_out(flow, x[300:], y[300:], [0, 100, math.inf]).time == 100
    with pytest.raises(ValueError, match="outputs"):
        rv.stop_on_held_out(flow, x, y[:, None])


@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_held_out_stopping_follows_the_kernels_scale_and_takes_images(scale):
    x = rv.sample_sphere(200, 4).float()
    y = rv.add_noise(rv.rkhs_target(KERNEL, 4)(x), 0.5)

    def stop(kernel, x):
        return rv.stop_on_held_out(rv.KernelFlow(kernel, x[:100], y[:100]), x[100:], y[100:])

    scaled = stop(lambda a, b: scale * KERNEL(a.flatten(1), b.flatten(1)), x.view(-1, 1, 2, 2))
    assert scaled.time * scale == pytest.approx(stop(KERNEL, x).time)


@pytest.mark.parametrize("solver", ["lanczos", "matrix-free"])
@pytest.mark.parametrize(("count", "outputs"), [(1, 1), (5, 50), (40, 3), (131, 3)])
@pytest.mark.parametrize("kernel", [rv.ResidualNTK(), lambda a, b: a @ b.T], ids=["full", "low"])
def test_a_krylov_space_that_runs_out(kernel, count, outputs, solver):
    x = rv.sample_sphere(count, 3)[torch.arange(count) // 2]
    y = rv.sample_sphere(count, outputs + 1, seed=1)[:, :outputs]
    found, expected = (
        rv.KernelFlow(kernel, x, y, solver=name).predict(x, 1e4) for name in (solver, "eigh")
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("solver", ["eigh", "lanczos", "matrix-free", "cholesky"])
def test_ridge_and_start_solve_their_equation(solver):
    kernel, x, new = rv.mlp(2, bias_std=0.3).ntk, randn(40, 3), randn(6, 3, seed=1)
    y, t = randn(40, 2, seed=2), math.inf if solver == "cholesky" else 15.0

    def start(points):
        return points[:, :2].sin()

    matrix = kernel(x) + 0.3 * torch.eye(40).double()
    decay = torch.linalg.matrix_exp(-min(t, 1e5) / 40 * matrix)
    expected = kernel(new, x) @ torch.linalg.solve(matrix, (torch.eye(40) - decay) @ (y - start(x)))
    flow = rv.KernelFlow(kernel, x, y, ridge=0.3, start=start, solver=solver)
    torch.testing.assert_close(flow.predict(new, t), start(new) + expected, rtol=0, atol=1e-7)


def test_variance_is_that_of_flows_from_random_starts():
    arch, points, times = rv.mlp(2, "erf", 1.5, 0.3), randn(14, 3), [0, 4.0, math.inf]
    x, new, root = points[:10], points[10:], torch.linalg.cholesky(arch.nngp(points))

    def start(rows):  # Each output is one column of a root of the prior.
        return root[torch.cdist(rows, points).argmin(dim=1)]

    fits = rv.KernelFlow(arch.ntk, x, torch.zeros(10, 14), ridge=0.05, start=start).predict(
        new, times
    )
    flow = rv.KernelFlow(arch.ntk, x, x[:, 0], ridge=0.05)
    torch.testing.assert_close(flow.variance(new, times, full=True), fits @ fits.mT)
    torch.testing.assert_close(flow.variance(new, times), fits.square().sum(dim=2))


@pytest.mark.parametrize("kernel", [rv.mlp(2).nngp, lambda a, b: (-torch.cdist(a, b)).exp()])
def test_variance_of_a_gaussian_process(kernel):
    x, new = randn(10, 3), randn(4, 3, seed=1)
    gain = kernel(new, x) @ torch.linalg.inv(kernel(x, x) + 0.1 * torch.eye(10).double())
    found = rv.KernelFlow(kernel, x, x[:, 0], ridge=0.1).variance(new, math.inf)
    torch.testing.assert_close(found, (kernel(new, new) - gain @ kernel(x, new)).diagonal())


def test_repeated_points_need_no_eigendecomposition():
    x = rv.sample_sphere(150, 4)[torch.arange(400) ** 2 % 149]
    y = randn(400, 2, seed=1)
    flow = rv.KernelFlow(KERNEL, x, y)
    expected = torch.linalg.pinv(KERNEL(x), rtol=1e-10, hermitian=True) @ y
    assert torch.allclose(flow.coefficients(math.inf), expected, atol=1e-8)
    assert (flow.solver, flow.rank) == ("cholesky", 75)
