"""The global generators of `random`, NumPy and torch, which users' claims may draw from."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def seeded_globals(seed: int, device: torch.device) -> Iterator[Callable[[], bool]]:
    """Seed them, and restore them afterwards. The function says whether any was drawn from."""
    on_gpu = device.type == "cuda"

    def states() -> list[Any]:
        numpy_state: Any = np.random.get_state()
        _, words, *position = numpy_state
        tensors = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if on_gpu else [])]
        return [
            random.getstate(),
            words.tobytes(),
            position,
            [t.numpy().tobytes() for t in tensors],
        ]

    python_state, numpy_state = random.getstate(), np.random.get_state()
    # Each gets a seed of its own, since all three are Mersenne twisters.
    seeds = np.random.SeedSequence(seed).generate_state(4).tolist()
    with torch.random.fork_rng(devices=[device] * on_gpu):
        try:
            random.seed(seeds[0])
            np.random.seed(seeds[1])
            torch.default_generator.manual_seed(seeds[2])
            if on_gpu:
                with torch.cuda.device(device):
                    torch.cuda.manual_seed(seeds[3])
            start = states()
            yield lambda: states() != start
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
