"""Setting data aside for validation, and resampling the rest."""

import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.trajectories.clock import OFFSET

ENOUGH_RUNS = 5  # with fewer, a run is too large a share to give up
LEAST_STEPS = 12
MOST_VALIDATION_RUNS = 2000
BLOCKS = 8


def split(data: xr.Dataset, seed: int) -> tuple[xr.Dataset, xr.Dataset]:
    """Training and validation parts that share no step.

    An ensemble gives up a random 15% of its runs, and a few long runs the last fifth of their
    observed steps.
    """
    seen = _observed(data)
    if seen.sum() < LEAST_STEPS:
        raise DynflowError(
            f"only {seen.sum()} steps have a value of every variable: give at least {LEAST_STEPS}, "
            "or leave out the sparse variables with variables="
        )
    runs = np.flatnonzero(seen.any(axis=1))
    if len(runs) >= ENOUGH_RUNS:
        held = min(round(0.15 * len(runs)), MOST_VALIDATION_RUNS)
        shuffled = np.random.default_rng(seed).permutation(runs)
        return data.isel(sample=np.sort(shuffled[held:])), data.isel(
            sample=np.sort(shuffled[:held])
        )
    so_far = np.cumsum(seen.sum(axis=0))
    cut = int(np.searchsorted(so_far, 0.8 * so_far[-1], side="right"))
    return data.isel(time=slice(cut)), data.isel(time=slice(cut, None))


def resample(training: xr.Dataset, seed: int, shortest: int = 1) -> xr.Dataset:
    """A bootstrap replicate: whole runs of an ensemble, or blocks of a few long runs.

    Each block is a run of its own that remembers its date, so that no window crosses a join and
    the seasons stay in place. Blocks are an eighth of the record, and at least `shortest` steps.
    """
    random = np.random.default_rng(seed)
    runs, steps = training.sizes["sample"], training.sizes["time"]
    if runs >= ENOUGH_RUNS:
        return training.isel(sample=random.integers(runs, size=runs))
    length = min(steps, max(steps // BLOCKS, shortest, LEAST_STEPS))
    so_far = np.pad(np.cumsum(_observed(training), axis=1), ((0, 0), (1, 0)))
    filled = so_far[:, length:] - so_far[:, :-length]
    usable = np.argwhere(filled >= filled.max() / 2)
    run, first = random.choice(usable, size=max(2, round(runs * steps / length))).T
    blocks = training.drop_vars(["time", "sample"], errors="ignore").isel(
        sample=xr.Variable("sample", run),
        time=xr.Variable(("sample", "time"), first[:, None] + np.arange(length)),
    )
    offsets = first + (blocks[OFFSET].values if OFFSET in blocks.coords else 0.0)
    return blocks.assign_coords({"time": training.time[:length], OFFSET: ("sample", offsets)})


def _observed(data: xr.Dataset) -> np.ndarray:
    """(sample, time): whether every variable has a value, in some cell if it is a field."""
    shape = (data.sizes["sample"], data.sizes["time"], -1)
    seen = [np.isfinite(v.values).reshape(shape).any(axis=2) for v in data.data_vars.values()]
    return np.logical_and.reduce(seen)
