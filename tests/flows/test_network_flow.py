import copy
import math

import pytest
import torch

import rntk_verify as rv

from ..oracles import randn

X, X_NEW = rv.separated_points(6, 3), rv.sample_sphere(40, 3)


def descend(net, x, y, t, steps):
    net = copy.deepcopy(net)
    optimiser = torch.optim.SGD(net.parameters(), lr=t / steps)
    for _ in range(steps):
        optimiser.zero_grad()
        ((net(x) - y).square().sum() / (2 * len(x))).backward()
        optimiser.step()
    return net


@pytest.mark.parametrize(("mirrored", "outputs"), [(True, ()), (False, ()), (True, (2,))])
def test_flow_is_the_limit_of_small_step_descent(mirrored, outputs):
    net = rv.ResidualNetwork(
        3, 48, 2, mirrored=mirrored, outputs=(*outputs, None)[0], dtype=torch.float64
    )
    y, before = 2.5 * randn(6, *outputs), copy.deepcopy(net.state_dict())
    trained = descend(net, X, y, 60, steps=3000)
    expected = trained(X_NEW).detach()

    def error(values):
        return ((values - expected).norm() / expected.norm()).item()

    flow = rv.NetworkFlow(net, X, y)
    assert error(flow.predict(X_NEW, 60)) < 0.01
    assert error(rv.NetworkFlow(net, X, y, tolerance=1e-4).predict(X_NEW, 60)) < 0.003
    linearised = rv.FlowState(flow, 0, flow.start).after(60).network(X_NEW)
    assert error(linearised) > 0.03  # so the kernel's change matters here
    moved = [torch.dist(a, b) for a, b in zip(trained.parameters(), net.parameters(), strict=True)]
    torch.testing.assert_close(
        flow.state(60).movement, torch.stack(moved).detach(), rtol=0.03, atol=0
    )
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


def test_states_describe_their_network():
    net, y = rv.ResidualNetwork(3, 64, 2), 0.3 * randn(6)
    states = list(rv.NetworkFlow(net, X, y).steps())
    times = [state.time for state in states]
    assert (
        times == sorted(set(times)) and (times[0], times[-1]) == (0, math.inf) and len(times) < 200
    )
    for state in states[0], states[5]:
        torch.testing.assert_close(state.kernel, state.network.tangent_kernel(X))
        torch.testing.assert_close(state.residual, state.network(X) - y)
        assert state.smallest_eigenvalue == pytest.approx(
            torch.linalg.eigvalsh(state.kernel)[0].item()
        )
    assert states[-1].residual.abs().max() < 1e-13 and not states[0].movement.any()


def test_times_in_any_order_and_company_give_the_same_values():
    flow = rv.NetworkFlow(rv.ResidualNetwork(3, 32, 2), X.float(), 0.3 * randn(6, 1))
    times = [math.inf, 0, 7, 1e30, 1e-12]
    together = flow.predict(X_NEW.float(), times)
    assert together.shape == (5, 40, 1) and together.dtype == torch.float32
    assert torch.equal(together, torch.stack([flow.predict(X_NEW.float(), t) for t in times]))
    assert torch.equal(together[0], together[3]) and not together[1].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_one_point_twice_predicts_the_mean(dtype):
    flow = rv.NetworkFlow(rv.ResidualNetwork(3, 64, 2), X[[0, 0]].to(dtype), [0, 1])
    assert flow.predict(X[:1], math.inf).item() == pytest.approx(0.5, abs=1e-5)
    assert flow.state(math.inf).smallest_eigenvalue == 0


def test_labels_must_fit_the_outputs():
    with pytest.raises(ValueError, match="1 outputs"):
        rv.NetworkFlow(rv.ResidualNetwork(3, 8), X, randn(6, 6))


class Plain(torch.nn.Module):
    """Hides a network's type, so that its Jacobian is formed."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def test_dense_and_factorised_jacobians_give_one_flow():
    net, y = rv.ResidualNetwork(3, 24, 2, dtype=torch.float64), randn(6)
    dense, factorised = (
        rv.NetworkFlow(module, X, y).predict(X_NEW, [3, 60]) for module in (Plain(net), net)
    )
    torch.testing.assert_close(dense, factorised, rtol=0, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_any_module_follows_descent_and_keeps_its_frozen_weights(dtype):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = (
            torch.nn.Linear(3, 32),
            torch.nn.Tanh(),
            torch.nn.Linear(32, 1),
            torch.nn.Flatten(0),
        )
    net, y = torch.nn.Sequential(*layers).double(), randn(6)
    net[0].bias.requires_grad_(False)
    expected = descend(net, X, y, 30, steps=3000)(X_NEW).detach()
    flow = rv.NetworkFlow(net, X.to(dtype), y, tolerance=1e-4)
    found = flow.predict(X_NEW, 30)
    assert not found.requires_grad and (found - expected).norm() < 0.01 * expected.norm()
    assert (flow.state(30).movement > 0).tolist() == [True, False, True, True]
    assert (flow.predict(X, math.inf) - y).abs().max() < 1000 * torch.finfo(dtype).eps


@pytest.mark.parametrize("until", [1e-3, 0.1 + 0.2, 41.7, 1e12])
def test_steps_end_exactly_at_the_time_asked_for(until):
    x = rv.separated_points(4, 3)
    flow = rv.NetworkFlow(rv.ResidualNetwork(3, 64, 2, dtype=torch.float64), x, 0.1 * x[:, 0])
    *earlier, last = flow.steps(until)
    assert last.time == until > earlier[-1].time
    assert torch.allclose(last.residual, flow.state(until).residual, atol=1e-4)
