"""Several files as one Dataset: stretches of time, runs, or variables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.trajectories.clock import COUNTER, OFFSET, Clock, kind_of
from dynflow.trajectories.reading.canonical import canonical
from dynflow.trajectories.reading.request import NothingWanted, Request, is_run
from dynflow.trajectories.reading.runs import gather

Opener = Callable[[Request], xr.Dataset]


def join(sources: Sequence[Opener], request: Request) -> xr.Dataset:
    """Parts that follow each other in time continue a run, and parts that overlap are more runs."""
    if len(sources) == 1:
        return sources[0](request)
    wanted = None if request.variables is None else request.variables + request.keep
    each = replace(request, variables=wanted, partial=True)
    by_variables: dict[tuple[str, ...], list[xr.Dataset]] = {}
    for opener in sources:
        try:
            part = opener(each)
        except NothingWanted:
            continue
        by_variables.setdefault(tuple(sorted(map(str, part.data_vars))), []).append(part)
    if not by_variables:
        return sources[0](request)  # says which names there are
    names = [name for group in by_variables for name in group]
    if len(set(names)) < len(names):
        listed = " and ".join(f"({', '.join(group)})" for group in list(by_variables)[:2])
        raise DynflowError(f"the files hold different variables, {listed}: choose with variables=")
    try:
        groups = [_runs(_continued(parts)) for parts in by_variables.values()]
        if len(groups) > 1:
            groups = [g.isel(sample=0, drop=True) if g.sizes["sample"] == 1 else g for g in groups]
        data = xr.merge(groups, join="outer", compat="no_conflicts")
    except DynflowError:
        raise
    except (ValueError, TypeError) as error:
        raise DynflowError("the files differ in their grids or runs: narrow the pattern") from error
    data.attrs["notes"] = "; ".join(
        filter(None, [f"{len(sources)} files", data.attrs.get("notes")])
    )
    return canonical(
        data, replace(request, time=None, samples=["sample"] * ("sample" in data.dims))
    )


def _continued(parts: list[xr.Dataset]) -> list[xr.Dataset]:
    """Join the parts that bear the same run labels and do not overlap in time."""
    if (
        len(
            {
                (kind_of(p.time.values).replace("int", "float"), p.time.attrs.get("units"))
                for p in parts
            }
        )
        > 1
    ):
        raise DynflowError("the files have different calendars or time units: convert them to one")
    for name in parts[0].data_vars:
        if len({part[name].attrs.get("units") for part in parts} - {None}) > 1:
            raise DynflowError(f"the files give {name!r} in different units: convert them to one")
    by_labels: dict[str, list[xr.Dataset]] = {}
    for part in parts:
        labels = {
            n: np.ravel(c).tolist()
            for n, c in part.coords.items()
            if is_run(n) or c.dims == ("sample",)
        }
        by_labels.setdefault(f"{part.sizes['sample']} {labels}", []).append(part)
    joined = []
    for group in by_labels.values():
        ordered = sorted(group, key=lambda part: part.time.values[0])
        follow = all(a.time.values[-1] < b.time.values[0] for a, b in pairwise(ordered))
        if follow and group[0].time.attrs != COUNTER and OFFSET not in group[0].coords:
            whole = xr.concat(ordered, "time", "all", "minimal", "override", join="exact")
            group = [canonical(whole, Request(list(map(str, whole.data_vars)), lenient=True))]
        joined += group
    return joined


def _runs(parts: list[xr.Dataset]) -> xr.Dataset:
    if len(parts) == 1:
        return parts[0]
    xr.align(*parts, join="exact", exclude=["sample", "time"])
    times = []
    for part in parts:
        if OFFSET in part.coords:
            clock, steps = Clock.of(part.time), np.arange(part.sizes["time"])
            times += [clock.times(offset + steps) for offset in part[OFFSET].values]
        else:
            times += [part.time.values] * part.sizes["sample"]
    first, columns = parts[0], {}
    for name, array in first.data_vars.items():
        field = [dim for dim in array.dims if dim not in ("sample", "time")]
        shape = [array.sizes[dim] for dim in field]
        sized = [
            p[name].variable.set_dims({d: p.sizes[d] for d in ("sample", "time", *field)})
            for p in parts
        ]
        rows = np.concatenate([variable.values.reshape(-1, *shape) for variable in sized])
        columns[str(name)] = xr.Variable(["row", *field], rows, array.attrs)
    runs = np.repeat(np.arange(len(times)), [len(run) for run in times])
    data = gather(columns, np.concatenate(times), first.time.attrs, runs)
    grid = {
        n: c for n, c in first.coords.items() if c.dims and not {"sample", "time"} & set(c.dims)
    }
    return data.assign_coords(grid).assign_attrs(first.attrs)
