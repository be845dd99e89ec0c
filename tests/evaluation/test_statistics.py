"""The scores, intervals and baselines against cases with known answers."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.signal import lfilter

from dynflow.trajectories.evaluation.baselines import Baselines
from dynflow.trajectories.evaluation.forecasts import crps, rank
from dynflow.trajectories.evaluation.intervals import block_length, interval, ratio_terms
from dynflow.trajectories.evaluation.record import Layout, Record, seen_in_training


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def record(values):
    return Record(values, np.empty((*values.shape[:2], 0)), np.ones(values.shape[:2], dtype=bool))


def test_few_members_and_quantiles_estimate_the_same_crps(rng):
    truth, exact = rng.normal(size=40_000), 1 / np.sqrt(np.pi)
    members = rng.normal(size=(4, len(truth)))
    quantiles = np.tile(stats.norm.ppf((np.arange(100) + 0.5) / 100)[:, None], len(truth))
    assert crps(truth, members, random=True).mean() == pytest.approx(exact, rel=0.015)
    assert crps(truth, quantiles, random=False).mean() == pytest.approx(exact, rel=0.015)


def test_ranks_are_uniform_even_with_dry_days(rng):
    rain = rng.normal(size=(6, 20_000)).clip(0)
    assert stats.kstest(rank(rain[0], rain[1:], rng), "uniform").pvalue > 0.01


@pytest.mark.parametrize("starts", [80, 400])
def test_intervals_cover_when_forecasts_overlap(rng, starts):
    lead = 12
    cases = lfilter(np.ones(lead), 1, rng.normal(size=(starts + lead, 4000)), axis=0)[lead:]
    places = np.column_stack([np.zeros(starts, dtype=int), np.arange(starts)])
    _, low, high = interval(cases, block_length(places, lead))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.97


def test_the_interval_has_the_width_of_a_resampled_block_bootstrap(rng):
    cases, block = lfilter([1], [1, -0.6], rng.normal(size=2000)), 20
    firsts = rng.integers(len(cases), size=(4000, len(cases) // block, 1))
    means = cases[(firsts + np.arange(block)) % len(cases)].mean((1, 2))
    _, low, high = interval(cases, block)
    assert high - low == pytest.approx(np.ptp(np.quantile(means, [0.025, 0.975])), rel=0.06)


def test_pairing_cancels_what_is_hard_for_both(rng):
    difficulty = rng.lognormal(size=200)
    np.testing.assert_allclose(interval(ratio_terms(0.9 * difficulty, difficulty), 5), 0.9)


def test_the_autoregression_finds_a_long_memory(rng):
    series = lfilter([1], [1, 0, 0, 0, 0, 0, -0.8], rng.normal(size=(1, 3000, 1)), axis=1)
    fitted = Baselines(record(series), record(series), lead=3).autoregression
    assert fitted.order >= 6
    assert fitted.weights[-6, 0] == pytest.approx(0.8, abs=0.05)


def test_a_field_with_more_cells_than_steps_is_forecast_through_its_eofs(rng):
    signal = lfilter([1], [1, -0.9], rng.normal(size=(1, 300, 1)), axis=1)
    field = signal * rng.normal(size=400) + 0.3 * rng.normal(size=(1, 300, 400))
    training, test = record(field[:, :150]), record(field[:, 150:])
    baselines = Baselines(training, test, lead=1)
    history = baselines.autoregression.order
    cases = test.cut(test.starts(history, 1), -history, 1)
    error = baselines.autoregression.forecast(cases, history) - cases.values[:, history:]
    assert error.std() < 1.15 * np.hypot(1, 0.3)


def test_starts_never_bridge_a_gap_or_two_runs():
    values = np.zeros((2, 6, 1))
    values[0, 2] = np.nan
    assert record(values).starts(2, 1).tolist() == [[0, 5], [1, 2], [1, 3], [1, 4], [1, 5]]


def test_training_steps_are_recognised_even_where_the_model_file_dropped_them(rng):
    data = xr.Dataset({"x": (("sample", "time"), rng.normal(size=(3, 10)))}, {"time": range(10)})

    def seen(reference, data=data):
        return seen_in_training(data, Layout(reference, ["x"], 1)).sum(1).tolist()

    part = data.isel(sample=[0], time=slice(4, 8))
    assert seen(part) == [4, 0, 0]
    assert seen(part, data + 1e-3) == [0, 0, 0]
    assert seen(part.assign_attrs(training_runs=3, training_steps=8)) == [8, 8, 8]
