"""What several claims share."""

import torch

from rntk_verify.verify.strategies import branch_scales, depths

EPS = torch.finfo(torch.float64).eps
PAPER_SETTING = {"depth": 5, "branch_scale": 0.5, "dim": 3}  # that of [RN] section 5
ARCHITECTURES = {"depth": depths(), "branch_scale": branch_scales}
SHALLOW_ARCHITECTURES = {"depth": depths(most=8), "branch_scale": branch_scales}
