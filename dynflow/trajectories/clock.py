"""Evenly spaced time: plain numbers, dates in any CF calendar, or months of unequal length."""

import re
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from dynflow.core.errors import DynflowError

OFFSET = "run_offset"  # coordinate (sample,): how many steps after `time` each run really lies
COUNTER = {"long_name": "step number"}  # marks a time axis that the data did not have
TOLERANCE = 0.1  # of a step: enough for rounded decimal years and a logger's jitter
DAY = 86_400.0
YEAR = 365.2425 * DAY
EPOCH = "seconds since 1970-01-01"
DAYS_IN_YEAR = {"noleap": 365.0, "all_leap": 366.0, "360_day": 360.0, "julian": 365.25}
SECONDS_IN = {"year": YEAR, "month": YEAR / 12, "week": 7 * DAY, "day": DAY, "hour": 3600.0}
SECONDS_IN |= {"minute": 60.0, "second": 1.0}
UNIT_NAMES = {"yr": "year", "d": "day", "h": "hour", "hr": "hour", "min": "minute", "sec": "second"}
MIDDLE, END = -1.0, -2.0  # places in a month that are no fixed time after its start


@dataclass(frozen=True)
class Clock:
    """The times origin + k step, where k is called the position.

    `kind` is "int64", "float64", "datetime64" or a CF calendar. Dates count in seconds since 1970
    or, if `in_month` is set, in months since year 0; it is the seconds since the month began.
    """

    kind: str
    origin: float = 0.0
    step: float = 1.0
    in_month: float | None = None
    attrs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, time: xr.DataArray) -> "Clock":
        """The clock of an evenly spaced time coordinate."""
        return replace(place(time.values)[0], attrs=plain(time.attrs))

    @property
    def dated(self) -> bool:
        return self.kind not in ("int64", "float64")

    @property
    def step_seconds(self) -> float | None:
        """The mean length of a step, if the dates or the units tell."""
        if self.dated:
            return self.step * (1.0 if self.in_month is None else self._year_seconds / 12)
        word = re.split(r"\W", str(self.attrs.get("units", "")).strip().lower())[0]
        unit = SECONDS_IN.get(UNIT_NAMES.get(word, word).removesuffix("s"))
        return None if unit is None else self.step * unit

    @property
    def periods(self) -> dict[str, float]:
        """The steps in a year and in a day, where the time axis tells."""
        if self.step_seconds is None:
            return {}
        return {
            "seasonal": self._year_seconds / self.step_seconds,
            "daily": DAY / self.step_seconds,
        }

    @property
    def _year_seconds(self) -> float:
        return DAYS_IN_YEAR.get(self.kind, YEAR / DAY) * DAY

    def positions(self, times: np.ndarray) -> np.ndarray:
        """The (fractional) number of steps from the origin to each time."""
        return (self._numbers(times) - self.origin) / self.step

    def times(self, positions: np.ndarray) -> np.ndarray:
        """The inverse of `positions`."""
        numbers = self.origin + self.step * np.asarray(positions, float)
        if not self.dated:
            whole = self.kind == "int64" and np.allclose(numbers, np.rint(numbers), 0, 1e-6)
            return np.rint(numbers).astype("int64") if whole else numbers
        if self.in_month is not None:
            return self._month_stamps(np.rint(numbers).astype(int), self.in_month)
        if self.kind == "datetime64":
            return np.rint(numbers * 1e6).astype("int64").astype("datetime64[us]")
        return np.asarray(cftime.num2date(numbers, EPOCH, self.kind))

    def parse(self, start: Any) -> float:
        """The position of a time that a user typed."""
        try:
            if not self.dated:
                return float(self.positions(np.array([float(start)]))[0])
            if (
                isinstance(start, str) and start[:1].isdigit() and self.kind != "datetime64"
            ):  # it may be 30 February
                parts = [int(part) for part in re.findall(r"\d+", start)]
                start = _date(self.kind)(*parts, *[1] * (3 - len(parts)))
            if isinstance(start, cftime.datetime):
                return float(self.positions(np.array([start]))[0])
            stamp = np.datetime64(str(start) if isinstance(start, int) else start, "us")
            return float(self.positions(np.array([stamp]))[0])
        except (TypeError, ValueError) as error:
            raise DynflowError(
                f"start={start!r} is not a time of this model: write it like "
                f"{label(self.times(np.zeros(1))[0])}"
            ) from error

    def spacing(self) -> str:
        """The step in words."""
        if not self.dated:
            return f"{self.step:.6g} {self.attrs.get('units', '')}".removesuffix(" 1").strip()
        count, unit = self.step, "month"
        if self.in_month is None:
            fitting = (u for u in ("day", "hour", "minute") if self.step % SECONDS_IN[u] == 0)
            unit = next(fitting, "second")
            count = self.step / SECONDS_IN[unit]
        elif count % 12 == 0:
            count, unit = count / 12, "year"
        return f"{count:g} {unit}{'' if count == 1 else 's'}"

    def _numbers(self, times: np.ndarray) -> np.ndarray:
        if Clock(kind_of(times)).dated != self.dated:
            wanted = "dates" if self.dated else "numbers"
            raise DynflowError(
                f"the model's times are {wanted}, and {label(times[0])} is not: give {wanted}"
            )
        if not self.dated:
            return times.astype(float)
        if self.in_month is not None:
            return np.array([12.0 * t.year + t.month - 1 for t in _stamps(times)])
        if kind_of(times) != self.kind:
            times = self._in_calendar(times)
        if self.kind == "datetime64":
            return times.astype("datetime64[us]").astype("int64") / 1e6
        return np.asarray(cftime.date2num(times, EPOCH, self.kind), float)

    def _in_calendar(self, times: np.ndarray) -> np.ndarray:
        calendar = "proleptic_gregorian" if self.kind == "datetime64" else self.kind
        date = _date(calendar)
        try:
            dates = [date(*t.timetuple()[:6]) for t in _stamps(times)]
        except ValueError as error:
            raise DynflowError(f"{error}: use the model's {calendar} calendar") from error
        if self.kind == "datetime64":
            return np.array([each.isoformat() for each in dates], "datetime64[us]")
        return np.array(dates)

    def _month_stamps(self, months: np.ndarray, in_month: float) -> np.ndarray:
        first, following = self._month_starts(months), self._month_starts(months + 1)
        unit = np.timedelta64(1, "s") if self.kind == "datetime64" else timedelta(seconds=1)
        length = ((following - first) / unit).astype(float)
        if in_month == MIDDLE:
            seconds = length / 2
        elif in_month == END:
            seconds = length - DAY
        else:
            seconds = np.minimum(in_month, length - DAY + in_month % DAY)
        return first + seconds.astype(int) * unit

    def _month_starts(self, months: np.ndarray) -> np.ndarray:
        if self.kind == "datetime64":
            return (months - 12 * 1970).astype("datetime64[M]").astype("datetime64[us]")
        date = _date(self.kind)
        return np.array([date(month // 12, month % 12 + 1, 1) for month in months])


def kind_of(times: np.ndarray) -> str:
    if times.dtype.kind in "iuf":
        return "float64" if times.dtype.kind == "f" else "int64"
    if times.dtype.kind == "M":
        return "datetime64"
    if isinstance(times[0], cftime.datetime):
        return str(times[0].calendar)
    raise DynflowError(
        f"the time {str(times[0])!r} is no number or date: name the times with time="
    )


def label(time: Any) -> str:
    """A time as a person would write it."""
    if isinstance(time, np.datetime64):
        time = pd.Timestamp(time)
    return f"{time:.10g}" if isinstance(time, float) else str(time).removesuffix(" 00:00:00")


def plain(attrs: dict[Any, Any]) -> dict[str, Any]:
    """The attributes that JSON and netCDF can both hold, and that stay true of new samples."""
    stale = ["bounds", "coordinates", "grid_mapping", "actual_range", "missing_value", "_FillValue"]
    stale += ["scale_factor", "add_offset", "valid_range", "valid_min", "valid_max"]
    items = ((k, v.item() if isinstance(v, np.generic) else v) for k, v in attrs.items())
    return {str(k): v for k, v in items if type(v) in (str, int, float) and k not in stale}


def place(
    times: np.ndarray, runs: np.ndarray | None = None, rows: np.ndarray | None = None
) -> tuple[Clock, np.ndarray, np.ndarray]:
    """Put times, in any order and with gaps, on an even grid, or name the rows that do not fit.

    `runs` numbers each time's run from 0. Returns the clock, each time's whole number of steps
    since its run began, and the position at which each run began.
    """
    runs = np.zeros(len(times), int) if runs is None else runs
    names = np.arange(1, len(times) + 1) if rows is None else rows
    if (blank := pd.isna(times)).any():
        raise DynflowError(f"row {names[blank][0]} has no time: fill it in or remove the row")
    clock = Clock(kind_of(times))
    if clock.dated:
        clock = replace(clock, in_month=_place_in_month(np.unique(times), clock))
    numbers = clock._numbers(times)
    order = np.lexsort((numbers, runs))
    within = np.diff(runs[order]) == 0
    earlier, later = order[:-1][within], order[1:][within]
    gaps = numbers[later] - numbers[earlier]

    def pairs(faulty: np.ndarray) -> str:
        found = [
            f"rows {names[a]} and {names[b]} ({label(times[a])}, {label(times[b])})"
            for a, b in zip(earlier[faulty][:3], later[faulty][:3], strict=True)
        ]
        return ", ".join(found) + (f" and {faulty.sum() - 3} more" if faulty.sum() > 3 else "")

    if (gaps == 0).any():
        raise DynflowError(
            f"duplicate times in {pairs(gaps == 0)}: remove the repeats, or name the column "
            "that tells runs apart with samples="
        )
    step = _usual_step(gaps, clock.dated) if len(gaps) else 1.0
    clock = replace(clock, origin=float(numbers.min()), step=step)
    counts = np.maximum(np.rint(gaps / step), 1)
    uneven = np.abs(gaps / step - counts) > TOLERANCE
    if not uneven.any() and len(gaps) > 10 and np.mean(counts == 1) < 0.4:
        uneven = counts > 1
    if uneven.any():
        raise DynflowError(
            f"uneven sampling: the usual step is {clock.spacing()}, but not between "
            f"{pairs(uneven)}: resample to an even step, leaving gaps empty"
        )
    if counts.sum() > 50 * len(times) + 100_000:
        raise DynflowError(
            f"a gap far longer than the record lies between {pairs(counts == counts.max())}: "
            "correct the time, or make the parts separate runs"
        )
    advance = np.zeros(len(times), int)
    advance[1:][within] = counts
    total, firsts = np.cumsum(advance), np.flatnonzero(np.r_[True, ~within])
    index = np.empty(len(times), int)
    index[order] = total - total[firsts][runs[order]]
    return clock, index, (numbers[order[firsts]] - clock.origin) / step


def _usual_step(gaps: np.ndarray, dated: bool) -> float:
    short = np.quantile(gaps, 0.25, method="lower")
    single = gaps[np.abs(gaps / short - 1) < 2 * TOLERANCE]
    if dated:
        return round(float(np.quantile(single, 0.5, method="lower")), 6) or float(short)
    # Averaged over the whole record, so that rounding in the file does not add up.
    counts = np.rint(gaps / single.mean())
    even = np.abs(gaps / single.mean() - counts) <= TOLERANCE
    mean = gaps[even].sum() / counts[even].sum() if counts[even].any() else short
    return float(f"{mean:.12g}")


def _date(calendar: str) -> Any:
    """The class of a calendar's dates."""
    return type(cftime.num2date(0, EPOCH, calendar))


def _stamps(times: np.ndarray) -> Any:
    return pd.DatetimeIndex(times) if times.dtype.kind == "M" else times


def _place_in_month(times: np.ndarray, clock: Clock) -> float | None:
    """Where in their months these sorted dates lie, or None if they do not step by months."""
    seconds = clock._numbers(times)
    if len(times) < 2 or np.quantile(np.diff(seconds), 0.25) < 27.5 * DAY:
        return None
    monthly = replace(clock, in_month=0.0)
    months = monthly._numbers(times).astype(int)
    since = seconds - clock._numbers(monthly._month_starts(months))
    until = clock._numbers(monthly._month_starts(months + 1)) - seconds
    if (until <= DAY).all():
        return END
    if np.ptp(since) > 0 and np.abs(since - until).max() < 1:
        return MIDDLE
    usual = float(np.quantile(since, 0.5, method="lower"))
    # Steps of exactly 28 or 30 days drift through the month; one stray date does not.
    return usual if np.mean(np.abs(since - usual) <= 3 * DAY) > 0.8 else None
