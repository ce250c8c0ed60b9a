"""The Jacobian of any module, weight by weight, from one backward pass for each output."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rntk_verify.networks.factors import Product, Share
from rntk_verify.networks.graph import Node, Plain, Use, gradients_at, plain, read_graph
from rntk_verify.networks.modules import Examples, RowFunction
from rntk_verify.networks.ownership import Layout, find_layout, marks, row_lengths
from rntk_verify.networks.uses import Lazy, Rule, rule_for
from rntk_verify.numerics.transfers import download, upload
from rntk_verify.precision import epsilon


class Jacobian(NamedTuple):
    outputs: Tensor  # (n, k)
    shares: Sequence[Share]  # one for each trained weight


class TooMuchToForm(MemoryError):
    def __init__(self, entries: int) -> None:
        super().__init__(f"the gradients of {entries} weights must be formed for every example")
        self.entries = entries


def summed_dtype(values: Tensor) -> torch.dtype:
    """Half precision is summed in float32."""
    return torch.promote_types(values.dtype, torch.float32)


@torch.enable_grad()
def jacobian(
    function: RowFunction, x: Examples, chosen: slice = slice(None), most_formed: float = math.inf
) -> Jacobian:
    """Of the `chosen` outputs. At most `most_formed` entries may be formed for each of them."""
    weights, outputs = function.weights, function(x)
    if not outputs.requires_grad:
        raise ValueError("the model's outputs carry no gradient; does it detach them?")
    graph = read_graph(outputs, weights, len(x))
    rules = [(use, rule_for(use)) for use in graph.uses]
    alone = graph.elsewhere.union(*(use.weights for use, rule in rules if rule is None))
    known = [(use, rule) for use, rule in rules if rule and not use.weights <= alone]
    columns = range(outputs.shape[1])[chosen]

    with torch.no_grad():
        gradients, layouts = _backward(outputs, columns, known, graph.in_rows)
        alone = alone.union(
            *(use.weights for (use, _), at in zip(known, layouts, strict=True) if not at)
        )
        parts = [
            _Part(use, rule, layout, gradients[use.node], plain(use))
            for (use, rule), layout in zip(known, layouts, strict=True)
            if layout and not use.weights <= alone
        ]
        shares = _shares(parts, weights, alone, most_formed)
    if alone:
        order = sorted(alone)
        formed = function.formed_jacobian(x, order, chosen)
        for index, columns_of_weight in zip(order, formed, strict=True):
            whole = columns_of_weight.to(summed_dtype(outputs))
            shares[index] = Share(shares[index].height, formed=whole)
    return Jacobian(outputs.detach(), shares)


def _for_each_output(outputs: Tensor, columns: range, nodes: list[Node]) -> list[Tensor]:
    """The gradients at each node, as (k, ...)."""
    dtype, stacks = summed_dtype(outputs), list[Tensor]()
    for place, column in enumerate(columns):
        pull = torch.zeros_like(outputs)
        pull[:, column].fill_(1)
        found = gradients_at(outputs, nodes, pull)
        if len(columns) == 1:
            return [gradient[None].to(dtype) for gradient in found]
        stacks = stacks or [g.new_empty((len(columns), *g.shape), dtype=dtype) for g in found]
        for stack, gradient in zip(stacks, found, strict=True):
            stack[place] = gradient
    return stacks


def _backward(
    outputs: Tensor, columns: range, uses: list[tuple[Use, Rule]], in_rows: bool
) -> tuple[dict[Node, Tensor], list[Layout | None]]:
    """The gradients at each node that uses a weight, and where their examples lie."""
    nodes, count = list(dict.fromkeys(use.node for use, _ in uses)), len(outputs)
    if not nodes:
        return {}, []
    gradients = dict(zip(nodes, _for_each_output(outputs, columns, nodes), strict=True))
    if in_rows:
        return gradients, [Layout(0, 1, count) if 0 in rule.axes else None for _, rule in uses]
    by_example, by_output, dtype = marks(count), marks(len(columns)), summed_dtype(outputs)
    pattern = np.zeros(outputs.shape)
    pattern[:, columns] = np.outer(by_example, by_output)
    found = gradients_at(outputs, nodes, upload(torch.from_numpy(pattern), outputs))
    marked = dict(zip(nodes, found, strict=True))

    mixture = upload(torch.from_numpy(by_output), gradients[nodes[0]])
    questions = list(dict.fromkeys((use.node, rule.axes) for use, rule in uses))
    lengths = []
    for node, axes in questions:
        stack = gradients[node]
        mixed = stack[0] if len(stack) == 1 else torch.tensordot(mixture, stack, dims=1)
        lengths += [row_lengths(mixed, axes), row_lengths(marked[node].to(dtype), axes)]
    arrays, sizes = (length.numpy() for length in download(*lengths)), np.abs(by_example)
    layouts = {
        (node, axes): find_layout(next(arrays), next(arrays), axes, sizes, epsilon(outputs))
        for node, axes in questions
    }
    return gradients, [layouts[use.node, rule.axes] for use, rule in uses]


class _Part(NamedTuple):
    """One use, with all that its gradient needs."""

    use: Use
    rule: Rule
    layout: Layout
    at_result: Tensor
    plain: Plain | None

    def gradient(self) -> Tensor | Lazy:
        return self.rule.gradient(self.layout.split(self.at_result, 1), self.layout.split)


def _shares(
    parts: list[_Part], weights: Sequence[Tensor], alone: frozenset[int], most_formed: float
) -> list[Share]:
    """All but those of the weights that fall back `alone`."""
    whole = alone.union(*(part.use.weights for part in parts if part.plain is None))
    whole = whole.union(*(part.use.weights for part in parts if not part.rule.factorised))
    if (entries := sum(weights[index].numel() for index in whole)) > most_formed:
        raise TooMuchToForm(entries)

    heights = [len(weight) if weight.ndim else 1 for weight in weights]
    products: list[list[Lazy]] = [[] for _ in weights]
    formed: dict[int, Tensor] = {}

    def add(index: int, columns: Tensor) -> None:
        formed[index] = formed[index] + columns if index in formed else columns

    for part in parts:
        gradient, index = part.gradient(), min(part.use.weights)
        oriented = _oriented(gradient, part, weights[index]) if part.plain else None
        if callable(oriented) and index not in whole:
            products[index].append(oriented)
        elif oriented is not None:
            add(index, _formed(oriented, heights[index]))
        else:
            wanted = sorted(part.use.weights - alone)
            columns = _formed(gradient, _height(part.use))
            pulled = _pulled_back(columns, part.use, [weights[index] for index in wanted])
            for index, columns in zip(wanted, pulled, strict=True):
                add(index, columns)
    for index in formed.keys() & {index for index, lazy in enumerate(products) if lazy}:
        while products[index]:
            add(index, _formed(products[index].pop(), heights[index]))
    return [Share(heights[i], products[i], formed.get(i)) for i in range(len(weights))]


def _height(use: Use) -> int:
    """The rows of the source, as a product has them."""
    return use.shape[1 if use.node.name() == "BmmBackward0" else 0] if use.shape else 1


def _formed(gradient: Tensor | Lazy, height: int) -> Tensor:
    return gradient if isinstance(gradient, Tensor) else gradient().rows(0, height)


def _oriented(gradient: Tensor | Lazy, part: _Part, weight: Tensor) -> Tensor | Lazy | None:
    """A plain source's gradient as that of its weight, with the weight's rows. None if not so."""
    assert part.plain
    (scale, transposed), height = part.plain, _height(part.use)
    if isinstance(gradient, Tensor):
        return None if transposed else gradient if scale == 1 else scale * gradient
    width = weight.numel() // height
    # With one long axis, a transpose is a mere reshape.
    swap = transposed if min(height, width) > 1 else len(weight) != height
    if weight.ndim == 0 or len(weight) != (width if swap else height):
        return None
    if swap and part.use.node.name() == "EmbeddingBackward0":
        return None
    return partial(_turned, gradient, scale, swap)


def _turned(make: Callable[[], Product], scale: float, swap: bool) -> Product:
    left, right, own = make()
    return Product(right, left, scale * own) if swap else Product(left, right, scale * own)


def _pulled_back(columns: Tensor, use: Use, weights: list[Tensor]) -> list[Tensor]:
    """From the gradients of a source, as (k, n, entries), to those of the weights behind it."""
    pulled = [columns.new_zeros(*columns.shape[:2], weight.numel()) for weight in weights]
    rows = [out.flatten(0, 1) for out in pulled]
    for place, row in enumerate(columns.flatten(0, 1)):
        found = torch.autograd.grad(
            [use.source], weights, [row.view(use.shape)], retain_graph=True, allow_unused=True
        )
        for out, gradient in zip(rows, found, strict=True):
            if gradient is not None:
                out[place] = gradient.to_dense().flatten()
    return pulled
