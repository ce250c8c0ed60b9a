"""Learning curves of evolution strategies."""

import math
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from rntk_verify.experiments.experiment import Experiment, Setting, grouped, mean_and_deviation
from rntk_verify.experiments.sweep import Row
from rntk_verify.odetoode.environments import Environment, Pendulum
from rntk_verify.odetoode.evolution import MAX_MEMBERS, evaluate_policy, train_policy
from rntk_verify.odetoode.gym import GymEnvironment
from rntk_verify.odetoode.networks import NeuralODE, ODEtoODE
from rntk_verify.seeds import torch_stream

POLICIES = ("isospectral", "gated", "unconstrained", "random")


class RandomActions:
    """In place of a controller: uniform actions in [−1, 1], whatever the state."""

    def __init__(self, members: int, action_dim: int, seed: int) -> None:
        self.bias = torch.zeros(members, action_dim, dtype=torch.float64)
        self.generator = torch_stream(seed, "random actions")

    def __call__(self, state: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(self.bias[:, None]).uniform_(-1, 1, generator=self.generator)


def make_environment(name: str) -> Environment:
    return Pendulum() if name == "pendulum" else GymEnvironment(name)


def learning_curve(
    *,
    environment: str,
    policy: str,
    hidden: int,
    steps: int,
    generations: int,
    episodes: int,
    seed: int,
    device: str,
    **ascent: Any,
) -> list[Row]:
    """The mean return on unseen episodes, at the start and some ten times during training."""
    task = make_environment(environment)
    if policy == "random":
        mean = (
            task.returns(RandomActions(episodes, task.action_dim, seed), seed, evaluation=True)
            .mean()
            .item()
        )
        return [{"generation": number, "return": mean} for number in (0, generations)]

    sizes = task.state_dim, hidden, task.action_dim, steps
    net = (
        NeuralODE(*sizes, seed=seed)
        if policy == "unconstrained"
        else ODEtoODE(*sizes, generator=policy, seed=seed)
    )
    rows: list[Row] = []

    def record(number: int) -> None:
        if number % math.ceil(generations / 10) == 0 or number == generations:
            rows.append(
                {
                    "generation": number,
                    "return": evaluate_policy(net, task, episodes, seed=seed).mean().item(),
                }
            )

    net.to(device)
    record(0)
    train_policy(
        net,
        task,
        generations,
        seed=seed,
        callback=lambda generation: record(generation.number),
        **ascent,
    )
    return rows


def draw(figure: Figure, rows: list[Row]) -> None:
    environments = grouped(rows, "environment")
    (panels,) = figure.subplots(1, len(environments), squeeze=False)
    for axes, (name, runs) in zip(panels, environments.items(), strict=True):
        for policy, curve in grouped(runs, "policy").items():
            x, mean, deviation = mean_and_deviation(curve, "generation", "return")
            (line,) = axes.plot(x, mean, label=policy, linestyle=":" if policy == "random" else "-")
            axes.fill_between(
                x,
                mean - deviation,
                mean + deviation,
                color=line.get_color(),
                alpha=0.15,
                linewidth=0,
            )
        axes.set(
            title=name,
            xlabel="generation",
            ylabel="return on unseen episodes (mean ± s.d. over seeds)",
        )
        axes.legend()


def inspect(values: dict[str, Any], data: Path | None) -> dict[str, Any]:
    if values["population"] % 2:
        raise ValueError("--set population must be even, since members come in pairs")
    for name in values["environment"]:
        make_environment(name)
    return {}


EXPERIMENT = Experiment(
    "Evolution strategies on neural ODE policies",
    learning_curve,
    draw,
    {
        "environment": Setting(("pendulum",)),
        "policy": Setting(POLICIES, choices=POLICIES),
        "hidden": Setting(16, least=1),
        "steps": Setting(25, least=1),
        "generations": Setting(40, least=1),
        "population": Setting(32, least=2, most=MAX_MEMBERS),
        "sigma": Setting(0.05, least=1e-9),
        "step": Setting(0.7, least=1e-9),
        "episodes": Setting(10, least=1, most=MAX_MEMBERS),
        "replicates": Setting(5, least=1),
    },
    inspect=inspect,
)
