"""Tables as people save them give the clean result, or a message that names the cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dynflow import DynflowError
from dynflow.trajectories.reading import describe, read

DAYS = pd.date_range("2020-01-01", periods=40)
TEMP = np.round(4 * np.sin(np.arange(40.0) + 1), 2)
PRESSURE = np.round(1005 + 9 * np.cos(np.arange(40.0)), 1)
HEADER = "date,temp,pressure"
ROWS = [f"{d:%Y-%m-%d},{t},{p}" for d, t, p in zip(DAYS, TEMP, PRESSURE, strict=True)]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def written(text, name="table.csv", **keys):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, **keys)

    return written


def dated(style):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", style, CLEAN)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace(";10", ";1.0"),
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", "  "),
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "pipes": CLEAN.replace(",", " | "),
    "aligned": CLEAN.replace(",", "    "),
    "title": "Station 12, North Hill\n\n" + CLEAN,
    "padded title": "North Hill,,\n,,\nExported,2024-01-31,\nLatitude,52.1,\n" + CLEAN,
    "comments": "# 1 2 3\n# by hand, twice\n" + CLEAN + "# end\n",
    "commented header": "# " + CLEAN.replace(",", " "),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "reversed": "\n".join([HEADER, *ROWS[::-1]]),
    "units": "\n".join([HEADER, ",degC,hPa", *ROWS]),
    "underlined": "\n".join([HEADER, "-,-,-", *ROWS]),
    "groups": ",air,air\n" + CLEAN,
    "totals": CLEAN + "Total,3.5,40200.1\n",
    "remark": CLEAN + "\nSource: the weather service\n",
    "header repeated": "\n".join([HEADER, *ROWS[:20], HEADER, *ROWS[20:]]),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row numbers": "\n".join([f",{HEADER}", *(f"{k},{row}" for k, row in enumerate(ROWS))]),
    "day first": dated(r"\3/\2/\1"),
    "month first": dated(r"\2/\3/\1"),
    "dotted": dated(r"\3.\2.\1"),
    "packed": dated(r"\1\2\3"),
    "parts": dated(r"\1,\2,\3").replace("date", "Year,Month,Day"),
    "typographic minus": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("form", SAME)
def test_every_spelling_gives_the_same_data(table, form):
    data = table(SAME[form])
    assert list(data) == ["temp", "pressure"]
    np.testing.assert_array_equal(data.time, DAYS)
    np.testing.assert_array_equal(data.temp, [TEMP])
    np.testing.assert_array_equal(data.pressure, [PRESSURE])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        (HEADER, "no rows of numbers"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace(f",{TEMP[0]},", ",about 3,"), "row 2 of 'temp' has 'about 3'"),
        (CLEAN.replace(f",{TEMP[5]},", ",<0.1,"), "row 7 of 'temp' has '<0.1'"),
        (CLEAN + ROWS[3], "duplicate times in rows 5 and 42"),
        (CLEAN.replace("2020-01-07", "2020-01-37"), "row 8 of 'date' has '2020-01-37'"),
        (CLEAN.replace("2020-01-07", ""), "row 8 has no time"),
        (CLEAN.replace("2020-01-07", "2020-01-07 11:00"), "uneven.* rows 7 and 8"),
        (CLEAN.replace("2020-01-07", "2920-01-07"), "gap far longer.* rows 41 and 8"),
        (CLEAN.replace(f",{TEMP[5]},", ","), "row 7 has 2 cells"),
        (CLEAN.replace(f",{TEMP[5]},", ",1,5,"), "row 7 has 4 cells"),
        (CLEAN.replace(".", ","), "header has 3 names, but the rows have 5 cells"),
        (CLEAN.replace("pressure", "date"), "two columns are called 'date'"),
        ("x\n1,5\n2,25\n3,5\n", "commas mark decimals"),
        ('t,x\n0,"1,234"\n1,"2,345"\n', "row 2 of 'x' has '1,234', which may hold decimals"),
        ("date,x\n01/02/2020,1.5\n03/02/2020,2\n04/02/2020,2\n", "day or the month first"),
        ("date,x\n01-02-20,1.5\n02-02-20,2\n", "year is unclear"),
        ("year,month,day,x\n2021,2,28,1.5\n2021,2,29,2\n", "row 3 has the date 2021-2-29"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_is_wrong_or_ambiguous_is_named_in_one_line(table, text, message):
    with pytest.raises(DynflowError, match=message) as caught:
        table(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "fill", ["", "NA", "#DIV/0!", "--", "1e36", "9.99999962E+35", "-999", "inf"]
)
@pytest.mark.parametrize("row", [0, 5, 39])
def test_missing_values_never_become_data(table, fill, row):
    rows = [*ROWS[:row], f"{DAYS[row]:%Y-%m-%d},{fill},{fill}", *ROWS[row + 1 :]]
    data = table("\n".join([HEADER, *rows]))
    np.testing.assert_array_equal(data.temp[0], np.where(np.arange(40) == row, np.nan, TEMP))
    assert data.pressure.isnull().sum() == 1


def test_a_plausible_999_stays(table):
    assert table(CLEAN.replace(f",{PRESSURE.min()}", ",999")).pressure.notnull().all()


def test_absent_rows_become_gaps(table):
    data = table("\n".join([HEADER, *ROWS[:10], *ROWS[15:]]))
    np.testing.assert_array_equal(data.time, DAYS)
    assert data.temp[0].isnull().values.nonzero()[0].tolist() == [10, 11, 12, 13, 14]


def test_an_empty_line_in_a_single_column_is_a_gap(table):
    np.testing.assert_array_equal(
        table("x\n1.5\n\n2.5\nNaN\n3\n").x, [[1.5, np.nan, 2.5, np.nan, 3]]
    )


def test_prose_header_with_declared_fills_and_a_text_column(table):
    text = " Index up to today. For the last days, other analyses\n"
    text += " year, month, day, A, phase.  Missing Value= 1.E36 or 999\n"
    text += (
        " 1974 6 1 1.5 5 Final_value\n 1974 6 2 1.E36 999 Missing\n 1974 6 3 -0.5 6 Prelim value\n"
    )
    data = table(text, "index.txt")
    assert list(data) == ["A", "phase"]
    np.testing.assert_array_equal(data.phase, [[5, np.nan, 6]])
    assert "1 day, 1974-06-01 to 1974-06-03" in describe(data)


def test_a_year_by_month_table_is_one_series(table):
    months = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
    rows = [
        f"{1990 + y} " + " ".join(f"{12 * y + m}.5" for m in range(12)) + " 7" for y in range(3)
    ]
    data = table("\n".join([f"Year {months} Annual", *rows]), "nao.dat")
    np.testing.assert_array_equal(data.value[0], np.arange(36) + 0.5)
    np.testing.assert_array_equal(data.time, pd.date_range("1990", periods=36, freq="MS"))


@pytest.mark.parametrize(
    ("header", "style", "frequency"),
    [
        ("Date,Time", "%d.%m.%Y,%H:%M", "7h"),
        ("when", "%m/%d/%Y %I:%M %p", "7h"),
        ("when", "%Y-%m-%dT%H:%M:%S+00:00", "7h"),
        ("YYYY,MM,DD,hh,mm", "%Y,%m,%d,%H,%M", "50min"),
        ("year,doy", "%Y,%j", "5D"),
        ("year,month", "%Y,%b", "MS"),
        ("ano,mes", "%Y,%m", "MS"),
        ("date", "%m/%d/%y", "10D"),
        ("date", "%b-%y", "MS"),
        ("month", "%Y-%m", "MS"),
        ("month", "%Y%m", "MS"),
        ("month", "%b %Y", "MS"),
        ("date", "%d/%m/%Y", "MS"),
        ("date", "%m/%d/%Y", "MS"),
        ("date", "%d-%b-%Y", "ME"),
        ("date", "%Y-%m-%d", "QS"),
        ("date", "%Y-%m-%d", "YS"),
        ("date", "%Y-%m-%d", "28D"),
    ],
)
def test_ways_of_writing_times(table, header, style, frequency):
    times = pd.date_range("1999-01-01", periods=50, freq=frequency)
    rows = [f"{time:{style}},{np.sin(k):.3f}" for k, time in enumerate(times) if k != 20]
    data = table("\n".join([f"{header},x", *rows]))
    assert list(data) == ["x"]
    np.testing.assert_array_equal(data.time, times)


def test_a_bare_year_by_month_table_with_a_footer(table):
    rows = [f"{1990 + y} " + " ".join(f"{12 * y + m}.5" for m in range(12)) for y in range(4)]
    text = "\n".join([" 1990 1993", *rows, " -99.99", " Index for 1990 to 1993"])
    data = table(text.replace("47.5", "-99.99"), "index.data")
    np.testing.assert_array_equal(data.value[0], [*(np.arange(47) + 0.5), np.nan])


def test_names_above_units_and_repeated_names(table):
    text = "#YY MM DD hh WSPD ANOM ANOM\n#yr mo dy hr m/s K K\n"
    data = table(text + "2020 01 01 00 1.5 2 3\n2020 01 01 01 2.5 4 5\n", "buoy.txt")
    assert data.WSPD.units == "m/s"
    assert data.ANOM_2.values.tolist() == [[3, 5]]


def test_members_as_columns_and_variables_as_rows(table):
    assert table("t,run1,run2\n0,1.5,2\n1,3,4\n").value.values.tolist() == [[1.5, 3], [2, 4]]
    data = table("t,variable,value\n0,u,1.5\n0,v,2\n1,u,3\n1,v,4\n")
    assert (data.u.values.tolist(), data.v.values.tolist()) == ([[1.5, 3]], [[2, 4]])


def test_a_rising_first_column_may_be_uneven_time(table):
    text = "age,x\n" + "\n".join(f"{k**1.5:.2f},{np.sin(k):.2f}" for k in range(30))
    with pytest.raises(DynflowError, match=r"time=\[\]"):
        table(text)
    assert list(table(text, time=[])) == ["age", "x"]


def test_headerless_numbers(table):
    rows = "\n".join(f"{k / 10:e} {np.sin(k):e} {np.cos(k):e}" for k in range(30))
    data = table(rows, "out.dat")
    assert list(data) == ["x1", "x2"]
    np.testing.assert_allclose(data.time, np.arange(30) / 10)
    np.testing.assert_allclose(data.x2[0], np.cos(np.arange(30)), rtol=1e-6)


@pytest.mark.parametrize("index", [True, False])
def test_numbered_columns_are_a_header(table, index):
    values = np.random.default_rng(0).normal(size=(20, 3))
    data = table(pd.DataFrame(values).to_csv(index=index))
    np.testing.assert_array_equal(data[["x0", "x1", "x2"]].to_dataarray()[:, 0].T, values)


def test_units_come_from_the_header_and_names_suit_netcdf(table, tmp_path):
    data = table(
        "time (s),speed (m/s),% wet\n0,1.5,3\n2,2.5,4\n", variables=["speed (m/s)", "% wet"]
    )
    assert data.time.units == "s"
    assert data["speed (m_per_s)"].units == "m/s"
    data.to_netcdf(tmp_path / "written.nc")


def test_compressed_text(table):
    xr.testing.assert_equal(table(gzip.compress(CLEAN.encode()), "table.csv.gz"), table(CLEAN))


QUICK = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@QUICK
@given(
    values=st.lists(st.floats(-9, 9).map(lambda x: x * 1e-6), min_size=2, max_size=12),
    scale=st.sampled_from([1, 1e6, 1e11]),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", " ."]),
)
def test_numbers_survive_exactly(table, values, scale, marks):
    frame = pd.DataFrame({"t": range(len(values)), "x": np.multiply(values, scale)})
    data = table(frame.to_csv(sep=marks[0], decimal=marks[1], index=False))
    np.testing.assert_array_equal(data.x[0], frame.x)


@QUICK
@given(st.lists(st.text('01.,;- "\t/:atx#', max_size=9), max_size=6))
def test_any_text_is_read_or_refused_in_one_line(table, lines):
    try:
        assert table("\n".join(lines)).sizes["time"] <= len(lines) + 100_000
    except DynflowError as error:
        assert "\n" not in str(error)
