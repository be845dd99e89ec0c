"""Samples from the model under the conditions of the test data, as standardised arrays."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynflow.core.progress import progress_bar
from dynflow.trajectories.clock import OFFSET
from dynflow.trajectories.evaluation.record import Layout, Record, evenly

if TYPE_CHECKING:
    from dynflow.trajectories.surrogate import Surrogate

_FAR = 1e6  # deviations from the mean: stands in for a value that is not finite
_MOST_WINDOWS = 1000
_MOST_CALLS = 100
_MOST_VALUES = 4_000_000


class Draws:
    """Calls the model through its public interface, and counts the trajectories that blow up."""

    def __init__(
        self, model: "Surrogate", data: xr.Dataset, layout: Layout, rng: np.random.Generator
    ) -> None:
        self.model, self.data, self.layout, self.rng = model, data, layout, rng
        self.drawn = self.diverged = 0

    def forecast(self, run: int, time: int, *, history: int, lead: int, n: int) -> np.ndarray:
        """Members (n, lead, column) for the steps from `time` on. The model sees only the past."""
        span = self.data.isel(sample=run, time=slice(time - history, time + lead))
        given = span[self.model.encoding.variables].isel(time=slice(history))
        return self._sample(n, span, given=given, lead=lead)[:, -lead:]

    def free_runs(self, record: Record, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The (run, time) at which real windows begin, and replicates of each of them, of shape
        (replicate, window, step, column)."""
        room = max(_MOST_VALUES // (length * record.values.shape[-1]), 8)
        places = evenly(record.windows(length), min(_MOST_WINDOWS, room // 4))
        # Windows under the same conditions share a call.
        terms = record.cut(places, 0, length).terms.reshape(len(places), -1).round(5)
        _, firsts, groups = np.unique(terms, axis=0, return_index=True, return_inverse=True)
        called = evenly(np.argsort(firsts), _MOST_CALLS)
        kept = np.isin(groups, called)
        places, groups = places[kept], groups[kept]

        replicates = int(np.clip(min(room, 2 * _MOST_WINDOWS) // len(places), 4, 200))
        drawn = np.empty((replicates, len(places), length, record.values.shape[-1]))
        with progress_bar("sampling", len(called), "start") as bar:
            for group in called:
                members = np.flatnonzero(groups == group)
                run, time = places[members[0]]
                span = self.data.isel(sample=run, time=slice(time, time + length))
                start = self._start(span) if terms.size else None
                values = self._sample(replicates * len(members), span, length=length, start=start)
                drawn[:, members] = values.reshape(replicates, len(members), length, -1)
                bar.update()
        return places, drawn

    def _start(self, span: xr.Dataset) -> Any:
        clock = self.model.encoding.clock
        offset = float(span.coords.get(OFFSET, 0))
        return clock.times(clock.positions(span["time"].values[:1]) + offset)[0]

    def _sample(self, n: int, span: xr.Dataset, **keys: Any) -> np.ndarray:
        drivers = self.model.encoding.drivers
        if drivers.forcing:
            keys["forcing"] = span.reset_coords(drivers.forcing)[drivers.forcing]
        if drivers.parameters:
            keys["parameters"] = {name: float(span[name].mean()) for name in drivers.parameters}
        samples = self.model.sample(n, seed=int(self.rng.integers(2**31)), **keys)
        values = self.layout.standardise(samples)
        self.drawn += n
        self.diverged += int((~(np.abs(values) < _FAR)).any((1, 2)).sum())
        return np.nan_to_num(values, nan=_FAR).clip(-_FAR, _FAR)
