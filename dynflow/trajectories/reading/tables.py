"""From a table to a Dataset: which columns tell the time, which the run, and which are data."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.trajectories.clock import COUNTER
from dynflow.trajectories.reading import cells, dates
from dynflow.trajectories.reading.canonical import canonical
from dynflow.trajectories.reading.request import Request, is_run, is_time, safe_name, word
from dynflow.trajectories.reading.runs import gather

PARTS = {  # each part's names, the part that it refines, and its largest value
    "year": (r"year|yr|yyyy|yy|jahr", None, 9999),
    "month": (r"month|mon|mo|mm|mn|monat", "year", 12),
    "day": (r"day|dy|dd|da|tag", "month", 31),
    "day of year": (r"doy|day|jday|yday|day_?of_?year|julian_?day", "year", 366),
    "hour": (r"hour|hr|hh|hhmm|stunde", "day", 2400),
    "minute": (r"minute|min|mm|mn|mi", "hour", 59),
    "second": (r"second|sec|ss", "minute", 60),
}
ROW_NUMBER = re.compile(r"[Ii]ndex|Unnamed: \d+|[Rr]ow|rownames|No\.|Nr\.?|_#")
MAYBE_TIME = re.compile(r"T|(period|lead|frame|epoch)s?", re.IGNORECASE)  # or a measurement


def from_table(table: pd.DataFrame, request: Request) -> xr.Dataset:
    """The canonical Dataset of a table whose index holds the row numbers that messages quote."""
    about = table.attrs
    if table.empty:
        raise DynflowError("the table has no rows of data: check the file or the selection")
    table = _months_as_rows(_named(table, request))
    marks = {mark for name in table for mark in cells.decimal_marks(table[name])}
    marks = marks or ({about["decimal"]} if about.get("decimal") and _has_commas(table) else set())
    times, time_attrs, timing = _times(table, request, marks, about.get("units", {}))
    labelling = _run_columns(table.drop(columns=timing), request, times)
    runs = _run_numbers(table, labelling)
    if times is None:
        times = pd.Series(runs).groupby(runs).cumcount().to_numpy()
    columns, unused = {}, []
    for name in table.columns.drop(timing + labelling):
        wanted = request.wants(name)
        if not wanted and ROW_NUMBER.fullmatch(name):
            continue
        values = None
        if wanted or (request.variables is None and not (is_run(name) and _is_singular(name))):
            values = cells.numbers(table[name], marks)
        if wanted and values is None:
            raise DynflowError(f"{name!r} holds text, not numbers: leave it out or convert it")
        if values is None or (not wanted and _is_parameter(values, runs)):
            unused.append(name)
        elif name in ("time", "sample"):
            raise DynflowError(f"the column {name!r} is not the {name} axis: rename it")
        else:
            attrs = _units(name, about.get("units", {})) | {"missing_value": about.get("fills", [])}
            columns[name] = xr.Variable("row", values.to_numpy(), attrs)
    request.among("variable", request.variables, [*columns, *unused])
    request.among("forcing or parameter", request.keep, [*columns, *unused])
    data = gather(columns, times, time_attrs, runs, table.index.to_numpy())
    firsts = np.unique(runs, return_index=True)[1]
    for name in labelling:
        labels = table[name].to_numpy()[firsts]
        data.coords[name] = ("sample", labels.astype(str) if labels.dtype.kind == "O" else labels)
    notes = about.get("notes", []) + ([f"runs by {', '.join(labelling)}"] if labelling else [])
    if unused and request.variables is None:
        notes.append(f"left out: {', '.join(unused)}")
    data.attrs["notes"] = "; ".join(notes)
    return canonical(data, replace(request, time=None, samples=["sample"]))


def from_pandas(table: pd.DataFrame | pd.Series, request: Request) -> xr.Dataset:
    if isinstance(table, pd.Series):
        table = table.to_frame("x" if table.name is None else table.name)
    index = table.index
    if index.names == [None] and not isinstance(index, pd.RangeIndex):
        # Row numbers of a filtered table still show where its gaps are.
        timed = index.dtype.kind != "i" or index.is_unique and index.is_monotonic_increasing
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


def _named(table: pd.DataFrame, request: Request) -> pd.DataFrame:
    labels = ["_".join(map(str, n)).strip("_") if isinstance(n, tuple) else str(n) for n in table]
    numbered = [label for label in labels if label] == [
        str(k) for k in range(sum(map(bool, labels)))
    ]
    names = [
        safe_name(f"x{label}" if numbered and label else label.strip() or f"Unnamed: {k}")
        for k, label in enumerate(labels)
    ]
    table = table.set_axis(names, axis=1)
    twice = table.columns[table.columns.duplicated()]
    for name in twice:
        if request.variables is None or request.wants(name) or is_time(name):
            raise DynflowError(f"two columns are called {name!r}: rename one")
    table = table.drop(columns=twice)
    for name in table:
        if isinstance(table[name].dtype, pd.PeriodDtype):
            table[name] = table[name].dt.to_timestamp()
        elif isinstance(table[name].dtype, pd.DatetimeTZDtype):
            table[name] = table[name].dt.tz_convert(None)
    return table


def _months_as_rows(table: pd.DataFrame) -> pd.DataFrame:
    """A climate table with a row for each year and a column for each month is one series."""
    months = [name for name in table if word(name)[:3] in cells.MONTHS and word(name).isalpha()]
    if [word(name)[:3] for name in months] != cells.MONTHS or months[0] == table.columns[0]:
        return table
    year = next((name for name in table if re.fullmatch(PARTS["year"][0], word(name))), None)
    marks = {mark for name in months for mark in cells.decimal_marks(table[name])}
    values = [cells.numbers(table[name], marks) for name in months]
    if any(column is None for column in values):
        return table
    long = {
        "year": np.repeat(table[year or table.columns[0]].to_numpy(), 12),
        "month": np.tile(np.arange(1, 13), len(table)),
        "value": np.column_stack(values).ravel(),  # type: ignore[arg-type]
    }
    return pd.DataFrame(long, pd.RangeIndex(1, 12 * len(table) + 1))


def _has_commas(table: pd.DataFrame) -> bool:
    written = [
        cells.texts(table[name].iloc[:5000]) for name in table if table[name].dtype.kind == "O"
    ]
    return any(column.str.fullmatch(r"-?\d+,\d+").any() for column in written)


def _units(name: str, listed: dict[str, str]) -> dict[str, str]:
    """From the row of units, or from a name like "depth (m)"."""
    bracketed = re.search(r"[(\[]([^()\[\]]+)[)\]]$", name)
    units = {safe_name(k): v for k, v in listed.items()}.get(name) or (bracketed and bracketed[1])
    return {"units": units.replace("_per_", "/")} if units else {}


def _times(
    table: pd.DataFrame, request: Request, marks: set[str], units: dict[str, str]
) -> tuple[np.ndarray | None, dict[str, Any], list[str]]:
    """Each row's time, its attributes, and the columns that it came from."""
    asked = request.among("time column", request.time, table.columns)
    free = asked or [n for n in table if not request.wants(n) and n not in (request.samples or [])]
    written = {name: cells.texts(table[name].iloc[:200]) for name in free}
    dated = [n for n in free if table[n].dtype.kind in "OM" and dates.looks_like_dates(written[n])]
    hours = [n for n in free if len(written[n]) and written[n].str.fullmatch(cells.HOUR).all()]
    dated += [n for n in free if n not in dated + hours and re.search(r"^date|yyyymm", word(n))]
    dated.sort(key=lambda name: not is_time(name))

    def single(name: str) -> tuple[np.ndarray, dict[str, Any]]:
        column = table[name]
        if column.dtype.kind == "O" and not dates.looks_like_dates(written[name]):
            numbers = None if name in hours else cells.numbers(column, marks)
            column = column if numbers is None else numbers
        if column.dtype.kind in "fiu":
            whole = column.notna().all() and (column % 1 == 0).all() and column.abs().max() < 2**62
            column = column.astype("int64" if whole else float)
        return dates.as_times(column.to_numpy(), _units(name, units), name, table.index.to_numpy())

    parts, used = {}, []
    if dated and (first := single(dated[0]))[0].dtype.kind == "M":
        if (first[0] != first[0].astype("datetime64[D]")).any():
            return *first, dated[:1]
        parts, used = {"date": pd.Series(first[0], table.index)}, dated[:1]
    _add_parts(table[[n for n in free if n not in hours]], marks, parts, used)
    if hours and {"date", "day", "day of year"} & set(parts) and "hour" not in parts:
        clock = dates.time_of_day(cells.texts(table[hours[0]])).reindex(table.index)
        if (
            len(set(clock.dt.seconds)) <= max(len(clock) / 2, 24)
            or parts.get("date", clock).duplicated().any()
        ):
            parts["second"], used = clock.dt.total_seconds(), [*used, hours[0]]
    if asked and len(asked) > 1 and set(used) != set(asked):
        raise DynflowError(
            f"cannot make dates of {', '.join(asked)}: call the columns year, month, day, hour, "
            "minute and second, and check their values"
        )
    if "date" in parts or len(parts) > 1:
        return dates.from_parts(parts), {}, used
    name = (
        asked[0]
        if asked
        else next(iter(dated or _named_like_time(table, free, marks, request)), None)
    )
    return (None, COUNTER, []) if name is None else (*single(name), [name])


def _add_parts(
    table: pd.DataFrame, marks: set[str], parts: dict[str, pd.Series], used: list[str]
) -> None:
    for part, (pattern, coarser, largest) in PARTS.items():
        days = {"date", "day", "day of year"} & set(parts)
        if not (days if coarser == "day" else coarser in parts or (not coarser and not parts)):
            continue
        if part == "day of year" and days:
            continue
        for name in (n for n in table if re.fullmatch(pattern, word(n)) and n not in used):
            values = cells.numbers(table[name], marks)
            if values is None and part == "month":
                numbers = {month: k + 1 for k, month in enumerate(cells.MONTHS)}
                values = table[name].astype(str).str.strip().str[:3].str.lower().map(numbers)
            if values is None or values.isna().all() or values.quantile(0.9) > largest:
                continue
            if part == "second" or (values.dropna() % 1 == 0).all():
                parts[part] = values
                used.append(name)
                break


def _named_like_time(
    table: pd.DataFrame, free: list[str], marks: set[str], request: Request
) -> list[str]:
    """Columns that may hold the time as a number, the likeliest first."""

    def steps(name: str) -> np.ndarray:
        values = cells.numbers(table[name], marks)
        return np.zeros(1) if values is None else np.diff(values.to_numpy())

    named = [
        name
        for name in free
        if is_time(name) or word(name).startswith("time_")
        if name == "t"
        or not MAYBE_TIME.fullmatch(word(name))
        or abs(np.sign(steps(name)).sum()) > 0.6 * (len(table) - 1)
    ]
    first = table.columns[0]
    if (
        not named
        and first in free
        and table.shape[1] > 1
        and len(table) >= (2 if request.lenient else 8)
    ):
        gaps = steps(first)
        usual = np.median(gaps)
        if usual and np.mean(np.isclose(gaps, usual, rtol=0.02)) > 0.6 and (gaps * usual > 0).all():
            named = [first]
    return sorted(named, key=lambda name: not re.fullmatch(r"t|time.*", word(name)))


def _is_singular(name: str) -> bool:
    return not word(name).endswith("s") or word(name) == "ens"


def _run_columns(table: pd.DataFrame, request: Request, times: np.ndarray | None) -> list[str]:
    asked = request.among("column of runs", request.samples, table.columns)
    if asked is not None:
        return asked
    named = [name for name in table if is_run(name) and not request.wants(name)]
    singular = [name for name in named if _is_singular(name)]
    if times is not None and pd.Index(times).has_duplicates:
        labels = [name for name in singular if table[name].nunique() < len(table)]
        return (
            labels
            or singular
            or [n for n in named if table[n].nunique() <= len(table) / 4 and not word(n) == "cases"]
        )
    # Without repeated times, only a label that stays the same for a stretch marks a run.
    return [
        name
        for name in singular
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
