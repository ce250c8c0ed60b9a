"""Modules composed of many kinds of layer, against autograd on each example alone."""

import copy
import math
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import rntk_verify as rv
from rntk_verify.networks import factors
from rntk_verify.networks.modules import RowFunction

from ..oracles import kernel_by_autograd, randn

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs", "ignore::FutureWarning")


class Written(nn.Module):
    """`function(x, *parts)`, where a part is a module, or the shape of a weight."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        made = (p if isinstance(p, nn.Module) else nn.Parameter(torch.randn(p)) for p in parts)
        self.parts = nn.ParameterList(made)

    def forward(self, x):
        return self.function(x, *self.parts)


def by_channel(layer, rank=1):
    def apply(x, layer):
        return layer(x.mT[(..., *[None] * (rank - 1))]).flatten(2).mT

    return Written(apply, layer)


def used_batch_norm(d):
    layer = nn.BatchNorm1d(d)
    layer(2 * torch.randn(5, d, 3) + 1)
    return layer


def with_random_weights(layer):
    for weight in layer.parameters():
        nn.init.normal_(weight)
    return layer


def frozen_weight(d):
    layer = nn.Linear(d, d)
    layer.weight.requires_grad_(False)
    return layer


def derivative(x, layer):
    x = x if x.requires_grad else x.requires_grad_()
    return torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)[0]


def attention(x, layer):
    return layer(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1)


def strided(x, down, up):
    return up(down(functional.pad(x.mT, (3, 3))).tanh())[..., : x.shape[1]].mT


# Each maps (n, t, d) to the same shape.
LAYERS = {
    "linear": lambda t, d: nn.Linear(d, d),
    "frozen": lambda t, d: frozen_weight(d),
    "unused": lambda t, d: Written(lambda x, w: x, (d,)),
    "matmul": lambda t, d: Written(lambda x, w, b: x @ (w / math.sqrt(d)) - 2 * b, (d, d), (d,)),
    "from the left": lambda t, d: Written(lambda x, w: w @ x, (t, t)),
    "columns": lambda t, d: Written(
        lambda x, w: (w @ x.flatten(0, 1).T).T.reshape(x.shape), (d, d)
    ),
    "einsum": lambda t, d: Written(lambda x, w: torch.einsum("ntd,ed->nte", x, w), (d, d)),
    "per token": lambda t, d: Written(lambda x, w: torch.einsum("ntd,tde->nte", x, w), (t, d, d)),
    "vector": lambda t, d: Written(lambda x, w: x * (x @ w)[..., None], (d,)),
    "scalar": lambda t, d: Written(lambda x, a, b: a * x + x / b.exp(), (), (1,)),
    "tied": lambda t, d: Written(lambda x, w: (x @ w).tanh() @ w.T * 0.3 + x @ w, (d, d)),
    "low rank": lambda t, d: Written(lambda x, a, b: x @ (a @ b), (d, 2), (2, d)),
    "positions": lambda t, d: Written(lambda x, w: x + w, (1, t, d)),
    "position table": lambda t, d: Written(lambda x, e: x + e(torch.arange(t)), nn.Embedding(9, d)),
    "class token": lambda t, d: Written(
        lambda x, w: torch.cat([w.expand(len(x), -1, -1), x], 1).cumsum(1)[:, 1:], (1, 1, d)
    ),
    "time first": lambda t, d: Written(
        lambda x, f: f(x.transpose(0, 1).contiguous()).transpose(0, 1), nn.Linear(d, d)
    ),
    "layer norm": lambda t, d: with_random_weights(nn.LayerNorm(d)),
    "rms norm": lambda t, d: nn.RMSNorm(d),
    "batch norm": lambda t, d: by_channel(used_batch_norm(d)),
    "group norm": lambda t, d: by_channel(nn.GroupNorm(1, d)),
    "instance norm": lambda t, d: by_channel(nn.InstanceNorm1d(d, affine=True)),
    "prelu": lambda t, d: by_channel(nn.PReLU(d)),
    "conv1d": lambda t, d: by_channel(nn.Conv1d(d, d, 3, padding="same", dilation=2)),
    "conv2d": lambda t, d: by_channel(nn.Conv2d(d, d, 3, padding=1, padding_mode="replicate"), 2),
    "conv3d": lambda t, d: by_channel(nn.Conv3d(d, d, (3, 1, 1), padding=(1, 0, 0)), 3),
    "padded conv2d": lambda t, d: by_channel(nn.Conv2d(d, d, (5, 3), padding=(2, 1)), 2),
    "depthwise": lambda t, d: by_channel(nn.Conv1d(d, d, 3, padding=1, groups=d)),
    "strided": lambda t, d: Written(
        strided, nn.Conv1d(d, 4, 3, 2), nn.ConvTranspose1d(4, d, 2, 2, 1, output_padding=1)
    ),
    "attention": lambda t, d: Written(attention, nn.MultiheadAttention(d, 1)),
    "cross attention": lambda t, d: Written(
        lambda x, f: f(x, x.sin(), x.cos())[0], nn.MultiheadAttention(d, 1, batch_first=True)
    ),
    "encoder": lambda t, d: nn.TransformerEncoderLayer(d, 1, 5, batch_first=True),
    "gru": lambda t, d: Written(lambda x, f: f(x)[0], nn.GRU(d, d, batch_first=True)),
    "lstm": lambda t, d: Written(lambda x, f: f(x)[0], nn.LSTM(d, d, batch_first=True)),
    "weight norm": lambda t, d: parametrizations.weight_norm(nn.Linear(d, d)),
    "hooked weight norm": lambda t, d: nn.utils.weight_norm(nn.Linear(d, d)),
    "pruned": lambda t, d: prune.random_unstructured(nn.Linear(d, d), "weight", 0.5),
    "checkpoint": lambda t, d: Written(
        lambda x, f: checkpoint(f, x, use_reentrant=False), nn.Linear(d, d)
    ),
    "derivative": lambda t, d: Written(derivative, nn.Linear(d, d)),
    "in place": lambda t, d: nn.Sequential(nn.Linear(d, d), nn.ELU(inplace=True), nn.Dropout()),
}
FALLING_BACK = {
    "power": lambda t, d: Written(lambda x, w: (1 + x.square()) ** w.tanh(), (d,)),
    "bilinear": lambda t, d: Written(lambda x, f: f(x, x.cos()), nn.Bilinear(d, d, d)),
    "spectral norm": lambda t, d: parametrizations.spectral_norm(nn.Linear(d, d)),
    "shared query": lambda t, d: Written(lambda x, w: x + torch.ones(t, d).to(x) @ w, (d, d)),
}
ALL = LAYERS | FALLING_BACK


class Composed(nn.Module):
    def __init__(self, names, t, d, outputs, tokens):
        super().__init__()
        self.words = nn.Embedding(6, d, padding_idx=1) if tokens else None
        self.layers = nn.ModuleList(ALL[name](t, d) for name in names)
        self.head, self.outputs = nn.Linear(d, 6), outputs
        if tokens == "tied":
            self.head.weight = self.words.weight

    def forward(self, x):
        x = self.words(x) if self.words else x
        for layer in self.layers:
            x = layer(x).tanh()
        return self.head(x)[:, [0, -1], : self.outputs].mean(dim=1)


def problem(names, n=4, t=4, d=3, outputs=2, tokens=""):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        x = torch.randint(6, (n, t)) if tokens else torch.randn(n, t, d).double()
        return Composed(names, t, d, outputs, tokens).double(), x


def assert_matches(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10 * expected.abs().max().item())


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    names=st.lists(st.sampled_from(list(ALL)), min_size=1, max_size=3),
    sizes=st.tuples(st.integers(1, 5), st.integers(2, 4), st.integers(2, 5), st.integers(1, 3)),
    tokens=st.sampled_from(["", "", "own", "tied"]),
    outputs=st.sampled_from(["full", "diagonal", "trace"]),
    other=st.none() | st.integers(1, 3),
    by_pairs=st.booleans(),
    memory=st.sampled_from([1e9, 2e5]),
)
def test_random_modules_match_autograd(names, sizes, tokens, outputs, other, by_pairs, memory):
    model, x = problem(names, *sizes, tokens)
    y = other and x.flip(1)[:other]
    state, rows = copy.deepcopy(model.state_dict()), x.clone()
    with mock.patch.object(factors.Gram, "_pairs_are_cheaper", lambda *_: by_pairs):
        found = rv.tangent_kernel(model, x, y, outputs, memory=memory)
    assert all(part.training for part in model.modules()) and torch.equal(x, rows)
    assert all(weight.grad is None for weight in model.parameters()) and not x.requires_grad
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)

    expected = kernel_by_autograd(model, x, y)
    if expected.ndim == 4 and outputs != "full":
        expected = expected.diagonal(dim1=2, dim2=3)
        expected = expected.sum(dim=2) if outputs == "trace" else expected
    assert_matches(found, expected)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("count", [4, 5])
def test_each_layer_and_which_of_them_fall_back(name, count):
    model, x = problem([name, name], n=count, t=3)
    formed = mock.patch.object(
        RowFunction, "formed_jacobian", autospec=True, side_effect=RowFunction.formed_jacobian
    )
    with formed as fallback:
        assert_matches(rv.tangent_kernel(model, x), kernel_by_autograd(model, x))
    assert fallback.called == (name in FALLING_BACK)


@pytest.mark.parametrize("name", ALL)
def test_a_step_of_the_flow_follows_autograd(name):
    model, x = problem([name], tokens="tied" if name in ("linear", "tied") else "")
    x = x if x.is_floating_point() else x.clamp(min=2)  # Autograd takes padding as constant.
    y, span = randn(4, 2), 1e-7
    flow = rv.NetworkFlow(model, x, y)
    kernel = kernel_by_autograd(model, x).transpose(1, 2).reshape(8, 8)
    assert_matches(flow.state(0).kernel, kernel)
    before, after = flow.predict(x, [0, span])
    speed = (kernel @ (y - before).flatten() / 4).view(4, 2)
    torch.testing.assert_close((after - before) / span, speed, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "between",
    [
        lambda h, w: h.relu() @ w,
        lambda h, w: (w @ h.T).T,
        lambda h, w: (h[order := h.sum(dim=1).argsort()] @ w)[order.argsort()],
        lambda h, w: h + torch.eye(4).to(h)[:1].expand(4, 4).tanh().mm(w)[0],
        lambda h, w: h * (torch.ones(4, 4).to(h) @ w).mean(dim=0),
        lambda h, w: h + (torch.ones(4, 4).to(h) @ w).mean(dim=1),
        lambda h, w: h.flip(0).mm(w).flip(0),
    ],
)
def test_as_many_examples_as_features(between):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), Written(between, (4, 4)), nn.Tanh()).double()
    x = randn(4, 3)
    assert_matches(rv.tangent_kernel(model, x), kernel_by_autograd(model, x))


def test_a_reentrant_checkpoint_hides_no_weight():
    model, x = problem(["checkpoint", "linear"])
    expected = kernel_by_autograd(model, x)
    model.layers[0].function = lambda x, f: checkpoint(f, x, use_reentrant=True)
    assert_matches(rv.tangent_kernel(model, x), expected)
    assert_matches(
        rv.NetworkFlow(model, x, randn(4, 2)).state(0).kernel.trace(),
        expected.diagonal().diagonal().sum(),
    )
    assert "apply" not in vars(torch.utils.checkpoint.CheckpointFunction)


def test_many_examples_and_outputs_in_little_memory():
    model, x = problem(["conv1d", "layer norm"], n=37, outputs=5)
    expected = kernel_by_autograd(model, x)
    for memory in 3e4, 3e5, 1e9:
        found = rv.tangent_kernel(model, x, memory=memory)
        assert_matches(found, expected)
        assert torch.equal(found, found.permute(1, 0, 3, 2))
