"""Variables that cannot take every value: never negative, capped, or whole numbers."""

import re
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

POWERS = (1.0, 1 / 2, 1 / 3, 1 / 4)
SKEWED = 0.75
MOST_VALUES = 500_000
SIGNED_UNITS = re.compile(r"(deg(rees?)?[ _]?|°)?(c|celsius|f|fahrenheit)", re.IGNORECASE)


@dataclass(frozen=True)
class Bounds:
    """A value is a censored latent u:  x = min(low + max(u, 0) ^ (1 / power), high).

    Values that pile up on a bound, like dry days, are spread over the tail of a normal
    distribution beyond it, and a whole number x over (x - 1, x], so that u has a smooth density.
    """

    low: float | None = None
    high: float | None = None
    power: float = 1.0
    whole: bool = False
    low_share: float = 0.0
    high_share: float = 0.0
    spread: float = 1.0  # of that normal distribution

    @classmethod
    def fit(cls, runs: np.ndarray, units: str, unskew: bool) -> "Bounds":
        """From (n, time, cells). Unless `unskew`, only values piled on a bound get a power."""
        values = runs[:, 1:]  # runs that share a starting value do not make it a bound
        values = values[np.isfinite(values)]
        if len(values) > MOST_VALUES:
            values = np.random.default_rng(0).choice(values, MOST_VALUES)
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) < 2:
            return cls()
        whole = bool((levels == np.rint(levels)).all() and np.abs(levels).max() < 2**23)
        least, most, deviation = float(np.nanmin(runs)), float(np.nanmax(runs)), float(values.std())

        def piled(level: float, counts: np.ndarray) -> bool:
            """Rounded values tie by chance, so an odd level needs more proof than 0, 1 or 100."""
            if whole and len(levels) <= 12 and counts[0] >= max(10, 0.05 * len(values)):
                return True
            proof = 1 if level in (0, 1, 100) else 3
            return bool(counts[0] >= proof * max(5, 0.005 * len(values), 3 * counts[1]))

        low = least if least == levels[0] and piled(least, counts) else None
        high = most if most == levels[-1] and piled(most, counts[::-1]) else None
        if low is None and 0 <= least < 3 * deviation and not SIGNED_UNITS.fullmatch(units):
            low = 0.0
        if high is None and units in ("%", "percent") and least >= 0 and most <= 100:
            high = 100.0
        low_share, high_share = float(np.mean(values == low)), float(np.mean(values == high))
        bounds = cls(low, high, 1.0, whole, low_share, high_share)
        inside = values[(values != low) & (values != high)]
        if low is None or len(np.unique(inside)) < 3:
            return replace(bounds, spread=deviation)
        skewed = np.mean((values - values.mean()) ** 3) > SKEWED * deviation**3
        if skewed and (unskew or low_share > 0):
            bounds = replace(bounds, power=max(POWERS, key=lambda p: bounds._normality(inside, p)))
        return replace(bounds, spread=bounds._line(inside, bounds.power)[0])

    def _line(self, inside: np.ndarray, power: float) -> tuple[float, float]:
        """The slope and the straightness of the latent's normal quantile plot."""
        levels = (np.arange(200) + 0.5) / 200
        normal = ndtri(self.low_share + levels * (1 - self.low_share - self.high_share))
        latent = (np.quantile(inside, levels) - (self.low or 0.0)) ** power
        return float(latent.std() / normal.std()), float(np.corrcoef(normal, latent)[0, 1])

    def _normality(self, inside: np.ndarray, power: float) -> float:
        return self._line(inside, power)[1]

    def treatments(self) -> list[str]:
        found = ["Whole numbers"] if self.whole else []
        found += [] if self.low is None else [f"Never below {self.low:g}"]
        return found + ([] if self.high is None else [f"Never above {self.high:g}"])

    def latent(self, values: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray | float]:
        """u, and log |du / dx|; on a bound, minus the log density with which u was drawn."""
        if self == Bounds():
            return values, 0.0
        uniform = np.random.default_rng(seed).uniform(1e-3, 1 - 1e-3, values.shape)
        latent = self._warp(values - uniform if self.whole else values)
        log_slope = np.zeros(values.shape)
        if self.power != 1:
            floor = 1e-3 * self.spread
            log_slope += np.log(self.power) + (1 - 1 / self.power) * np.log(np.fmax(latent, floor))
        for bound, share, side in ((self.low, self.low_share, -1), (self.high, self.high_share, 1)):
            if bound is not None and share:
                edge = self._warp(np.array(bound - (self.whole and side > 0)))
                tail, start = ndtri(uniform * share), ndtri(share)
                on = side * (values - bound) >= 0
                latent = np.where(on, edge + side * self.spread * (start - tail), latent)
                log_density = -(tail**2) / 2 - np.log(
                    np.sqrt(2 * np.pi) * self.spread * ndtr(start)
                )
                log_slope = np.where(on, -log_density, log_slope)
        return latent, log_slope

    def values(self, latent: Tensor) -> Tensor:
        """The inverse of `latent`. Gradients pass straight through the rounding."""
        if self.low is not None:
            latent = self.low + latent.clamp(min=0) ** round(1 / self.power)
        if self.high is not None:
            latent = latent.clamp(max=self.high)
        return torch.ceil(latent).detach() + (latent - latent.detach()) if self.whole else latent

    def _warp(self, values: np.ndarray) -> np.ndarray:
        above = values - (self.low or 0.0)
        return np.asarray(np.sign(above) * np.abs(above) ** self.power)
