"""Finite networks, their tangent kernels, and exact draws of those."""
