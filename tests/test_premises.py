import weakref

import numpy as np
import pytest
import torch

import rntk_verify as rv
from properties.residual import test_generalisation as generalisation
from properties.residual import test_training as training
from properties.residual.subject import ResidualSubject
from rntk_verify.checking.catalogue import select


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"count": "16", "label_norm": "4", "noise": "1", "max_width": "256"}, "labels' RKHS norm"),
        ({"max_width": "64"}, "λ_min(K_t) ≥ λ_0/2 (it held in only"),
    ],
)
def test_risk_gap_outside_the_lazy_regime_is_inconclusive(settings, reason):
    result = rv.check_claim(training.test_risk_stays_near_the_kernel_flows, settings=settings)
    assert (
        result.verdict == "inconclusive"
        and reason in result.reason
        and "would settle it" in result.reason
    )


def test_claims_that_share_runs_each_state_all_premises():
    claims = training.test_weights_barely_move, training.test_kernel_stays_near_its_limit
    first, second = (
        rv.check_claim(claim, settings={"max_width": 512, "replicates": 6}).premises
        for claim in claims
    )
    assert first == second and "λ_min(K_t) ≥ λ_0/2" in second


def test_comparing_with_a_network_holds_few_states_at_once():
    """Kept for every step, they took over 20 GB at depth 32."""
    alive, counts = weakref.WeakSet(), []

    class Flow(rv.NetworkFlow):
        def steps(self):
            for state in super().steps():
                alive.add(state)
                counts.append(len(alive))
                yield state

    subject = ResidualSubject(torch.device("cpu"), network_flow=Flow)
    sizes = {"depth": 2, "branch_scale": 0.5, "dim": 3, "noise": 0.5, "max_width": 256}
    case = generalisation.WithNetwork(subject=subject, rng=np.random.default_rng(0), **sizes)
    generalisation.network_follows(case, t=10)
    assert len(counts) > 5 * 24 and max(counts) <= 3


@pytest.mark.parametrize(
    ("id", "setting", "outcome"),
    [
        ("minimax-rate", "noise=0.05", "more noise would settle it"),
        ("minimax-rate", "noise=1000", "supported"),
        ("interpolation-fails", "noise=0.001", "supported"),
        ("early-stopping-rate", "dim=100", "a smaller dim"),
        ("layer-norms", "branch_scale=1e-6", "supported"),
        ("gaussian-norms", "width=8192", "more memory would settle it"),
        ("policy-lipschitz", "hidden=5", "supported"),
        ("policy-lipschitz-as-printed", "move=10", "with move fixed"),
    ],
)
def test_legal_settings_never_give_a_wrong_verdict(id, setting, outcome):
    result = rv.check_claim(*select([id], []), settings=dict([setting.split("=")]))
    assert result.verdict in ("supported", "inconclusive")
    assert outcome in (result.reason or result.verdict)
