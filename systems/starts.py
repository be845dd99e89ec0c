"""The start and the random stream of each trajectory, which depend only on its number."""

from typing import Any

import numpy as np

from dynflow.core.errors import DynflowError
from dynflow.systems.functions import place, summary
from dynflow.systems.system import numbers


class Starts:
    """Draws are made in whole pages, each from its own generator, however many are asked for."""

    def __init__(
        self, initial: Any, spread: Any, n: int, shape: tuple[int, ...], seed: int
    ) -> None:
        self.shape, self.size, self.seed = shape, int(np.prod(shape)), seed
        self.page_length = 1024 if self.size <= 64 else 32
        if initial is None:
            raise DynflowError(
                f"this system has no default starts: give initial=, as {self.size} numbers, an "
                f"array of shape (n, {self.size}) or a function (rng, n)"
            )
        self.initial = initial if callable(initial) else self.as_rows("initial", initial, n)
        self.spread = self.as_rows("spread", spread, 1)
        if (self.spread < 0).any():
            raise DynflowError("spread is a standard deviation: it cannot be negative")

    def as_rows(self, name: str, value: Any, n: int) -> np.ndarray:
        """A view of shape (n, size)."""
        array, size = numbers(name, value), self.size
        if array.shape in ((), self.shape, (size,), (1, size)):
            return np.broadcast_to(array.ravel(), (n, size))
        if array.shape in ((n, *self.shape), (n, size)) or (size == 1 and array.shape == (n,)):
            return array.reshape(n, size)
        raise DynflowError(f"{name} must have shape ({size},) or ({n}, {size}), not {array.shape}")

    def page(self, number: int, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        length = self.page_length
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[number]))
        if callable(self.initial):
            try:
                drawn = self.initial(rng, length)
            except Exception as error:
                raise DynflowError(
                    f"the sampler fails at {place(self.initial, error)}: {summary(error)}. It is "
                    f"called as initial(rng, n), and returns shape (n, {self.size})"
                ) from None
            starts = self.as_rows(f"the result of initial(rng, {length})", drawn, length)
        else:
            starts = self.initial[number * length : (number + 1) * length]
        starts = starts + self.spread * rng.standard_normal((length, self.size))[: len(starts)]
        return starts, rng.integers(2**64, size=(length, 4 * noisy), dtype=np.uint64)

    def take(self, first: int, last: int, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
        """The starts (last - first, size) and the seeds of the noise (last - first, 4 or 0)."""
        begin, skipped = divmod(first, self.page_length)
        pages = [self.page(k, noisy) for k in range(begin, (last - 1) // self.page_length + 1)]
        starts, seeds = (
            np.concatenate(part)[skipped : skipped + last - first]
            for part in zip(*pages, strict=True)
        )
        return starts, seeds
