import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import rntk_verify as rv
from rntk_verify.kernels import offsets

from ..oracles import randn

RELU = rv.Activation()


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@st.composite
def convolutional(draw, activations=("relu", "relu", "gelu", "tanh")):
    """And the shape of an image that is large enough for it."""
    circular = draw(st.sampled_from([False, False, False, True]))

    def conv(**window):
        window = {"size": draw(st.integers(1, 3)), "circular": circular} | window
        return rv.Conv(draw(st.floats(0.8, 1.6)), draw(st.sampled_from([0, 0.3])), **window)

    def phi():
        return rv.Activation(draw(st.sampled_from(activations)))

    keeping = [
        lambda: [phi(), conv()],
        lambda: [phi(), conv(dilation=2, size=2)],
        lambda: [rv.residual(phi(), conv())],
        lambda: [rv.Affine(0.8), phi(), conv()],
    ]
    shrinking = [
        lambda: [phi(), conv(stride=2)],
        lambda: [phi(), conv(padding="valid", size=2)],
        lambda: [phi(), rv.AvgPool(2), conv()],
        lambda: [rv.AvgPool(3, 2, 1)],
        lambda: [rv.Sum([conv(stride=2, size=1)], [phi(), conv(stride=2)])],
        lambda: [rv.Sum([rv.AvgPool(3, 2, 1)], [phi(), conv(stride=2)])],
    ]
    blocks = draw(st.lists(st.sampled_from(keeping), max_size=2))
    blocks += draw(st.lists(st.sampled_from(shrinking), max_size=2))
    layers = [conv(), *(layer for block in draw(st.permutations(blocks)) for layer in block())]
    endings = [
        [rv.Flatten(), rv.Dense()],
        [rv.GlobalPool(), rv.Dense(1.0, 0.1)],
        [rv.GlobalPool(), rv.Dense(), rv.LayerNorm(), RELU, rv.Dense()],
        [conv(), rv.GlobalPool()],
    ]
    shape = draw(st.sampled_from([(2, 5, 6), (1, 7), (3, 6, 5)]))
    return rv.Architecture([*layers, phi(), *draw(st.sampled_from(endings))]), shape


@seeded(25)
@given(convolutional(), st.sampled_from([torch.float64, torch.float64, torch.float32]))
def test_offsets_give_what_all_pairs_of_positions_give(case, dtype):
    arch, shape = case
    x = randn(4, *shape).to(dtype)
    x[1, ..., :3] = 0
    tolerance = 1e-7 if dtype == torch.float64 else 1e-3
    for kernel in (arch.ntk, arch.nngp):
        whole = kernel(x.double().requires_grad_()).detach()
        for found, expected in (
            (kernel(x), whole),
            (kernel(x[:1], x[1:]), whole[:1, 1:]),
            (kernel.diagonal(x), whole.diagonal()),
        ):
            assert found.dtype == dtype
            assert (found - expected).abs().max() <= tolerance * whole.max()


@seeded(10)
@given(convolutional(("relu", "gelu")))
def test_mean_tangent_kernel_of_finite_networks(case):
    arch, shape = case
    x = randn(3, *shape).float()
    draws = torch.stack([rv.sample_tangent_kernel(arch.ntk, x, 128, seed) for seed in range(24)])
    allowed = 5 * draws.std(dim=0) / 24**0.5 + 0.02 * arch.ntk(x).max()
    assert ((draws.mean(dim=0) - arch.ntk(x)).abs() <= allowed).all()


def test_one_convolution_is_a_mean_over_patches():
    x, dense = randn(20, 2, 5, 4), rv.mlp(1, "relu", 1.3, 0.2)
    first, last = rv.Conv(1.3, 0.2), rv.Dense(1.3, 0.2)
    patches = functional.unfold(x, 3, padding=1).mT.flatten(0, 1)
    among = dense.ntk(patches).view(20, 20, 20, 20)
    pooled, flat = (
        rv.Architecture([first, RELU, end, last]) for end in (rv.GlobalPool(), rv.Flatten())
    )
    torch.testing.assert_close(pooled.ntk(x), among.mean(dim=(1, 3)), rtol=0, atol=1e-12)
    torch.testing.assert_close(
        flat.ntk(x), torch.einsum("ipjp->ij", among) / 20, rtol=0, atol=1e-12
    )


def test_only_the_offsets_that_later_layers_read_are_carried(monkeypatch):
    counts = []
    monkeypatch.setattr(offsets, "run_stage", lambda *given: counts.append(len(given[3])))
    for rest in ([], [rv.GlobalPool()], [rv.Conv(stride=2), rv.GlobalPool()], [rv.AvgPool(2)]):
        rv.Architecture([rv.Conv(), RELU, *rest, rv.Dense()]).nngp(randn(1, 1, 8, 8))
    assert counts == [1, 15**2, 1, 7**2, 1, 3**2, 1]


def test_gradients():
    def kernel(x, std):
        conv, phi = rv.Conv(std, 0.2), rv.Activation("gelu")
        return rv.Architecture([conv, phi, rv.AvgPool(2), conv, phi, rv.Dense()]).ntk(x)

    inputs = randn(2, 1, 4, 2).requires_grad_(), torch.tensor(1.2).double().requires_grad_()
    assert torch.autograd.gradcheck(kernel, inputs, fast_mode=True)


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.conv = nn.Conv2d(channels, channels, 3, 2, 1, bias=False)
        self.skip = nn.Conv2d(channels, channels, 1, 2)

    def forward(self, x):
        return (self.skip(x) + self.conv(self.norm(x).relu())).relu().mean(dim=(2, 3))


MODULES = {
    "flattened": lambda m: [
        nn.Conv2d(6, m, 3),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(4 * m, 2),
    ],
    "circular": lambda m: [
        nn.Conv2d(6, m, (3, 2), padding=1, padding_mode="circular"),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(m, 1),
    ],
    "residual": lambda m: [nn.Conv2d(6, m, 3, padding="same"), Block(m), nn.Linear(m, 1)],
    "sequence": lambda m: [
        nn.Conv1d(6, m, 4, 2, 1),
        nn.ReLU(),
        nn.AvgPool1d(2),
        nn.Conv1d(m, 3, 2, dilation=2),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
    ],
}


@pytest.mark.parametrize("name", MODULES)
def test_modules_are_read(name):
    x = randn(3, 6, *((18,) if name == "sequence" else (6, 6))).float()

    def gap(seed):
        torch.manual_seed(seed)
        net = nn.Sequential(*MODULES[name](256)).eval()
        arch = rv.Architecture.from_module(net, x)
        assert "taken as Gaussian" in arch.notes[0] and 0 < arch.ntk.law_error(x) < 0.02
        limit = arch.ntk(x.flatten(1))
        return (rv.tangent_kernel(net, x, outputs="trace") / arch.outputs - limit) / limit.max()

    with torch.random.fork_rng():
        gaps = torch.stack(list(map(gap, range(8))))
    assert (gaps.mean(dim=0).abs() <= (5 * gaps.std(dim=0) / 8**0.5 + 0.01).clamp(max=0.1)).all()


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.MaxPool2d(1), "max pooling"),
        (nn.BatchNorm2d(8), "uses the batch"),
        (nn.Conv2d(8, 8, 1, groups=2), "grouped"),
        (nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect"), "reflect padding"),
        (nn.GroupNorm(2, 8), "group_norm"),
    ],
)
def test_what_has_no_formula_is_refused_by_name(layer, message):
    with torch.random.fork_rng():
        net = nn.Sequential(nn.Conv2d(1, 8, 1), layer, nn.ReLU(), nn.Flatten(), nn.Linear(128, 1))
    with pytest.raises(rv.NoLimit, match=message):
        rv.Architecture.from_module(net, torch.ones(2, 1, 4, 4))


def test_a_stored_gram_matrix_resumes_and_serves_a_flow(tmp_path):
    arch, x = rv.Architecture([rv.Conv(), RELU, rv.GlobalPool(), rv.Dense()]), randn(11, 2, 4, 4)
    calls = []

    def kernel(a, b):
        calls.append(len(a))
        return arch.ntk(a, b)

    rv.stored_gram(kernel, x[:8], folder=tmp_path, tile=4)
    calls.clear()
    gram = rv.stored_gram(kernel, x, folder=tmp_path, tile=4)
    assert calls == [3, 1, 1, 1, 4, 4, 3] and torch.equal(gram, gram.T)
    torch.testing.assert_close(gram, arch.ntk(x))
    torch.testing.assert_close(
        rv.stored_gram(arch.nngp, x, x[:5], folder=tmp_path, tile=4), arch.nngp(x, x[:5])
    )
    stored, y = rv.PrecomputedKernel(gram), randn(8)
    direct = rv.KernelFlow(arch.ntk, x[:8], y).predict(x[8:], [3, math.inf])
    found = rv.KernelFlow(stored, stored.points[:8], y).predict(stored.points[8:], [3, math.inf])
    torch.testing.assert_close(found, direct)
