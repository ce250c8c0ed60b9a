import io

import pytest
import torch

import rntk_verify as rv
from rntk_verify.numerics.matrices import orthonormal

from ..oracles import expm, randn


def test_forward_is_the_recurrence():
    policy, state = rv.ODEtoODE(3, 4, 2, steps=5).double(), randn(3)
    policy.bias.data = randn(4, seed=1)
    q, n = ((m + m.T).detach() / 2 for m in (policy.q, policy.n))
    w, x = orthonormal(policy.w0).detach(), orthonormal(policy.encoder) @ state
    for _ in range(5):
        w = w @ expm((w.T @ q @ w @ n - n @ w.T @ q @ w) / 5)
        x = x + (w @ x + policy.bias).abs() / 5
    torch.testing.assert_close(policy(state), orthonormal(policy.decoder) @ x, rtol=0, atol=1e-14)
    torch.testing.assert_close(policy(state.expand(2, 7, 3))[1, 6], policy(state))


@pytest.mark.parametrize("sizes", [(2, 3, 2), (4, 2, 3)])
def test_gradients_match_finite_differences(sizes):
    policy, states = rv.ODEtoODE(*sizes, steps=3).double(), randn(2, sizes[0]).requires_grad_()
    names, values = zip(*policy.named_parameters(), strict=True)

    def call(states, *values):
        return torch.func.functional_call(policy, dict(zip(names, values, strict=True)), states)

    assert torch.autograd.gradcheck(call, (states, *values))


def test_wrong_state_shape_is_named():
    with pytest.raises(ValueError, match=r"\(\.\.\., 4\)"):
        rv.ODEtoODE()(torch.ones(3))


class Rotating(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(randn(5, 5).float())

    def forward(self, w):
        return self.weight @ w - (self.weight @ w).T


BUILDERS = {
    "isospectral": lambda seed: rv.ODEtoODE(3, 5, 2, 6, seed=seed),
    "gated": lambda seed: rv.ODEtoODE(3, 5, 2, 6, generator="gated", activation="tanh", seed=seed),
    "module": lambda seed: rv.ODEtoODE(
        3, 5, 2, 6, generator=Rotating(), activation=torch.sin, seed=seed
    ),
    "function": lambda seed: rv.ODEtoODE(
        3, 5, 2, 6, generator=lambda w: w - w.T, activation="relu", seed=seed
    ),
    "unconstrained": lambda seed: rv.NeuralODE(3, 5, 2, 6, seed=seed),
}


@pytest.mark.parametrize("kind", BUILDERS)
def test_adam_trains_on_the_manifolds_and_the_state_dict_round_trips(kind):
    policy, states = BUILDERS[kind](0), randn(64, 3).float()
    actions, optimiser, losses = (
        BUILDERS[kind](1)(states).detach(),
        torch.optim.Adam(policy.parameters(), 0.05),
        [],
    )
    for _ in range(80):
        optimiser.zero_grad()
        losses.append((policy(states) - actions).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 10 and all(
        parameter.grad.any() for parameter in policy.parameters()
    )
    theta = policy.point()
    frames = [
        theta["encoder"],
        theta["decoder"].T,
        *(policy.path(theta) if kind != "unconstrained" else []),
    ]
    for frame in frames:
        torch.testing.assert_close(frame.T @ frame, torch.eye(frame.shape[1]), rtol=0, atol=3e-6)

    torch.save(policy.state_dict(), file := io.BytesIO())
    other = BUILDERS[kind](2)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(other(states), policy(states))


@pytest.mark.parametrize("kind", BUILDERS)
def test_a_population_equals_its_members(kind):
    policy, states = BUILDERS[kind](0).double(), randn(4, 3)
    space = policy.space()
    thetas = space.parametrise(randn(2, 3, space.size))
    actions = policy.controller(space.split(thetas))(states)
    policy.move_to(space.split(thetas[1, 2]))
    torch.testing.assert_close(actions[1, 2], policy(states), rtol=0, atol=1e-12)


def test_a_constant_generator_gives_its_exponential():
    skew = randn(4, 4) - randn(4, 4).T
    policy = rv.ODEtoODE(hidden=4, generator=lambda w: skew).double()
    theta = policy.point()
    torch.testing.assert_close(policy.path(theta)[-1], theta["w0"] @ expm(skew), rtol=0, atol=1e-14)


def test_bad_choices_are_named():
    with pytest.raises(ValueError, match="skew"):
        rv.ODEtoODE(generator=lambda w: w)(torch.ones(4))
    for options in ({"generator": "lie"}, {"activation": "gelu"}):
        with pytest.raises(ValueError, match="must be"):
            rv.ODEtoODE(**options)
