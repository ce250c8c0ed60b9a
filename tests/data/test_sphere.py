import math

import pytest
import torch
from scipy import stats

import rntk_verify as rv


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_projection_survives_extreme_lengths(scale):
    assert rv.project_to_sphere([[3 * scale, -4 * scale]])[0].tolist() == pytest.approx(
        [0.6, -0.8], abs=1e-15
    )


@pytest.mark.parametrize(("row", "problem"), [([0, 0], "all zeros"), ([1, math.nan], "not finite")])
def test_rows_without_a_direction_are_named(row, problem):
    with pytest.raises(ValueError, match=f"row 1 is {problem}"):
        rv.project_to_sphere([[1, 2], row])


def test_samples_are_uniform():
    """On the 2-sphere every coordinate is uniform, by Archimedes."""
    x = rv.sample_sphere(5000, 3, seed=3)
    assert torch.allclose(x.norm(dim=1), torch.ones(1).double(), rtol=0, atol=1e-15)
    assert stats.kstest(x @ x.new_tensor([0.6, 0, 0.8]), stats.uniform(-1, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("dim", [3, 500])
def test_unit_rows_stay_unit_in_a_wider_dtype(dtype, dim):
    kernel, x = rv.ResidualNTK(), rv.sample_sphere(20, dim).to(dtype).double()
    exact = rv.project_to_sphere(x)
    torch.testing.assert_close(kernel(x, x[:5]), kernel(exact, exact[:5]), rtol=0, atol=1e-12)
    fitted = rv.KernelFlow(kernel, x, x[:, 0]).predict(x, math.inf)
    torch.testing.assert_close(fitted, x[:, 0], rtol=0, atol=1e-9)
    with pytest.raises(ValueError, match="project_to_sphere"):
        kernel(exact * (1 + 1e-9))
