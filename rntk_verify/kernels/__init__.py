"""The limit kernel, its fast evaluation, its spectrum and the exact sampler."""
