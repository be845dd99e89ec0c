"""Standardised runs, and the places in them where a training example fits."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional

FEWEST_RUNS = 4
MANY_RUNS = 100  # enough for their first steps alone to show how a run opens


class Places(NamedTuple):
    run: Tensor
    first: Tensor  # the first step to be predicted

    def at_most(self, count: int, generator: Generator) -> "Places":
        """A random choice of them, in random order."""
        chosen = torch.randperm(len(self.run), generator=generator)[:count]
        return Places(self.run[chosen], self.first[chosen])


class Runs(NamedTuple):
    states: Tensor  # (n, time, d), NaN where missing
    conditions: Tensor  # (n, time, c)

    @property
    def present(self) -> Tensor:
        """(n, time): whether a step has its whole state and its conditions."""
        return self.states.isfinite().all(2) & self.conditions.isfinite().all(2)

    @property
    def streak(self) -> Tensor:
        """(n, time): how many steps in a row are present, up to and including each."""
        steps = torch.arange(self.states.shape[1])
        return steps - torch.where(self.present, -1, steps).cummax(1).values

    @property
    def known_before(self) -> Tensor:
        """(n, time): how many steps in a row are present just before each."""
        return functional.pad(self.streak, (1, 0))[:, :-1]

    @property
    def is_transient(self) -> bool:
        """Whether the runs' first steps clearly differ from the rest, in mean or in spread."""
        present = self.present
        first, everywhere = self.states[:, 0][present[:, 0]], self.states[present]
        if len(first) < FEWEST_RUNS:
            return False
        shift = (first.mean(0) - everywhere.mean(0)).abs() / everywhere.std(0)
        narrowing = (first.std(0) / everywhere.std(0)).log().abs()
        return bool((shift.maximum(narrowing / 2) * len(first) ** 0.5 > 4).any())

    def places(self, known: int, horizon: int) -> Places:
        """Everywhere that `known` steps and then `horizon` steps lie with no gap."""
        run, last = (self.streak >= known + horizon).nonzero(as_tuple=True)
        return Places(run, last - horizon + 1)

    def history(self, places: Places, known: int, horizon: int) -> Tensor:
        """(places, known + horizon, d)."""
        steps = places.first[:, None] + torch.arange(-known, horizon)
        return self.states[places.run[:, None], steps]
