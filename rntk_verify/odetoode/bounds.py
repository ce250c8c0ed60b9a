"""The constants in the appendix of Choromanski et al., arXiv 2006.11421, as printed and repaired.

`radius` is D, the bound on ‖Q‖₂ and ‖N̂‖₂, and `bias_radius` is D_b, the bound on ‖b‖. They hold
for the isospectral generator and any 1-Lipschitz activation with f(0) = 0. The arithmetic has
unlimited range, and a constant beyond float64 comes out as infinity.
"""

from typing import Any

import mpmath
from mpmath import e

from rntk_verify.inputs import require_integer, require_positive
from rntk_verify.odetoode.environments import TorchEnvironment


def _number(value: float, name: str) -> Any:
    return mpmath.mpf(require_positive(value, name, or_zero=True))


def _omega(radius: float) -> Any:
    d = _number(radius, "radius")
    return mpmath.exp(4 * d * d) + (mpmath.expm1(4 * d * d) / d if d else 0)


def _output(state_norm: Any, bias_radius: float) -> Any:
    return e * state_norm + (e - 1) * _number(bias_radius, "bias_radius")


def _printed(state_norm: Any, radius: float, bias_radius: float) -> Any:
    return _output(state_norm, bias_radius) * (1 + (e - 1) * _omega(radius))


def _repaired(state_norm: Any, radius: float, bias_radius: float) -> Any:
    return _printed(state_norm, radius, bias_radius) + e * state_norm + (e - 1)


def path_lipschitz(radius: float) -> float:
    """ω = exp(4D²) + expm1(4D²)/D, with ‖ΔW_i‖₂ ≤ ω·‖Δθ‖.

    The printed form of it cancels at small D.

    >>> path_lipschitz(0), round(path_lipschitz(0.5), 4), path_lipschitz(100)
    (1.0, 6.1548, inf)
    """
    return float(_omega(radius))


def output_bound(state_norm: float, bias_radius: float) -> float:
    """X(s) = e·s + (e − 1)·D_b, with ‖g(s)‖ ≤ X(‖s‖): eq. 19."""
    return float(_output(_number(state_norm, "state_norm"), bias_radius))


def policy_lipschitz(
    state_norm: float, radius: float, bias_radius: float, *, printed: bool = False
) -> float:
    """H(s) = X(s)·B + e·s + (e − 1), with B = 1 + (e − 1)·ω and ‖Δg‖ ≤ e·‖Δs‖ + H(‖s″‖)·‖Δθ‖.

    Eq. 18 as `printed` has X·B alone, and is false: the other two terms come from ΔΩ1 and Δb.
    """
    s = _number(state_norm, "state_norm")
    return float(_printed(s, radius, bias_radius) if printed else _repaired(s, radius, bias_radius))


def objective_lipschitz(
    environment: TorchEnvironment, radius: float, bias_radius: float, *, printed: bool = False
) -> float:
    """C = P·H(S), with |ΔF| ≤ C·‖Δθ‖: Lemma 2, for the fixed action â = 0.

        ρ = L1·(1 + e)      γ = Σ_{j<K} ρ^j      P = L2·K·((1 + e)·γ·L1 + 1)
        S = (ρ^K + 1)·‖s_0‖ + γ·A
        A = L1·((e − 1)·D_b + ‖s_0‖) + ‖the state that follows (s_0, â)‖

    As `printed`, C = P·(e·(ρ^K + 1)·‖s_0‖ + γ·A + (e − 1)·D_b)·B, which is false.
    """
    l1, l2 = _number(environment.state_lipschitz, "L1"), _number(environment.reward_lipschitz, "L2")
    start, horizon = environment.start.double(), environment.horizon
    following = environment.step(start, start.new_zeros(environment.action_dim))[0].norm().item()
    rho, s0 = l1 * (1 + e), start.norm().item()
    gamma = horizon if rho == 1 else mpmath.powm1(rho, horizon) / (rho - 1)
    drift = gamma * (l1 * (_output(0, bias_radius) + s0) + following)
    carried, steps = (rho**horizon + 1) * s0, l2 * horizon * ((1 + e) * gamma * l1 + 1)
    if printed:
        return float(steps * _printed(carried + drift / e, radius, bias_radius))
    return float(steps * _repaired(carried + drift, radius, bias_radius))


def es_second_moment(environment: TorchEnvironment, parameters: int, sigma: float) -> float:
    """K²·M²·l/σ², which bounds the mean square of the plain estimate: Lemma 4."""
    scale = (
        environment.horizon
        * _number(environment.reward_bound, "M")
        / require_positive(sigma, "sigma")
    )
    return float(scale**2 * require_integer(parameters, "parameters"))
