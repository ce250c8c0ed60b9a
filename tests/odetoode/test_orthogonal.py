import math

import pytest
import torch

import rntk_verify as rv
from rntk_verify.numerics.exponential import skew_expm1
from rntk_verify.odetoode import orthogonal

from ..oracles import expm, randn

dtypes = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)


def problem(*batch, size=4, scale=1.0):
    q, n = ((m + m.mT) / 2 * scale for m in randn(2, *batch, size, size))
    return torch.linalg.qr(randn(*batch, size, size, seed=1)).Q, q, n


@dtypes
@pytest.mark.parametrize("size", [2, 5])
def test_exponential_is_accurate_to_rounding_at_every_norm(size, dtype):
    direction = randn(size, size) - randn(size, size).T
    for norm in [0, *torch.logspace(-9, 2, 56).tolist()]:
        skew = (direction * norm / torch.linalg.matrix_norm(direction, 2)).to(dtype)
        error = (skew_expm1(skew[None])[0].double() + torch.eye(size) - expm(skew)).abs().max()
        assert error <= 2 * torch.finfo(dtype).eps * max(1, norm)


def test_a_large_member_does_not_cost_a_small_one_its_digits():
    skew = randn(4, 4) - randn(4, 4).T
    together = skew_expm1(torch.stack([1e-3 * skew, 1e3 * skew]))[0]
    assert (together + torch.eye(4) - expm(1e-3 * skew)).abs().max() < 4e-16


def test_path_matches_mpmath(matmul_precision):
    w0, q, n = problem(size=5, scale=0.5)
    expected = [w := w0]
    for _ in range(10):
        expected.append(w := w @ expm((w.T @ q @ w @ n - n @ w.T @ q @ w) / 10))
    torch.testing.assert_close(
        rv.isospectral_path(w0, q, n, 10), torch.stack(expected), rtol=0, atol=4e-15
    )
    single = rv.isospectral_path(w0.float(), q.float(), n.float(), 10)
    torch.testing.assert_close(single, torch.stack(expected).float(), rtol=0, atol=2e-6)


def test_batches_broadcast_and_equal_their_members():
    w0, q, n = problem(3, 50, size=32, scale=0.2)  # more members than one cached group
    path = rv.isospectral_path(w0[:, :1], q, n[0, 0].numpy(), 4)
    assert path.shape == (3, 50, 5, 32, 32)
    torch.testing.assert_close(
        path[2, 49], rv.isospectral_path(w0[2, 0], q[2, 49], n[0, 0], 4), rtol=0, atol=1e-14
    )
    torch.testing.assert_close(
        path, rv.isospectral_path(w0[:, :1], q.requires_grad_(), n[0, 0], 4), rtol=0, atol=1e-14
    )
    assert rv.isospectral_path(w0[:0], q[:0], n[:0], 4).shape == (0, 50, 5, 32, 32)


@dtypes
def test_generator_of_norm_100_stays_orthogonal_for_10000_steps(dtype):
    w0, q, n = (m.to(dtype) for m in problem(scale=600))
    path = rv.isospectral_path(w0, q, n, 10_000).double()
    assert (path.mT @ path - torch.eye(4)).abs().max() < 1000 * torch.finfo(dtype).eps


@pytest.mark.parametrize("scale", [0.0, 0.3, 4.0])
def test_gradients_match_finite_differences(scale):
    inputs = [m.requires_grad_() for m in problem(2, size=3, scale=scale)]
    assert torch.autograd.gradcheck(
        lambda w, q, n: rv.isospectral_path(w, q + q.mT, n + n.mT, 2), inputs, atol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": randn(4, 4)}, ValueError, "q must be symmetric"),
        ({"n": torch.eye(3)}, ValueError, r"n \(3, 3\)"),
        ({"w0": torch.ones(4)}, ValueError, "expected shapes"),
        ({"w0": torch.full((4, 4), math.nan)}, ValueError, "w0 must be finite"),
        ({"q": 1e200 * problem()[1]}, ValueError, "small enough"),
        ({"steps": 0}, ValueError, "steps"),
        ({"steps": 10**12}, MemoryError, "GB"),
    ],
)
def test_bad_input_names_its_cause(change, error, message):
    with pytest.raises(error, match=message):
        rv.isospectral_path(**dict(zip(("w0", "q", "n"), problem(), strict=True)) | change)


def test_path_planned_ahead_for_a_gpu_is_as_accurate(monkeypatch):
    """The path starts near a saddle, so the first step's norm is far too small a plan."""
    q = torch.diag(torch.tensor([-3.0, 0, 3])).double()
    start = expm(1e-3 * (randn(3, 3) - randn(3, 3).T)), q, -q
    expected = rv.isospectral_path(*start)
    monkeypatch.setattr(orthogonal, "WAITS_ARE_FREE", ())
    torch.testing.assert_close(rv.isospectral_path(*start), expected, rtol=0, atol=1e-11)
    assert (expected[-1] - expected[0]).abs().max() > 0.5
