"""Kernel objects, their fast evaluation, and their spectra."""
