"""A pretend `cuda:0` for machines without one.

Tensors stay on the CPU and hold real values; a mark on the storage says that they are "on the
device". The simulation enforces CUDA's rules and counts what costs time there. It measures no time.
All that the project uses of torch's private names is in this package, and
tests/test_simulated_cuda.py holds it.
"""

from .ledger import Counts, counting, fused
from .patches import simulated_cuda

__all__ = ["Counts", "counting", "fused", "simulated_cuda"]
