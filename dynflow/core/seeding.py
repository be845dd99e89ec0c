"""Random streams that leave torch's global state alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from dynflow.core.errors import whole_number


def stream(seed: int, *labels: int) -> torch.Generator:
    """An independent generator for each seed and tuple of labels."""
    sequence = np.random.SeedSequence(whole_number("seed", seed, least=0), spawn_key=labels)
    return torch.Generator().manual_seed(int(sequence.generate_state(1)[0]))


@contextmanager
def initialising(generator: torch.Generator) -> Iterator[None]:
    """Build layers from `generator`: they draw from the global stream, which is put back after."""
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        yield
