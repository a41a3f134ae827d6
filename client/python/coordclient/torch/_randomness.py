"""The global random generators of PyTorch, NumPy and Python, which a program seeds alike on all ranks."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

ALL_RANKS = -1  # in place of a rank, for numbers that all must share


def _mixed(numbers: tuple[int, ...]) -> int:
    return hash(numbers) % 2**32  # unlike a string's, this hash is the same in every process


def seed_torch(*numbers: int) -> None:
    """Cheap enough for each step."""
    torch.default_generator.manual_seed(_mixed(numbers))


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Afterwards the generators go on as if nothing had been drawn."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(_mixed(numbers))
    np.random.seed(_mixed(numbers))
    seed_torch(*numbers)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
