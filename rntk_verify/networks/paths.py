"""A path: the links by which a module gets from its input to a tensor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from rntk_verify.layers.kinds import LayerNorm, Pool, Scale


class Operand(NamedTuple):
    """A tensor that is `scale` times some parameter; or fixed, if that is None."""

    values: Tensor
    parameter: str | None = None
    scale: float = 0.0

    def times(self, factor: float) -> "Operand":
        return Operand(factor * self.values, self.parameter, factor * self.scale)


@dataclass(eq=False)
class Product:
    matrix: Operand  # with one row for each output
    window: dict[str, Any] | None = None  # the arguments of a `Conv`


@dataclass(eq=False)
class Pad:
    ends: tuple[tuple[int, int], ...]  # before and after, for each axis
    circular: bool


@dataclass(eq=False)
class Shift:
    vector: Operand


@dataclass(eq=False)
class Gain:
    vector: Operand


@dataclass(eq=False)
class Fixed:
    """A function with no parameters."""

    function: Callable[[Tensor], Tensor]
    name: str


@dataclass(eq=False)
class Fork:
    branches: tuple["Path", ...]


Link: TypeAlias = Product | Shift | Gain | Fixed | Fork | Pad | Scale | LayerNorm | Pool
Path: TypeAlias = tuple[Link, ...]


def is_fixed(path: Path) -> bool:
    return all(isinstance(link, Fixed | Scale) for link in path)


def apply_fixed(path: Path, x: Tensor) -> Tensor:
    for link in path:
        assert isinstance(link, Fixed | Scale)
        x = link.function(x) if isinstance(link, Fixed) else link.factor * x
    return x


def forked(paths: list[Path]) -> tuple[Path, list[Path]]:
    """What the paths share, and the rest of each."""
    shared = 0
    while all(shared < len(path) and path[shared] is paths[0][shared] for path in paths):
        shared += 1
    return paths[0][:shared], [path[shared:] for path in paths]
