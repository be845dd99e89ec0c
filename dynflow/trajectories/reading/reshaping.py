"""Table layouts that do not have one row a step and one column a variable."""

import re

import numpy as np
import pandas as pd

from dynflow.core.errors import DynflowError
from dynflow.trajectories.reading import cells
from dynflow.trajectories.reading.request import Request, is_run, safe_name, word
from dynflow.trajectories.reading.time_columns import YEAR, are_years

VALUE = "value"  # names the one variable of a table whose columns are months or members


def reshaped(table: pd.DataFrame, request: Request, marks: set[str]) -> tuple[pd.DataFrame, str]:
    """The table in the usual layout, and a note if that is not how it came."""
    if months := _month_columns(table, request):
        year = next((n for n in table if re.fullmatch(YEAR, word(n))), table.columns[0])
        if table[year].duplicated().any():
            raise DynflowError("the table has several rows of months a year: keep one station")
        long = _stacked(table[[year]].set_axis(["year"], axis=1), table[months], marks, "month")
        return long, "a row is a year and a column a month"
    members = [n for n in table if re.fullmatch(r"\D+\d+", n) and is_run(n.rstrip("0123456789"))]
    if len(members) > 1 and not any(map(request.wants, members)):
        return _stacked(table.drop(columns=members), table[members], marks, "member"), ""
    by_word = {word(name): name for name in table}
    kind = next((by_word[w] for w in ("variable", "parameter", "element") if w in by_word), None)
    if kind and VALUE in by_word and table[kind].dtype.kind == "O":
        return _spread(table, kind, by_word[VALUE], marks), ""
    return table, ""


def _month_columns(table: pd.DataFrame, request: Request) -> list[str]:
    months = [name for name in table if word(name)[:3] in cells.MONTHS and word(name).isalpha()]
    if [word(name)[:3] for name in months] != cells.MONTHS or months[0] == table.columns[0]:
        bare = list(table) == [f"x{k}" for k in range(13)] and are_years(table["x0"])
        months = list(table)[1:] if bare and table["x0"].is_unique else []
    return [] if any(map(request.wants, months)) else months


def _stacked(keys: pd.DataFrame, wide: pd.DataFrame, marks: set[str], name: str) -> pd.DataFrame:
    values = np.column_stack([_numbers(wide[column], marks) for column in wide])
    rows, count = values.shape
    long = keys.iloc[np.repeat(np.arange(rows), count)]
    long = long.assign(**{name: np.tile(np.arange(1, count + 1), rows), VALUE: values.ravel()})
    return long.set_axis(pd.RangeIndex(1, len(long) + 1))


def _spread(table: pd.DataFrame, kind: str, value: str, marks: set[str]) -> pd.DataFrame:
    """A row for each variable at each time becomes a column for each variable."""
    table = table.assign(**{value: _numbers(table[value], marks), kind: table[kind].map(safe_name)})
    keys = [n for n in table if n not in (kind, value) and word(n) not in ("unit", "units", "flag")]
    if not keys or (twice := table.duplicated([*keys, kind])).any():
        row = twice.idxmax() if keys else table.index[0]
        raise DynflowError(
            f"row {row} has no time of its own: remove repeats, or add a time column"
        )
    wide = table.pivot(index=keys, columns=kind, values=value).reset_index()
    return wide.rename_axis(columns=None).set_axis(pd.RangeIndex(1, len(wide) + 1))


def _numbers(column: pd.Series, marks: set[str]) -> pd.Series:
    if (values := cells.numbers(column, marks)) is None:
        raise DynflowError(f"{column.name!r} holds text, not numbers: convert it")
    return values
