import subprocess
import sys

import pytest
import torch

import rntk_verify as rv
from rntk_verify.odetoode.gym import Normalizer

from ..oracles import randn

TASKS = [
    rv.Pendulum(),
    rv.LinearSystem([0, 0], randn(2, 3), randn(3), 5, drift=[1, 2], amplitude=0.3, phase=1),
    rv.LinearSystem([0], [[0.1, 2]], [0.2, -3], 5, amplitude=2, shape="clip"),
]


@pytest.mark.parametrize("task", TASKS)
def test_constants_hold_and_are_attained(task):
    count, sizes = 60_000, [task.state_dim, task.action_dim]
    point = 2 * randn(count, sum(sizes))
    # A third of the moves are in the state alone, and a third in the action alone.
    kept = (
        torch.tensor([[1, 0], [0, 1], [1, 1]])
        .repeat(count // 3, 1)
        .repeat_interleave(torch.tensor(sizes), dim=1)
    )
    move = randn(count, sum(sizes), seed=1) * kept * 10 ** (randn(count, 1, seed=2) - 1)
    (state, reward), (other_state, other_reward) = (
        task.step(*p.split(sizes, dim=1)) for p in (point, point + move)
    )
    distance = sum(part.norm(dim=1) for part in move.split(sizes, dim=1))
    for found, constant in (
        ((state - other_state).norm(dim=1) / distance, task.state_lipschitz),
        ((reward - other_reward).abs() / distance, task.reward_lipschitz),
        (reward.abs(), task.reward_bound),
    ):
        assert 0.99 * constant < found.max() <= constant * (1 + 1e-6)


def test_normalizer_accumulates_exactly():
    normalizer, observations = Normalizer(3), randn(100, 3) * torch.tensor([5, 0.01, 0]) + 7
    for batch in observations.split([1, 30, 69]):
        normalizer.update(batch)
    variance, mean = torch.var_mean(normalizer(observations), dim=0, correction=0)
    torch.testing.assert_close(
        torch.stack([variance, mean]), mean.new_tensor([[1, 1, 0], [0, 0, 0]])
    )


def test_saved_agent_earns_the_evaluated_return_in_plain_gymnasium(tmp_path):
    gymnasium = pytest.importorskip("gymnasium")
    task, policy = (
        rv.GymEnvironment("InvertedPendulum-v5", reset_noise_scale=0.0),
        rv.ODEtoODE(4, 8, 1, 5),
    )
    rv.train_policy(policy, task, 12, population=16, step=1)
    count = task.normalizer.count.item()
    evaluated = rv.evaluate_policy(policy, task, 2)
    assert task.normalizer.count == count > 0
    torch.save(task.agent(policy).state_dict(), tmp_path / "agent.pt")

    agent = rv.GymEnvironment("InvertedPendulum-v5").agent(rv.ODEtoODE(4, 8, 1, 5, seed=9))
    agent.load_state_dict(torch.load(tmp_path / "agent.pt"))
    plain, total, over = gymnasium.make("InvertedPendulum-v5", reset_noise_scale=0.0), 0, False
    observation, _ = plain.reset(seed=0)
    while not over:
        observation, reward, terminated, truncated, _ = plain.step(
            agent(observation).float().numpy()
        )
        total, over = total + reward, terminated or truncated
    assert evaluated.tolist() == [total, total] and total > 3
    assert task.action_range(torch.tensor([[-9.0], [0.5]])).tolist() == [[-3], [1.5]]


@pytest.mark.parametrize(
    ("id", "message"), [("CartPole-v1", "continuous"), ("Nothing-v0", "cannot make")]
)
def test_unusable_environments_are_named(id, message):
    pytest.importorskip("gymnasium")
    with pytest.raises(ValueError, match=message):
        rv.GymEnvironment(id)


def test_missing_extra_names_the_install_command():
    script = "import sys; sys.modules['gymnasium'] = None"
    script += "; import rntk_verify as rv; rv.GymEnvironment('Swimmer-v5')"
    assert (
        'pip install "rntk-verify[gym]"'
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
