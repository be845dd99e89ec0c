"""Seasonal and daily cycles and a trend, kept only where the data show them."""

from dataclasses import dataclass, field, replace

import numpy as np

from dynflow.trajectories.clock import Clock

HARMONICS = {"seasonal": 4, "daily": 4}
# Chi-squared with 2 degrees of freedom passes these by chance once in 1,000 and once in 20 times.
CLEAR, LIKELY = 13.8, 6.0
LEAST_SHARE = 1e-3  # of the variance left: in a long record even a useless term is significant
TREND_T = 3.4  # a random walk passes about 3% of the time (Dickey and Fuller)
TREND_BLOCKS = 40
MOST_CELLS_TESTED = 12


@dataclass(frozen=True)
class Terms:
    """Regressors in time: 1, then a cosine and a sine of each wave, then perhaps a ramp."""

    waves: list[tuple[str, float]] = field(default_factory=list)  # name, cycles per step
    ramp: float | None = None  # the steps over which the ramp rises by one

    @classmethod
    def possible(cls, clock: Clock, positions: np.ndarray, trend: bool) -> "Terms":
        """The terms that a record of this step and span could show."""
        span = float(np.ptp(positions)) + 1
        periods = {name: p for name, p in clock.periods.items() if 2 <= round(p, 6) <= span}
        waves = [
            (name, k / period)
            for name, period in periods.items()
            for k in range(1, HARMONICS[name] + 1)
            if round(period / k, 6) >= 2
        ]
        if len(periods) == 2 and periods["daily"] > 2:  # the daily range changes with the season
            daily, seasonal = 1 / periods["daily"], 1 / periods["seasonal"]
            waves += [("daily", daily - seasonal), ("daily", daily + seasonal)]
        return cls(waves, span if trend else None)

    @property
    def shown(self) -> list[str]:
        return sorted({name for name, _ in self.waves}) + (["trend"] if self.ramp else [])

    def at(self, positions: np.ndarray) -> np.ndarray:
        """(..., terms)"""
        columns = [np.ones_like(positions)]
        for _, frequency in self.waves:
            phase = 2 * np.pi * frequency * positions
            columns += [np.cos(phase), np.sin(phase)]
        return np.stack(columns + ([positions / self.ramp] if self.ramp else []), axis=-1)

    def regress(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Least-squares weights (terms, cells) of values (n, time, cells) with gaps."""
        seen = np.isfinite(values)
        filled, counts = np.where(seen, values, 0.0), seen
        if len(positions) == 1:
            filled, counts = filled.sum(axis=0), seen.sum(axis=0)
        design = self.at(positions.ravel())
        counts = counts.reshape(len(design), -1)
        products = design.T @ filled.reshape(len(design), -1)
        grams = np.stack([(design.T * column) @ counts for column in design.T]).transpose(2, 0, 1)
        # A wave of two steps has no sine, and a season never observed must not swing freely.
        ridge = np.diag([0.0] + [1e-6] * (design.shape[1] - 1)) * counts.sum(axis=0)[:, None, None]
        return np.linalg.solve(grams + ridge, products.T[..., None])[..., 0].T

    def supported(self, values: np.ndarray, positions: np.ndarray) -> "Terms":
        """Those terms that stand out from the autocorrelated noise of values (n, time, cells)."""
        if not self.waves and not self.ramp:
            return self
        picked = np.linspace(0, values.shape[2] - 1, min(values.shape[2], MOST_CELLS_TESTED))
        cells = [values[..., [cell]] for cell in picked.astype(int)]
        evidence = np.quantile([self._evidence(cell, positions) for cell in cells], 0.75, axis=0)
        clear = {name for (name, _), e in zip(self.waves, evidence, strict=True) if e > CLEAR}
        waves = [
            wave
            for wave, strength in zip(self.waves, evidence, strict=True)
            if wave[0] in clear and strength > LIKELY
        ]
        kept = replace(self, waves=waves)
        if self.ramp and np.median([kept._trend_t(cell, positions) for cell in cells]) > TREND_T:
            return kept
        return replace(kept, ramp=None)

    def _evidence(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Each wave's chi-squared, after filtering out the noise's autocorrelation."""
        design = self.at(positions)
        weights = self.regress(series, positions)
        noise = (series - design @ weights)[..., 0]
        order = int(np.clip(np.isfinite(noise).sum() // 100, 2, 8))
        if not self.waves or noise.shape[1] <= order:
            return np.zeros(len(self.waves))
        lagged = np.lib.stride_tricks.sliding_window_view(noise, order + 1, axis=1)
        lagged = lagged[np.isfinite(lagged).all(axis=2)]
        variance = float(np.nanvar(noise))
        memory, innovation = np.zeros(order), variance
        if len(lagged) >= 10 * order:
            past = lagged[:, :-1]
            memory = np.linalg.lstsq(past.T @ past, past.T @ lagged[:, -1])[0]
            innovation = float(np.var(lagged[:, -1] - past @ memory))
        count = np.isfinite(noise).sum()
        evidence = np.zeros(len(self.waves))
        for k, (_, frequency) in enumerate(self.waves):
            columns = slice(1 + 2 * k, 3 + 2 * k)
            power = float(np.var(design[..., columns] @ weights[columns]))
            gain = abs(1 - memory @ np.exp(-2j * np.pi * frequency * np.arange(order, 0, -1))) ** 2
            if power > LEAST_SHARE * variance:
                freedom = max(count - design.shape[-1] - order, 0)
                evidence[k] = freedom * power * gain / max(innovation, 1e-30)
        return evidence

    def _trend_t(self, series: np.ndarray, positions: np.ndarray) -> float:
        """|t| of the slope when block means are regressed on time and on the block before."""
        weights = self.regress(series, positions)
        rest = (series - self.at(positions)[..., :-1] @ weights[:-1])[..., 0]
        seen = np.isfinite(rest)
        when = np.broadcast_to(positions, rest.shape)[seen]
        when = when - when.min()
        block = (when // np.ceil((when.max() + 1) / TREND_BLOCKS)).astype(int)
        counts = np.bincount(block)
        used = np.flatnonzero(counts)
        means = np.bincount(block, rest[seen])[used] / counts[used]
        if len(means) < 12 or weights[-1, 0] ** 2 / 12 < 10 * LEAST_SHARE * np.var(rest[seen]):
            return 0.0
        design = np.stack([used[1:], np.ones(len(used) - 1), means[:-1] / means.std()], axis=1)
        inverse = np.linalg.pinv(design)
        fitted = inverse @ means[1:]
        error = np.std(means[1:] - design @ fitted, ddof=3) * np.linalg.norm(inverse[0])
        return float(abs(fitted[0]) / max(error, 1e-30))
