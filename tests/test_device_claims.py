"""Every claim gets its expected verdict on another device, with reduced float32 precision on and
off.
"""

import os

import pytest
import torch

import rntk_verify as rv
from rntk_verify.checking.catalogue import papers

from .test_device_parity import DEVICE
from .test_device_parity import pytestmark as parity_marks

# On the CPU this repeats `pytest properties`, so it runs only when benchmarks.on_device asks for a
# part of it.
PART, PARTS = map(int, os.environ.get("PARITY_PART", "0/1").split("/"))
asked = DEVICE.type != "cpu" or "PARITY_PART" in os.environ
pytestmark = [
    *parity_marks,
    pytest.mark.skipif(not asked, reason="the CPU's verdicts are those of properties/"),
]
CLAIMS = {claim.id: claim for claim in papers()}
STREAMS = list(dict.fromkeys(claim.stream for claim in CLAIMS.values()))


@pytest.mark.parametrize(
    "id", [id for id, claim in CLAIMS.items() if claim.stream in STREAMS[PART::PARTS]]
)
def test_verdict(id):
    # A seed for each precision, or claims that share cached runs would not run again.
    seed = int(torch.get_float32_matmul_precision() != "highest")
    result = rv.check_claim(CLAIMS[id], device=str(DEVICE), seed=seed)
    assert result.verdict == result.expected, result.reason
