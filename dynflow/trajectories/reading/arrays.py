"""Arrays whose axes have no names: .npy, .npz, .mat, NumPy arrays, tensors and lists of them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.trajectories.clock import COUNTER
from dynflow.trajectories.reading.axes import FEW, roles
from dynflow.trajectories.reading.canonical import canonical
from dynflow.trajectories.reading.dates import as_times
from dynflow.trajectories.reading.request import Request, is_time, safe_name, word
from dynflow.trajectories.reading.runs import gather
from dynflow.trajectories.reading.time_columns import counts_evenly

UNNAMED = "x"
Pieces = list[np.ndarray]  # one array, or the runs of a list or a MATLAB cell array


def from_arrays(contents: Mapping[str, Any], request: Request) -> xr.Dataset:
    arrays = _numeric(contents)
    time_is_named = not all(re.fullmatch(r"-?\d+", name) for name in request.time or [])
    clocks = request.among("time array", request.time, arrays) if time_is_named else None
    clocks = clocks or [n for n in arrays if _is_clock(n, arrays[n]) and not request.wants(n)]
    keep = request.among("forcing or parameter", request.keep, arrays) or []
    series = {n: p for n, p in arrays.items() if n not in clocks + keep and p[0].size > 1}
    chosen = {name: series[name] for name in _chosen(series, request)}
    main = max(chosen, key=lambda name: chosen[name][0].ndim)
    clock = next((name for name in clocks if _fits(arrays[name], chosen[main])), None)
    if clock is None and time_is_named and not request.lenient:
        raise DynflowError(f"no axis of {main!r} is as long as {clocks[0]!r}: check time=")
    length = None if clock is None else arrays[clock][0].size
    about_axes = replace(request, time=None) if time_is_named else request
    columns, axes, lengths, left_out = _columns(chosen, main, length, about_axes)
    columns = _by_position(columns, request) if list(arrays) == [UNNAMED] else columns
    stamps = None if clock is None else np.concatenate([p.ravel() for p in arrays[clock]])
    first = next(iter(columns))
    matrix = first != main and len(columns) > 1 and not request.wants(first)
    if stamps is None and matrix and _is_ramp(columns[first].values[: lengths[0]], request):
        stamps = columns.pop(first).values
    wanted = request.variables
    if wanted is not None and not request.lenient:
        wanted = [n for asked in wanted for n in _parts(asked, columns) or [asked]]
    columns |= {name: _driver(name, arrays[name], lengths) for name in keep}
    runs = np.repeat(np.arange(len(lengths)), lengths)
    times, attrs = np.concatenate([np.arange(length) for length in lengths]), COUNTER
    if stamps is not None:
        times, attrs = as_times(np.resize(stamps, len(runs)), {}, clock or first)
    elif "dt" in arrays and arrays["dt"][0].size == 1:
        times, attrs = times * arrays["dt"][0].item(), {}
    notes = [f"axes of {main} read as ({', '.join(axes)})"] if len(axes) > 1 else []
    notes += [f"left out: {', '.join(left_out)}"] if left_out else []
    data = gather(columns, times, attrs, runs).assign_attrs(notes="; ".join(notes))
    data = canonical(data, replace(request, variables=wanted, time=None, samples=["sample"]))
    return data.assign_attrs(axes=" ".join(axes))


def _columns(
    arrays: dict[str, Pieces], main: str, length: int | None, request: Request
) -> tuple[dict[str, xr.Variable], list[str], list[int], list[str]]:
    """Variables along rows, the roles of the main array's axes, the runs' lengths, and misfits."""
    shape = arrays[main][0].shape
    alike = sum(pieces[0].shape == shape for pieces in arrays.values()) > 1
    axes = {name: roles(name, pieces, length, request, alike) for name, pieces in arrays.items()}
    runs = {name: [run for p in arrays[name] for run in _runs(p, axes[name])] for name in arrays}
    lengths = [len(run) for run in runs[main]]
    columns: dict[str, xr.Variable] = {}
    left_out = []
    for name in arrays:
        if len({run.shape[1:] for run in runs[name]}) > 1:
            raise DynflowError(f"the runs of {name!r} differ in more than length: check time=")
        if [len(run) for run in runs[name]] == lengths:
            columns |= _components(name, np.concatenate(runs[name]))
        elif request.variables is None and arrays[name][0].ndim == 1 < len(shape):
            left_out.append(name)  # parameters, or a grid
        else:
            raise DynflowError(
                f"the arrays {main} and {name} differ in their runs or steps: choose those that "
                f"belong together, like variables=[{main}]"
            )
    return columns, axes[main], lengths, left_out


def _numeric(contents: Mapping[str, Any], prefix: str = "") -> dict[str, Pieces]:
    """The arrays of numbers, with MATLAB's structures opened."""
    found: dict[str, Pieces] = {}
    for key, value in contents.items():
        name = safe_name(f"{prefix}{key}")
        if isinstance(value, Mapping):
            found |= _numeric(value, f"{name}_" if len(contents) > 1 else prefix)
            continue
        cells = isinstance(value, np.ndarray) and value.dtype.kind == "O"
        listed = isinstance(value, list | tuple) and all(
            np.ndim(v) and hasattr(v, "shape") for v in value
        )
        try:
            pieces = [_array(v) for v in (value.flat if cells else value if listed else [value])]
        except ValueError as error:
            raise DynflowError(
                f"the rows of {name!r} differ in length: give a list of arrays"
            ) from error
        if pieces and all(piece.dtype.kind in "biufMm" and piece.size for piece in pieces):
            found[name] = pieces
    return found


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        return np.asarray(value.numpy())
    if np.ma.isMaskedArray(value):
        return np.asarray(np.ma.filled(value.astype(float), np.nan))
    return np.asarray(value)


def _is_clock(name: str, pieces: Pieces) -> bool:
    timely = is_time(name) or word(name).startswith("time") or word(name).endswith(("_t", "_time"))
    vector = pieces[0].size == max(pieces[0].shape, default=0) > 1
    return timely and vector and (name != "T" or bool((np.diff(pieces[0].ravel()) > 0).all()))


def _is_ramp(values: np.ndarray, request: Request) -> bool:
    """Whether the first column of a matrix is its time."""
    enough = len(values) >= (2 if request.lenient else 8) and request.time != []
    return enough and bool((np.diff(values) > 0).all()) and counts_evenly(values)


def _fits(clock: Pieces, pieces: Pieces) -> bool:
    clock = clock * len(pieces) if len(clock) == 1 else clock
    pairs = zip(clock, pieces, strict=False)
    return len(clock) == len(pieces) and all(times.size in piece.shape for times, piece in pairs)


def _stem(name: str) -> str:
    return UNNAMED if re.fullmatch(rf"{UNNAMED}\d+", name) else re.sub(r"_\d+$", "", name)


def _chosen(series: dict[str, Pieces], request: Request) -> list[str]:
    if not series:
        raise DynflowError(
            "found no array of real numbers with more than one value: check the data"
        )
    if request.variables is None or list(series) == [UNNAMED]:
        return list(series)
    stems = [name if name in series else _stem(name) for name in request.variables]
    return request.among("variable", list(dict.fromkeys(stems)), series) or []


def _parts(name: str, columns: Mapping[str, xr.Variable]) -> list[str]:
    return [name] if name in columns else [part for part in columns if _stem(part) == name]


def _runs(array: np.ndarray, axes: list[str]) -> np.ndarray:
    """(sample, time, ...)"""
    if array.ndim != len(axes):
        raise DynflowError("the runs have different numbers of axes: give them the same")
    order = sorted(range(array.ndim), key=lambda k: (axes[k] != "sample", axes[k] != "time"))
    array = array.transpose(order)
    return array.reshape(-1, *array.shape[axes.count("sample") :])


def _components(name: str, rows: np.ndarray) -> dict[str, xr.Variable]:
    if rows[0].size == 1:
        return {name: xr.Variable("row", rows.ravel())}
    if rows.ndim == 2 and rows.shape[1] <= FEW:
        stem = name if name == UNNAMED else f"{name}_"
        return {f"{stem}{k}": xr.Variable("row", column) for k, column in enumerate(rows.T)}
    return {name: xr.Variable(["row", *(f"{name}_axis{k}" for k in range(rows.ndim - 1))], rows)}


def _by_position(columns: dict[str, xr.Variable], request: Request) -> dict[str, xr.Variable]:
    """A bare array given to a model holds that model's variables, in order."""
    names = request.variables or []
    if not request.lenient or set(names) <= set(columns):
        return columns
    if len(names) != len(columns):
        raise DynflowError(
            f"the array has {len(columns)} variables, but the model has {', '.join(names)}: give "
            "it the shape (time, variable), or give a Dataset"
        )
    return dict(zip(names, columns.values(), strict=True))


def _driver(name: str, pieces: Pieces, lengths: list[int]) -> xr.Variable:
    """A forcing series or a parameter, with a value for each row."""
    values = np.concatenate([piece.ravel() for piece in pieces])
    if len(values) == len(lengths) == lengths[0] > 1:
        raise DynflowError(f"{name!r} may run along time or samples: give it the shape of both")
    if len(values) in (1, len(lengths)):
        return xr.Variable("row", np.repeat(np.resize(values, len(lengths)), lengths))
    if len(values) == sum(lengths) and pieces[0].shape[-1] in (1, lengths[0]):
        return xr.Variable("row", values)
    if set(lengths) == {len(values)}:
        return xr.Variable("row", np.tile(values, len(lengths)))
    raise DynflowError(f"{name!r} fits neither the runs nor the steps: give it as (sample, time)")
