"""Finding the table in a text file: its separator, its header, and the lines around it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from dynflow.core.errors import DynflowError
from dynflow.trajectories.reading.cells import MISSING, VALUE
from dynflow.trajectories.reading.request import is_time

Row = list[str]

LINES_INSPECTED = 1000
COMMENT = re.compile(r"^[ \t]*(#(?![A-Z/0]{3,5}[!?]|N/A)|%|//|```)(.*)$", re.MULTILINE)
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average)\b.{0,12}", re.IGNORECASE)
UNIT = re.compile(r"[(\[].*[)\]]|.*[/°%^].*|-|[kcmh]?(m|s|g|Pa|W|V)|K|deg.*|units?")
DECLARED_FILL = re.compile(r"(?:missing|fill|no.?data)[ _]?(?:value|data|code)?s?\s*[=:](.*)", re.I)


def parse(text: str) -> pd.DataFrame:
    """The table, indexed by line number. Its attrs hold the units, declared fills and notes."""
    if "\0" in text[:2] or text.count("\0") > len(text) / 100:
        raise DynflowError("this is not UTF-8 text: save the table as CSV in UTF-8")
    lines = text.replace("\0", "").split("\n")
    bare = COMMENT.sub("", "\n".join(lines)).split("\n")
    separator = _separator(list(islice(filter(str.strip, bare), LINES_INSPECTED))[-100:])
    head = {n: row for n, row in islice(enumerate(_split(bare, separator)), LINES_INSPECTED)}
    head = {n: [cell.strip() for cell in row] for n, row in head.items() if "".join(row).strip()}
    width, numeric = _shape(list(head.values())[-100:])
    start = _first_data_line(head, width, numeric, separator)
    above = [COMMENT.sub(r"\2", line).strip(" ") for line in lines[:start] if line.strip(" ,;\t`")]
    names, units = _header(above, width, numeric, separator)
    end, notes = len(bare), []
    while end > start + 1 and _is_footer(bare[end - 1], separator, width):
        end -= 1
        if bare[end].strip(" \t,;|"):
            notes = [f"ignored the lines from {end + 1} on"]
    header_lines = {line for line in bare[:start] if line.strip()}
    body = ["" if line in header_lines else line for line in bare[start:end]]
    sample = [cell for n, row in head.items() if n >= start for cell in row]
    as_text = any("," in cell and VALUE.fullmatch(cell) for cell in sample)
    table = _body(body, start, separator, max(width, len(names)), numeric, as_text)
    if names:
        table.columns = pd.Index(names + [""] * (table.shape[1] - len(names)))
    else:
        notes.append("no header names the columns")
    declared = " ".join(DECLARED_FILL.findall("\n".join(above)))
    fills = [float(n) for n in re.findall(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?", declared)]
    table.attrs = {
        "units": {name: unit.strip("()[]-=") for name, unit in zip(names, units, strict=False)},
        "fills": [fill for fill in fills if fill < 0 or "99" in f"{fill:g}" or fill > 1e9],
        "notes": notes,
        "separator": separator,
    }
    return table


def _tidy(lines: Iterable[str], separator: str) -> Iterable[str]:
    return (" ".join(line.split()) for line in lines) if separator == " " else lines


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    return csv.reader(_tidy(lines, separator), delimiter=separator, skipinitialspace=True)


def _is_value(cell: str) -> bool:
    return VALUE.fullmatch(cell.strip()) is not None


def _separator(lines: list[str]) -> str:
    """The separator that cuts the lines evenly into values. A comma may also be a decimal mark."""
    shares = {}
    for separator in "\t;|, ":
        rows = [row for row in _split(lines, separator) if any(map(_is_value, row))]
        several = [row for row in rows if len(row) > 1]
        if several and len(several) >= 0.6 * len(rows) and len(several) >= len(lines) / 10:
            aligned = separator == "\t" and len({len(row) for row in several}) > 2
            if separator in "\t;|" and not aligned:
                return separator
            cells = [cell for row in several for cell in row if cell.lower() not in MISSING]
            shares[separator] = np.mean([_is_value(cell) for cell in cells])
    shares.pop("\t", None)
    if "," in shares and all("," in line for line in lines[:1]):
        return ","
    return max(shares, key=shares.__getitem__, default=",")


def _shape(rows: list[Row]) -> tuple[int, list[int]]:
    """The usual number of cells in a row of data, and the columns that hold numbers or dates."""
    rows = [row for row in rows if any(map(_is_value, row))]
    if not rows:
        raise DynflowError("found no rows of numbers: check that the file is a table with data")
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    values = np.sum([[_is_value(cell) for cell in row] for row in rows], axis=0)
    blanks = np.sum([[cell.lower() in MISSING for cell in row] for row in rows], axis=0)
    numeric = np.flatnonzero((values > 0) & (2 * values >= len(rows) - blanks)).tolist()
    return width, numeric or [int(values.argmax())]


def _first_data_line(head: dict[int, Row], width: int, numeric: list[int], separator: str) -> int:
    """The first row that begins with a value or, below a header, holds any."""
    below_header = False
    for line, row in head.items():
        cells = [row[column] for column in numeric if column < len(row)]
        filled = [cell for cell in cells if cell.lower() not in MISSING]
        values = [_is_value(cell) for cell in filled]
        if not filled:
            is_data = bool(cells) and all(cell.lower() in ("nan", "na") for cell in cells)
        elif below_header:
            is_data = any(values) and (separator != " " or values[0] or len(row) == width)
        else:
            mostly = len(cells) == len(numeric) and values[0] and sum(values) > len(values) / 2
            title = len(filled) == 1 and len(numeric) > 2 and not row[0][:1].isdigit()
            is_data = mostly and not title and not _numbers_the_columns(row)
        if is_data:
            return line
        named = len(filled) + (not row[0]) >= len(numeric)  # an index may have no name
        below_header = bool(filled) and named and not any(values) and len(row) <= width + 1
    raise DynflowError("found no rows of numbers: check that the file is a table with data")


def _numbers_the_columns(row: Row) -> bool:
    """Whether a row is the header 0, 1, 2, ... that pandas gives columns without names."""
    cells = [cell for cell in row if cell]
    return cells == [str(k) for k in range(len(cells))] and (len(cells) > 2 or not row[0])


def _header(above: list[str], width: int, numeric: list[int], separator: str) -> tuple[Row, Row]:
    """The names, and the units if a row of them follows."""
    rows = []
    for line in above[-3:]:
        if separator == " " and line.count(",") >= max(1, numeric[-1]):  # names listed in prose
            row = re.split(r"\.(?:\s|$)", line)[0].split(",")
        elif separator == " ":
            row = next(_split([re.sub(r"\s+(?=[(\[]\S+[)\]])", "", line, count=width)], " "), [])
            row = row if len(row) > numeric[-1] else next(_split([line], " "), [])
        else:
            row = next(_split([line], separator), [])
        rows.append([cell.strip() for cell in row])
    fitting = [
        k
        for k, row in enumerate(rows)
        if len(row) > numeric[-1] and (len(row) <= width or separator != " ")
    ]
    if not fitting:
        if rows and len(rows[-1]) == width - 1 and (width > 2 or '"' in above[-1]):
            if separator == " " and above[-1].startswith('"'):  # R leaves row names unnamed
                return ["", *rows[-1]], []
        elif not rows or separator == " " or (len(rows[-1]) == 1 and " " in rows[-1][0]):
            return [], []
        raise DynflowError(
            f"the header has {len(rows[-1])} names, but the rows have {width} cells: name every "
            "column, and if commas mark decimals, separate the columns with semicolons"
        )

    def merit(k: int) -> tuple[bool, int, int, int]:
        names = {cell for cell in rows[k] if cell}
        timed = any(map(is_time, names)) and len(names) > width / 2
        return timed, len(names), -sum(UNIT.fullmatch(cell) is not None for cell in names), k

    best = max(fitting, key=merit)
    return rows[best], rows[best + 1] if best + 1 in fitting else []


def _is_footer(line: str, separator: str, width: int) -> bool:
    """Whether a last line is empty, a remark or a row of totals."""
    cells = [cell.strip() for cell in next(_split([line], separator), []) if cell.strip()]
    if not cells or SUMMARY.fullmatch(cells[0]):
        return True
    if all(cell.lower() in MISSING for cell in cells):
        return False
    if separator == " " and len(cells) != width:
        return len(cells) == 1 < width - 1 or not any(map(_is_value, cells[:2]))
    return not any(map(_is_value, cells)) and not cells[0][0].isdigit() and " " in line.strip()


def _body(
    lines: list[str], start: int, separator: str, width: int, numeric: list[int], as_text: bool
) -> pd.DataFrame:
    lines = [line if line.strip() else "" for line in _tidy(lines, separator)]
    counts = np.fromiter(map(len, _split(lines, separator)), int)
    if counts.max() > 2 * width + 20:
        raise _ragged(start + 1 + int(counts.argmax()), int(counts.max()), width)
    table = pd.read_csv(
        io.StringIO("\n".join(lines) + "\n"),
        sep=separator,
        names=range(max(width, counts.max())),
        dtype=str if as_text else None,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    table.index += start + 1
    # A missing or a spare cell would shift the others into the wrong columns.
    short = (counts <= numeric[-1]) & table.notna().any(axis=1).to_numpy()
    spare = table.iloc[:, width:].notna().any(axis=1).to_numpy()
    if separator == " " and numeric[-1] < width - 1:  # the words of a last column of remarks
        spare = np.zeros_like(spare)
    if (faulty := np.flatnonzero(short | spare)).size:
        raise _ragged(table.index[faulty[0]], counts[faulty[0]], width)
    blank = table.isna().all(axis=1).to_numpy()
    # A row written as NaN, or an empty line of a single column, is a step without a value.
    is_step = np.full(len(table), width == 1)
    if len(lines) == len(table):
        is_step[blank] |= np.array(
            [bool(lines[k].strip(' \t,;|"')) for k in blank.nonzero()[0]], bool
        )
    return table.iloc[~blank | is_step, :width]


def _ragged(line: int, count: int, width: int) -> DynflowError:
    return DynflowError(
        f"row {line} has {count} cells where the others have {width}: correct it, writing NaN "
        "for a missing value"
    )
