"""Numbers as people write them."""

import re

import pandas as pd

from dynflow.core.errors import DynflowError

MISSING = {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "none", "missing", "nd"}
MISSING |= {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "*", "**", "***", "****"}
MISSING |= {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]

_NUMBER = (
    r"[-+\N{MINUS SIGN}]?(?:\d{1,3}(?:[\s.,']\d{3})+|\d*)(?:[.,]\d+|\d\.?|(?<=\d))(?:[ed][-+]?\d+)?"
)
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*\.?"
_DAY = r"\d{4}[-/]\d\d?(?:[-/]\d\d?)?|\d\d?[-/]\d{4}|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}-?q[1-4]"
_DAY += rf"|(?:\d{{1,4}}[-. ]+)?{_MONTH}[- ]\d{{1,4}}(?:,? \d{{4}})?"
_HOUR = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
DATE = re.compile(rf"(?:{_DAY})(?:[t ]+\d[\d:.]* ?(?:[ap]m)? ?(?:z|utc|[-+][\d:]+)?)?", re.I)
HOUR = re.compile(_HOUR)
VALUE = re.compile(rf"{_NUMBER}|[-+]?inf(?:inity)?|{DATE.pattern}|{_HOUR}", re.I)

# Each pattern can only be read with its key as the decimal mark.
CLEAR = {
    mark: rf"[-+]?(?:(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)\d*"
    rf"|\d{{1,3}}(?:[{other}]\d{{3}})+)[{mark}]\d+"
    rf"(?:e[-+]?\d+)?|[-+]?\d{{1,3}}(?:[{other}]\d{{3}}){{2,}}"
    for mark, other in (".,", ",.")
}


def texts(column: pd.Series) -> pd.Series:
    """The cells as trimmed text, without those that say a value is missing."""
    cells = column.dropna().astype(str).astype(object).str.normalize("NFKC").str.strip()
    return cells[~cells.str.lower().isin(MISSING)]


def decimal_marks(column: pd.Series) -> set[str]:
    """The decimal marks that a column's cells prove."""
    if column.dtype.kind != "O":
        return set()
    cells = _compact(texts(column.iloc[:5000]))
    return {mark for mark, pattern in CLEAR.items() if cells.str.fullmatch(pattern).any()}


def numbers(column: pd.Series, marks: set[str]) -> pd.Series | None:
    """A column as floats, or None if it is text. `marks` are the table's decimal marks."""
    if column.dtype.kind in "biuf":
        return column.astype(float)
    if column.dtype.kind != "O":
        return None
    written = texts(column)
    cells = _compact(written).replace({"true": "1", "false": "0"})
    own = decimal_marks(column)
    marks = own or marks
    if len(marks) != 1 and not own:
        doubtful = cells.str.fullmatch(r"[-+]?\d{1,3}[.,]\d{3}" if marks else r"[-+]?\d{1,3},\d{3}")
        if doubtful.any():
            row = doubtful.idxmax()
            raise DynflowError(
                f"row {row} of {column.name!r} has {written[row]!r}, which may hold decimals or "
                "thousands: save the numbers with a decimal point and no thousands separator"
            )
    mark, other = ",." if marks == {","} else ".,"
    grouped = cells.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?")
    cells = cells.mask(grouped, cells.str.replace(other, ""))
    cells = cells.mask(cells.str.contains(other, regex=False), "").str.replace(mark, ".")
    valid = pd.to_numeric(cells, errors="coerce").notna()
    if len(cells) and valid.mean() < 0.2:
        return None
    if not valid.all():
        row = valid.idxmin()
        raise DynflowError(
            f"row {row} of {column.name!r} has {written[row]!r}, which is not a number: correct "
            "it, empty the cell, or leave the column out with variables="
        )
    return cells.astype(float).reindex(column.index)


def _compact(cells: pd.Series) -> pd.Series:
    cells = cells.str.lower().str.replace("\N{MINUS SIGN}", "-")
    cells = cells.str.replace(r"(?<=\d)[ '](?=\d{3}(?!\d))", "", regex=True)
    return cells.str.replace(r"(?<=\d)d(?=[-+]\d+$)", "e", regex=True)  # Fortran's exponent
