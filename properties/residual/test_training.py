"""A wide network trains like its limit kernel."""

from collections.abc import Iterator

from rntk_verify import Evidence, by_profile, cases, claim, drawn
from rntk_verify.verify.strategies import depths

from ..laws import width
from ..laws.training import Regime
from . import faults
from .inputs import Architecture


class Training(Regime, Architecture):
    depth: int = drawn(by_profile(2, depths(most=3), depths(most=5)))


@claim("residual-decay", source="[RN] Lemma 7.17", examples=3, fault=faults.slow_clock)
@cases(**width.FEW_RUNS)
def test_residual_decays_exponentially(case: Training) -> Iterator[Evidence]:
    """$‖f_t(X) − y‖² ≤ exp(−λ_0 t/n) ‖y‖²$ while $λ_min(K_t) ≥ λ_0/2$.

    Past $t = 20 n/λ_0$ the residual is rounding.
    """
    yield from width.residual_decay(case.deep_instance, case)


@claim("lazy-weights", source="[RN] Lemmas 7.18, 7.19", **width.SHARED, fault=faults.weight_decay)
def test_weights_barely_move(case: Training) -> Iterator[Evidence]:
    """$sup_t ‖W_t − W_0‖_F = O(n ‖y‖/λ_0)$, and so for $V$: it does not grow with the width."""
    yield from width.lazy_weights(case.deep_instance, case)


@claim("kernel-gap-training", source="[RN] Prop. 3.2", **width.SHARED, fault=faults.capped_width)
def test_kernel_stays_near_its_limit(case: Training) -> Iterator[Evidence]:
    """$sup_t sup_{x, x′} |r^m_t(x, x′) − r(x, x′)| = O(m^{−1/12} √(log m))$.

    That bound hardly falls at feasible widths, so the real exponent, $−1/2$, is checked too.
    """
    yield from width.kernel_gap(case.deep_instance, case)


@claim("risk-gap", source="[RN] Thm 3.1", **width.SHARED, fault=faults.capped_width)
def test_risk_stays_near_the_kernel_flows(case: Training) -> Iterator[Evidence]:
    """$sup_t |E(f^m_t) − E(f^{NTK}_t)|$ shrinks with the width.

    It is at most proportional to the distance of the two predictors, whose real exponent is $−1/2$.
    """
    yield from width.risk_gap(case.deep_instance, case)
