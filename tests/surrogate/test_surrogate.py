import json

import numpy as np
import pytest
import torch
import xarray as xr
from scipy.stats import norm

import dynflow
from dynflow import DynflowError


def test_a_forecast_has_the_true_mean_and_spread(red_model, red_noise):
    given = xr.Dataset({"x": ("time", [270.0, 288.0])}, coords={"time": [0, 1]})
    forecast = red_model.sample(20_000, given=given, lead=4)
    assert (forecast.x[:, :2] == given.x).all()
    decay = red_noise.memory ** np.arange(1, 5)
    np.testing.assert_allclose(forecast.x[:, 2:].mean("sample") - 280, 8 * decay, rtol=0.05)
    variance = red_noise.deviation**2 * (1 - decay**2)
    np.testing.assert_allclose(forecast.x[:, 2:].var("sample"), variance, rtol=0.05)


def test_free_runs_of_any_length_keep_the_climate(red_model, red_noise):
    samples = red_model.sample(200, length=1200)
    assert samples.x.attrs["units"] == "K"
    assert samples.x.mean() == pytest.approx(red_noise.mean, abs=0.05 * red_noise.deviation)
    assert samples.x.std() == pytest.approx(red_noise.deviation, rel=0.05)
    assert json.loads(samples.attrs["settings"])["fit"]["steps"] == 200


def test_log_prob_is_in_nats_and_the_datas_units(red_model, red_noise):
    data = red_noise.draw(500, 12, 1)
    x = data.x.values - red_noise.mean
    steps = norm.logpdf(x[:, 1:], red_noise.memory * x[:, :-1], red_noise.noise)
    whole = norm.logpdf(x[:, 0], 0, red_noise.deviation) + steps.sum(1)
    assert abs((red_model.log_prob(data) - whole).mean()) < 0.01 * 12
    later = red_model.log_prob(data, given=data.isel(time=slice(3)))
    assert abs((later - steps[:, 2:].sum(1)).mean()) < 0.01 * 9
    assert (later.steps == 9).all()


def test_log_prob_skips_a_gap_and_the_context_after_it(red_model, red_noise):
    data = red_noise.draw(3, 12, 1)
    before = red_model.log_prob(data.isel(time=slice(5)))
    after = red_model.log_prob(data, given=data.isel(time=slice(7)))
    found = red_model.log_prob(data.where(data.time != 5))
    np.testing.assert_allclose(found, before.values + after.values, rtol=1e-5)
    assert (found.steps == 10).all()


def test_log_prob_scores_whole_blocks_of_whole_numbers(red_noise):
    data = red_noise.draw(50, 12, 0).round()
    model = dynflow.fit(data, steps=4, context=2, horizon=4)
    assert (model.log_prob(data, given=data.isel(time=slice(3))).steps == 8).all()
    with pytest.raises(DynflowError, match="must begin with the given steps"):
        model.log_prob(data, given=data.isel(time=slice(3)) + 1)


def test_a_default_of_float64_and_awkward_labels_change_nothing(red_noise):
    data = red_noise.draw(20, 12, 0)
    expected = dynflow.fit(data, steps=4).sample(3)
    labels = np.array(["a", 1, None, 2.5] * 5, object)
    torch.set_default_dtype(torch.float64)
    try:
        labelled = data.assign_coords(site=("sample", labels, {"note": None}))
        xr.testing.assert_equal(dynflow.fit(labelled, steps=4).sample(3), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_saved_model_opens_whole(red_model, tmp_path):
    red_model.save(tmp_path / "red.model")
    opened = dynflow.load(tmp_path / "red.model")
    xr.testing.assert_identical(opened.sample(5, seed=3), red_model.sample(5, seed=3))
    xr.testing.assert_identical(opened.reference, red_model.reference)


def test_steps_and_a_seed_fix_the_model_and_spare_the_global_state(red_noise):
    data, state = red_noise.draw(50, 12, 0), torch.get_rng_state()
    first, again, other = (
        dynflow.fit(data, steps=np.int64(30), seed=seed).sample(4) for seed in (1, 1, 2)
    )
    xr.testing.assert_identical(first, again)
    assert not first.equals(other)
    assert state.equal(torch.get_rng_state())


@pytest.mark.parametrize(
    "settings",
    [
        {"context": 3, "horizon": 2},
        {"members": 2},
        {"context": 2, "horizon": 6, "loss": "fm", "path": "vp"},
        {"network": "unet", "context": 2, "loss": "diffusion", "path": "ve"},
    ],
    ids=str,
)
def test_every_shape_of_model_continues_and_scores(red_noise, settings, tmp_path):
    data = red_noise.draw(200, 8, 0)
    dynflow.fit(data, steps=6, **settings).save(tmp_path / "a.model")
    model, given = dynflow.load(tmp_path / "a.model"), data.isel(sample=[0, 1], time=slice(2))
    forecast = model.sample(3, given=given, length=11)
    assert forecast.x.dims == ("case", "sample", "time")
    assert forecast.x.shape == (2, 3, 11)
    assert np.isfinite(forecast.x).all()
    assert np.isfinite(model.log_prob(data.isel(sample=[0, 1]), given=given)).all()


def test_the_whole_window_unet_learns_and_keeps_to_its_window(red_noise):
    model = dynflow.fit(red_noise.draw(400, 8, 0), steps=60, network="unet")
    assert model.context == 0
    x = model.sample(40).x.values
    assert np.corrcoef(x[:, 1:].ravel(), x[:, :-1].ravel())[0, 1] > 0.5
    with pytest.raises(DynflowError, match="whole windows of 8 steps"):
        model.sample(1, length=9)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"n": 0}, "n must be a whole number"),
        ({"n": 10**9}, "past the limit"),
        ({"n": 1, "length": 10**9}, "past the limit"),
        ({"n": 1, "length": 5, "lead": 2}, "not both"),
        ({"n": 1, "seed": -1}, "seed must be"),
        ({"n": 1, "given": xr.Dataset({"x": ("time", [1.0, 2, 3])}), "length": 2}, "already holds"),
    ],
)
def test_bad_requests_are_named(red_model, keys, message):
    with pytest.raises(DynflowError, match=message):
        red_model.sample(**keys)
