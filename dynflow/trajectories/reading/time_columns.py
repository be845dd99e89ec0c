"""Which columns of a table tell the time."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dynflow.core.errors import DynflowError
from dynflow.trajectories.clock import COUNTER
from dynflow.trajectories.reading import cells, dates
from dynflow.trajectories.reading.request import Request, is_time, word

YEAR = r"year|yr|yyyy|yy|jahr"
PARTS = {  # each part's names, the parts of which it refines one, and its largest value
    "month": (r"month|mon|mo|mm|mn|monat", {"year"}, 12),
    "quarter": (r"quarter|qtr", {"year"}, 4),
    "day": (r"day|dy|dd|da|tag", {"month"}, 31),
    "day of year": (r"doy|day|jday|yday|day_?of_?year|julian_?day", {"year"}, 366),
    "hour": (r"hour|hr|hh|hhmm|stunde", {"date", "day", "day of year"}, 2400),
    "minute": (r"minute|min|mm|mn|mi", {"hour"}, 59),
    "second": (r"second|sec|ss", {"minute"}, 60),
}
MAYBE_TIME = re.compile(r"t|(period|lead|frame|epoch)s?")  # T may be a temperature


class Times(NamedTuple):
    values: np.ndarray | None  # of each row; None if the table does not say
    attrs: dict[str, Any]
    columns: list[str]


def are_years(column: pd.Series) -> bool:
    if column.dtype.kind not in "iuf":
        return False
    return bool((column.between(1000, 2500) & (column % 1 == 0)).all())


def counts_evenly(values: np.ndarray) -> bool:
    """Whether most steps are the same, as only those of time are."""
    steps = np.diff(values.astype(float))
    usual = np.median(steps) if len(steps) else 0.0
    return bool(usual and np.isclose(steps, usual, rtol=0.02, atol=0).mean() > 0.6)


@dataclass
class TimeFinder:
    table: pd.DataFrame
    request: Request
    marks: set[str]  # the table's decimal marks
    units: dict[str, dict[str, str]]

    def find(self) -> Times:
        """Prefers dates to date parts, and those to a column of numbers."""
        table, request = self.table, self.request
        asked = request.among("time column", request.time, table.columns)
        if asked == []:
            return Times(None, COUNTER, [])
        free = asked or [n for n in table if not (request.wants(n) or n in (request.samples or []))]
        dated = sorted(filter(self._holds_dates, free), key=lambda name: not is_time(name))
        first = self._column(dated[0]) if dated else None
        parts = {}
        if first is None or first.values is None:
            parts = self._part("year", YEAR, 9999, free)
        elif (
            first.values.dtype.kind == "M" and (first.values == first.values.astype("M8[D]")).all()
        ):
            parts = {"date": pd.Series(first.values, table.index, name=dated[0])}
        parts = self._refined(parts, free)
        if first is None and len(parts) < (len(asked) if asked else 2):
            parts = self._by_position(free, bool(asked)) or parts
        used = [str(part.name) for part in parts.values()]
        if asked and len(asked) > 1 and set(used) != set(asked):
            raise DynflowError(
                f"cannot make dates of {', '.join(asked)}: list the columns of the year, month, "
                "day, hour, minute and second in that order, and check their values"
            )
        if len(parts) > 1:
            return Times(dates.from_parts(parts), {}, used)
        if first is not None:
            return first
        name = asked[0] if asked else self._numeric_time(free)
        return Times(None, COUNTER, []) if name is None else self._column(name)

    def _head(self, name: str) -> pd.Series:
        return cells.texts(self.table[name].iloc[:200])

    def _holds_dates(self, name: str) -> bool:
        written = self.table[name].dtype.kind in "OM" and dates.looks_like_dates(self._head(name))
        return written or (bool(re.match(r"date|yyyymm", word(name))) and not self._is_hour(name))

    def _is_hour(self, name: str) -> bool:
        head = self._head(name) if self.table[name].dtype.kind == "O" else []
        return len(head) > 0 and all(map(cells.HOUR.fullmatch, head))

    def _column(self, name: str) -> Times:
        column = self.table[name]
        if column.dtype.kind == "O" and not dates.looks_like_dates(self._head(name)):
            numbers = cells.numbers(column, self.marks)
            column = column if numbers is None else numbers
        if column.dtype.kind in "fiu":
            whole = column.notna().all() and (column % 1 == 0).all() and column.abs().max() < 2**62
            column = column.astype("int64" if whole else float)
        rows = self.table.index.to_numpy()
        return Times(*dates.as_times(column.to_numpy(), self.units[name], name, rows), [name])

    def _refined(self, parts: dict[str, pd.Series], free: list[str]) -> dict[str, pd.Series]:
        for part, (pattern, coarser, largest) in PARTS.items():
            if coarser & set(parts) and not (coarser == {"year"} and len(parts) > 1):
                taken = {column.name for column in parts.values()}
                parts = parts | self._part(
                    part, pattern, largest, [n for n in free if n not in taken]
                )
        if PARTS["hour"][1] & set(parts) and "hour" not in parts:
            repeated = pd.DataFrame(parts).duplicated().any()
            for name in filter(self._is_hour, free):
                if repeated or is_time(name):  # and not, say, the time of sunrise
                    since = dates.time_of_day(cells.texts(self.table[name]))
                    return parts | {"second": since.dt.total_seconds().reindex(self.table.index)}
        return parts

    def _by_position(self, free: list[str], asked: bool) -> dict[str, pd.Series]:
        """Year, month, day and so on under other names, or none: leading columns that count so."""
        if len(free) < 2 or not (asked or free[0] == self.table.columns[0]):
            return {}
        parts = self._part("year", ".*", 9999, free[:1])
        if not parts or not are_years(parts["year"]):
            return {}
        for part, name in zip(("month", "day", "hour", "minute", "second"), free[1:], strict=False):
            if not asked and not pd.DataFrame(parts).duplicated().any():
                break
            if not (finer := self._part(part, ".*", PARTS[part][2], [name])):
                break
            parts |= finer
        return parts if asked or not pd.DataFrame(parts).duplicated().any() else {}

    def _part(self, part: str, pattern: str, largest: int, free: list[str]) -> dict[str, pd.Series]:
        for name in (n for n in free if re.fullmatch(pattern, word(n))):
            values = cells.numbers(self.table[name], self.marks)
            if values is None and part == "month":
                numbers = {month: k + 1 for k, month in enumerate(cells.MONTHS)}
                values = self.table[name].astype(str).str.strip().str[:3].str.lower().map(numbers)
            if values is None or not values.quantile(0.9) <= largest:
                continue
            if part == "second" or (values.dropna() % 1 == 0).all():
                return {part: values}
        return {}

    def _steps(self, name: str) -> np.ndarray:
        values = cells.numbers(self.table[name], self.marks)
        return np.zeros(1) if values is None or len(values) < 2 else np.diff(values.to_numpy())

    def _numeric_time(self, free: list[str]) -> str | None:
        """A column named like time, or else a first column that counts up evenly."""
        named = [name for name in free if is_time(name) or word(name).startswith("time_")]
        for name in sorted(named, key=lambda name: not re.fullmatch(r"t|time.*", word(name))):
            doubtful = MAYBE_TIME.fullmatch(word(name)) and not name.startswith("t")
            if not doubtful or abs(np.sign(self._steps(name)).mean()) > 0.6:
                return name
        first = self.table.columns[0]
        rows, columns = self.table.shape
        if first not in free or columns == 1 or rows < (2 if self.request.lenient else 8):
            return None
        steps = self._steps(first)
        if not ((steps > 0).all() or (steps < 0).all()):
            return None
        if counts_evenly(np.cumsum(np.r_[0, steps])):
            return first
        if rows >= 20 and not self.request.lenient:
            raise DynflowError(
                f"{first!r} moves one way in uneven steps: if it is the time, resample to an even "
                "step; if not, say time=[] to take the rows in order"
            )
        return None
