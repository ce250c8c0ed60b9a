"""The classical results on a small budget. `pytest properties/textbook` gives them the full one."""

import pytest

import rntk_verify as rv
from rntk_verify.checking.catalogue import papers, select, textbook


@pytest.mark.parametrize("claim", textbook(), ids=lambda claim: claim.id)
@pytest.mark.parametrize("twin", [False, True])
def test_no_wrong_verdict(claim, twin):
    result = rv.check_claim(claim, control=twin, evaluations=63)
    if result.verdict != result.expected:
        assert result.verdict == "inconclusive" and any(found.sampled for found in result.findings)
        assert "would settle it" in result.reason


def test_they_run_on_request():
    assert select(["textbook"], []) == textbook() and len(textbook()) >= 24
    assert select([], []) == papers()
    assert [claim.id for claim in select(["sgd-rate", "holder"], [])] == ["holder", "sgd-rate"]
