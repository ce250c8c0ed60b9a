"""Random streams that are independent of each other and of the global generators."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from rntk_verify.inputs import require_integer
from rntk_verify.memory import allocate


def stream(seed: int, *labels: object) -> np.random.Generator:
    """The stream that belongs to `seed` and the printed form of `labels`."""
    digest = hashlib.sha256("\0".join(map(str, labels)).encode()).digest()
    entropy = [int.from_bytes(digest), require_integer(seed, "seed", least=0)]
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(entropy)))


def torch_stream(seed: int, *labels: object, device: torch.device | str = "cpu") -> torch.Generator:
    """A torch generator for the same purpose.

    Hashing first keeps seeds s and s + 2³² apart on the CPU.
    """
    return torch.Generator(device).manual_seed(new_seed(stream(seed, *labels)))


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def standard_normal(generator: torch.Generator, *shape: int) -> Tensor:
    """Drawn in float32: that is four times faster, and a seed then means the same numbers in every
    dtype.
    """
    like = torch.empty(0, device=generator.device, dtype=torch.float32)
    return allocate(shape, like).normal_(generator=generator)
