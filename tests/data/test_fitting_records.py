"""From a user's table to samples, through the real model."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import dynflow


def test_forced_rain_keeps_its_bounds_dates_and_response(tmp_path):
    random = np.random.default_rng(0)
    days = pd.date_range("2001", periods=800, name="date")
    heating = random.normal(size=800)
    table = pd.DataFrame(
        {
            "heating": heating,
            "temp (K)": 280 + lfilter([1], [1, -0.5], heating + 0.1 * random.normal(size=800)),
            "rain": np.maximum(random.normal(size=800), 0) ** 2,
            "site": "North",
        },
        days,
    )
    table.drop(days[100:130]).to_csv(tmp_path / "site.csv", sep=";", decimal=",")
    table[-5:].to_csv(tmp_path / "latest.csv")
    future = pd.date_range(days[-1], periods=21)[1:]
    pd.Series(3.0, future, name="heating").to_csv(tmp_path / "future.csv")
    dynflow.fit(tmp_path / "site.csv", forcing=["heating"], steps=8).save(tmp_path / "site.model")

    drawn = dynflow.load(tmp_path / "site.model").sample(
        200, given=tmp_path / "latest.csv", forcing=tmp_path / "future.csv", lead=20
    )
    np.testing.assert_array_equal(drawn.time, days[-5:].append(future))
    assert drawn["temp (K)"].units == "K"
    assert abs(drawn["temp (K)"][:, -1].mean() - 286) < 0.5  # 280 + 3 / (1 - 0.5)
    assert drawn.rain.min() == 0 and 0.4 < (drawn.rain[:, 5:] == 0).mean() < 0.6


def test_a_masked_field_is_forecast_on_its_grid():
    random = np.random.default_rng(0)
    amplitudes = lfilter([1], [1, -0.8], random.normal(size=(90, 2)), axis=0)
    values = np.tensordot(amplitudes, random.normal(size=(2, 6, 7)), 1)
    values[:, 0, :3] = np.nan
    coords = {"year": np.arange(1920, 2010), "lat": np.arange(6.0), "lon": np.arange(7.0)}
    field = xr.DataArray(values, coords, name="sst")
    model = dynflow.fit(field, steps=8, members=2)
    drawn = model.sample(10, given=field[-3:], lead=2).sst
    assert drawn.time.values.tolist() == [2007, 2008, 2009, 2010, 2011]
    assert (drawn.isnull() == field[0].isnull()).all()
    np.testing.assert_allclose(drawn[0, :3], field[-3:], rtol=1e-5)
