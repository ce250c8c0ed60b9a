import pytest
import torch

import rntk_verify as rv

NET = rv.ResidualNetwork(3, 8, 2, dtype=torch.float64)
ROW_BYTES = 8 * 8 * 8 * 8


@pytest.mark.parametrize("rows", [4, 8, 1000])
def test_any_chunking_gives_the_factorised_kernel(rows):
    x, y = rv.sample_sphere(7, 3), rv.sample_sphere(5, 3, seed=1)
    for other in (None, y):
        found = rv.tangent_kernel(NET, x, other, memory=rows * ROW_BYTES)
        torch.testing.assert_close(found, NET.tangent_kernel(x, other), rtol=0, atol=1e-13)
    assert all(parameter.grad is None for parameter in NET.parameters())


def test_unusable_models_are_named():
    with pytest.raises(MemoryError, match=f"memory={4 * ROW_BYTES}"):
        rv.tangent_kernel(NET, torch.eye(3), memory=ROW_BYTES)
    with pytest.raises(ValueError, match="one output"):
        rv.tangent_kernel(rv.ResidualNetwork(3, 4, outputs=2), torch.eye(3))
    with pytest.raises(ValueError, match="no parameters"):
        rv.tangent_kernel(torch.nn.ReLU(), torch.eye(3))
