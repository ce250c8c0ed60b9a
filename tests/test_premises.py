import pytest

import rntk_verify as rv
from properties import test_training as training


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"count": "16", "label_norm": "4", "noise": "1", "max_width": "256"}, "labels' RKHS norm"),
        ({"max_width": "64"}, "λ_min(K_t) ≥ λ_0/2 (it held in only"),
    ],
)
def test_risk_gap_outside_the_lazy_regime_is_inconclusive(settings, reason):
    result = rv.check_claim(training.test_risk_stays_near_the_kernel_flows, settings=settings)
    assert result.verdict == "inconclusive" and reason in result.reason and "would settle it" in result.reason
