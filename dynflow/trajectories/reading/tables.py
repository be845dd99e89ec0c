"""From a table to a Dataset: which columns tell the time, which the run, and which are data."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.trajectories.reading import cells
from dynflow.trajectories.reading.canonical import canonical
from dynflow.trajectories.reading.request import Request, is_run, is_time, safe_name, word
from dynflow.trajectories.reading.reshaping import reshaped
from dynflow.trajectories.reading.runs import gather
from dynflow.trajectories.reading.time_columns import TimeFinder

ROW_NUMBER = re.compile(r"[Ii]ndex|Unnamed: \d+|[Rr]ow|rownames|No\.|Nr\.?|_#")


def from_table(table: pd.DataFrame, request: Request) -> xr.Dataset:
    """The canonical Dataset of a table whose index holds the row numbers that messages quote."""
    about, table.attrs = table.attrs, {}
    if table.empty:
        raise DynflowError("the table has no rows of data: check the file or the selection")
    table = _named(table)
    marks = {mark for name in table for mark in cells.decimal_marks(table[name])}
    if not marks and about.get("separator") == ";" and _has_commas(table):
        marks = {","}
    table, layout = reshaped(table, request, marks)
    listed = {safe_name(name): unit for name, unit in about.get("units", {}).items()}
    units = {name: _units(name, listed) for name in table}
    times, time_attrs, timing = TimeFinder(table, request, marks, units).find()
    labelling = _run_columns(table.drop(columns=timing), request, times)
    runs = _run_numbers(table, labelling)
    if times is None:
        times = pd.Series(runs).groupby(runs).cumcount().to_numpy()
    others = [name for name in table if name not in timing + labelling]
    request.among("variable", request.variables, others)
    request.among("forcing or parameter", request.keep, others)
    columns = {}
    for name in others:
        if (values := _measurements(table[name], request, marks, runs)) is not None:
            attrs = units[name] | {"missing_value": about.get("fills", [])}
            columns[name] = xr.Variable("row", values.to_numpy(), attrs)
    data = gather(columns, times, time_attrs, runs, table.index.to_numpy())
    firsts = np.unique(runs, return_index=True)[1]
    for name in labelling:
        labels = table[name].to_numpy()[firsts]
        data.coords[name] = ("sample", labels.astype(str) if labels.dtype.kind == "O" else labels)
    notes = [
        *about.get("notes", []),
        layout,
        f"runs by {', '.join(labelling)}" if labelling else "",
    ]
    unused = [name for name in others if name not in columns and not ROW_NUMBER.fullmatch(name)]
    if unused and request.variables is None:
        notes.append(f"left out: {', '.join(unused)}")
    data.attrs["notes"] = "; ".join(filter(None, notes))
    return canonical(data, replace(request, time=None, samples=["sample"]))


def _measurements(
    column: pd.Series, request: Request, marks: set[str], runs: np.ndarray
) -> pd.Series | None:
    """A column's numbers, if it is asked for or, when none is, if it can be part of the state."""
    name = str(column.name)
    if request.wants(name):
        if name in ("time", "sample"):
            raise DynflowError(f"the column {name!r} is not the {name} axis: rename it")
        if (values := cells.numbers(column, marks)) is None:
            raise DynflowError(f"{name!r} holds text, not numbers: leave it out or convert it")
        return values
    if request.variables is not None or ROW_NUMBER.fullmatch(name) or _is_label(name):
        return None
    values = None if name == "time" else cells.numbers(column, marks)
    return None if values is None or _is_parameter(values, runs) else values


def from_pandas(table: pd.DataFrame | pd.Series, request: Request) -> xr.Dataset:
    if isinstance(table, pd.Series):
        table = table.to_frame("x" if table.name is None else table.name)
    index = table.index
    if index.names == [None] and not isinstance(index, pd.RangeIndex):
        # Row numbers of a filtered table still show where its gaps are.
        timed = index.dtype.kind != "i" or (index.is_unique and index.is_monotonic_increasing)
        if timed and not request.time and not any(map(is_time, table.columns)):
            table = table.rename_axis("time" if index.dtype.kind != "i" else "index")
        elif index.dtype.kind != "i":
            table = table.rename_axis("index")
    levels = [name for name in table.index.names if name not in table.columns]
    if levels != [None] and levels:
        table = table.reset_index(None if len(levels) == table.index.nlevels else levels)
    table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
    table.attrs = {}
    return from_table(table, request)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    labels = ["_".join(map(str, n)).strip("_") if isinstance(n, tuple) else str(n) for n in table]
    numbered = all(label == str(k) for k, label in enumerate(filter(str.isdigit, labels)))
    names = [
        safe_name(f"x{label}" if numbered and label.isdigit() else label.strip() or f"Unnamed: {k}")
        for k, label in enumerate(labels)
    ]
    counts, seen = Counter(names), Counter[str]()
    for k, name in enumerate(names):
        if counts[name] > 1:
            seen[name] += 1
            names[k] = f"{name}_{seen[name]}"
            if is_time(name) or names[k] in counts:
                raise DynflowError(f"two columns are called {name!r}: rename one")
    table = table.set_axis(names, axis=1)
    for name in table:
        if isinstance(table[name].dtype, pd.PeriodDtype):
            table[name] = table[name].dt.to_timestamp()
        elif isinstance(table[name].dtype, pd.DatetimeTZDtype):
            table[name] = table[name].dt.tz_convert(None)
    return table


def _has_commas(table: pd.DataFrame) -> bool:
    written = [
        cells.texts(table[name].iloc[:5000]) for name in table if table[name].dtype.kind == "O"
    ]
    return any(column.str.fullmatch(r"-?\d+,\d+").any() for column in written)


def _units(name: str, listed: dict[str, str]) -> dict[str, str]:
    """From the row of units, or from a name like "depth (m)"."""
    bracketed = re.search(r"[(\[]([^()\[\]]+)[)\]]$", name)
    units = listed.get(name) or (bracketed and bracketed[1])
    return {"units": units.replace("_per_", "/")} if units else {}


def _is_label(name: str) -> bool:
    """Whether a column may label runs. A plural, like "cases", counts something."""
    return is_run(name) and (not word(name).endswith("s") or word(name) == "ens")


def _run_columns(table: pd.DataFrame, request: Request, times: np.ndarray | None) -> list[str]:
    asked = request.among("column of runs", request.samples, table.columns)
    if asked is not None:
        return asked
    named = [name for name in table if _is_label(name) and not request.wants(name)]
    if times is not None and pd.Index(times).has_duplicates:
        return [name for name in named if table[name].nunique() < len(table)] or named
    # Without repeated times, only a label that stays the same for a stretch marks a run.
    return [
        name
        for name in named
        if table[name].nunique() <= len(table) / 2
        if times is None or (table[name] != table[name].shift()).sum() == table[name].nunique()
    ]


def _run_numbers(table: pd.DataFrame, labelling: list[str]) -> np.ndarray:
    for name in labelling:
        if table[name].isna().any():
            raise DynflowError(f"row {table[name].isna().idxmax()} has no {name}: fill it in")
        if table[name].dtype.kind == "O":
            labels = table[name].astype(str).str.strip()
            table[name] = (
                labels.astype(int) if labels.str.fullmatch(r"0|[1-9]\d{0,15}").all() else labels
            )
        elif table[name].dtype.kind == "f" and (table[name] % 1 == 0).all():
            table[name] = table[name].astype("int64")
    return table.groupby(labelling).ngroup().to_numpy() if labelling else np.zeros(len(table), int)


def _is_parameter(values: pd.Series, runs: np.ndarray) -> bool:
    """Whether a column differs between runs but never changes within one."""
    if not 0 < runs.max() < len(runs) / 4:
        return False
    by_run = values.groupby(runs)
    return bool(not (by_run.max() > by_run.min()).any() and values.max() > values.min())
