import pytest
import torch

import rntk_verify as rv
from rntk_verify.networks.odetoode import orthonormal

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
