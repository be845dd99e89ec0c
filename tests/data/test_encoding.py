"""The encoding is invertible, finds only structure that is there, and continues time."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import norm

from dynflow import DynflowError
from dynflow.trajectories import holdout
from dynflow.trajectories.encoding import Encoding
from dynflow.trajectories.reading import read


def red(*shape, memory=0.7, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    return lfilter([1], [1, -memory], noise, axis=0)


def record(frequency="MS", **columns):
    table = pd.DataFrame(columns)
    return read(table.set_axis(pd.date_range("1980", periods=len(table), freq=frequency)))


def fitted(data, **keys):
    """An encoding that has been through a model file."""
    settings, tensors = Encoding.fit(data, **keys).state()
    return Encoding.from_state(json.loads(json.dumps(settings)), tensors)


def decoded(encoding, states, **keys):
    frame = encoding.frame(states.shape[1], **keys)
    return encoding.to_dataset(encoding.decode(states, frame), frame)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_every_kind_of_column_comes_back():
    steps = np.arange(600)
    data = record(
        tiny=1e-6 * red(600),
        large=1e5 + 0.01 * red(600, seed=1),
        fixed=np.full(600, 0.1),
        count=np.random.default_rng(0).poisson(1.5, 600),
        flag=red(600, seed=2) > 0,
        rain=np.maximum(red(600, seed=3), 0) ** 2,
        cover=np.clip(50 + 40 * red(600, seed=4), 0, 100),
        warm=red(600, seed=5) + 5 * np.sin(steps * np.pi / 6) + steps / 100,
    )
    encoding = fitted(data)
    states = encoding.encode(data)
    assert states.shape == (1, 600, 7) and states.dtype == torch.float32
    np.testing.assert_allclose(states.std(dim=1), 1, atol=0.1)
    back = decoded(encoding, states)
    np.testing.assert_array_equal(back.time, data.time)
    for name in data:
        np.testing.assert_allclose(
            back[name], data[name], atol=1e-5 * float(data[name].std()), rtol=0
        )
    drawn = decoded(encoding, 2 * noise(50, 24, 7))
    assert drawn.rain.min() == 0 and (drawn.cover.min(), drawn.cover.max()) == (0, 100)
    assert set(np.unique(drawn.flag)) == {0, 1}
    assert drawn["count"].min() == 0 and (drawn["count"] % 1 == 0).all()


def test_a_normal_state_gives_the_right_share_of_dry_days():
    rain = np.maximum(np.random.default_rng(0).normal(size=5000) - 0.5, 0) ** 2
    drawn = decoded(fitted(record("D", rain=rain)), noise(200, 200, 1)).rain
    assert float((drawn == 0).mean()) == pytest.approx(norm.cdf(0.5), abs=0.02)
    assert float(drawn.mean()) == pytest.approx(rain.mean(), rel=0.1)


def test_a_mild_record_does_not_rule_out_frost():
    data = record(air=np.abs(6 + 2 * red(300)))
    data.air.attrs["units"] = "degC"
    assert decoded(fitted(data), torch.full((1, 2, 1), -5.0)).air.max() < 0


def test_simulated_transients_are_scaled_plainly():
    values = np.exp(red(60, 500).T) + 5 * np.exp(-np.arange(60) / 10)
    data = read(xr.Dataset({"x": (("sample", "time"), values)}, {"time": np.arange(60) / 10}))
    encoding = fitted(data)
    np.testing.assert_allclose(
        encoding.encode(data)[..., 0], (values - values.mean()) / values.std(), atol=1e-5
    )
    np.testing.assert_allclose(encoding.log_jacobian(data), -np.log(values.std()), rtol=1e-6)
    assert encoding.conditions(data).shape == (500, 60, 0)
    assert encoding.describe() == "Never below 0: x"
    assert fitted(data.assign_attrs(source="dynflow simulate")).describe() == ""


def test_the_jacobian_is_the_slope_of_the_encoding():
    season = 1 + 0.5 * np.sin(np.arange(900) * np.pi / 6)
    data = record(flow=np.exp(0.6 * red(900)), x=season * red(900, memory=0, seed=1))
    encoding = fitted(data)
    assert encoding.coders["flow"].bounds.power < 1 and encoding.coders["x"].spread_terms.shown
    states = encoding.encode(data).requires_grad_()
    sum(value.sum() for value in encoding.decode(states, encoding.frame(900)).values()).backward()
    np.testing.assert_allclose(encoding.log_jacobian(data), -states.grad.log().sum(2), atol=1e-4)


def test_cycles_and_trend_are_recovered_and_extended():
    def mean(hours):
        return (
            3 * np.cos(2 * np.pi * hours / 24)
            + 5 * np.sin(2 * np.pi * hours / 8765.82)
            + hours / 2e4
        )

    hours = 6.0 * np.arange(12_000)
    encoding = fitted(record("6h", x=mean(hours) + red(12_000)))
    assert encoding.coders["x"].cycles == ["daily", "seasonal", "trend"]
    start = pd.Timestamp("1980") + pd.Timedelta(hours=90_000)
    later = decoded(encoding, torch.zeros(1, 400, 1), start=start)
    np.testing.assert_allclose(later.x[0], mean(90_000 + hours[:400]), atol=0.4)


@pytest.mark.parametrize("memory", [0.0, 0.9, 1.0])
def test_noise_seldom_shows_a_cycle_or_a_trend(memory):
    data = record(**{f"x{k}": red(400, memory=memory, seed=k) for k in range(60)})
    assert sum(bool(coder.mean_terms.shown) for coder in fitted(data).coders.values()) <= 6


def test_an_accelerating_rise_counts_as_a_trend():
    steps = np.arange(400)
    assert fitted(record(x=steps / 10 + (steps / 100) ** 2 + red(400) / 5)).coders["x"].cycles == [
        "trend"
    ]


def test_daily_values_held_for_four_steps_give_the_model_the_hour():
    data = record("6h", x=red(300, memory=0.9).repeat(4))
    encoding = fitted(data)
    assert not encoding.coders["x"].mean_terms.shown
    np.testing.assert_allclose(encoding.conditions(data)[0, :4, 0], [1, 0, -1, 0], atol=1e-6)


def test_a_seasonal_spread_is_divided_out_unless_it_hides_smoothness():
    season = 1 + 0.5 * np.sin(np.arange(1200) * np.pi / 6)
    rough = season * red(1200, memory=0.5)
    smooth = np.convolve(season * red(1200, memory=0), np.hanning(9), "same")
    coders = fitted(record(rough=rough, smooth=smooth)).coders
    assert coders["rough"].spread_terms.shown == ["seasonal"]
    assert not coders["smooth"].spread_terms.shown


def test_a_tie_at_the_record_high_is_no_ceiling():
    values = np.minimum(np.round(red(700), 1), 2.9)
    values[:7] = 3.3
    assert fitted(record("D", x=np.where(values == 2.9, 0, values))).coders["x"].bounds.high is None


def test_start_follows_the_calendar():
    times = xr.date_range("2000", periods=40, calendar="360_day")
    encoding = fitted(read(xr.DataArray(red(40), {"time": times})))
    assert str(encoding.frame(2, start="2031-02-30").time.values[1]) == "2031-03-01 00:00:00"


def test_a_masked_grid_is_reduced_and_returned(tmp_path):
    patterns = np.random.default_rng(1).normal(size=(3, 12, 30))
    values = 20 + np.tensordot(red(80, 3), patterns, 1)
    values[:, :2, :5] = np.nan
    coords = {
        "lat": ("lat", np.arange(12.0), {"units": "degrees_north"}),
        "area": (("lat", "lon"), patterns[0]),
    }
    data = read(xr.Dataset({"sst": (("time", "lat", "lon"), values, {"units": "K"})}, coords))
    encoding = fitted(data)
    assert encoding.size == 3
    cloudy = data.copy(deep=True).isel(lat=slice(None, None, -1))
    cloudy.sst[0, 5, :4] = np.nan
    cloudy.sst[0, 6, :9] = np.nan
    states = encoding.encode(encoding.read(cloudy.transpose("lon", ...)))
    back = decoded(encoding, states)
    assert back.sst[0, 6].isnull().all()
    xr.testing.assert_allclose(back.drop_isel(time=6), data.drop_isel(time=6), atol=0.1)
    back.to_netcdf(tmp_path / "grid.nc")
    assert back.sst.units == "K" and back.lat.units == "degrees_north"
    with pytest.raises(DynflowError, match="lat differs"):
        encoding.read(data.assign_coords(lat=data.lat + 40))


def test_scattered_holes_do_not_cost_a_small_field_its_steps():
    values = red(400, 2) @ np.random.default_rng(1).normal(size=(2, 10))
    values[np.arange(400), np.arange(400) % 10] = np.nan
    data = read(xr.DataArray(values, dims=("time", "station")))
    assert fitted(data).encode(data).isfinite().all()


def test_a_small_dynamical_field_keeps_every_cell():
    assert fitted(read(xr.DataArray(red(30, 40, 40), dims=("sample", "time", "site")))).size == 40


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2000", periods=40, freq="ME"),
        pd.date_range("2000", periods=40, freq="MS") + pd.Timedelta(days=14),
        (lambda m: m[:-1] + (m[1:] - m[:-1]) / 2)(pd.date_range("2000", periods=41, freq="MS")),
        xr.date_range("0001", periods=40, freq="MS", calendar="noleap"),
        xr.date_range("2000-02-01", periods=40, freq="D", calendar="360_day"),
        pd.date_range("2000", periods=40, freq="10ms"),
        pd.Index(np.arange(1950, 1990)),
    ],
)
@pytest.mark.parametrize("steps", [1, 3])
def test_a_forecast_continues_the_time_of_given(times, steps):
    source = xr.Dataset({"x": ("time", red(40)), "y": ("time", red(40, seed=1))}, {"time": times})
    encoding = fitted(read(source.isel(time=slice(20))))
    given = encoding.read(source[["x"]].isel(time=slice(25, 25 + steps)))
    assert (encoding.frame(15, given=given).indexes["time"] == times[25:]).all()
    assert encoding.encode(given)[0, 0].isnan().tolist() == [False, True]


def test_given_must_suit_the_model():
    data = record(x=red(240) + 5 * np.sin(np.arange(240) * np.pi / 6))
    encoding = fitted(data)
    with pytest.raises(DynflowError, match="step by 1 day, but the model by 1 month"):
        encoding.encode(record("D", x=red(5)))
    with pytest.raises(DynflowError, match="no times"):
        encoding.encode(encoding.read(red(5)))
    with pytest.raises(DynflowError, match="unknown variable 'x'"):
        encoding.read(data.rename(x="z"))
    with pytest.raises(DynflowError, match="write it like 1980-01-01"):
        encoding.frame(3, start="spring")


def test_a_bare_array_is_given_in_the_order_of_the_variables():
    encoding = fitted(record(b=red(50), a=red(50, seed=1)))
    assert encoding.read(np.array([[1.0, 2.0]])).a.item() == 2


def test_forcing_and_parameters():
    source = xr.Dataset(
        {
            "x": (("run", "time"), red(6, 30)),
            "wind": ("time", np.arange(30.0)),
            "mu": ("run", np.arange(6.0)),
        },
        {"time": pd.date_range("2000", periods=30)},
    )
    data = read(source, keep=["wind", "mu"])
    encoding = fitted(data, forcing=["wind"], parameters=["mu"])
    assert encoding.variables == ["x"]
    given = encoding.read(source.isel(run=4, time=slice(10, 13)))
    frame = encoding.frame(8, given=given, forcing=source[["wind"]].isel(time=slice(12, None)))
    torch.testing.assert_close(encoding.conditions(frame), encoding.conditions(data)[4:5, 10:18])
    assert encoding.frame(2, forcing=source, parameters={"mu": 9}).mu == 9
    with pytest.raises(DynflowError, match="'wind' is missing at 5 steps, first at 2000-01-14"):
        encoding.frame(8, given=given)
    with pytest.raises(DynflowError, match="needs a number for 'mu'"):
        encoding.frame(8, forcing=source)
    with pytest.raises(DynflowError, match="changes within a run"):
        Encoding.fit(data, parameters=["wind"])


@pytest.mark.parametrize("runs", [1, 3, 5, 40])
def test_the_split_shares_nothing_and_loses_nothing(runs):
    values = np.arange(runs * 50.0).reshape(runs, 50)
    values[:, 35:] = np.nan
    training, validation = holdout.split(read(xr.DataArray(values, dims=("run", "time"))), seed=0)
    parts = [part.x.values[part.x.notnull()] for part in (training, validation)]
    assert sorted(np.concatenate(parts)) == sorted(values[np.isfinite(values)])
    assert 0.1 < len(parts[1]) / (35 * runs) < 0.25


def test_bootstrap_blocks_keep_their_season():
    data = record(x=np.arange(240) / 1e3 + 5 * np.sin(np.arange(240) * np.pi / 6) + red(240))
    encoding = fitted(data)
    blocks = holdout.resample(data, seed=1, shortest=40)
    assert blocks.x.shape == (6, 40)
    for k, first in enumerate(blocks.run_offset.values.astype(int)):
        for view in (encoding.encode, encoding.conditions):
            torch.testing.assert_close(view(blocks)[k], view(data)[0, first : first + 40])
    assert not blocks.equals(holdout.resample(data, seed=2, shortest=40))
