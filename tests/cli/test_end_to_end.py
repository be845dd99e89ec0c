"""Whole commands on small files. The models train for a few steps, so they need not be good."""

import itertools
import json
import pickle
import random
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from dynflow import load
from dynflow.cli.main import main
from dynflow.core import storage, training

SHARED = Path(__file__).parents[3] / "shared/data/trajectories"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    train, test, model = (folder / name for name in ("train.nc", "test.nc", "lorenz.model"))
    assert main(["simulate", "system=lorenz", "n=200", "length=12", f"out={train}"]) == 0
    assert main(["simulate", "system=lorenz", "n=20", "length=12", "seed=1", f"out={test}"]) == 0
    assert main(["fit", f"data={train}", "steps=30", f"out={model}"]) == 0
    assert set(folder.iterdir()) == {train, test, model}
    return folder


@pytest.fixture
def lorenz(fitted, shell):
    shutil.copytree(fitted, ".", dirs_exist_ok=True)


def test_simulate_records_how_its_file_was_made(shell):
    assert "lorenz" in shell("systems").out
    shell("simulate system=lorenz n=3 length=5 seed=7 parameters.rho=35 out='my runs, 1.nc'")
    data = xr.load_dataset("my runs, 1.nc")
    assert dict(data.sizes) == {"sample": 3, "time": 5}
    assert data.attrs["seed"] == 7
    assert json.loads(data.attrs["settings"])["parameters"]["rho"] == 35


def test_a_forecast_keeps_the_given_steps(lorenz, shell):
    given = xr.load_dataset("test.nc").isel(sample=0, time=slice(3))
    given.to_netcdf("first.nc")
    shell("sample model=lorenz.model n=4 given=first.nc length=20 out=forecast.nc")
    forecast = xr.load_dataset("forecast.nc")
    assert forecast.x.shape == (4, 20)
    np.testing.assert_allclose(forecast.x[:, :3], np.tile(given.x, (4, 1)), rtol=1e-5)
    assert forecast.attrs["dynflow_version"]


def test_event_samples_and_their_probability_agree_with_plain_samples(lorenz, shell):
    shell("sample model=lorenz.model n=2000 out=plain.nc")
    share = float((xr.load_dataset("plain.nc").x.max("time") > 10).mean())
    shell("sample model=lorenz.model n=20 event='max(x) > 10' out=events.nc")
    assert (xr.load_dataset("events.nc").x.max("time") > 10).values.tolist() == [True] * 20
    report = shell("probability model=lorenz.model event='max(x) > 10'").out
    assert float(re.search(r"0\.\d+", report)[0]) == pytest.approx(share, abs=0.05)


def test_likelihood_prints_the_mean_of_what_it_writes(lorenz, shell):
    report = shell("likelihood model=lorenz.model data=test.nc out=logp.nc").out
    log_prob = xr.load_dataset("logp.nc").log_prob
    assert log_prob.shape == (20,)
    assert float(re.search(r"(\S+) nats", report)[1]) == pytest.approx(
        log_prob.values.mean(), rel=1e-4
    )


def test_evaluate_writes_a_page_or_the_scores(lorenz, shell):
    command = "evaluate model=lorenz.model data=test.nc starts=10 n=10"
    printed = shell(f"{command} out=scores.nc").out
    scores = xr.load_dataset("scores.nc")
    assert scores.attrs["held_out"]
    assert printed.startswith(scores.attrs["verdict"])
    shell(f"{command} out=report.html")
    assert scores.attrs["verdict"] in Path("report.html").read_text(encoding="utf-8")


def test_a_seed_fixes_the_model_and_the_samples_and_nothing_else(lorenz, shell):
    def global_states():
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().numpy())
        )

    before = global_states()
    shell("fit data=train.nc steps=30 out=again.model")
    for model, seed in (("lorenz", 1), ("again", 1), ("again", 2)):
        shell(f"sample model={model}.model n=5 seed={seed} out={model}{seed}.nc")
    assert global_states() == before
    first, same, other = (xr.load_dataset(f"{name}.nc") for name in ("lorenz1", "again1", "again2"))
    xr.testing.assert_equal(first, same)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("simulate system=lorentz out=new.nc", "did you mean 'lorenz'"),
        ("simulate system=lorenz parameters.rhoo=1 out=new.nc", "did you mean 'rho'"),
        ("simulate system=lorenz n=-1 out=new.nc", "n must be"),
        ("fit data=train.nc variables=[x,w] steps=5 out=new.model", "'w'"),
        ("fit data=train.nc loss=mse steps=5 out=new.model", "'mse'"),
        ("fit data=train.nc steps=0.5 out=new.model", "steps must be"),
        ("fit data=lorenz.model steps=5 out=new.model", "lorenz.model"),
        ("sample model=train.nc out=new.nc", "not a dynflow"),
        ("sample model=lorenz.model event='max(w) > 1' out=test.nc", "'w'"),
        ("sample model=lorenz.model event='max(x > ' out=test.nc", "event"),
        ("sample model=lorenz.model length=5 lead=5 out=new.nc", "lead"),
        ("probability model=lorenz.model event='__import__(\"os\").getcwd()'", "event"),
        ("evaluate model=lorenz.model data=test.nc lead=50 out=new.html", "lower lead"),
    ],
)
def test_a_mistake_in_the_data_ends_in_one_line(lorenz, refused, command, words):
    assert words in refused(command)


def test_loading_a_model_runs_no_code(shell, refused):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    torch.save(Trap(), "trap.model")
    assert "not a dynflow" in refused("sample model=trap.model out=new.nc")


def test_a_dated_table_with_forcing_goes_all_the_way(shell):
    rng, months = np.random.default_rng(0), np.arange(300)
    table = pd.DataFrame({"date": pd.date_range("1990", periods=300, freq="MS")})
    table["wind"] = rng.normal(size=300)
    table["T (°C)"] = 20 + 5 * np.sin(months * np.pi / 6) + table.wind + 0.1 * rng.normal(size=300)
    table.to_csv("all.csv", index=False)
    table[:240].to_csv("early.csv", index=False)
    table[["date", "wind"]].to_csv("wind.csv", index=False)
    notes = shell("fit data=early.csv forcing=wind window=12 steps=30 out=m").err
    assert "T (°C)" in notes
    shell("sample model=m n=2 forcing=wind.csv start=2012-03-01 out=drawn.nc")
    assert xr.load_dataset("drawn.nc").time[0] == np.datetime64("2012-03-01")
    shell("evaluate model=m data=all.csv starts=8 n=10 out=scores.nc")
    scores = xr.load_dataset("scores.nc")
    assert scores.attrs["held_out"]
    # The season and the wind leave a thirtieth of the deviation, and the baselines know both.
    assert scores.mean_crps.sel(forecaster="autoregression") < 0.03


@pytest.mark.skipif(not SHARED.exists(), reason="the real records are not beside the checkout")
def test_el_nino_years_from_the_real_record(shell):
    shutil.copy(SHARED / "enso_data.csv", ".")
    shell("fit data=enso_data.csv variables=[Nino3anom,Nino4anom] window=24 steps=30 out=m")
    shell("sample model=m n=20 event='max(Nino3anom) > 2' out=el_nino.nc")
    peaks = xr.load_dataset("el_nino.nc").Nino3anom.max("time")
    assert ((peaks > 2) & (peaks < 6)).values.tolist() == [True] * 20


def test_a_stopped_fit_resumes_and_gives_the_same_model(lorenz, shell, monkeypatch):
    saves = itertools.count(1)

    def store_then_stop(*arguments):
        storage.store(*arguments)
        if next(saves) == 12:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(training, "SECONDS_PER_CHECKPOINT", 0)
    monkeypatch.setattr(training, "store", store_then_stop)
    command = "fit data=train.nc steps=30 out=stopped.model"
    assert shell(command, status=130).err.endswith("dynflow: interrupted\n")
    assert [file.name for file in Path().glob("*stopped*")] == ["stopped.model.checkpoint"]
    assert "Resuming" in shell(command).err
    assert [file.name for file in Path().glob("*stopped*")] == ["stopped.model"]
    xr.testing.assert_equal(load("stopped.model").sample(3), load("lorenz.model").sample(3))
