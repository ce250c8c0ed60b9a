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


def test_claims_that_share_runs_each_state_all_premises():
    claims = training.test_weights_barely_move, training.test_kernel_stays_near_its_limit
    first, second = (rv.check_claim(claim, settings={"max_width": 512, "replicates": 6}).premises for claim in claims)
    assert first == second and "λ_min(K_t) ≥ λ_0/2" in second
