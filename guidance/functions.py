"""The functions of the event language. Reductions run over every axis, and skip missing cells."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynflow.core.errors import DynflowError, unknown
from dynflow.guidance.quantities import (
    Condition,
    Count,
    Number,
    Value,
    as_condition,
    as_number,
    elementwise,
    spread,
)


def integer(value: Value) -> int:
    if not (isinstance(value, Number) and value.constant and float(value.data).is_integer()):
        raise DynflowError("this needs a whole number: write one, such as 3")
    return int(float(value.data))


def _flat(data: Tensor) -> Tensor:
    return data.reshape(len(data), -1)


def _lowest_if_missing(data: Tensor) -> Tensor:
    return data.masked_fill(data.isnan(), -torch.inf)


def _largest(data: Tensor) -> Tensor:
    return _lowest_if_missing(data).amax(1).masked_fill(data.isnan().all(1), torch.nan)


def _deviation(data: Tensor) -> Tensor:
    return (data - data.nanmean(1, keepdim=True)).square().nanmean(1).sqrt()


def _reduced(function: Callable[[Tensor], Tensor], value: Value) -> Number:
    number = as_number(value)
    guide = None if number.guide is None else function(_flat(number.guide))
    return Number(function(_flat(number.data)), guide=guide, constant=number.constant)


def _maximum(value: Value, *others: Value) -> Number:
    if others:
        return elementwise(lambda *parts: reduce(torch.maximum, parts), value, *others)
    return _reduced(_largest, value)


def _minimum(value: Value, *others: Value) -> Number:
    if others:
        return elementwise(lambda *parts: reduce(torch.minimum, parts), value, *others)
    return _reduced(lambda data: -_largest(-data), value)


def _any(value: Value) -> Condition:
    condition = as_condition(value)
    return Condition(_flat(condition.holds).any(1), _largest(_flat(condition.margin)), {})


def _all(value: Value) -> Condition:
    return _any(as_condition(value).negated()).negated()


def _counted(total: Tensor, condition: Condition, reach: Callable[[int], Tensor]) -> Count:
    margin = _lowest_if_missing(_flat(condition.margin))
    nearest_miss = margin.masked_fill(_flat(condition.holds), -torch.inf).amax(1)
    table = torch.arange(margin.shape[1] + 1, dtype=torch.float64)
    guide = total + 1 / (1 + nearest_miss.abs())
    return Count(total.double(), guide=guide, table=table, reach=reach)


def _count(value: Value) -> Count:
    """The condition holds k times or more when its k-th largest margin is positive."""
    condition = as_condition(value)
    margin = _lowest_if_missing(_flat(condition.margin))
    total = _flat(condition.holds).sum(1)
    return _counted(total, condition, lambda k: margin.topk(k).values[:, -1])


def _longest_run(value: Value) -> Count:
    """A run of k steps exists when some window of k steps has only positive margins."""
    condition = as_condition(value)
    if list(condition.axes) != ["time"]:
        raise DynflowError("this needs one condition a step: write it like longest_run(x > 1)")
    margin = _lowest_if_missing(condition.margin)
    so_far = condition.holds.cumsum(1)
    run = so_far - (so_far * ~condition.holds).cummax(1).values
    return _counted(run.amax(1), condition, lambda k: margin.unfold(1, k, 1).amin(2).amax(1))


def _sum(value: Value) -> Number:
    if isinstance(value, Condition):
        return _count(value)
    return _reduced(lambda data: data.nansum(1), value)


def _mean(value: Value) -> Number:
    if isinstance(value, Condition):
        present = int(_flat(~value.margin.isnan()).sum(1).max())
        return elementwise(lambda count: count / present, _count(value))
    return _reduced(lambda data: data.nanmean(1), value)


def _along_time(
    value: Value, least: int, function: Callable[[Tensor], Tensor], axis: str = "time"
) -> Number:
    number = as_number(value)
    names = list(number.axes)
    if "time" not in names or len(number.axes["time"]) < least:
        raise DynflowError(f"this needs a series of at least {least} steps: give it a longer one")
    dim = 1 + names.index("time")
    data = function(number.data.movedim(dim, -1)).movedim(-1, dim)
    axes = [
        (axis, np.arange(data.shape[dim])) if name == "time" else (name, positions)
        for name, positions in number.axes.items()
    ]
    return Number(data, dict(axes))


def _rolling_mean(value: Value, width: Value) -> Number:
    """The mean of each full window, so the series gets shorter by width - 1 steps."""
    steps = integer(width)
    if steps < 1:
        raise DynflowError("the window is empty: give it a width of at least 1")
    return _along_time(value, steps, lambda data: data.unfold(-1, steps, 1).mean(-1))


def _is_angle(coordinate: xr.DataArray, direction: str, names: tuple[str, ...]) -> bool:
    units = str(coordinate.attrs.get("units", "")).lower()
    return units.endswith(direction) or str(coordinate.name).lower() in names


def regional_mean(value: Value, layout: xr.Dataset, box: dict[str, tuple[float, float]]) -> Number:
    """The mean over a field's cells with coordinates in `box`, weighted by cos(latitude)."""
    number = as_number(value)
    cells = {name: positions for name, positions in number.axes.items() if name in layout.dims}
    cells.pop("time", None)
    if not cells:
        raise DynflowError("this needs a field: use mean() for a series")
    grid = layout.isel(cells)
    weight = xr.DataArray(np.ones([len(positions) for positions in cells.values()]), dims=[*cells])
    coordinates = {
        str(name): grid[name]
        for name in [*cells, *grid.coords]
        if grid[name].dims and set(grid[name].dims) <= set(cells) and grid[name].dtype.kind in "fiu"
    }
    for name, (low, high) in box.items():
        if name not in coordinates:
            raise unknown("coordinate", name, coordinates)
        where = coordinates[name].variable
        if _is_angle(coordinates[name], "east", ("lon", "longitude")) and high - low < 360:
            weight = weight * ((where - low) % 360 <= (high - low) % 360)
        else:
            weight = weight * ((where >= min(low, high)) & (where <= max(low, high)))
    if not weight.any():
        spans = (f"{n} {coordinates[n].min():g} to {coordinates[n].max():g}" for n in box)
        raise DynflowError(f"no cell lies in this region: choose within {', '.join(spans)}")
    latitudes = [c for c in coordinates.values() if _is_angle(c, "north", ("lat", "latitude"))]
    if latitudes:
        weight = weight * np.cos(np.deg2rad(latitudes[0].variable))
    weights = spread(torch.tensor(weight.fillna(0).values)[None], cells, number.axes)
    dims = [1 + list(number.axes).index(name) for name in cells]
    total = (number.data * weights).nansum(dims) / (~number.data.isnan() * weights).sum(dims)
    return Number(total, {name: at for name, at in number.axes.items() if name not in cells})


def _each(function: Callable[[Tensor], Tensor]) -> Callable[[Value], Value]:
    return lambda value: elementwise(function, value)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": _each(torch.abs),
    "sqrt": _each(torch.sqrt),
    "exp": _each(torch.exp),
    "log": _each(torch.log),
    "sin": _each(torch.sin),
    "cos": _each(torch.cos),
    "max": _maximum,
    "min": _minimum,
    "mean": _mean,
    "sum": _sum,
    "std": partial(_reduced, _deviation),
    "any": _any,
    "all": _all,
    "count": _count,
    "longest_run": _longest_run,
    "rolling_mean": _rolling_mean,
    "diff": lambda value: _along_time(value, 2, torch.diff),
    "rfft": lambda value: _along_time(value, 1, torch.fft.rfft, axis="frequency"),
}
