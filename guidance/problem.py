"""What every sampler works on: a function from standard normal noise to trajectories."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from tqdm.auto import tqdm

from dynflow.core.progress import progress_bar
from dynflow.guidance.events import Event, Values

BATCH = 4096  # trajectories in one call of the model
BATCH_NUMBERS = 2**24  # and numbers in its result, which is the limit for fields
USUAL_RATE = 5000  # trajectories a second
SUMMARY_STEPS = 6
LAST_LEVEL = torch.finfo(torch.float64).max  # only trajectories in the event score above it


def batch_size(numbers: int) -> int:
    """How many trajectories of so many numbers go into one call of the model."""
    return max(1, min(BATCH, BATCH_NUMBERS // numbers))


class Budget:
    """A limit on the trajectories that are evaluated, or on time, or on both, with a bar."""

    def __init__(
        self,
        evaluations: float | None = None,
        minutes: float | None = None,
        whole: "Budget | None" = None,
    ) -> None:
        self._evaluations = math.inf if evaluations is None else evaluations
        self._seconds = math.inf if minutes is None else 60 * minutes
        self._start = self._last_time = time.monotonic()
        self._rate = 500.0  # trajectories a second: a cautious guess until one is measured
        self._whole = whole
        self.spent = 0
        # A first guess at all that can be spent, to size the first run by.
        self.allowance = min(self._evaluations, USUAL_RATE * self._seconds)
        self.limited = self.allowance < math.inf
        self.bar: tqdm = (
            whole.bar if whole else progress_bar("conditioning", evaluations, " trajectories")
        )

    def __enter__(self) -> "Budget":
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    @property
    def _seconds_left(self) -> float:
        return max(0.0, self._start + self._seconds - time.monotonic())

    @property
    def left(self) -> float:
        """The evaluations that remain, at the present speed."""
        return max(0.0, min(self._evaluations - self.spent, self._seconds_left * self._rate))

    def share(self, fraction: float) -> "Budget":
        """A part of what is left. What it does not spend stays here."""
        evaluations = max(self._evaluations - self.spent, 0)
        return Budget(fraction * evaluations, fraction * self._seconds_left / 60, self)

    def record(self, evaluations: int) -> None:
        now = time.monotonic()
        self._rate = (self._rate + evaluations / max(now - self._last_time, 1e-6)) / 2
        self._last_time = now
        self.spent += evaluations
        if self._whole:
            self._whole.record(evaluations)
        else:
            self.bar.update(evaluations)


@dataclass
class Draws:
    """Trajectories, with the noise that made them and how they stand to the conditions."""

    noise: Tensor  # (n, steps, d)
    inside: Tensor  # (n,)
    margin: Tensor  # (n,)
    misfit: Tensor  # (n, observations), in units of the observations' errors
    values: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.noise)

    def __getitem__(self, rows: Tensor | slice) -> "Draws":
        values = {name: data[rows] for name, data in self.values.items()}
        return Draws(
            self.noise[rows], self.inside[rows], self.margin[rows], self.misfit[rows], values
        )

    @property
    def _tensors(self) -> list[Tensor]:
        return [self.noise, self.inside, self.margin, self.misfit, *self.values.values()]

    def overwrite(self, rows: Tensor, other: "Draws") -> None:
        for mine, theirs in zip(self._tensors, other._tensors, strict=True):
            mine[rows] = theirs[rows]

    @staticmethod
    def concat(parts: Sequence["Draws"]) -> "Draws":
        columns = zip(*(part._tensors for part in parts), strict=True)
        noise, inside, margin, misfit, *values = map(torch.cat, columns)
        return Draws(noise, inside, margin, misfit, dict(zip(parts[0].values, values, strict=True)))

    @property
    def score(self) -> Tensor:
        """Infinite exactly in the event, so every set {score > level} contains the event."""
        return self.margin.clamp(max=LAST_LEVEL).masked_fill(self.inside, torch.inf)

    def summaries(self) -> Tensor:
        """(n, k): each variable's mean, extremes and a few steps. A field gives its mean."""
        columns = []
        for data in self.values.values():
            series = data.reshape(*data.shape[:2], -1).nanmean(2).double().nan_to_num(0, 0, 0)
            steps = torch.linspace(0, series.shape[1] - 1, SUMMARY_STEPS).long()
            columns += [series.mean(1), series.amax(1), series.amin(1), *series[:, steps].T]
        return torch.stack(columns, 1)


@dataclass
class Problem:
    """Draw z ~ N(0, I) exp(-|misfit(run(z))|^2 / 2), restricted to run(z) in the event.

    `run` maps noise (n, *noise_shape) to trajectories, and its rows must not interact.
    `observe` gives the trajectories with exact observations written in, and their misfits.
    """

    run: Callable[[Tensor], Values]
    noise_shape: tuple[int, ...]
    generator: Generator
    budget: Budget
    event: Event | None = None
    observe: Callable[[Values], tuple[Values, Tensor]] | None = None
    batch: int = BATCH
    _calibrated: bool = False

    def normal(self, n: int) -> Tensor:
        return torch.randn(n, *self.noise_shape, generator=self.generator)

    def uniform(self, n: int) -> Tensor:
        return torch.rand(n, generator=self.generator, dtype=torch.float64)

    @torch.no_grad()
    def evaluate(self, noise: Tensor) -> Draws:
        """The first call's trajectories must be typical ones: they scale the event's clauses."""
        return Draws.concat([self._evaluate(part) for part in noise.split(self.batch)])

    def _evaluate(self, noise: Tensor) -> Draws:
        n = len(noise)
        values, misfit = self.run(noise), torch.zeros(n, 0, dtype=torch.float64)
        if self.observe:
            values, misfit = self.observe(values)
        if self.event and not self._calibrated:
            self.event.calibrate(values)
            self._calibrated = True
        if self.event:
            inside, margin = self.event(values)
        else:
            inside, margin = torch.ones(n, dtype=torch.bool), torch.zeros(n, dtype=torch.float64)
        self.budget.record(n)
        return Draws(noise, inside, margin, misfit, dict(values))

    def resample(self, weights: Tensor, n: int) -> Tensor:
        """n rows in order, each as often as its weight says to within one (systematic)."""
        edges = weights.double().cumsum(0)
        points = (torch.arange(n) + self.uniform(1)) / n * edges[-1]
        return torch.searchsorted(edges, points, right=True).clamp(max=len(weights) - 1)
