import copy

import pytest
import torch
from torch import nn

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


def built(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(*make()).double()


def by_autograd(model, x):
    model = copy.deepcopy(model).eval()
    rows = [torch.autograd.grad(model(row[None].clone()).sum(), model.parameters()) for row in x]
    jacobian = torch.stack([torch.cat([g.flatten() for g in row]) for row in rows]).double()
    return jacobian @ jacobian.T


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        self.count += 1
        return self.function(x)


def test_a_module_in_train_mode_gives_its_eval_kernel_and_is_left_alone():
    model = built(
        lambda: (
            nn.LeakyReLU(0.3, inplace=True),
            nn.Linear(3, 9),
            nn.BatchNorm1d(9),
            nn.Dropout(),
            Calls(torch.tanh),
            nn.Linear(9, 1),
        )
    )
    model[1].eval()
    x, before = rv.sample_sphere(7, 3), copy.deepcopy(model)
    torch.testing.assert_close(rv.tangent_kernel(model, x), by_autograd(model, x))
    flow = rv.NetworkFlow(model, x, x[:, 0] / 100)
    torch.testing.assert_close(flow.state(0).kernel, by_autograd(model, x))
    assert torch.equal(*flow.predict(x, [1, 1])) and torch.equal(x, rv.sample_sphere(7, 3))
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(9, track_running_stats=False), "coupled"),
        (Calls(lambda x: x - x.mean(dim=0)), "coupled"),
        (Calls(nn.functional.dropout), "random"),
    ],
)
def test_modules_that_are_no_function_of_one_row_are_refused(layer, message):
    model, x = built(lambda: (nn.Linear(3, 9), layer, nn.Linear(9, 1))), rv.sample_sphere(4, 3)
    for use in (rv.tangent_kernel, lambda model, x: rv.NetworkFlow(model, x, x[:, 0])):
        with pytest.raises(ValueError, match=message):
            use(model, x)
    assert model.training


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_tokens_are_never_cast(dtype):
    model = built(lambda: (nn.Embedding(1002, 4), nn.Flatten(), nn.Linear(8, 1))).to(dtype)
    tokens = torch.tensor([[1000, 3], [1001, 3], [3, 1001]])
    torch.testing.assert_close(
        rv.tangent_kernel(model, tokens), by_autograd(model, tokens), rtol=1e-6, atol=0
    )
    fitted = rv.NetworkFlow(model, tokens, [0.1, -0.1, 0]).predict(tokens, float("inf"))
    assert fitted.tolist() == pytest.approx([0.1, -0.1, 0], abs=1e-9)


def test_integers_are_numbers_to_a_model_that_takes_no_tokens():
    model = built(lambda: [nn.Linear(2, 1)])
    assert rv.tangent_kernel(model, [[1, 0], [0, 2]]).tolist() == [[2, 1], [1, 5]]
