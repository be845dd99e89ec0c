"""Events and observations through a fitted model. With steps=1 it is its linear Gaussian part."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import norm

import dynflow
from dynflow import DynflowError

MEMORY, NOISE = 0.8, 0.6  # x has unit variance


@pytest.fixture(scope="module")
def record():
    noise = np.random.default_rng(0).normal(size=(2, 6000))
    x = lfilter([NOISE], [1, -MEMORY], noise[0])
    variables = {"x": ("time", x, {"units": "K"}), "w": ("time", 10 * x + 5 * noise[1])}
    return xr.Dataset(variables, {"time": pd.date_range("2000-01-01", periods=6000, freq="1min")})


@pytest.fixture(scope="module")
def model(record):
    return dynflow.fit(record, steps=1, window=8, context=1)


def history(record, x, w=None, first=0):
    steps = record.isel(time=slice(first, first + len(x)))
    return steps.copy(data={"x": np.array(x, float), "w": 10 * np.array(w or x, float)})


@pytest.mark.parametrize(("level", "method"), [(1.5, "rejection"), (4.2, "splitting")])
def test_event_samples_are_in_it_and_carry_its_probability(model, tmp_path, level, method):
    model.sample(50, event=f"max(x) > {level}").to_netcdf(tmp_path / "events.nc")
    samples = xr.load_dataset(tmp_path / "events.nc")
    assert samples.x.shape == (50, 8) and samples.x.attrs["units"] == "K"
    assert (samples.x.max("time") > level).all() and samples.method == method
    assert (
        samples.event_probability_low < samples.event_probability < samples.event_probability_high
    )
    assert norm.sf(level) < samples.event_probability < 16 * norm.sf(level)
    assert 15 < samples.effective_samples <= 50


def test_a_history_that_is_in_the_event_does_not_make_it_certain(model, record):
    given = history(record, [3, 3, 0])
    chance = model.probability("max(x) > 1", given=given, lead=1)
    assert chance.estimate == pytest.approx(norm.sf(1 / NOISE), rel=0.2)
    assert "conditional" in str(chance)
    samples = model.sample(100, event="x[0] > 1", given=given, lead=2)
    assert (samples.x[:, :3] == [3, 3, 0]).all() and (samples.x[:, 3] > 1).all()


def test_the_report_gives_the_span_the_return_period_and_the_training_count(model, record):
    chance = model.probability("max(x) > 2")
    hits = (record.x.values.reshape(-1, 8).max(1) > 2).sum()
    assert chance.low < chance.estimate < chance.high
    for part in ["8 steps (8 minutes)", f"{8 / chance.estimate:.3g} minutes", f"{hits} of 750"]:
        assert part in str(chance)
    assert "the model's" in str(chance)


def test_an_impossible_event_has_a_bound_and_no_samples(model):
    chance = model.probability("max(x) > 100")
    assert chance.estimate == chance.low == 0 < chance.high < 1e-8
    assert "closest margin" in str(chance)
    with pytest.raises(DynflowError, match="closest margin"):
        model.sample(5, event="max(x) > 100")


def test_several_cases_get_a_probability_each(model, record):
    cases = [history(record, [x]).drop_vars("time") for x in (0, 1)]
    given = xr.concat(cases, "sample").assign_coords(time=record.time[:1])
    truths = norm.sf((1 - MEMORY * np.array([0, 1])) / NOISE)
    chance = model.probability("x[0] > 1", given=given, lead=1, evaluations=20_000)
    np.testing.assert_allclose(chance.estimate, truths, rtol=0.2)
    assert chance.evaluations <= 20_000
    samples = model.sample(300, event=lambda data: data.x[:, 0] > 1, given=given, lead=1)
    assert samples.x.dims == ("case", "sample", "time")
    np.testing.assert_allclose(samples.event_probability, truths, rtol=0.3)


def test_gaps_in_a_long_history_are_filled_one_by_one(model, record):
    x = np.ones(3000)
    x[[5, 2000]], x[[2001, -1]] = np.nan, -1
    samples = model.sample(400, given=history(record, list(x)), lead=1, event="x[0] > 0")
    seen = np.isfinite(x)
    assert (samples.x[:, :-1].values[:, seen] == x[seen]).all() and (samples.x[:, -1] > 0).all()
    gaps = samples.x[:, [5, 2000]]
    np.testing.assert_allclose(gaps.mean("sample"), [2 * MEMORY / (1 + MEMORY**2), 0], atol=0.1)
    np.testing.assert_allclose(gaps.std("sample"), NOISE / np.hypot(1, MEMORY), rtol=0.15)
    assert samples.event_probability == pytest.approx(norm.sf(MEMORY / NOISE), rel=0.3)


@pytest.mark.parametrize(("errors", "error_on_x"), [(None, 0.5), ({"w": 12.0}, 1.3)])
def test_an_unobserved_variable_is_inferred(model, record, errors, error_on_x):
    given = history(record, [np.nan], [2.0])[["w"]]
    x = model.sample(500, given=given, lead=1, observation_std=errors).x[:, 0]
    gain = 1 / (1 + error_on_x**2)
    assert x.mean() == pytest.approx(2 * gain, abs=0.17)
    assert x.var() == pytest.approx(1 - gain, rel=0.25)


def test_the_first_plain_samples_do_not_depend_on_n(model):
    few, many = (model.sample(n, length=7).x for n in (3, 5000))
    np.testing.assert_allclose(few, many[:3], atol=1e-5)


def test_the_sde_draws_the_same_distribution(model):
    assert model.sample(400, method="sde", length=2).x.std() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("keys", [{"context": 1, "members": 2}, {"horizon": 4, "path": "ve"}])
@pytest.mark.parametrize("method", ["guidance", "guidance-sde"])
def test_guidance_runs_on_every_kind_of_model_and_reports_its_fraction(record, keys, method):
    model = dynflow.fit(record, steps=1, window=4, **keys)
    samples = model.sample(60, event="x[-1] > 1", method=method)
    inside = samples.x[:, -1].values > 1
    np.testing.assert_array_equal(samples.in_event, inside)
    assert samples.event_fraction == inside.mean() > 0.7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"event": "max(z) > 1"}, "unknown variable 'z'"),
        ({"event": 3}, "function or text"),
        ({"event": "max(x) > 1", "method": "guidence"}, "did you mean 'guidance'"),
        ({"method": "splitting"}, "needs an event"),
        ({"event": lambda data: data.x[:, 0], "method": "guidance"}, "as an expression"),
        ({"event": "max(x) > 1", "evaluations": 0}, "at least 1"),
        ({"event": "max(x) > 1", "minutes": -1}, "above zero"),
        ({"observation_std": {"x": 1}}, "add given"),
        ({"observation_std": {"X": 1}}, "did you mean 'x'"),
    ],
)
def test_mistakes(model, keys, message):
    with pytest.raises(DynflowError, match=message):
        model.sample(5, **keys)


def test_cases_with_different_histories_keep_their_own_times(model, record, tmp_path):
    cases = [
        history(record, x).drop_vars("time") for x in ([0, 1, 1], [1, np.nan, 0], [1, 0, np.nan])
    ]
    given = xr.concat(cases, "sample").assign_coords(time=record.time[:3])
    model.sample(20, given=given, lead=2).to_netcdf(tmp_path / "cases.nc")
    samples = xr.load_dataset(tmp_path / "cases.nc")
    assert samples.x.notnull().sum("time").values.tolist() == [[5] * 20, [5] * 20, [4] * 20]
    np.testing.assert_array_equal(samples.valid_time[0], record.time[:5])
    assert samples.method.values.tolist() == ["plain", "tempering", "plain"]


def test_an_event_without_a_lead_covers_the_gaps_and_what_follows(model, record):
    given = history(record, [3, np.nan, 0, 0])
    x = model.sample(50, given=given, length=6, event="x[0] > 2 and x[-1] < 0").x
    assert (x[:, 1] > 2).all() and (x[:, 5] < 0).all() and (x[:, 2:4] == 0).all()
