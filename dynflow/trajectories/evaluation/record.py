"""Trajectories as plain arrays, with one column for each scored variable or cell of a field."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError


class Record(NamedTuple):
    values: np.ndarray  # (run, time, column), standardised; NaN where missing
    terms: np.ndarray  # (run, time, term): season, trend, forcing and parameters
    scored: np.ndarray  # (run, time): steps that may be forecast; the others are only history

    def cut(self, places: np.ndarray, first: int, stop: int) -> "Record":
        """Steps `first` to `stop` around each (run, time) of `places`, as runs of their own."""
        index = places[:, :1], places[:, 1:] + np.arange(first, stop)
        return Record(self.values[index], self.terms[index], self.scored[index])

    def starts(self, history: int, lead: int) -> np.ndarray:
        """Each (run, time) that is observed, as are the `history` steps before it, and that
        begins `lead` scored steps. Later steps may be missing."""
        observed = np.isfinite(self.values).all(-1)
        conditioned = np.isfinite(self.terms).all(-1)
        has_past = _count(observed & conditioned, -history, 1) == history + 1
        return np.argwhere(has_past & (_count(self.scored & conditioned, 0, lead) == lead))

    def windows(self, length: int) -> np.ndarray:
        """Each (run, time) that begins `length` scored steps, at least half of them observed.
        The windows do not overlap."""
        observed = np.isfinite(self.values).all(-1)
        usable = self.scored & np.isfinite(self.terms).all(-1)
        aligned = (np.arange(usable.shape[1]) - usable.argmax(1)[:, None]) % length == 0
        filled = 2 * _count(observed, 0, length) >= length
        return np.argwhere(aligned & filled & (_count(usable, 0, length) == length))


def _count(mask: np.ndarray, first: int, stop: int) -> np.ndarray:
    """For each (run, t), how many of the steps from t + first to t + stop are true."""
    sums = np.pad(mask.cumsum(1), ((0, 0), (1, 0)))
    steps, length = np.arange(mask.shape[1]), mask.shape[1]
    return sums[:, (steps + stop).clip(0, length)] - sums[:, (steps + first).clip(0, length)]


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the items, evenly spaced."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


class Layout:
    """Which cells are scored, and each variable's mean and deviation in the training data.

    Constant cells are left out, and so are those that are masked more often than the rest. A
    field's deviation is the root mean square of its cells' deviations.
    """

    def __init__(self, reference: xr.Dataset, names: list[str], most_cells: int) -> None:
        self.reference = reference
        self.cells: dict[str, np.ndarray] = {}
        means, scales = [], []
        for name in names:
            values = self._flat(reference, name)
            varies = np.fmax.reduce(values, (0, 1)) > np.fmin.reduce(values, (0, 1))
            counts = np.isfinite(values).sum((0, 1)) * varies
            if varies.any():
                self.cells[name] = evenly(np.flatnonzero(counts >= 0.9 * counts.max()), most_cells)
                kept = values[..., self.cells[name]].astype(float)
                means.append(np.nanmean(kept))
                scales.append(np.sqrt(np.nanvar(kept, axis=(0, 1)).mean()))
        if not self.cells:
            raise DynflowError("no variable of this model varies: there is nothing to evaluate")
        self.names = list(self.cells)
        self.mean = xr.DataArray(means, coords={"variable": self.names})
        self.scale = xr.DataArray(scales, coords={"variable": self.names})
        self.owner = np.repeat(np.arange(len(means)), [len(c) for c in self.cells.values()])
        self.columns = [np.flatnonzero(self.owner == k) for k in range(len(means))]
        self.shown = [columns[len(columns) // 2] for columns in self.columns]  # one cell to plot

    def _flat(self, data: xr.Dataset, name: str) -> np.ndarray:
        ordered = self.reference[name].transpose("sample", "time", ...).dims
        values = data[name].transpose(*ordered).values
        return values.reshape(*values.shape[:2], -1)

    def standardise(self, data: xr.Dataset) -> np.ndarray:
        """(sample, time, column)."""
        parts = [self._flat(data, name)[..., cells] for name, cells in self.cells.items()]
        values = np.concatenate(parts, axis=-1, dtype=float)
        return (values - self.mean.values[self.owner]) / self.scale.values[self.owner]

    def in_units(self, values: xr.DataArray) -> xr.DataArray:
        return values * self.scale + self.mean

    def by_variable(self, values: np.ndarray) -> np.ndarray:
        """Average the last axis over the observed columns of each variable."""
        return np.stack([observed_mean(values[..., own], -1) for own in self.columns], axis=-1)


def observed_mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """np.nanmean, without its warning where nothing is observed."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)


def seen_in_training(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(run, time): the steps of runs that equal a training run at all the times that they share.

    Of large data the reference keeps only the first runs and the latest steps. Data that match it
    are then taken to hold the rest of the training data too.
    """
    reference = layout.reference
    seen = np.zeros((data.sizes["sample"], data.sizes["time"]), dtype=bool)
    there = reference.indexes["time"].get_indexer(data.indexes["time"])
    here = np.flatnonzero(there >= 0)
    if not here.size:
        return seen

    def fingerprints(runs: xr.Dataset) -> list[bytes]:
        # Single precision, since that may be all that a copy of the data keeps.
        values = layout.standardise(runs[layout.names].astype("float32"))
        return [np.nan_to_num(run, nan=np.inf).tobytes() for run in values]

    known = set(fingerprints(reference.isel(time=there[here])))
    matches = np.array([run in known for run in fingerprints(data.isel(time=here))])
    if reference.attrs.get("training_runs", 0) > reference.sizes["sample"]:
        matches[:] = matches.any()
    dropped = max(reference.attrs.get("training_steps", 0) - reference.sizes["time"], 0)
    seen[matches, max(here[0] - dropped, 0) : here[-1] + 1] = True
    return seen
