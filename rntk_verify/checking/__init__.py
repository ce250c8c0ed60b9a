"""Joins the engine to the mathematics, to users' objects and data, and to pytest."""
