"""[RN]: Lai et al., Generalization Ability of Wide Residual Networks, arXiv 2305.18506."""
