"""Gradient flows of kernels and networks, their risk, and when to stop them."""
