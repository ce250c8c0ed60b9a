"""Ordinary networks, as users write them, with their inputs."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(*sizes: int) -> nn.Module:
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_normed(before, after, 3, stride), nn.ReLU(inplace=True), *_normed(after, after, 3, 1)
        )
        self.skip = nn.Sequential(*(_normed(before, after, 1, stride) if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.skip(x)).relu()


def _normed(before: int, after: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)]


def resnet18() -> nn.Module:
    layers, before = [*_normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for after in 64, 128, 256, 512:
        layers += [Block(before, after, after // before), Block(after, after, 1)]
        before = after
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1))


class Transformer(nn.Module):
    def __init__(self, width: int = 256, blocks: int = 4) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
                for _ in range(blocks)
            )
        )
        self.head = nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(x).mean(dim=1))


MODULES = {
    "MLP 784-1024-1024-1": (lambda: mlp(784, 1024, 1024, 1), (784,)),
    "MLP 784-1024-1024-10": (lambda: mlp(784, 1024, 1024, 10), (784,)),
    "MLP 3-64-1": (lambda: mlp(3, 64, 1), (3,)),
    "ResNet-18": (resnet18, (3, 32, 32)),
    "transformer": (Transformer, (16, 256)),
}


def module_problem(name: str, count: int) -> tuple[nn.Module, Tensor]:
    build, shape = MODULES[name]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return build().eval(), torch.randn(count, *shape)
