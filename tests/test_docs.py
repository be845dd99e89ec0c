"""The code in the docs runs, on simulated files and with small budgets."""

import re
from functools import partialmethod
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import dynflow

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    fit, evaluate, probability = dynflow.fit, dynflow.evaluate, dynflow.Surrogate.probability
    quick = {"minutes": None, "steps": 20}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dynflow, "fit", lambda data, **keys: fit(data, **keys | quick))
    monkeypatch.setattr(dynflow, "evaluate", lambda *a, **keys: evaluate(*a, starts=8, **keys))
    monkeypatch.setattr(
        dynflow.Surrogate, "probability", partialmethod(probability, evaluations=2000)
    )
    matplotlib.use("agg")

    def run(name):
        names = {}
        for code in re.findall(r"```python\n(.*?)```", (DOCS / name).read_text("utf-8"), re.DOTALL):
            exec(code, names)
        return names

    return run


def test_the_tutorial(run_page, tmp_path, capsys):
    months = pd.date_range("1982-01", "2021-04", freq="MS", name="datetime")
    noise = np.random.default_rng(0).normal(size=(5, len(months)))
    swing = lfilter([0.3], [1, -1.2, 0.3], noise[4])
    table = pd.DataFrame(index=months)
    for region, own in zip(["Nino12", "Nino3", "Nino4", "Nino34"], noise, strict=False):
        anomaly = swing + 0.1 * own
        table[region] = 26 + np.sin(months.month * np.pi / 6) + anomaly
        table[f"{region}anom"] = anomaly
    table.round(2).to_csv("enso_data.csv")

    el_ninos = run_page("tutorial.md")["el_ninos"]
    assert el_ninos.time[-1] == np.datetime64("2022-04-01")
    assert (el_ninos[:, 24:].rolling(time=3).mean().max("time") >= 1.5).all()
    assert re.search(r"2015-06 \d+%", capsys.readouterr().out)
    for figure in (DOCS / "figures").glob("enso-*.png"):
        assert (tmp_path / figure.name).exists()


def test_forcing_and_parameters(run_page):
    random = np.random.default_rng(0)
    run, time = np.divmod(np.arange(400), 40)
    heating, depth = random.normal(size=400), 5.0 + run
    temperature = heating + depth + 0.1 * random.normal(size=400)
    columns = {"run": run, "time": time, "heating": heating, "depth": depth, "temp": temperature}
    pd.DataFrame(columns).to_csv("runs.csv", index=False)
    pd.DataFrame({"time": range(30), "heating": 1.0}).to_csv("scenario.csv", index=False)
    assert float(run_page("own-data.md")["samples"].temp.mean()) == pytest.approx(13, abs=0.2)


def test_the_core_alone(run_page):
    with torch.random.fork_rng(devices=[]):
        names = run_page("method.md")
    assert names["samples"].shape == names["by_sde"].shape == (100, 2)
    assert names["value"].isfinite().all()


def test_surrogates(run_page):
    assert run_page("surrogates.md")["forecast"].sizes == {"sample": 100, "time": 23}


def test_the_readme(run_page, monkeypatch):
    simulate = dynflow.simulate
    monkeypatch.setattr(dynflow, "simulate", lambda name, n, seed: simulate(name, 300, seed=seed))
    assert (run_page("../README.md")["extremes"].x.max("time") > 17).all()
