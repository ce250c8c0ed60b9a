import weakref

import pytest
import torch

import rntk_verify as rv
from properties.laws.samples import Problem
from properties.laws.training import train
from properties.residual import test_training as training
from properties.residual.subject import Instance, ResidualSubject
from rntk_verify.checking.catalogue import select


def test_labels_that_no_sample_can_afford_are_inconclusive():
    settings = {"count": "16", "label_norm": "4", "noise": "3", "max_width": "256"}
    result = rv.check_claim(training.test_kernel_stays_near_its_limit, settings=settings)
    assert result.verdict == "inconclusive"
    assert "‖y‖_H ≤ 2·λ_0·√m" in result.reason and "would settle it" in result.reason


def test_networks_too_narrow_to_stay_lazy_are_inconclusive():
    settings = {"label_norm": "0.01", "noise": "0", "max_width": "64"}
    result = rv.check_claim(training.test_kernel_stays_near_its_limit, settings=settings)
    assert result.verdict == "inconclusive"
    assert "λ_min(K_t) ≥ λ_0/2 (it held in only" in result.reason


def test_claims_that_share_runs_each_state_all_premises():
    claims = training.test_weights_barely_move, training.test_kernel_stays_near_its_limit
    settings = {"max_width": 4096, "count": 4, "replicates": 6}
    first, second = (rv.check_claim(c, settings=settings, evaluations=0).premises for c in claims)
    assert (
        set(first) - {"K_0 ≠ 0"}
        == set(first) & set(second)
        == {"L ≥ 2", "‖y‖_H ≤ 2·λ_0·√m", "λ_min(K_t) ≥ λ_0/2"}
    )


def test_a_run_holds_few_states_at_once():
    """Each holds its passes, and for a dense network all its weights."""
    alive, counts = weakref.WeakSet(), []

    def counted(*arguments, **options):
        flow = rv.sample_network_flow(*arguments, **options)

        def steps(until, all_steps=flow.steps):
            for state in all_steps(until):
                alive.add(state)
                counts.append(len(alive))
                yield state

        flow.steps = steps
        return flow

    family = Instance(ResidualSubject(torch.device("cpu"), wide_flow=counted), 2, 0.5)
    train(Problem(family, 3, 6, 1.0, 0.3), [1024], 2, seed=0)
    assert len(counts) > 10 and max(counts) <= 3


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
