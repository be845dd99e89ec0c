"""Saying in a few lines what was understood."""

import numpy as np
import xarray as xr

from dynflow.trajectories.clock import COUNTER, Clock, label

MOST_LISTED = 12


def describe(data: xr.Dataset) -> str:
    """The runs, the time axis, the variables and what is missing, for canonical data."""
    runs, steps = data.sizes["sample"], data.sizes["time"]
    times = data.time.values
    extent = f"{runs:,} run{'' if runs == 1 else 's'} of {steps:,} steps"
    if data.time.attrs == COUNTER:
        extent += ", taken in the order given (no times found)"
    else:
        extent += f" of {Clock.of(data.time).spacing()}, {label(times[0])} to {label(times[-1])}"
    listed = [_variable(array) for array in list(data.data_vars.values())[:MOST_LISTED]]
    if len(data.data_vars) > MOST_LISTED:
        listed.append(f"and {len(data.data_vars) - MOST_LISTED} more")
    lines = [f"Data: {extent}", f"Variables: {', '.join(listed)}"]
    if data.attrs.get("notes"):
        lines.append(f"Notes: {data.attrs['notes']}")
    return "\n".join(lines)


def _variable(array: xr.DataArray) -> str:
    facts = [str(array.attrs["units"])] if array.attrs.get("units", "1") != "1" else []
    missing = np.isnan(array.values).reshape(array.shape[0] * array.shape[1], -1)
    masked = missing.all(axis=0)
    if array.ndim > 2:
        facts.append(" x ".join(f"{array.sizes[dim]} {dim}" for dim in array.dims[2:]))
        if masked.any():
            facts.append(f"{masked.sum():,} cells masked")
    if gaps := int(missing.sum() - masked.sum() * len(missing)):
        facts.append(f"{gaps:,} missing")
    return f"{array.name} ({', '.join(facts)})" if facts else str(array.name)
