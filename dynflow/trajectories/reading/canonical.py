"""From any Dataset to dimensions (sample, time, *field) with evenly spaced time."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.trajectories.clock import COUNTER, place, plain
from dynflow.trajectories.reading.dates import as_times
from dynflow.trajectories.reading.missing import without_fills
from dynflow.trajectories.reading.request import Request, is_run, is_time, safe_name, word
from dynflow.trajectories.reading.time_columns import TimeFinder, Times

SPACE = re.compile(
    r"[ngr]?_?(lat|lon|long|latitude|longitude|x|y|z|i|j|k|p?lev|level|depth|height|altitude|cell"
    r"|col|row|site|station|location|point|node|grid|space|region|mode|channel|component|feature"
    r"|variable|state)s?(_\w+)?"
)
COMPONENTS = ("variable", "variables", "var", "component", "feature", "state", "channel")
BOOKKEEPING = re.compile(
    r"(decimal_?)?(date|year)|datesec|yyyymm(dd)?|month|day|doy|hour|minute|timestamp|time_?step|step"
    r"|time_(written|bnds?)|\w+_(bnds|bounds)"
)


def canonical(data: xr.Dataset, request: Request) -> xr.Dataset:
    data = data.rename(
        {n: safe_name(n) for n in {*data.variables, *data.dims} if n != safe_name(n)}
    )
    stacked = [dim for dim in data.dims if isinstance(data.indexes.get(dim), pd.MultiIndex)]
    data = _with_time(_split_components(data.reset_index(stacked)), request)
    if "start" in data.dims and request.samples:  # an axis called time that counts forecasts
        request = replace(request, samples=["start" if s == "time" else s for s in request.samples])
    data, notes = _selected(data, request)
    data = _with_samples(data, request, [str(name) for name in data.data_vars])
    data = data.transpose("sample", "time", ...).compute()
    for name in [*data.data_vars, *(name for name in request.keep if name in data.coords)]:
        if data[name].dtype.kind not in "biuf":
            raise DynflowError(f"{name!r} does not hold real numbers: leave it out or convert it")
        values, fills = without_fills(data[name].values, data[name].attrs)
        data[name] = (data[name].dims, values, plain(data[name].attrs))
        notes += [f"{name}: {fill:g} taken as missing" for fill in fills]
    empty = [str(name) for name, array in data.data_vars.items() if np.isnan(array.values).all()]
    if empty and not (request.lenient or request.partial):
        if request.variables is not None or len(empty) == len(data.data_vars):
            raise DynflowError(f"{empty[0]!r} has no values: choose others with variables=")
        data = data.drop_vars(empty)
        notes.append(f"left out, empty: {', '.join(empty)}")
    data = _evenly_spaced(data)
    data.attrs = plain(data.attrs) | {"notes": "; ".join(dict.fromkeys(notes))}
    return data.drop_encoding()


def _selected(data: xr.Dataset, request: Request) -> tuple[xr.Dataset, list[str]]:
    """The state as data variables and what is kept as coordinates, with notes on the rest."""
    keep = request.among("forcing or parameter", request.keep, data.variables) or []
    wanted = [
        name for name in data.coords if request.wants(str(name)) and name not in data.xindexes
    ]
    data = data.reset_coords(wanted)
    if request.partial:  # joined with other files as if they were part of the state
        data = data.assign({name: data[name].broadcast_like(data.time) for name in keep})
        states, keep = list(dict.fromkeys(_states(data, request, []) + keep)), []
    else:
        states = _states(data, request, keep)
    notes = [data.attrs["notes"]] if data.attrs.get("notes") else []
    left_out = [str(name) for name in data.data_vars if name not in states + keep]
    if left_out and request.variables is None:
        notes.append(f"left out: {', '.join(left_out)}")
    unused = [name for name, c in data.coords.items() if "time" in c.dims and name != "time"]
    return data.drop_vars(unused)[states + keep].set_coords(keep), notes


def _split_components(data: xr.Dataset) -> xr.Dataset:
    """Turn an axis labelled with the names of variables into those variables."""
    for name, array in data.data_vars.items():
        for dim in array.dims:
            if word(dim) in COMPONENTS and pd.api.types.is_string_dtype(array[dim].values):
                parts = array.to_dataset(dim=dim)
                if not set(parts) & set(data.variables):
                    return data.drop_vars([name]).assign(parts.data_vars)
    return data


def _holds_dates(array: xr.DataArray) -> bool:
    if array.dtype.kind == "O" and array.size:
        return isinstance(array.values.flat[0], cftime.datetime)
    return array.dtype.kind in "Mm" or " since " in str(array.attrs.get("units", ""))


def _time_name(data: xr.Dataset, request: Request) -> str:
    asked = request.among("time axis", request.time, dict.fromkeys([*data.dims, *data.variables]))
    if asked:
        if len({data[name].dims for name in asked}) > 1 or data[asked[0]].ndim > 1:
            raise DynflowError(f"time={','.join(asked)} is not along one axis: name a dimension")
        return asked[0]
    axes = [str(dim) for dim in data.dims if dim not in (request.samples or [])]
    if "time" in axes:
        return "time"
    along = [str(name) for name, v in data.variables.items() if v.ndim == 1 and v.dims[0] in axes]
    for candidates in (
        [name for name in axes if is_time(name) or data[name].attrs.get("axis") == "T"],
        [name for name in axes if _holds_dates(data[name])],
        [name for name in along if word(name) == "time" or _holds_dates(data[name])],
        [name for name in along if is_time(name) and not request.wants(name)][:1],
        ["time"] if "time" in data.coords and data.time.ndim == 0 else [],
        [name for name in axes if not is_run(name)],
    ):
        if len(candidates) == 1:
            return candidates[0]
    raise DynflowError(f"cannot tell which of {axes} is time: name it with time=")


def _date_parts(data: xr.Dataset, axis: Hashable, request: Request) -> Times | None:
    """Dates from variables such as year and month."""
    along = [str(name) for name, variable in data.variables.items() if variable.dims == (axis,)]
    columns = [name for name in along if name in (request.time or []) or is_time(name)]
    if len(columns) < 2:
        return None
    table = pd.DataFrame({n: data[n].values for n in columns}, np.arange(1, data.sizes[axis] + 1))
    found = TimeFinder(table, request, set(), {name: {} for name in columns}).find()
    return found if len(found.columns) > 1 else None


def _with_time(data: xr.Dataset, request: Request) -> xr.Dataset:
    name = _time_name(data, request)
    if data[name].ndim == 0:
        data = data.expand_dims(name)
    axis = data[name].dims[0]
    if data.sizes[axis] == 0:
        raise DynflowError("the data have no time steps: check the selection or the file")
    parts = _date_parts(data, axis, request) if name not in data.variables or name != axis else None
    if parts is not None:
        values, attrs, data = parts.values, parts.attrs, data.drop_vars(parts.columns)
    elif name in data.variables:
        values, attrs = as_times(data[name].values, data[name].attrs, name)
    else:
        values, attrs = np.arange(data.sizes[axis]), COUNTER
    data = data.drop_vars([name, axis, "time"], errors="ignore")
    if axis != "time":
        data = data.rename_dims({"time": "start"} if "time" in data.dims else {})
        data = data.rename_dims({axis: "time"})
    return data.assign_coords(time=("time", values, plain(attrs)))


def _states(data: xr.Dataset, request: Request, keep: list[str]) -> list[str]:
    series = [str(name) for name, array in data.data_vars.items() if "time" in array.dims]
    chosen = request.among("variable", request.variables, series)
    if chosen is None:
        numeric = [name for name in series if data[name].dtype.kind in "biuf"]
        chosen = [
            name
            for name in numeric
            if not BOOKKEEPING.fullmatch(word(name)) and not _holds_dates(data[name])
        ]
        # A series that all members share is a forcing or an ensemble mean, not their state.
        axes = set(request.samples or [str(dim) for dim in data.dims if is_run(dim)])
        chosen = [name for name in chosen if axes & set(data[name].dims)] or chosen
    if not (chosen := [name for name in chosen if name not in keep]):
        raise DynflowError("no numeric variable runs along time: check variables= and time=")
    return chosen


def _sample_axes(data: xr.Dataset, request: Request, states: list[str]) -> list[str]:
    axes = list(dict.fromkeys(str(d) for name in states for d in data[name].dims if d != "time"))
    asked = request.among("sample axis", request.samples, axes)
    if asked is not None:
        return asked
    runs = [
        axis for axis in axes if is_run(axis) or axis in ("number", "start", "M", *request.keep)
    ]
    located = {dim for c in data.coords.values() if "degree" in str(c.attrs) for dim in c.dims}
    unclear = [
        axis
        for axis in axes
        if axis not in {*runs, *located}
        and data.sizes[axis] > 1
        and not SPACE.fullmatch(word(axis))
    ]
    if unclear and "sample" not in runs and not request.lenient:
        raise DynflowError(
            f"cannot tell whether {' and '.join(unclear)} counts ensemble members or is a field: "
            f"say samples=[{','.join(runs + unclear)}] for members, "
            f"or samples=[{','.join(runs)}] for a field"
        )
    return runs


def _with_samples(data: xr.Dataset, request: Request, states: list[str]) -> xr.Dataset:
    axes = _sample_axes(data, request, states)
    if any(data.sizes[axis] == 0 for axis in axes):
        raise DynflowError("the data have no samples: check the selection or the file")
    if axes != ["sample"]:
        if "sample" in data.dims:
            data = data.rename(sample="member")
            axes = ["member" if axis == "sample" else axis for axis in axes]
        data = data.drop_vars("sample", errors="ignore")
        data = data.stack(sample=axes, create_index=False) if axes else data.expand_dims("sample")
    for name in states:
        if "sample" not in data[name].dims:
            data[name] = data[name].expand_dims(sample=data.sizes["sample"])
    return data


def _evenly_spaced(data: xr.Dataset) -> xr.Dataset:
    times: Any = data.time.values
    clock, index, _ = place(times)
    if not np.array_equal(index, np.arange(len(index))):
        grid = clock.times(np.arange(index.max() + 1))
        grid = grid.astype(times.dtype if clock.dated else np.result_type(grid, times))
        grid[index] = times
        attrs = data.time.attrs
        data = data.assign_coords(time=index).reindex(time=np.arange(len(grid)))
        data = data.assign_coords(time=("time", grid, attrs))
    return data
