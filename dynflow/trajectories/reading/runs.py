"""Laying rows out by run and step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.trajectories.clock import OFFSET, place


def gather(
    columns: Mapping[str, xr.Variable],
    times: np.ndarray,
    time_attrs: dict[str, Any],
    runs: np.ndarray,
    rows: np.ndarray | None = None,
) -> xr.Dataset:
    """A Dataset (sample, time, *field) of variables whose first axis counts rows, padded with NaN.

    `runs` numbers each row's run from 0, and `rows` is what messages call it.
    """
    clock, steps, offsets = place(times, runs, rows)
    shape = (len(offsets), int(steps.max()) + 1)
    if shape[0] * shape[1] > 50 * len(times) + 1_000_000:
        raise DynflowError(
            f"one run has {shape[1]:,} steps and most have very few: check samples=, or cut it up"
        )
    axis = clock.times(np.arange(shape[1]))
    axis = axis if clock.dated else axis.astype(np.result_type(axis, times))
    earliest = offsets[runs] == 0
    axis[steps[earliest]] = times[earliest]
    data = xr.Dataset(coords={"time": ("time", axis, time_attrs)})
    for name, column in columns.items():
        values = np.full((*shape, *column.shape[1:]), np.nan, np.result_type(column.dtype, "f4"))
        values[runs, steps] = column.values
        data[name] = (("sample", "time", *column.dims[1:]), values, column.attrs)
    offsets = np.round(offsets, 6)
    return data.assign_coords({OFFSET: ("sample", offsets)}) if offsets.any() else data
