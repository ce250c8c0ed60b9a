"""Figure 2 of Lai et al.: a convolutional residual network on CIFAR-10 with corrupted labels."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from rntk_verify.data.cifar import SOURCE, read_cifar
from rntk_verify.data.targets import corrupt_labels
from rntk_verify.experiments.experiment import Experiment, Setting
from rntk_verify.experiments.fitting import Checkpoint, draw_fitting, fitted, summarised
from rntk_verify.experiments.label_noise import PAPER_CORRUPTION, error
from rntk_verify.experiments.sweep import Row
from rntk_verify.networks.convolutional import ConvResidualNetwork
from rntk_verify.seeds import torch_stream


def load(folder: Path | str, count: int, tests: int) -> tuple[list[tuple[Tensor, Tensor]], str]:
    """The first images and labels of both splits, and a digest of them."""
    splits = read_cifar(folder, "train"), read_cifar(folder, "test")
    kept = [
        (images[:size], labels[:size])
        for (images, labels), size in zip(splits, (count, tests), strict=True)
    ]
    digest = hashlib.sha256(b"".join(part.numpy().tobytes() for split in kept for part in split))
    return kept, digest.hexdigest()[:16]


def train_epoch(
    net: ConvResidualNetwork,
    optimiser: torch.optim.Optimizer,
    batches: Iterable[tuple[Tensor, Tensor]],
) -> None:
    net.train()
    for images, labels in batches:
        optimiser.zero_grad()
        functional.cross_entropy(net(images), labels).backward()
        optimiser.step()


def run(
    *,
    corruption: float,
    count: int,
    tests: int,
    filters: int,
    batch: int,
    epochs: int,
    label_error: float,
    digest: str,
    data: str,
    seed: int,
    device: str,
) -> list[Row]:
    splits, found = load(data, count, tests)
    if found != digest:
        raise ValueError(f"the images in {data} are not those with which this sweep started")
    images, clean = (torch.cat(parts).to(device) for parts in zip(*splits, strict=True))
    deviation, mean = torch.std_mean(images[:count].float(), dim=(0, 2, 3), keepdim=True)
    images, labels = (
        (images - mean) / deviation.clamp(min=1),
        corrupt_labels(clean, corruption, 10, seed=seed),
    )

    net, generator = (
        ConvResidualNetwork(10, filters, seed=seed).to(device),
        torch_stream(seed, "batches"),
    )
    optimiser = torch.optim.Adam(net.parameters(), lr=0.001, fused=True)
    schedule, curve = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.95), []
    for epoch in range(1, epochs + 1):
        order = torch.randperm(count, generator=generator).to(device)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            train_epoch(
                net, optimiser, ((images[rows], labels[rows]) for rows in order.split(batch))
            )
        schedule.step()
        with torch.no_grad():
            scores = torch.cat([net.eval()(part) for part in images.split(50)])
        train, test = (scores[:count], labels[:count]), (scores[count:], labels[count:])
        curve.append(
            Checkpoint(
                epoch,
                functional.cross_entropy(*train).item() / math.log(10),
                error(*train),
                1 - error(*test),
            )
        )
        if fitted(curve[-1], label_error):
            break
    return summarised(curve, label_error)


def inspect(values: dict[str, Any], data: Path | None) -> dict[str, Any]:
    if data is None:
        raise ValueError(
            f"this experiment needs --data PATH/cifar-10-batches-bin; unpack it from {SOURCE}"
        )
    (train, test), digest = load(data, values["count"], values["tests"])
    return {"count": len(train[0]), "tests": len(test[0]), "digest": digest}


def draw(figure: Figure, rows: list[Row]) -> None:
    draw_fitting(figure, {"convolutional residual network": rows}, "epochs", log_time=False)


EXPERIMENT = Experiment(
    "CIFAR-10 (Krizhevsky, 2009) with corrupted labels",
    run,
    draw,
    {
        "corruption": Setting((0.0, 0.2, 0.4, 0.6), PAPER_CORRUPTION, most=1),
        "count": Setting(1000, 50_000, least=2),
        "tests": Setting(1000, 10_000, least=1),
        "filters": Setting(32, least=1, most=1024),
        "batch": Setting(16, 128, least=1),
        "epochs": Setting(40, 150, least=1),
        "label_error": Setting(0.01, most=1),
        "replicates": Setting(1, least=1),
    },
    threads=2,
    inspect=inspect,
    takes_data=True,
)
