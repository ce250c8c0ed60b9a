"""Numerical methods that know no kernel, network or paper."""
