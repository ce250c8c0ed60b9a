"""Gymnasium environments, for a whole population at once."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rntk_verify.extras import import_extra
from rntk_verify.inputs import require_integer
from rntk_verify.odetoode.environments import Actor
from rntk_verify.seeds import stream

MAX_COPIES = 4096  # A simulator takes memory that cannot be known beforehand.


class Normalizer(nn.Module):
    """Subtracts the mean of the observations seen so far, and divides by their deviation."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def forward(self, observation: Any) -> Tensor:
        observation = torch.as_tensor(observation).to(self.mean)
        # An entry that has never varied is only centred.
        return (observation - self.mean) / torch.where(
            self.variance > 1e-12, self.variance, 1
        ).sqrt()

    def update(self, observations: Tensor) -> None:
        variance, mean = torch.var_mean(observations.to(self.mean), dim=0, correction=0)
        self.count += len(observations)
        share, shift = len(observations) / self.count, mean - self.mean
        self.variance.copy_((1 - share) * (self.variance + share * shift**2) + share * variance)
        self.mean += share * shift


class ActionRange(nn.Module):
    """Maps [−1, 1] onto each action's range, and clips. An unbounded action is left as it is."""

    low: Tensor
    high: Tensor

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(low, dtype=torch.float64).flatten())
        self.register_buffer("high", torch.tensor(high, dtype=torch.float64).flatten())

    def forward(self, action: Tensor) -> Tensor:
        scaled = self.low + (action + 1) / 2 * (self.high - self.low)
        return torch.where((self.high - self.low).isfinite(), scaled, action).clamp(
            self.low, self.high
        )


class GymEnvironment:
    """`gymnasium.make(id, **options)` with continuous actions, one copy for each member, stepped
    together.

    Observations are normalised. The statistics are fixed during an episode, learn from it
    afterwards, and are frozen in evaluation. Training and evaluation reset with disjoint seeds.
    """

    def __init__(self, id: str, **options: Any) -> None:
        gymnasium = import_extra("gymnasium", "gym")
        self._make = lambda: gymnasium.make(id, disable_env_checker=True, **options)
        try:
            self._copies = [first := self._make()]
        except gymnasium.error.Error as error:
            raise ValueError(f"cannot make the environment {id}: {error}") from error
        if not all(
            isinstance(space, gymnasium.spaces.Box)
            for space in (first.observation_space, first.action_space)
        ):
            raise ValueError(f"{id} must have continuous (Box) observations and actions")
        if first.spec.max_episode_steps is None:
            raise ValueError(f"{id} has no time limit; pass max_episode_steps")
        self._actions = first.action_space
        self.state_dim, self.action_dim = (
            int(np.prod(s.shape)) for s in (first.observation_space, self._actions)
        )
        self.normalizer = Normalizer(self.state_dim)
        self.action_range = ActionRange(self._actions.low, self._actions.high)

    def agent(self, policy: nn.Module) -> nn.Sequential:
        """A frozen copy of all that maps raw observations to real actions.

        Save its `state_dict`.
        """
        return copy.deepcopy(
            nn.Sequential(self.normalizer, policy, self.action_range)
        ).requires_grad_(False)

    def returns(self, controller: Actor, seed: int, *, evaluation: bool = False) -> Tensor:
        like = controller.bias
        members = require_integer(len(like), "the number of members", most=MAX_COPIES)
        self._copies += [self._make() for _ in range(members - len(self._copies))]
        # Members that train share a start, so that their returns differ by their parameters alone.
        starts = (
            2 * stream(seed, "resets").integers(2**62, size=members if evaluation else 1)
            + evaluation
        )
        resets = zip(self._copies, np.broadcast_to(starts, members).tolist(), strict=False)
        observations = np.array(
            [np.ravel(env.reset(seed=start)[0]) for env, start in resets], dtype=np.float64
        )
        totals, running, seen = np.zeros(members), list(range(members)), []
        while running:
            seen.append(observations[running])
            actions = (
                controller(self.normalizer(observations).to(like)[:, None])[:, 0].detach().cpu()
            )
            commands = (
                self.action_range(actions)
                .numpy()
                .astype(self._actions.dtype)
                .reshape(-1, *self._actions.shape)
            )
            for member in running.copy():
                observation, reward, terminated, truncated, _ = self._copies[member].step(
                    commands[member]
                )
                observations[member] = np.ravel(observation)
                totals[member] += reward
                if terminated or truncated:
                    running.remove(member)
        if not evaluation:
            self.normalizer.update(torch.from_numpy(np.concatenate(seen)))
        return torch.from_numpy(totals).to(like)
