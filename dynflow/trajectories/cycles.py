"""Seasonal and daily cycles and a trend, kept only where the data show them."""

from dataclasses import dataclass, field, replace

import numpy as np

from dynflow.trajectories.clock import Clock

HARMONICS = {"seasonal": 4, "daily": 4}
# Chi-squared with 2 degrees of freedom passes these by chance once in 4,000 and once in 20 times.
CLEAR, LIKELY = 16.6, 6.0
LEAST_SHARE = 1e-3  # of the variance left: in a long record even a useless term is significant
TREND_T = 3.4  # a random walk passes about 3% of the time (Dickey and Fuller)
TREND_BLOCKS = 40
MOST_CELLS_TESTED = 12
LEAST_SPREAD = 0.25  # of the mean spread, in the calmest season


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

    def supported(self, values: np.ndarray, positions: np.ndarray) -> "Terms":
        """Those terms that stand out from the autocorrelated noise of values (n, time, cells)."""
        if not self.shown:
            return self
        picked = np.linspace(0, values.shape[2] - 1, min(values.shape[2], MOST_CELLS_TESTED))
        design = self.at(positions)
        cells = [values[..., [cell]] for cell in picked.astype(int)]
        evidence = np.quantile([self._generalised(cell, design)[1] for cell in cells], 0.75, axis=0)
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

    def fit(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """As `regress`, but a single series' slow swings do not leak into its waves."""
        if values.shape[2] > 1 or not self.waves:
            return regress(values, self.at(positions))
        return self._generalised(values, self.at(positions))[0]

    def _generalised(self, series: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights whose waves allow for autoregressive noise, and each wave's chi-squared.

        Whitening the noise multiplies a wave by a complex gain, so the waves left in the
        innovations, divided by that gain, correct the ordinary estimate.
        """
        weights = regress(series, design)
        noise = (series - design @ weights)[..., 0]
        memory, innovations = _autoregression(noise)
        left = regress(innovations[..., None], design)[:, 0]
        freedom = max(np.isfinite(innovations).sum() - len(weights) - len(memory), 0)
        variance, innovation = np.nanvar(noise), max(np.nanvar(innovations), 1e-30)
        evidence = np.zeros(len(self.waves))
        for k, (_, frequency) in enumerate(self.waves):
            pair = slice(1 + 2 * k, 3 + 2 * k)
            gain = 1 - memory @ np.exp(-2j * np.pi * frequency * np.arange(len(memory), 0, -1))
            correction = complex(*left[pair]) / gain.conjugate()
            weights[pair, 0] += correction.real, correction.imag
            power = np.var(design[..., pair] @ weights[pair])
            if power > LEAST_SHARE * min(variance, 100 * innovation):
                evidence[k] = freedom * power * abs(gain) ** 2 / innovation
        return weights, evidence

    def _trend_t(self, series: np.ndarray, positions: np.ndarray) -> float:
        """Student's t for a slope in the means of blocks, whether they return to a line or wander.

        The first regresses them on time and on the block before; the second tests their mean step.
        """
        weights = regress(series, terms := self.at(positions))
        rest = (series - terms[..., :-1] @ weights[:-1])[..., 0]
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
        steps = np.diff(means) / np.diff(used)
        drift = abs(steps.mean()) * np.sqrt(len(steps)) / max(steps.std(ddof=1), 1e-30)
        return float(max(abs(fitted[0]) / max(error, 1e-30), drift))


def regress(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Least-squares weights (terms, cells) of values (n, time, cells) with gaps, on Terms.at."""
    seen = np.isfinite(values)
    filled, counts = np.where(seen, values, 0.0), seen
    if len(design) == 1:
        filled, counts = filled.sum(axis=0), seen.sum(axis=0)
    design = design.reshape(-1, design.shape[-1])
    counts = counts.reshape(len(design), -1)
    products = design.T @ filled.reshape(len(design), -1)
    if (counts == counts[:, :1]).all():
        counts = counts[:, :1]
    grams = np.stack([(design.T * column) @ design for column in counts.T])
    # A wave of two steps has no sine, and a season never observed must not swing freely.
    ridge = np.diag([0.0] + [1e-6] * (design.shape[1] - 1)) * counts.sum(axis=0)[:, None, None]
    return np.linalg.solve(grams + ridge, products.T[..., None])[..., 0].T


def seasonal_spread(
    noise: np.ndarray, positions: np.ndarray, terms: Terms
) -> tuple[Terms, np.ndarray]:
    """The cycles in the size of noise (n, time, 1), unless dividing by them spoils forecasts.

    It does for a smoothed series, whose small innovations it would swamp.
    """
    size = np.abs(noise) / np.nanmean(np.abs(noise))
    kept = Terms(terms.waves).supported(size, positions)
    weights = regress(size, kept.at(positions))
    spread = np.maximum(kept.at(positions) @ weights, LEAST_SPREAD)
    plain = _autoregression(noise[..., 0])[1]
    scaled = _autoregression((noise / spread)[..., 0])[1] * spread[..., 0]
    if kept.shown and np.nanvar(scaled) < 1.02 * np.nanvar(plain):
        return kept, weights
    return Terms(), np.ones((1, 1))


def rhythms(noise: np.ndarray, positions: np.ndarray, terms: Terms) -> list[str]:
    """The cycles in how hard noise (n, time, 1) is to predict, like El Nino's spring barrier."""
    size = np.abs(_autoregression(noise[..., 0])[1])[..., None]
    if not np.nanmean(size) > 0:
        return []
    return Terms(terms.waves).supported(size / np.nanmean(size), positions).shown


def _autoregression(noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, oldest first, and the innovations, of noise (n, time)."""
    order = int(np.clip(np.isfinite(noise).sum() // 50, 2, 12))
    padded = np.pad(noise, ((0, 0), (order, 0)), constant_values=np.nan)
    lagged = np.lib.stride_tricks.sliding_window_view(padded, order + 1, axis=1)
    whole = lagged[np.isfinite(lagged).all(axis=2)]
    if len(whole) < 10 * order:
        return np.zeros(0), noise
    past = whole[:, :-1]
    memory = np.linalg.lstsq(past.T @ past, past.T @ whole[:, -1])[0]
    return memory, noise - lagged[..., :-1] @ memory
