import pytest
import torch

import rntk_verify as rv


def test_target_has_the_norm_that_its_interpolants_tend_to():
    kernel = rv.ResidualNTK()
    target, x = rv.rkhs_target(kernel, 3, norm=3, seed=2), rv.separated_points(1500, 3)
    values = target(x)
    assert (
        target.norm == pytest.approx(3)
        and 2.9 < (values @ torch.linalg.solve(kernel(x), values)).sqrt() < 3
    )


def test_noise_has_its_size():
    assert rv.add_noise(torch.ones(40_000), 0.3).std().item() == pytest.approx(0.3, rel=0.02)


def test_labels_are_the_papers_formula():
    x = rv.sample_sphere(500, 3)
    assert torch.equal(rv.octant_labels(x), ((x + 1).floor() @ x.new_tensor([1, 2, 4])).long())


def test_corruption_has_its_rate_and_is_nested():
    labels = torch.zeros(40_000, dtype=torch.long)
    none, some, more = (rv.corrupt_labels(labels, p) for p in (0, 0.2, 0.6))
    assert not none.any() and (more != 0).double().mean().item() == pytest.approx(
        0.6 * 7 / 8, abs=0.01
    )
    assert torch.equal(more[some != 0], some[some != 0])
    for bad in (([8], 0.1), ([0.5], 0.1), ([0], 1.5)):
        with pytest.raises(ValueError):
            rv.corrupt_labels(*bad)


@pytest.mark.parametrize("dim", [2, 3, 6])
def test_separated_points_are_further_apart_than_uniform_ones(dim):
    def nearest(x):
        return (rv.angles_between(x, x) + 9 * torch.eye(len(x))).min()

    assert nearest(rv.separated_points(50, dim)) > 1.5 * nearest(rv.sample_sphere(50, dim))
