"""From layers and points to the steps that every pair of those points goes through."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rntk_verify.kernels import rules
from rntk_verify.kernels.heads import NEARLY_ZERO, Head, integrated
from rntk_verify.kernels.smooth import CLOSED, expansion_of, stretch_and_growth, times_its_slope
from rntk_verify.layers.activations import Activation, Kink
from rntk_verify.layers.kinds import (
    Affine,
    Conv,
    Dense,
    LayerNorm,
    Layers,
    Number,
    Pool,
    Scale,
    Sum,
)
from rntk_verify.layers.laws import FOURTH_CUMULANT, OwnRows
from rntk_verify.layers.structure import NoLimit, after_scales, first_block, walk
from rntk_verify.layers.windows import Grid, Windows, mean_over
from rntk_verify.numerics.hermite import SMALLEST, Expansion
from rntk_verify.numerics.pointwise import root

# A kernel's relative change for each unit of fourth cumulant. The second is that of the density at
# 0, which is all that the slope of a saturated activation sees.
_KINKED, _SATURATING = 0.07, 0.24


class Step(NamedTuple):
    """A rule that rewrites the pair in `slot`, and may read the pair in `other`."""

    rule: Callable[..., rules.Pair]
    slot: int
    other: int
    constants: tuple[Number, ...] = ()
    by_point: tuple[Tensor, ...] = ()


class Horner(NamedTuple):
    """Sums a series in the c of the pair in `other`, and leaves it in `slot` for `rules.series`.

    Where the series does not reach its tolerance, quadrature must stand in.
    """

    slot: int
    other: int
    coefficients: Tensor  # b_r/√(r + 1), with r along the first axis
    reaches: np.ndarray  # for each number of terms, the largest |c| that they serve
    own_reach: Tensor  # all terms serve a pair up to the product of these
    expansion: Expansion
    deviation: Tensor
    mean: Tensor


class Filter(NamedTuple):
    """Averages the covariances in `slot` over windows: one for both positions, or one for each."""

    slot: int
    windows: Windows
    pools: bool


Steps: TypeAlias = list[Step | Horner | Filter]


class Units(NamedTuple):
    """What a layer's units are like at each point."""

    deviation: Tensor  # s, the root mean square
    lag: Tensor  # Θ has yet to be multiplied by this, for each of the two points
    mean: Tensor | None
    cumulant: Tensor  # the fourth, over s⁴: what the formulas take to be 0

    def times(self, factor: Number) -> "Units":
        mean = None if self.mean is None else factor * self.mean
        size = factor.abs() if isinstance(factor, Tensor) else abs(factor)
        return Units(size * self.deviation, size * self.lag, mean, self.cumulant)


class Program:
    """The pair starts in slot 0 from `head`, and ends there. `x` is in float64.

    Then K = s·s′·c and Θ = lag·lag′·tangent, with s and lag from `units`. `neglected` estimates,
    for each point, the relative error of taking what its activations get as Gaussian.

    Images have numbers for each position. Those after a pooling depend on covariances within the
    image, which `own_covariance` gives from the steps so far.
    """

    def __init__(
        self,
        layers: Layers,
        x: Tensor,
        seed: int = 0,
        own_covariance: Callable[[Steps, Head], Tensor] | None = None,
    ) -> None:
        count = first_block(layers)
        self.head = integrated(layers[:count], x, seed) if count else Head.of(x)
        self.steps: Steps = []
        self._own_covariance: Any = own_covariance
        self._taken = 0
        self.neglected = self.head.deviation.new_zeros(len(x))
        layers = layers[count:]
        forms = [layer.form for layer in walk(layers) if isinstance(layer, Activation)]
        self._sharp = any(form not in CLOSED for form in forms)
        self._activations_left = len(forms)
        self._normalisations = sum(isinstance(layer, LayerNorm) for layer in walk(layers))
        # A first layer's sum has few terms, so the law of its weights shows.
        gaussian = count or all(getattr(layer, "is_gaussian", True) for layer in walk(layers))
        few = torch.zeros_like(self.head.deviation)
        few = few if gaussian else self.head.directions.detach().square().square().sum(dim=1)
        self._inputs = Units(self.head.deviation, torch.ones_like(few), self.head.mean, few)
        self.units = self._follow(layers, self._inputs, 0)

    def _follow(self, layers: Layers, units: Units, slot: int) -> Units:
        gain_rate: Number = 0
        for index, layer in enumerate(layers):
            if isinstance(layer, Dense):
                units = self._dense(layer, units, slot)
            elif isinstance(layer, Scale):
                units = units.times(layer.factor)
            elif isinstance(layer, Sum):
                units = self._sum(layer, units, slot)
            elif isinstance(layer, Pool):
                units = self._pool(layer, units, slot)
            elif isinstance(layer, LayerNorm):
                units = self._normalise(layer, units, slot)
            elif isinstance(layer, Affine):
                coupled = layer.gain_rate and isinstance(after_scales(layers, index), Activation)
                gain_rate = layer.gain_rate / layer.gain**2 if coupled else 0
                rates = 0 if coupled else layer.gain_rate, layer.shift_rate
                units = self._linear(units, slot, units.times(layer.gain), rates)
            else:
                assert isinstance(layer, Activation)
                self._activations_left -= 1
                sensitivity = _KINKED if layer.grows_linearly else _SATURATING
                cumulants = units.cumulant.abs().view(len(self.neglected), -1)
                self.neglected = self.neglected + sensitivity * cumulants.mean(dim=1)
                units, gain_rate = self._activate_after_gain(layer, units, slot, gain_rate), 0
        return units

    def _linear(
        self,
        units: Units,
        slot: int,
        scaled: Units,
        rates: tuple[Number, Number] = (0, 0),
        constant: Number = 0.0,
        sign: int = 1,
    ) -> Units:
        """From `units` to `scaled`, and K ± constant·constant′."""
        kept, added, deviation = _shares(
            scaled.deviation, constant * torch.ones_like(scaled.deviation), sign
        )
        by_point = units.deviation, kept, added, scaled.lag
        self.steps.append(Step(rules.linear, slot, slot, (*rates, sign), by_point))
        return scaled._replace(deviation=deviation, lag=torch.ones_like(deviation))

    def _dense(self, layer: Dense, units: Units, slot: int) -> Units:
        scaled = units.times(layer.weight_std)._replace(mean=None)
        weights = scaled.deviation.square()
        terms = weights.detach().square() * units.cumulant
        if weights.ndim == 1 or (weights[0].numel() == 1 and not isinstance(layer, Conv)):
            result = self._linear(units, slot, scaled, layer.rates, layer.bias_std)
        else:
            windows, (rate, bias_rate) = layer.windows(_grid(weights)), layer.rates
            weights = mean_over(windows, weights)
            terms = mean_over(windows, terms) / (windows[0].size * windows[1].size)
            self._filter(units._replace(lag=scaled.lag), Filter(slot, windows, pools=False), rate)
            constants = layer.weight_std**2, layer.bias_std**2, bias_rate
            result = self._filtered(root(weights + layer.bias_std**2), slot, constants)
        cumulant = torch.zeros_like(terms)
        if not layer.is_gaussian and not isinstance(layer.law, OwnRows):
            cumulant += (
                FOURTH_CUMULANT[layer.bias_law] * torch.as_tensor(layer.bias_std).item() ** 4
            )
            cumulant += (
                FOURTH_CUMULANT[layer.law] * terms * (units.cumulant is self._inputs.cumulant)
            )
            cumulant /= result.deviation.detach().pow(4).clamp(min=1e-300)
        return result._replace(cumulant=cumulant)

    def _pool(self, layer: Pool, units: Units, slot: int) -> Units:
        windows = layer.windows(_grid(units.deviation))
        self._filter(units, Filter(slot, windows, pools=True), 0)
        if self._activations_left or self._normalisations:
            deviation = root(self._own_covariance(self.steps, self.head))
        else:  # Linear layers take any positive unit, and this one needs no pairs.
            deviation = mean_over(windows, units.deviation)
        mean = None if units.mean is None else mean_over(windows, units.mean)
        pooled = self._filtered(deviation, slot, (1, 0, 0))
        pooled = pooled._replace(mean=mean, cumulant=mean_over(windows, units.cumulant))
        if units.cumulant is self._inputs.cumulant:
            self._inputs = pooled
        return pooled

    def _filter(self, units: Units, step: Filter, rate: Number) -> None:
        by_point = units.deviation, units.lag
        self.steps += [Step(rules.to_covariance, step.slot, step.slot, (rate,), by_point), step]

    def _filtered(self, deviation: Tensor, slot: int, constants: tuple[Number, ...]) -> Units:
        inverse = 1 / torch.where(deviation > SMALLEST, deviation, math.inf)
        self.steps.append(Step(rules.from_covariance, slot, slot, constants, (inverse,)))
        return Units(deviation, torch.ones_like(deviation), None, torch.zeros_like(deviation))

    def _normalise(self, layer: LayerNorm, units: Units, slot: int) -> Units:
        if units.deviation[0].numel() > 1:
            raise NoLimit("a layer normalisation of an image has no limit formula here")
        self._normalisations -= 1
        if layer.centred and units.mean is not None:
            units = self._linear(units, slot, units._replace(mean=None), (0, 0), units.mean, -1)
        size = root(units.deviation.square() + layer.eps)
        return units.times(1 / torch.where(size > 0, size, math.inf))

    @contextmanager
    def _spare(self) -> Iterator[int]:
        """A slot that nothing else uses meanwhile."""
        self._taken += 1
        yield self._taken
        self._taken -= 1

    def _sum(self, layer: Sum, units: Units, slot: int) -> Units:
        first, *middle, last = layer.branches
        with self._spare() as gathered:
            self.steps.append(Step(rules.copy, gathered, slot))
            total = self._follow(first, units, gathered)
            for branch in middle:
                with self._spare() as place:
                    self.steps.append(Step(rules.copy, place, slot))
                    total = self._add(total, gathered, self._follow(branch, units, place), place)
            return self._add(self._follow(last, units, slot), slot, total, gathered)

    def _add(self, one: Units, slot: int, two: Units, other: int) -> Units:
        if one.deviation.shape != two.deviation.shape:
            grids = " and ".join(str(_grid(each.deviation)) for each in (one, two))
            raise ValueError(f"the branches of a sum must have the same positions, got {grids}")
        first, second, deviation = _shares(one.deviation, two.deviation)
        self.steps.append(Step(rules.add, slot, other, (), (first, second, one.lag, two.lag)))
        cumulant = one.cumulant * first.detach() ** 4 + two.cumulant * second.detach() ** 4
        total = Units(
            deviation,
            torch.ones_like(deviation),
            one.mean if two.mean is None else two.mean,
            cumulant,
        )
        if one.mean is None or two.mean is None:
            return total
        # μ·ν′ + ν·μ′, as the difference of two products of one number for each point
        for sign in (1, -1):
            mixed = (one.mean + sign * two.mean) / math.sqrt(2)
            total = self._linear(total, slot, total, (0, 0), mixed, sign)
        return total._replace(mean=one.mean + two.mean)

    def _activate_after_gain(
        self, layer: Activation, units: Units, slot: int, gain_rate: Number
    ) -> Units:
        """The gradient in a gain, u·φ′(u), is correlated with the slope: it has its own formula."""
        if not gain_rate:
            return self._activate(layer, units, slot)
        gradient = layer if isinstance(layer.form, Kink) else times_its_slope(layer)
        with self._spare() as place:
            self.steps.append(Step(rules.copy, place, slot))
            side = self._activate(gradient, units, place)
            side = self._linear(side, place, side.times(0)._replace(mean=None), (gain_rate, 0))
            return self._add(self._activate(layer, units, slot), slot, side, place)

    def _activate(self, layer: Activation, units: Units, slot: int) -> Units:
        if isinstance(layer.form, Kink):
            return self._kink(layer.form, units, slot)
        s, mends = units.deviation.clamp(min=SMALLEST), self._activations_left and self._sharp
        mean: Tensor | None
        with self._spare() as before:
            if mends:
                self.steps.append(Step(rules.copy, before, slot))
            if layer.form is None:
                mean, power, slope_power, stretch, growth = self._series(layer, s, slot)
            else:
                closed = CLOSED[layer.form]
                mean, power, slope_power = closed.moments(s * s)
                self.steps.append(Step(closed.rule, slot, slot, (), closed.by_point(s, power)))
                stretch, growth = stretch_and_growth(closed, s) if mends else (s, s)
            if mends:
                along = root(stretch / power - (growth / power).square())
                by_point = s, s * root(slope_power / power), along
                self.steps.append(Step(rules.mend, slot, before, layer.parity, by_point))
        result = Units(power.sqrt(), units.lag, mean, torch.zeros_like(s))
        if layer.at_zero:
            return result
        return result.times(units.deviation / s)._replace(lag=units.lag)

    def _kink(self, form: Kink, units: Units, slot: int) -> Units:
        size, s = math.hypot(form.odd, form.even), units.deviation
        alive = (s > NEARLY_ZERO**0.8).to(s)
        slopes = form.at_zero + (form.odd - form.at_zero) * alive, form.even * alive
        shares = (form.odd / (size or 1)) ** 2, (form.even / (size or 1)) ** 2
        self.steps.append(Step(rules.kink, slot, slot, shares, slopes))
        mean = form.even * math.sqrt(2 / math.pi) * s
        return Units(size * s, units.lag, mean, torch.zeros_like(s))

    def _series(self, layer: Activation, s: Tensor, slot: int) -> tuple[Tensor, ...]:
        expansion = expansion_of(layer)
        mean, power, slope_power, stretch, growth, terms, tails = expansion.moments(s)
        orders = torch.arange(1, terms.shape[-1] + 1, dtype=s.dtype, device=s.device)
        coefficients = (terms * orders.rsqrt()).movedim(-1, 0)
        # With the series' own E φ², equal points keep c = 1 and close ones their digits.
        summed = mean.square() + s * s * coefficients.square().sum(dim=0)
        power = torch.where(summed >= (1 - expansion.tolerance) * power, summed, power)
        power = power.clamp(min=SMALLEST**2.4)
        shortfalls = expansion.tolerance / tails.clip(min=expansion.tolerance)
        reaches = shortfalls ** (1 / np.arange(len(tails)).clip(min=1e-9))
        reaches[shortfalls == 1] = math.inf
        rest = 1 - (terms.square().sum(dim=-1) / slope_power).detach().nan_to_num(1)
        own_reach = (expansion.tolerance / rest.clamp(min=1e-13)) ** (1 / (2 * len(orders)))
        size = power.rsqrt()
        with self._spare() as sums:
            self.steps.append(
                Horner(sums, slot, coefficients, reaches, own_reach, expansion, s, mean)
            )
            self.steps.append(Step(rules.series, slot, sums, (), (mean * size, s * size)))
        return mean, power, slope_power, stretch, growth


def _grid(by_position: Tensor) -> Grid:
    return by_position.shape[1], by_position.shape[2]


def _shares(first: Tensor, second: Tensor, sign: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """Both over their total √(first² ± second²), and that total. Of nothing, `first` is all."""
    total = root(torch.addcmul(first * first, second, second, value=sign))
    nothing = (total == 0).to(total)
    divisor = total + nothing
    return torch.lerp(first / divisor, nothing, nothing), second / divisor, total


def slot_count(steps: Steps) -> int:
    return 1 + max(step.slot for step in steps)


def may_fall_short(steps: Steps) -> bool:
    """Whether a series may leave some pairs to quadrature."""
    return any(isinstance(step, Horner) and step.reaches[-1] < 1 for step in steps)
