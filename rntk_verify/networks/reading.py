"""From a module's traced path to layers, with a check that they are the same network."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rntk_verify.inputs import Array, as_examples
from rntk_verify.kernels.limit import LimitKernel
from rntk_verify.layers.activations import Activation
from rntk_verify.layers.kinds import (
    Affine,
    Conv,
    Dense,
    Layer,
    LayerNorm,
    Layers,
    Prepare,
    Scale,
    Sum,
)
from rntk_verify.layers.laws import Law, OwnRows, law_of
from rntk_verify.layers.structure import NoLimit, first_block, merged, require_limit
from rntk_verify.networks.modules import Examples, RowFunction, Select, chosen_output, evaluating
from rntk_verify.networks.passes import DenseWeight, Pass
from rntk_verify.networks.paths import (
    Fixed,
    Fork,
    Gain,
    Operand,
    Pad,
    Path,
    Product,
    Shift,
    apply_fixed,
    is_fixed,
)
from rntk_verify.networks.slots import has_bias, plan
from rntk_verify.networks.tracing import Padding, Tracer
from rntk_verify.precision import epsilon, full_precision

_NEGLIGIBLE = 0.002  # of the kernel: about the error of integrating a first layer's law
_MANY_INPUTS = 128


class Reading(NamedTuple):
    layers: Layers
    outputs: int | None
    shape: tuple[int, ...]
    notes: tuple[str, ...]
    width: int  # that of a layer of breadth 1


@torch.inference_mode(False)
def read_module(net: nn.Module, x: Array, law: str | None, select: Select) -> Reading:
    if law not in (None, "gaussian", "uniform", "own"):
        raise ValueError(f"law must be 'gaussian', 'uniform' or 'own', got {law!r}")
    if not len(points := as_examples(x, "x").detach()):
        raise ValueError("x must hold an example")
    function = RowFunction(net, None if isinstance(select, int) else select)
    like = function.weights[0]
    for name, part in net.named_modules():
        if "BatchNorm" in type(part).__name__ and part.training:
            raise NoLimit(
                f"{name} is a batch normalisation that uses the batch, which has no limit formula; "
                "in eval mode it uses fixed statistics"
            )
    few = points[torch.arange(3) % len(points)].to(like)
    with evaluating(net), full_precision(like.device):
        examples = Examples.of(few, "x")
        function, twice = function.fitted_to(examples)
        function.require_of_one_row(examples, twice, function(examples))
        with (
            torch.no_grad(),
            Tracer(net.named_parameters(), given := few.clone()) as tracer,
            Padding(tracer),
        ):
            result = chosen_output(net(given), function.select)
        reader = _Reader(tracer.path_to(result), law)
        require_limit(layers := merged(reader.layers))
        outputs = None if result.ndim == 1 else result[0].numel()
        with torch.enable_grad():
            _require_the_same(function, few, layers, reader, outputs or 1)
    layers, note = _with_its_law_settled(layers, points)
    return Reading(layers, outputs, tuple(points.shape[1:]), (note,), reader.width)


class _Reader:
    """`values` has the tensor by which each slot of the layers multiplies or shifts."""

    def __init__(self, path: Path, law: str | None) -> None:
        self.law, self.width, self.units = law, 0, 0
        self.values: list[Tensor] = []
        self._used: set[str] = set()
        opening = tuple(takewhile(lambda link: is_fixed((link,)), path))
        if any(isinstance(link, Fixed) for link in opening):
            rest = self._follow(path[len(opening) :], True, True)
            self.layers: Layers = (Prepare(partial(apply_fixed, opening)), *rest)
        else:
            self.layers = self._follow(path, True, True)

    def _follow(self, path: Path, on_inputs: bool, at_the_end: bool) -> Layers:
        layers: list[Layer] = []
        links = list(path)
        while links:
            link = links.pop(0)
            last = at_the_end and not any(isinstance(later, Product | Fork) for later in links)
            if isinstance(link, Product):
                layers += self._dense(link, links, on_inputs, last)
            elif isinstance(link, Fork):
                layers.append(Sum(*(self._follow(each, on_inputs, last) for each in link.branches)))
            elif isinstance(link, Fixed):
                layers += _fixed(link, links, self.units or 4)
            elif isinstance(link, Gain | Shift):
                gain = link.vector if isinstance(link, Gain) else None
                follows = gain is not None and links and isinstance(links[0], Shift)
                shift = links.pop(0).vector if follows else None if gain else link.vector  # type: ignore[union-attr]
                layers.append(self._affine(gain, shift))
            elif isinstance(link, Pad):
                raise NoLimit("a padding must be followed by a convolution or a pooling")
            else:
                layers.append(link)
            on_inputs &= isinstance(link, Scale)
        return tuple(layers)

    def _dense(self, product: Product, links: list, on_inputs: bool, last: bool) -> Iterator[Layer]:
        """It takes its bias, and any factors before that, from `links`."""
        matrix = product.matrix
        scales = list(takewhile(lambda link: isinstance(link, Scale), links))
        units, inputs = matrix.values.shape
        bias, offset = Operand(matrix.values.new_zeros(units)), 0.0
        if links[len(scales) :] and isinstance(links[len(scales)], Shift):
            matrix = matrix.times(math.prod(scale.factor for scale in scales)) if scales else matrix
            bias = links[len(scales)].vector
            del links[: len(scales) + 1]
        if bias.values.numel() != units:
            raise NoLimit(f"{_name(bias)} is not one number for each unit, which has no formula")
        vector = bias.values.reshape(-1, 1)
        if not last and units > 1 and vector[0] != 0 and (vector == vector[0]).all():
            offset, vector = vector[0].item(), torch.zeros_like(vector)  # It shifts the activation.
        self._claim(matrix, bias)
        self.width, self.units = self.width or units, units
        weight_std, bias_std = math.sqrt(inputs) * _size(matrix.values), _size(vector)
        law: Law | None = law_of(matrix.values)
        bias_law = "gaussian" if last else law_of(vector)
        if on_inputs and not last and self.law in ("gaussian", "uniform"):
            law = bias_law = self.law  # type: ignore[assignment]
        elif on_inputs and not last and (self.law == "own" or not law or not bias_law):
            rows = [matrix.values * math.sqrt(inputs) / weight_std, vector / (bias_std or 1)]
            law, bias_law = OwnRows(torch.cat(rows, dim=1).cpu()), "gaussian"
        elif not bias_law:
            raise NoLimit(f"{_name(bias)} is neither Gaussian, uniform about 0, nor constant")
        elif not on_inputs:
            _require_independent(matrix)
        kind: Any = Dense if product.window is None else partial(Conv, **product.window)
        layer = kind(
            weight_std,
            bias_std,
            weight_rate=inputs * matrix.scale**2,
            bias_rate=bias.scale**2,
            breadth=1.0 if last else units / self.width,
            law=law or "gaussian",
            bias_law=bias_law or "gaussian",
        )
        self.values += [matrix.values, vector][: 1 + has_bias(layer)]
        yield layer
        if offset:
            yield Activation(lambda u: u + offset, name="a constant bias")

    def _affine(self, gain: Operand | None, shift: Operand | None) -> Affine:
        given = [vector for vector in (gain, shift) if vector is not None]
        like = given[0].values.reshape(-1, 1)
        gain, shift = gain or Operand(torch.ones_like(like)), shift or Operand(0 * like)
        self._claim(gain, shift)
        if len(like) == 1:
            raise NoLimit(f"{_name(given[0])} is shared by all units, which has no limit formula")
        if (gain.values != gain.values.flatten()[0]).any():
            raise NoLimit(f"the gain {_name(gain)} differs among the units; has it been trained?")
        if shift.values.any():
            raise NoLimit(f"the shift {_name(shift)} follows no dense layer, and is not 0")
        self.values += [gain.values.reshape(-1, 1), shift.values.reshape(-1, 1)]
        return Affine(gain.values.flatten()[0].item(), gain.scale**2, shift.scale**2)

    def _claim(self, *operands: Operand) -> None:
        for name in filter(None, (operand.parameter for operand in operands)):
            if name in self._used:
                raise NoLimit(
                    f"{name} is used twice, or its output joins two sums that are not nested; "
                    "neither has a limit formula here"
                )
            self._used.add(name)


def _name(operand: Operand) -> str:
    return operand.parameter or "a fixed tensor"


def _size(values: Tensor) -> float:
    squares = torch.linalg.vector_norm(values, dim=1).double().square()
    return math.sqrt(squares.sum().item() / values.numel())


def _fixed(link: Fixed, links: list, units: int) -> Layers:
    """An activation, or a normalisation that is written out. It may take later `links` too."""
    run = [link]
    while links and isinstance(links[0], Fixed) and not _gives_numbers(run, units):
        run.append(links.pop(0))
    name = " and ".join(dict.fromkeys(each.name for each in run))
    with suppress(ValueError, RuntimeError, IndexError):
        return (Activation(lambda u: apply_fixed(tuple(run), u).to(u.dtype), name=name),)
    if found := _normalisation(partial(apply_fixed, tuple(run)), units):
        return found
    # The mean may have been taken out first.
    both = (*run, links.pop(0)) if links and isinstance(links[0], Fixed) else ()
    if both and (found := _normalisation(partial(apply_fixed, both), units)):
        return found
    raise NoLimit(f"{name} does not act on each unit alone, so it has no limit formula")


def _probes(units: int) -> Tensor:
    return (torch.arange(2.0 * units, dtype=torch.float64).view(2, -1) * 2.4).sin() + 0.5


def _gives_numbers(run: list[Fixed], units: int) -> bool:
    """Not truth values, which some later link turns into numbers."""
    return apply_fixed(tuple(run), _probes(units)).is_floating_point()


def _normalisation(function: Callable[[Tensor], Tensor], units: int) -> Layers:
    """Told from its values on large, tiny and usual inputs. Empty if it is none."""
    x = _probes(units)
    large, tiny, usual = (function(size * x) for size in (1e8, 1e-3, 1.0))
    levels_off = large.shape == x.shape and torch.allclose(large, function(1e9 * x), atol=1e-6)
    for centred in (True, False) if levels_off else ():
        kept = x - x.mean(dim=1, keepdim=True) * centred
        squares = kept.square().mean(dim=1, keepdim=True)
        factor = ((large * kept)[0].mean() / squares[0].sqrt()).item()
        eps = max(0.0, 1e-6 * (squares[0] * ((large[0].norm() / tiny[0].norm()) ** 2 - 1)).item())
        if torch.allclose(usual, factor * kept / (squares + eps).sqrt(), atol=1e-3):
            return LayerNorm(eps, centred), Scale(factor)
    return ()


def _require_independent(matrix: Operand) -> None:
    """Centred, with no few entries and no one direction that stand out."""
    values, size = matrix.values, _size(matrix.values)
    if not size or values.numel() == 1:
        return
    sample = values[: max(1, 2**16 // values.shape[1])].double() / size
    direction = torch.ones_like(values[0])
    for _ in range(4):
        direction = nn.functional.normalize(values.T @ (values @ direction / size) / size, dim=0)
    edge = math.sqrt(values.shape[0]) + math.sqrt(values.shape[1])
    if sample.sum().abs() > 6 * math.sqrt(sample.numel()) or (sample == sample[0, 0]).all():
        problem = "is not centred"
    elif sample.square().square().mean() > 12 + values.shape[1] / 8:
        problem = "has a few entries that outweigh the rest"
    elif (values @ direction).norm() > size * (1.2 * edge + 5):
        problem = "has correlated entries"
    else:
        return
    raise NoLimit(f"{_name(matrix)} {problem}; the limit is that of a freshly initialised network")


def _require_the_same(
    function: RowFunction, x: Tensor, layers: Layers, reader: _Reader, outputs: int
) -> None:
    """With the module's own weights, the layers must give its outputs and its gradient's length."""
    planned = plan(layers, LimitKernel(layers, True).inputs(x).shape[1:], reader.width, outputs)
    pairs = list(zip(planned.slots, reader.values, strict=True))
    leaves = [(values / (slot.factor or 1)).requires_grad_() for slot, values in pairs]
    trained = [leaf for leaf, (slot, _) in zip(leaves, pairs, strict=True) if slot.trained]
    problem = "the module does something that its layers, as they were read, do not"
    if not trained or any(slot.shape != values.shape for slot, values in pairs):
        raise NoLimit(f"{problem}: it shares or reorders units")
    ours, theirs = Pass(planned, map(DenseWeight, leaves), x).output, function(Examples((x,)))
    weights = torch.linspace(1, 2, ours.numel()).view(ours.shape).to(ours)
    lengths = []
    for values, given in ((ours, trained), (theirs, function.weights)):
        found = torch.autograd.grad((values * weights).sum(), given, materialize_grads=True)
        lengths.append(math.hypot(*(gradient.norm().item() for gradient in found)))
    rounding = max(epsilon(ours) ** 0.5 * 4, 1e-6)
    size = math.hypot(*((v * g).norm().item() for v, g in zip(given, found, strict=True)))
    if not (ours - theirs).abs().max() <= rounding * (theirs.abs().max() + size):
        raise NoLimit(f"{problem}: their outputs differ")
    if not abs(lengths[0] - lengths[1]) <= 4 * rounding * lengths[1]:
        raise NoLimit(f"{problem}: their gradients differ, as with detach or a custom backward")


def _with_its_law_settled(layers: Layers, x: Tensor) -> tuple[Layers, str]:
    """Many inputs make a first layer's sums Gaussian to better than they could be integrated."""
    kernel = LimitKernel(layers, tangent=True)
    first, place = kernel.body[0], len(layers) - len(kernel.body)
    name = "its own rows" if isinstance(law := getattr(first, "law", None), OwnRows) else law
    how = "integrated" if first_block(kernel.body) else "taken as Gaussian"
    if name != "its own rows" and how == "integrated" and x[0].numel() >= _MANY_INPUTS:
        assert isinstance(first, Dense)
        plain = (*layers[:place], replace(first, features=0), *layers[place + 1 :])
        if LimitKernel(plain, tangent=True).law_error(x) <= _NEGLIGIBLE:
            layers, how = plain, "taken as Gaussian"
    if not (error := LimitKernel(layers, tangent=True).law_error(x)):
        return layers, "the first layer is Gaussian, so the limit is exact"
    if name == "gaussian":
        name = "Gaussian with a uniform bias"
    if isinstance(first, Dense) and first.is_gaussian:
        name, how = "Gaussian", "exact, but later biases are not"
    law_is = f"the first layer's law is {name}, which is" if name else "the input layers' laws are"
    return layers, f"{law_is} {how}: the kernels are within about {error:.2%} on these examples"
