"""Datasets, DataFrames, arrays and files all come out in the canonical form."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.io import savemat
from scipy.signal import lfilter

from dynflow import DynflowError
from dynflow.trajectories.reading import describe, read

SHARED = Path(__file__).parents[3] / "shared" / "data" / "trajectories"
RUNS = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(20, 50, 3)), axis=1)


def stacked(data):
    return data.to_dataarray().transpose("sample", "time", ...).values


def ensemble(time=None):
    variables = {
        name: (("member", "time"), RUNS[..., k], {"units": "K"}) for k, name in enumerate("abc")
    }
    return xr.Dataset(variables, {"time": 0.1 * np.arange(50) if time is None else time})


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4", "zarr"])
@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.filterwarnings("ignore:Consolidated")
def test_files_in_any_calendar_with_gaps(tmp_path, form, calendar):
    times = xr.date_range("2000-02-20", periods=50, freq="12h", calendar=calendar)
    source = ensemble(times).drop_isel(time=[7, 8]).transpose()
    source.to_zarr(tmp_path / "d") if form == "zarr" else source.to_netcdf(
        tmp_path / "d", format=form
    )
    data = read(tmp_path / "d")
    assert data.a.dims == ("sample", "time") and data.a.units == "K"
    assert (data.indexes["time"] == times).all()
    np.testing.assert_array_equal(
        stacked(data), np.where(np.isin(range(50), [7, 8])[:, None], np.nan, RUNS)
    )


def test_months_since():
    time = xr.Variable("time", np.arange(50) + 0.5, {"units": "months since 1960-01-01"})
    np.testing.assert_array_equal(
        read(ensemble(time)).time, pd.date_range("1960", periods=50, freq="MS")
    )


def test_date_parts_in_a_dataset():
    months = pd.date_range("1960", periods=50, freq="MS")
    columns = {"year": months.year, "month": months.month, "a": RUNS[0, :, 0]}
    data = read(xr.Dataset({name: ("row", values) for name, values in columns.items()}))
    assert list(data) == ["a"] and (data.time == months).all()


def test_the_source_is_left_as_it_was():
    source = ensemble().copy(deep=True)
    source.a[0, 0] = 9.97e36
    before = source.copy(deep=True)
    data = read(source)
    assert np.isnan(data.a[0, 0]) and "a: 9.97e+36 taken as missing" in describe(data)
    xr.testing.assert_identical(source, before)
    xr.testing.assert_equal(read(data), data)


def test_truly_huge_values_are_data():
    assert read(ensemble() * 1e31).a.notnull().all()


def test_several_ensemble_axes():
    source = xr.DataArray(RUNS[..., 0].reshape(4, 5, 50), dims=("init", "member", "lead"), name="a")
    np.testing.assert_array_equal(read(source.transpose("init", "lead", ...)).a, RUNS[..., 0])
    unclear = source.rename(init="model")
    with pytest.raises(DynflowError, match=r"samples=\[member,model\]"):
        read(unclear)
    assert read(unclear, samples=["model", "member"]).a.shape == (20, 50)
    assert read(unclear, samples="member").a.shape == (5, 50, 4)
    assert read(source.rename(init="time"), time="lead", samples=["time", "member"]).a.shape == (
        20,
        50,
    )


def test_an_axis_of_parameter_values_counts_runs():
    data = read(ensemble().rename(member="mu").assign_coords(mu=np.arange(20) / 2), keep=["mu"])
    assert data.a.shape == (20, 50) and data.mu.dims == ("sample",) and data.mu[3] == 1.5


def test_an_axis_of_names_gives_variables():
    np.testing.assert_array_equal(stacked(read(ensemble().to_dataarray())[["a", "b", "c"]]), RUNS)


def test_one_step_of_one_run():
    data = read(
        ensemble().rename(member="sample").assign_coords(sample=range(20)).isel(sample=3, time=2)
    )
    assert data.a.values.tolist() == [[RUNS[3, 2, 0]]] and data.time.item() == 0.2


def test_long_table_of_ragged_shuffled_runs():
    table = ensemble().to_dataframe().reset_index().rename(columns={"member": "run"})
    table = table[table.time < 3.05 + table.run / 10].assign(mu=lambda t: t.run / 7, site="x")
    data = read(table.sample(frac=1, random_state=0))
    assert list(data) == ["a", "b", "c"] and "left out: mu, site" in describe(data)
    kept = 0.1 * np.arange(50) < 3.05 + np.arange(20)[:, None] / 10
    np.testing.assert_array_equal(stacked(data), np.where(kept[..., None], RUNS, np.nan))
    assert read(table, keep=["mu"]).coords["mu"][7, 0] == 1


def test_runs_that_begin_at_different_dates_remember_them():
    days = [*pd.date_range("2000", periods=5), *pd.date_range("2001", periods=4)]
    data = read(pd.DataFrame({"run": [1] * 5 + [2] * 4, "date": days, "x": np.arange(9.0)}))
    assert data.x.shape == (2, 5) and data.run_offset.values.tolist() == [0, 366]


def test_measurements_with_suggestive_names_stay_variables():
    noise = np.random.default_rng(0).normal(size=30)
    table = pd.DataFrame({"T": noise, "cases": np.arange(30) // 10, "lead": noise, "mm": noise})
    assert list(read(table)) == list(table)
    assert list(read(table.assign(year=np.arange(1990, 2020)))) == list(table)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2000", periods=50, freq="MS"),
        pd.period_range("2000-01", periods=50, freq="M"),
        pd.date_range("2021-03-27", periods=50, freq="h", tz="Europe/Berlin"),
        pd.timedelta_range(0, periods=50, freq="5ms"),
        pd.Index(1980 + np.round(np.arange(50) / 12, 2)),
        pd.RangeIndex(50),
    ],
    ids=lambda index: str(index.dtype),
)
def test_a_dataframes_index_is_its_time(index):
    table = pd.DataFrame(RUNS[0], index, list("abc"))
    data = read(table.drop(index[[10, 20, 21]]))
    assert list(data) == list("abc") and data.a.isnull().sum() == 3
    np.testing.assert_array_equal(stacked(data)[0, 22:], RUNS[0, 22:])


def test_irregular_times_are_refused():
    times = np.cumsum(np.random.default_rng(0).exponential(size=50))
    with pytest.raises(DynflowError, match=r"uneven sampling.*rows \d+ and \d+"):
        read(ensemble(times))


@pytest.mark.parametrize(
    ("array", "keys", "expected"),
    [
        (RUNS, {}, RUNS),
        (torch.tensor(RUNS, requires_grad=True), {}, RUNS),
        (list(RUNS), {}, RUNS),
        (RUNS.transpose(1, 0, 2), {}, RUNS),
        (RUNS.transpose(2, 0, 1), {"time": 2, "samples": [1]}, RUNS),
        (RUNS[:, :6], {}, RUNS[:, :6]),
        (RUNS[0], {}, RUNS[:1]),
        (RUNS[0].T, {}, RUNS[:1]),
        (RUNS[..., 0], {}, RUNS[..., :1]),
        (RUNS[0, :, 0].tolist(), {}, RUNS[:1, :, :1]),
    ],
)
def test_bare_arrays(array, keys, expected):
    np.testing.assert_array_equal(stacked(read(array, **keys)), expected)


def test_a_matrix_may_begin_with_its_time():
    data = read(np.column_stack([np.arange(50) / 4, RUNS[0]]))
    np.testing.assert_array_equal(stacked(data), RUNS[:1])
    assert data.time[1] == 0.25


def test_a_bare_grid_is_read_only_when_told():
    grid = RUNS.cumsum(axis=0).cumsum(axis=2).repeat(8, axis=2)
    with pytest.raises(DynflowError, match="time=0 samples="):
        read(grid)
    assert read(grid, time=0, samples=[]).x.shape == (1, 20, 50, 24)


def test_numpy_files(tmp_path):
    np.save(tmp_path / "a.npy", RUNS)
    np.testing.assert_array_equal(stacked(read(tmp_path / "a.npy")), RUNS)
    np.savez(
        tmp_path / "a.npz", t=np.arange(50) / 4, u=RUNS[..., 0], v=RUNS[..., 1], mu=np.arange(20)
    )
    data = read(tmp_path / "a.npz", keep=["mu"])
    np.testing.assert_array_equal(stacked(data), RUNS[..., :2])
    assert data.time[1] == 0.25 and data.mu[3, 0] == 3
    assert list(read(tmp_path / "a.npz")) == ["u", "v"]
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    with pytest.raises(DynflowError, match="cannot read"):
        read(tmp_path / "pickle.npy")


def test_matlab_cells_of_different_lengths(tmp_path):
    cells = np.empty(2, object)
    cells[0] = RUNS[0].T[:, :40]
    cells[1] = RUNS[1].T[:, :30]
    savemat(tmp_path / "a.mat", {"Y": cells, "other": RUNS[2], "dt": 0.01, "who": "text"})
    with pytest.raises(DynflowError, match=r"variables=\[Y\]"):
        read(tmp_path / "a.mat")
    data = read(tmp_path / "a.mat", variables="Y")
    np.testing.assert_array_equal(stacked(data)[0], RUNS[0, :40])
    assert data.Y_2.count() == 70 and data.time[1] == 0.01


def test_files_by_pattern_continue_time_and_add_members_and_variables(tmp_path):
    source = ensemble(pd.date_range("2000", periods=50)).assign_coords(member=range(20))
    for name in "ab":
        for member in (0, 1):
            for first in (0, 25):
                part = source[[name]].isel(member=member, time=slice(first, first + 25))
                part.to_netcdf(tmp_path / f"{name}_{member}_{first}.nc")
    np.testing.assert_array_equal(stacked(read(tmp_path / "*.nc")), RUNS[:2, :, :2])
    np.testing.assert_array_equal(stacked(read(tmp_path / "*.nc", variables="b")), RUNS[:2, :, 1:2])


@pytest.mark.parametrize("variables", [None, ["a"]])
def test_files_by_pattern_bring_their_parameters_and_a_shared_forcing(tmp_path, variables):
    for k in range(3):
        ensemble()[["a"]].isel(member=k).assign(mu=k / 2).to_netcdf(tmp_path / f"run{k}.nc")
    ensemble()[["b"]].isel(member=9).to_netcdf(tmp_path / "forcing.nc")
    data = read(tmp_path / "*.nc", variables=variables, keep=["b", "mu"])
    np.testing.assert_array_equal(stacked(data), RUNS[:3, :, :1])
    np.testing.assert_array_equal(data.b, RUNS[9, :, 1])
    assert data.mu[:, 0].values.tolist() == [0, 0.5, 1]


def test_tables_by_pattern_with_the_same_times_are_runs(tmp_path):
    for k in range(12):
        ensemble().isel(member=k).to_dataframe().to_csv(tmp_path / f"run{k}.csv")
    np.testing.assert_array_equal(stacked(read(tmp_path / "run*.csv")), RUNS[:12])


@pytest.mark.parametrize("name", ["a.nc", "a.npy", "a.npz", "a.mat", "a.csv.gz", "a.xlsx", "a.csv"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04" + bytes(range(256))])
def test_broken_files_are_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DynflowError, match=name):
        read(tmp_path / name)


def test_mistaken_names(tmp_path):
    for source in (ensemble(), ensemble().to_dataframe()):
        with pytest.raises(DynflowError, match="did you mean 'a'"):
            read(source, variables=["A"])
    with pytest.raises(DynflowError, match="does not exist"):
        read(tmp_path / "absent.nc")
    with pytest.raises(DynflowError, match="no file matches"):
        read(tmp_path / "*.nc")


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real records are not beside the repository")
@pytest.mark.parametrize(
    ("name", "variable", "shape", "missing"),
    [
        ("enso_data.csv", "Nino3", (1, 472), 0),
        ("rmm.74toRealtime.txt", "phase", (1, 18_048), 290),
        ("soi.nc", "DSOI", (1, 1392), 44),
        ("FOSI.SST.eastern_pacific.nc", "SST", (1, 68, 37, 26), 680),
        ("atm.20C.hourly6-1990-1995-TS.nc", "TS", (40, 8761), 35),
        ("DoublePendulumDataForParameterEstimation.mat", "Y_vad_3", (4, 2667), 9),
    ],
)
def test_real_records(name, variable, shape, missing):
    data = read(SHARED / name, variables="Y_vad" if name.endswith(".mat") else None)
    assert data[variable].shape == shape and data[variable].isnull().sum() == missing
    assert "date" not in data
