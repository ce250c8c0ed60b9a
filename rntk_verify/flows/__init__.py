"""Dynamics: training flows and the flow on the orthogonal group."""
