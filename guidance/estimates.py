"""Probabilities with intervals, and the effective number of correlated samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from scipy import special
from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    """A probability and its variance, which rest on `trials` independent draws.

    `freedom` is the degrees of freedom of the variance, where that is itself estimated.
    """

    value: float
    variance: float
    trials: float
    freedom: float = math.inf

    @classmethod
    def from_count(cls, hits: int, trials: int) -> "Estimate":
        value = hits / trials
        return cls(value, value * (1 - value) / trials, trials)

    @classmethod
    def from_families(cls, mass: Tensor, shares: Tensor, trials: float) -> "Estimate":
        """From the probability that each independent family has found.

        With p = sum(mass), the variance is sum((mass - p shares)^2) over all families. Those that
        are not listed have no mass, and the squares of all the shares sum to 1 / trials.
        """
        value = min(float(mass.sum()), 1.0)
        squares = (mass - value * shares).square()
        unlisted = value**2 * max(1 / trials - float(shares.square().sum()), 0)
        variance = (float(squares.sum()) + unlisted) * trials / max(trials - 1, 1)
        freedom = float((squares.sum() ** 2 / squares.square().sum()).nan_to_num(math.inf))
        return cls(value, variance, trials, max(2 * freedom, 2))

    @classmethod
    def pooled(cls, runs: Sequence["Estimate"], sizes: Sequence[float]) -> "Estimate":
        """The mean of independent runs, weighted by sizes that were fixed before each began."""
        weights = [size / sum(sizes) for size in sizes]
        value = sum(weight * run.value for weight, run in zip(weights, runs, strict=True))
        parts = [weight**2 * run.variance for weight, run in zip(weights, runs, strict=True)]
        doubt = sum(part**2 / run.freedom for part, run in zip(parts, runs, strict=True))
        freedom = sum(parts) ** 2 / doubt if doubt else math.inf  # Welch-Satterthwaite
        return cls(min(value, 1.0), sum(parts), sum(run.trials for run in runs), freedom)

    @property
    def relative_error(self) -> float:
        return math.sqrt(self.variance) / self.value if self.value else math.inf

    @property
    def interval(self) -> tuple[float, float]:
        """95%: Clopper-Pearson for as many plain draws as would give this variance."""
        trials = self.trials
        if self.variance > 0 and 1 - self.value > 1e-9:
            trials = self.value * (1 - self.value) / self.variance
            trials *= (special.ndtri(0.975) / special.stdtrit(min(self.freedom, 1e9), 0.975)) ** 2
        hits = self.value * trials
        low = special.betaincinv(hits, trials - hits + 1, 0.025) if self.value > 0 else 0
        high = special.betaincinv(hits + 1, trials - hits, 0.975) if self.value < 1 else 1
        return float(low), float(high)


def effective_number(summaries: Tensor, family: Tensor) -> float:
    """How many independent samples would give as precise a mean, for nine summaries in ten.

    Families are independent, so the variance of a mean comes from the sums within them. Each such
    variance is noisy, and the very worst would understate the number.
    """
    n = len(summaries)
    centred = summaries - summaries.mean(0)
    centred = centred[:, centred.std(0, correction=0) > 1e-9 * summaries.abs().amax(0)]
    sizes = family.bincount().double()
    freedom = 1 - float(sizes.square().sum()) / n**2
    if not freedom or not centred.numel():
        return 1.0
    sums = torch.zeros(len(sizes), centred.shape[1], dtype=centred.dtype)
    sums.index_add_(0, family, centred)
    inflation = (sums.square().sum(0) / freedom) / (centred.square().sum(0) / (1 - 1 / n))
    return min(max(n / float(inflation.quantile(0.9)), 1.0), n)
