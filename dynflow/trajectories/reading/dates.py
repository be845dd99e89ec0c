"""Times as files write them: CF units, text, packed digits, or parts in several columns."""

import re
import warnings
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.trajectories.clock import SECONDS_IN, UNIT_NAMES, Clock, place
from dynflow.trajectories.reading.cells import DATE, HOUR
from dynflow.trajectories.reading.request import word

Attrs = dict[Any, Any]
PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}
SHORT_YEAR = re.compile(r"^(\d\d?[/.]\d\d?[/.]|(?:\d\d?-)?[A-Za-z]{3}-)(\d\d)( .*|)$")
THREE_NUMBERS = re.compile(r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)(?!\d)(.*)$")


def as_times(
    values: np.ndarray, attrs: Attrs, name: str, rows: np.ndarray | None = None
) -> tuple[np.ndarray, Attrs]:
    """Numbers, datetime64 or cftime dates, and the attributes that still describe them."""
    rows = np.arange(1, len(values) + 1) if rows is None else rows
    dated = {key: value for key, value in attrs.items() if key not in ("units", "calendar")}
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s"), dated | {"units": "s"}
    if values.dtype.kind == "M" or isinstance(values[0], cftime.datetime):
        return values, dated
    if values.dtype.kind not in "iuf":
        cells = pd.Series(values.astype(str) if values.dtype.kind == "S" else values, rows)
        cells = cells.dropna().astype(str).str.strip()
        if len(cells) and cells.str.fullmatch(HOUR).all():
            return as_times(time_of_day(cells).reindex(rows).to_numpy(), attrs, name)
        return _from_text(cells, name).reindex(rows).to_numpy(), dated
    if not np.isfinite(values).all():
        raise DynflowError(
            f"row {rows[~np.isfinite(values)][0]} has no time: fill it in or remove it"
        )
    if " since " in str(attrs.get("units", "")):
        return _from_cf(values, attrs), dated
    hint = f"{word(name)} {attrs.get('units', '')}".lower()
    if (packed := _from_digits(values, certain="date" in hint or "yyyy" in hint)) is not None:
        return packed, dated
    unit = UNIT_NAMES.get(word(name), word(name).removesuffix("s"))
    unit = "day" if unit == "date" and 10_000 < values.min() < 1e6 else unit  # a serial number
    if re.search("stamp|epoch|unix", word(name)) and 1e8 < values.min() < 1e10:
        unit = "second"
    return values, ({"units": unit} if unit in SECONDS_IN else {}) | attrs


def looks_like_dates(cells: pd.Series) -> bool:
    return bool(len(cells) and cells.iloc[:200].astype(str).str.fullmatch(DATE).mean() > 0.5)


def time_of_day(cells: pd.Series) -> pd.Series:
    return pd.to_timedelta(cells.mask(cells.str.count(":") == 1, cells + ":00"), errors="coerce")


def from_parts(parts: dict[str, pd.Series]) -> np.ndarray:
    """Dates from a year or a date, and any of month, day, day of year, hour, minute and second."""
    if "date" in parts:
        dates = parts["date"]
    else:
        if "quarter" in parts:
            parts = parts | {"month": 3 * parts["quarter"] - 2}
        calendar = pd.DataFrame({key: parts.get(key, 1) for key in ("year", "month", "day")})
        if calendar["year"].max() < 100:
            raise DynflowError("the years have two digits: write them with four")
        dates = pd.to_datetime(calendar, errors="coerce")
        if dates.isna().any():
            row = dates.isna().idxmax()
            written = "-".join(f"{part:g}" for part in calendar.loc[row])
            raise DynflowError(
                f"row {row} has the date {written}, which does not exist: correct it"
            )
    if "day of year" in parts:
        dates = dates + pd.to_timedelta(parts["day of year"] - 1, "D")
    if "hour" in parts and parts["hour"].max() >= 100:  # 0630 for half past six
        parts = parts | {"hour": parts["hour"] // 100, "minute": parts["hour"] % 100}
    for key in {"hour", "minute", "second"} & set(parts):
        dates = dates + pd.to_timedelta(parts[key] * SECONDS_IN[key], "s")
    return dates.to_numpy()


def _from_cf(values: np.ndarray, attrs: Attrs) -> np.ndarray:
    units, calendar = str(attrs["units"]), str(attrs.get("calendar", "standard"))
    calendar = {"360": "360_day", "365": "noleap"}.get(calendar, calendar)
    unit, _, epoch = units.partition(" since ")
    months = {"month": 1, "year": 12, "common_year": 12}.get(unit.strip().lower().removesuffix("s"))
    try:
        if months is None:
            return _decoded(values, units, calendar)
        first = _decoded(np.zeros(1), f"days since {epoch}", calendar)
    except (ValueError, OverflowError) as error:
        raise DynflowError(
            f"cannot read times in {units!r} with the calendar {calendar!r}: correct them"
        ) from error
    clock, _, _ = place(first)
    monthly = Clock(clock.kind, in_month=0.0)
    return monthly.times(monthly.positions(first) + np.floor(values * months + 0.05))


def _decoded(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    coded = xr.Variable("time", values, {"units": units, "calendar": calendar})
    with warnings.catch_warnings(action="ignore"):  # of falling back on cftime, which suits us
        return xr.coders.CFDatetimeCoder().decode(coded).values


def _from_digits(values: np.ndarray, certain: bool) -> np.ndarray | None:
    """Dates written like 198201 or 19820131. A mere counter would not skip from 12 to 01."""
    digits = len(f"{values.max():.0f}")
    if (
        digits not in PACKED
        or (values % 1).any()
        or not 1000 < values.min() / 10 ** (digits - 4) < 2500
    ):
        return None
    if not certain and len(np.unique(np.diff(np.unique(values)))) < 2:
        return None
    dates = pd.to_datetime(
        values.astype("int64").astype(str), format=PACKED[digits], errors="coerce"
    )
    return None if dates.isna().any() else dates.to_numpy()


def _from_text(cells: pd.Series, name: str) -> pd.Series:
    distinct = cells.drop_duplicates()
    written, distinct = distinct, _four_digit_years(distinct)
    parts = distinct.str.extract(THREE_NUMBERS)
    if len(parts) and parts[0].notna().mean() > 0.5:
        dates = _day_or_month_first(distinct, parts, name)
    else:
        dates = _parsed(distinct, "ISO8601")
        others = distinct[dates.isna()]
        named = others.str.contains(r"\d{4}") & others.str.fullmatch(DATE)
        if named.any() and len(others) > len(distinct) / 2:
            dates = _parsed(distinct.where(dates.notna() | named.reindex(dates.index)), "mixed")
    if dates.isna().any():
        row = dates.isna().idxmax()
        raise DynflowError(
            f"row {row} of {name!r} has {written[row]!r}, which is not a date: write it like "
            "2024-01-31, or name another time column with time="
        )
    return cells.map(pd.Series(dates.to_numpy(), written.to_numpy()))


def _four_digit_years(cells: pd.Series) -> pd.Series:
    """A spreadsheet's 1/31/90 or Jan-90, as part of one stretch of years that ends before 2050."""
    parts = cells.str.extract(SHORT_YEAR)
    if parts[1].isna().any() or cells.empty:
        return cells
    years = parts[1].astype(int)
    used = np.unique(years)
    last = used[np.diff(used, append=used[0] + 100).argmax()]
    years = last + (2000 if last < 50 else 1900) - (last - years) % 100
    return parts[0] + years.astype(str) + parts[2]


def _parsed(cells: pd.Series, style: str) -> pd.Series:
    """Times with a zone become UTC, which has no jumps."""
    return pd.to_datetime(cells, format=style, errors="coerce", utc=True).dt.tz_localize(None)


def _day_or_month_first(cells: pd.Series, parts: pd.DataFrame, name: str) -> pd.Series:
    """The reading of 01/02/2024 under which every date exists or, failing that, none is skipped."""
    first, mark, second, year, rest = (parts[k] for k in range(5))
    if (year.str.len() == 2).any():
        row = (year.str.len() == 2).idxmax()
        raise DynflowError(
            f"row {row} of {name!r} has {cells[row]!r}, whose year is unclear: write it like "
            "2024-01-31"
        )
    orders = [(second, first)] if (mark == ".").any() else [(second, first), (first, second)]
    style = "mixed" if rest.str.contains(r"^ \d:|[aApP][mM]").any() else "ISO8601"
    readings = [
        _parsed(
            (year + "-" + m.str.zfill(2) + "-" + d.str.zfill(2) + rest).where(
                m.astype(float) <= 12
            ),
            style,
        )
        for m, d in orders
    ]
    whole = [dates for dates in readings if dates.notna().all()]
    if len(whole) < 2 or whole[0].equals(whole[1]):
        return min(readings, key=lambda dates: dates.isna().sum())
    unbroken = [dates for dates in whole if _is_unbroken(dates)]
    if len(unbroken) == 1:
        return unbroken[0]
    row = (whole[0] != whole[1]).idxmax()
    raise DynflowError(
        f"row {row} of {name!r} has {cells[row]!r}, which may put the day or the month first: "
        "write dates like 2024-01-31"
    )


def _is_unbroken(dates: pd.Series) -> bool:
    try:
        _, index, _ = place(np.unique(dates.to_numpy()))
    except DynflowError:
        return False
    return bool(len(index) > 0.9 * (index.max() + 1))
