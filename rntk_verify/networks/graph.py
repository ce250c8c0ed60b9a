"""Where the weights enter autograd's graph, however the module was written.

A node is *of the weights* if it only rearranges or reparametrises them. A *use* is an edge from
such a node into any other. This file and `uses.py` hold all that the package reads of autograd's
nodes, and tests/networks/test_layers.py holds them to it.
"""

import math
from collections.abc import Container, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

Node: TypeAlias = Any

MATRIX_PRODUCTS = {"MmBackward0", "AddmmBackward0", "BmmBackward0", "MvBackward0", "AddmvBackward0"}
_LAYERS = ("Convolution", "Norm")
_COPIES = {"CloneBackward0", "ToCopyBackward0", "AliasBackward0"}
_RESHAPES = ("ViewB", "UnsafeViewB", "ReshapeAliasB", "SqueezeB", "UnsqueezeB", "ExpandB")
_TURNS = {"TBackward0", "TransposeBackward0", "PermuteBackward0"}
_SCALINGS = {"MulBackward0": 1, "MulBackward1": 1, "DivBackward0": -1, "DivBackward1": -1}
_RESHAPES_ROWS = _RESHAPES[:-1]
# Operators whose every row comes from the same row of their inputs, and the slots of those inputs.
_ROW_BY_ROW = {"AddBackward0": (0, 1), "MulBackward0": (0, 1), "AddmmBackward0": (1,)} | {
    f"{name}Backward0": (0,)
    for name in [
        "Mm",
        "Mv",
        "Div",
        "Convolution",
        "NativeBatchNorm",
        "CudnnBatchNorm",
        "NativeLayerNorm",
        "Relu",
        "Tanh",
        "LeakyRelu",
        "Gelu",
        "Silu",
        "Sigmoid",
        "Elu",
        "MaxPool2DWithIndices",
        "AvgPool2D",
        "Clone",
    ]
}


class Use(NamedTuple):
    node: Node
    slot: int  # among the node's inputs
    source: GradientEdge
    weights: frozenset[int]  # those that the source is made of

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.source.node, self.source.output_nr)


class Graph(NamedTuple):
    uses: list[Use]
    elsewhere: frozenset[int]  # weights that reach the outputs through no use
    entries: int  # of all results that are not of the weights, and no views
    in_rows: bool  # whether the examples provably stay along the first axis throughout


class Plain(NamedTuple):
    """A source that is `scale` times its weight, or its transpose, up to axes of length 1."""

    scale: float
    transposed: bool


def shape_of(node: Node, output: int = 0) -> tuple[int, ...]:
    return tuple(node._input_metadata[output].shape)


def saved(node: Node, name: str) -> Any:
    value = getattr(node, f"_saved_{name}")
    return value.detach() if isinstance(value, Tensor) else value


def read_graph(outputs: Tensor, weights: Sequence[Tensor], count: int) -> Graph:
    """For the outputs of `count` examples."""
    indices = {id(weight): index for index, weight in enumerate(weights)}
    made_of: dict[Node, frozenset[int]] = {}
    uses, entries, in_rows = [], 0, True
    for node, edges in _inputs_first(outputs.grad_fn):
        if not edges:
            if (index := indices.get(id(getattr(node, "variable", None)))) is not None:
                made_of[node] = frozenset([index])
            continue
        ours = [(slot, edge) for slot, edge in enumerate(edges) if edge[0] in made_of]
        present = sum(edge[0] is not None for edge in edges)
        if len(ours) == present and _keeps_to_weights(node, edges, count):
            made_of[node] = frozenset().union(*(made_of[edge[0]] for _, edge in ours))
            continue
        uses += [Use(node, slot, GradientEdge(*edge), made_of[edge[0]]) for slot, edge in ours]
        entries += 0 if _is_view(node.name()) else _entries(node)
        in_rows = in_rows and _keeps_rows(node, edges, made_of, count)
    return Graph(uses, made_of.get(outputs.grad_fn, frozenset()), entries, in_rows)


def _inputs_first(root: Node) -> Iterator[tuple[Node, Sequence[tuple[Node, int]]]]:
    """Without recursion, since a recurrent network's graph is deep."""
    seen: set[Node] = set()
    stack: list[tuple[Node, Any]] = [] if root is None else [(root, None)]
    while stack:
        node, edges = stack.pop()
        if edges is not None:
            yield node, edges
        elif node not in seen:
            seen.add(node)
            stack.append((node, edges := node.next_functions))
            stack += [(before, None) for before, _ in edges if before is not None]


def _entries(node: Node) -> int:
    return sum(math.prod(metadata.shape) for metadata in node._input_metadata)


def _is_view(name: str) -> bool:
    return name in _TURNS or name.startswith(_RESHAPES)


def _keeps_rows(
    node: Node, edges: Sequence[tuple[Node, int]], of_weights: Container[Node], count: int
) -> bool:
    name, shape = node.name(), shape_of(node)
    reshapes = name.startswith(_RESHAPES_ROWS)
    if name == "MeanBackward1":
        reshapes = all(_axis(dim, len(shape_of(*edges[0]))) for dim in saved(node, "dim") or [0])
    slots = (0,) if reshapes else _ROW_BY_ROW.get(name, ())
    if not slots or shape[:1] != (count,):
        return False
    for slot, edge in enumerate(edges):
        if edge[0] is not None and edge[0] not in of_weights:
            given = shape_of(*edge)
            broadcast = len(slots) > 1 and len(given) != len(shape)
            if slot not in slots or given[:1] != (count,) or broadcast:
                return False
    return True


def _axis(index: int, rank: int) -> int:
    """Negative ones are saved as unsigned."""
    return (index if index < 2**63 else index - 2**64) % rank


def _keeps_to_weights(node: Node, edges: Sequence[tuple[Node, int]], count: int) -> bool:
    """Inputs that need no gradient may be constants or examples, so the size decides.

    A wrong guess costs only time: the gradient is pulled back through whatever lies behind a use.
    """
    name = node.name()
    if name in _TURNS or name == "WeightNormInterfaceBackward0":
        return True
    if name == "EmbeddingBackward0":  # Positions are the same for all examples.
        return count not in saved(node, "indices").shape
    if any(layer in name for layer in _LAYERS) and not name.startswith(("Norm", "Linalg")):
        return False
    if name in MATRIX_PRODUCTS:
        return all(before is not None for before, _ in edges)
    given = sum(math.prod(shape_of(*edge)) for edge in edges if edge[0] is not None)
    return _entries(node) <= given


def plain(use: Use) -> Plain | None:
    """How the use's source comes from its weight, if that is simple."""
    node: Node = use.source.node
    scale, transposed = 1.0, False
    while edges := node.next_functions:
        present = [slot for slot, edge in enumerate(edges) if edge[0] is not None]
        if len(present) != 1:
            return None
        name, before = node.name(), shape_of(*edges[present[0]])
        if name in _TURNS:
            if (turned := _turns(node, before)) is None:
                return None
            transposed ^= turned
        elif name in _SCALINGS:
            if (factor := _factor(node, present[0])) is None:
                return None
            scale *= factor
        elif not (name in _COPIES or name.startswith(_RESHAPES)):
            return None
        if name not in _TURNS and _long_axes(before) != _long_axes(shape_of(node)):
            return None
        node = edges[present[0]][0]
    return Plain(scale, transposed)


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1]


def _turns(node: Node, shape: tuple[int, ...]) -> bool | None:
    """Whether a permutation swaps the two long axes. None if it mixes more of them."""
    order, axis = list(range(len(shape))), partial(_axis, rank=len(shape))

    if node.name() == "PermuteBackward0":
        order = list(map(axis, saved(node, "dims")))
    elif len(shape) > 1:
        turned = node.name() == "TransposeBackward0"
        a, b = (axis(saved(node, name)) for name in ("dim0", "dim1")) if turned else (0, 1)
        order[a], order[b] = b, a
    long = [index for index in order if shape[index] > 1]
    return False if long == sorted(long) else True if len(long) == 2 else None


def _factor(node: Node, slot: int) -> float | None:
    power = _SCALINGS[node.name()]
    if slot == 1 and power == -1:
        return None
    other = saved(node, "self" if slot else "other")
    if isinstance(other, Tensor) and other.numel() != 1:
        return None
    return float(other) ** power


def gradients_at(outputs: Tensor, nodes: Sequence[Node], pull: Tensor) -> list[Tensor]:
    """Of pull·outputs, at each node's first result. Those of the weights are not computed."""
    edges = [GradientEdge(node, 0) for node in nodes]
    found = torch.autograd.grad(outputs, edges, pull, retain_graph=True, allow_unused=True)
    return [
        pull.new_zeros(shape_of(node)) if gradient is None else gradient
        for node, gradient in zip(nodes, found, strict=True)
    ]
