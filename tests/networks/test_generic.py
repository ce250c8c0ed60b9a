import copy
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import rntk_verify as rv

from ..oracles import kernel_by_autograd as by_autograd
from ..oracles import randn

NET = rv.ResidualNetwork(3, 8, 2, dtype=torch.float64)
ROW_BYTES = 8 * 8 * 8 * 8


@pytest.mark.parametrize("rows", [8, 16, 1000])
def test_any_chunking_gives_the_factorised_kernel(rows):
    x, y = rv.sample_sphere(7, 3), rv.sample_sphere(5, 3, seed=1)
    for other in (None, y):
        found = rv.tangent_kernel(NET, x, other, memory=rows * ROW_BYTES)
        torch.testing.assert_close(found, NET.tangent_kernel(x, other), rtol=0, atol=1e-13)
    assert all(parameter.grad is None for parameter in NET.parameters())


def test_unusable_models_are_named():
    with pytest.raises(MemoryError, match=r"memory=(\d+)") as refusal:
        rv.tangent_kernel(NET, torch.eye(3), memory=100)
    rv.tangent_kernel(NET, torch.eye(3), memory=int(re.search(r"\d+", str(refusal.value))[0]))
    with pytest.raises(ValueError, match="for each row"):
        rv.tangent_kernel(built(lambda: (nn.Linear(3, 2), nn.Flatten(0))), torch.eye(3))
    with pytest.raises(ValueError, match="no parameters"):
        rv.tangent_kernel(torch.nn.ReLU(), torch.eye(3))


def built(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(*make()).double()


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


class Pair(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.words, self.head, self.wrap = nn.Embedding(5, 3), nn.Linear(3, 2), wrap

    def forward(self, ids, values):
        return self.wrap(self.head(self.words(ids).tanh().sum(dim=1) * values))


@pytest.mark.parametrize(
    ("wrap", "select"),
    [
        (lambda out: (out, None), None),
        (lambda out: (None, out), 1),
        (lambda out: {"logits": out, "loss": 0}, None),
        (lambda out: {"a": 0, "b": out}, "b"),
        (lambda out: SimpleNamespace(logits=out), None),
        (lambda out: [[out]], lambda result: result[0][0]),
    ],
)
def test_several_inputs_and_wrapped_outputs(wrap, select):
    model = built(lambda: [Pair(wrap)])[0]
    ids, values = torch.tensor([[0, 1], [1, 4], [2, 2]]), randn(3, 3)
    joined = Calls(lambda z: model.head(model.words(z[:, :2].long()).tanh().sum(dim=1) * z[:, 2:]))
    joined.model = model
    expected = by_autograd(joined, torch.cat([ids, values], dim=1))
    for x in (ids, values), {"values": values.numpy(), "ids": ids}:
        torch.testing.assert_close(rv.tangent_kernel(model, x, select=select), expected)
        flow = rv.NetworkFlow(model, x, 0.01 * randn(3, 2), select=select, centred=True)
        assert not flow.predict(x, 0).any()
        torch.testing.assert_close(flow.predict(x, float("inf")), flow.y)


def test_an_unclear_output_asks_for_select():
    model = built(lambda: [Pair(lambda out: {"a": out, "b": out})])[0]
    with pytest.raises(TypeError, match="with a, b; choose a tensor by select="):
        rv.tangent_kernel(model, (torch.zeros(2, 2).long(), randn(2, 3)))


def test_the_layers_shares_add_up():
    model, x = built(lambda: (nn.Linear(3, 9), nn.Tanh(), nn.Linear(9, 2))), randn(4, 3)
    shares = rv.tangent_kernel(model, x, by_layer=True)
    torch.testing.assert_close(sum(shares.values()), by_autograd(model, x))
    model[0].requires_grad_(False)
    assert list(shares) == ["0", "2"]
    torch.testing.assert_close(shares["2"], by_autograd(model, x))


PEAK = """
import torch, rntk_verify as rv
from tests.peak_memory import peak_bytes
from torch import nn
model, shape = {}
x = torch.randn(*shape)
rv.tangent_kernel(model, x[:2], outputs="trace")
before = peak_bytes()
rv.tangent_kernel(model, x, outputs="trace", memory=1e8)
print(peak_bytes() - before - 4 * len(x) ** 2)
"""


@pytest.mark.parametrize(
    "problem",
    [
        "nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 3, 28)), (300, 3, 30, 30)",
        "nn.Sequential(nn.Linear(9, 10**5).requires_grad_(False), nn.Tanh(), "
        "nn.AdaptiveAvgPool1d(9), nn.Linear(9, 1)), (600, 9)",
        "nn.utils.parametrizations.weight_norm(nn.Linear(200_000, 1)), (200, 200_000)",
    ],
    ids=["convolution", "frozen", "formed"],
)
def test_memory_is_a_real_bound(problem):
    command, root = [sys.executable, "-c", PEAK.format(problem)], Path(__file__).parents[2]
    assert int(subprocess.check_output(command, cwd=root)) < 1e8


def test_gradients_that_are_switched_off_give_no_silent_zero():
    model, x = built(lambda: (nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))), randn(3, 3)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            found = rv.tangent_kernel(model, x.clone())
        torch.testing.assert_close(found, by_autograd(model, x))
    with pytest.raises(ValueError, match="carry no gradient"):
        rv.tangent_kernel(model.append(Calls(torch.detach)), x)
    with pytest.raises(ValueError, match="not differentiable in branch_scale"):
        rv.ResidualNTK(2, torch.tensor(0.5, requires_grad=True))


def test_sequences_of_other_lengths():
    model = built(lambda: (nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)))
    x, y = randn(3, 5, 3), randn(2, 7, 3)
    with pytest.raises(ValueError, match="must have 5 outputs, but some have 7"):
        rv.tangent_kernel(model, x, y)
    model.append(Calls(lambda tokens: tokens.mean(dim=1)))
    torch.testing.assert_close(rv.tangent_kernel(model, x, y), by_autograd(model, x, y))
