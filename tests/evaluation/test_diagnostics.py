"""The exact model of a seasonal linear process passes, and each way of spoiling it is caught."""

from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from dynflow import DynflowError, evaluate
from dynflow.trajectories.clock import Clock
from dynflow.trajectories.cycles import Terms
from dynflow.trajectories.evaluation import summary, write_report

MEMORY, PERIOD = 0.7, 12
MIXING = np.array([[1.0, 0.8], [0.0, 0.6]])  # unit variances, correlation 0.8


def season(time):
    return 2 * np.sin(2 * np.pi * np.asarray(time) / PERIOD)[:, None]


def anomalies(rng, n, length, last=None):
    last = rng.normal(size=(n, 2)) @ MIXING if last is None else np.tile(last, (n, 1))
    shocks = np.sqrt(1 - MEMORY**2) * rng.normal(size=(n, length, 2)) @ MIXING
    return lfilter([1], [1, -MEMORY], shocks, axis=1, zi=MEMORY * last[:, None])[0]


class Exact:
    """Stands in for a Surrogate. `spoil(anomalies, rng)` changes what it draws."""

    window, context = 12, 1

    def __init__(self, spoil=lambda x, rng: x, names=("a", "b"), steps=6000):
        self.spoil, self.names = spoil, names
        self.record = self.dataset(anomalies(np.random.default_rng(0), 1, steps), np.arange(steps))
        self.reference = self.record.isel(time=slice(steps // 3))
        self.encoding = SimpleNamespace(
            variables=list(names),
            drivers=SimpleNamespace(forcing=[], parameters=[]),
            clock=Clock("int64"),
            read=lambda data: data,
            regressors=lambda data: Terms([("seasonal", 1 / PERIOD)]).at(data.time.values[None]),
            conditions=lambda data: np.empty((data.sizes["sample"], data.sizes["time"], 0)),
        )

    def dataset(self, x, time):
        values = x + season(time)
        variables = {
            name: (("sample", "time"), values[..., k]) for k, name in enumerate(self.names)
        }
        return xr.Dataset(variables, coords={"time": time})

    def sample(self, n, *, seed, given=None, lead=None, length=None, start=None):
        rng, last = np.random.default_rng(seed), None
        if given is not None:
            start, length = given.time.values[-1] + 1, lead
            last = given.to_dataarray().values[:, -1] - season([start - 1])[0]
        x = self.spoil(anomalies(rng, n, length, last), rng)
        return self.dataset(x, start + np.arange(length))


def failures(scores):
    return set(scores.check.values[scores.status == "fail"])


@pytest.fixture(scope="module")
def exact_scores():
    model = Exact()
    return evaluate(model, model.record)


def test_the_exact_model_passes(exact_scores):
    assert exact_scores.attrs["held_out"]
    others = exact_scores.status.drop_sel(check="forecast skill")
    assert set(others.values) == {"pass"}
    assert not failures(exact_scores)


def test_crps_matches_the_closed_form(exact_scores):
    # A calibrated Gaussian forecast scores its deviation over sqrt(pi). The data's is sqrt(3).
    lead = exact_scores.lead.values
    deviations = {
        "model": np.sqrt(1 - MEMORY ** (2 * lead)),
        "autoregression": np.sqrt(1 - MEMORY ** (2 * lead)),
        "climatology": np.ones(len(lead)),
        "persistence": np.sqrt(2 - 2 * MEMORY**lead),
    }
    for name, deviation in deviations.items():
        measured = exact_scores.crps.sel(forecaster=name).mean("variable")
        np.testing.assert_allclose(measured, deviation / np.sqrt(3 * np.pi), rtol=0.15)
    ratio = exact_scores.crps_ratio.sel(baseline="autoregression", bound="estimate")
    assert ratio == pytest.approx(1, abs=0.02)


def test_autocorrelation_and_spectrum_match_the_closed_form(exact_scores):
    model = exact_scores.sel(source="model", variable="a")
    np.testing.assert_allclose(model.autocorrelation, MEMORY**model.lag, atol=0.05)
    response = np.abs(1 - MEMORY * np.exp(2j * np.pi * model.frequency.values)) ** 2
    np.testing.assert_allclose(
        model.spectrum[2:-1], 2 * (1 - MEMORY**2) / response[2:-1], rtol=0.25
    )


def replay(x, rng):
    training = anomalies(np.random.default_rng(0), 1, 6000)[0, :2000]
    firsts = PERIOD * rng.integers(160, size=(len(x), 1)) + 2000 % PERIOD
    return training[firsts + np.arange(x.shape[1])] + 0.02 * x


def rare_blow_up(x, rng):
    return np.where(rng.random(x.shape) < 1e-3, np.nan, x)


def rare_spikes(x, rng):
    return x + 8 * (rng.random(x.shape) < 0.02)


SPOILED = {
    "shifted": (lambda x, rng: x + 0.7, {"forecast bias", "marginals", "forecast skill"}),
    "over-confident": (lambda x, rng: x.mean(0) + (x - x.mean(0)) / 2, {"interval coverage"}),
    "under-confident": (lambda x, rng: x.mean(0) + (x - x.mean(0)) * 2, {"interval coverage"}),
    "shuffled in time": (lambda x, rng: rng.permuted(x, axis=1), {"autocorrelation"}),
    "shuffled by variable": (
        lambda x, rng: np.stack([x[..., 0], rng.permutation(x[..., 1])], axis=-1),
        {"cross-correlation"},
    ),
    "deaf to the past": (lambda x, rng: anomalies(rng, *x.shape[:2]), {"forecast skill"}),
    "replayed": (replay, {"memorisation"}),
    "spiky": (rare_spikes, {"tails"}),
    "unstable": (rare_blow_up, {"stability"}),
}


@pytest.mark.parametrize(("spoil", "expected"), SPOILED.values(), ids=SPOILED)
def test_a_spoiled_model_is_caught(spoil, expected):
    model = Exact(spoil)
    scores = evaluate(model, model.record, n=40)
    assert expected <= failures(scores)
    assert scores.attrs["verdict"].startswith("Do not rely")


def test_training_data_are_not_taken_for_a_test():
    model = Exact(steps=900)
    scores = evaluate(model, model.reference, starts=20)
    assert scores.attrs["overall"] != "pass"
    assert scores.attrs["verdict"].startswith("These are the training data")


def test_forecasts_see_only_the_past_and_begin_after_the_training_data():
    model, ends = Exact(steps=900), []
    sample = model.sample

    def spy(n, given=None, **keys):
        if given is not None:
            ends.append(int(given.time[-1]))
        return sample(n, given=given, **keys)

    model.sample = spy
    evaluate(model, model.record, starts=20, lead=5)
    assert (len(ends), ends[0], ends[-1]) == (20, 299, 894)


def test_gaps_are_neither_scored_nor_given():
    model = Exact()
    holes = np.random.default_rng(1).random((1, 6000)) < 0.05
    holes[0, :2000], holes[0, 3000:3300] = False, True
    scores = evaluate(model, model.record.assign(a=model.record.a.where(~holes)), starts=100)
    assert not failures(scores)
    assert np.isfinite(scores.crps).all()


def test_a_short_record_gives_no_false_comfort(tmp_path):
    model = Exact(steps=900)
    scores = evaluate(model, model.record.isel(time=slice(300, 312)))
    assert scores.attrs["overall"] == "unclear"
    assert "short" in scores.attrs["verdict"]
    write_report(scores, tmp_path / "report.html")


def test_a_model_of_whole_windows_is_judged_on_its_free_runs(tmp_path):
    model = Exact(SPOILED["shuffled in time"][0], steps=1500)
    model.context = 0
    scores = evaluate(model, model.record)
    assert failures(scores) == {"autocorrelation", "cross-correlation"}
    assert "no forecast was tested" in summary(scores)
    write_report(scores, tmp_path / "report.html")


def test_a_lead_past_the_data_is_refused():
    model = Exact(steps=900)
    with pytest.raises(DynflowError, match="lower lead"):
        evaluate(model, model.record, lead=700)


def test_the_seed_fixes_the_scores_and_they_survive_netcdf(tmp_path):
    model = Exact(steps=900)
    state = np.random.get_state()[1].copy()
    first, second = (evaluate(model, model.record, starts=10, seed=3) for _ in range(2))
    np.testing.assert_array_equal(np.random.get_state()[1], state)
    xr.testing.assert_identical(first, second)
    first.to_netcdf(tmp_path / "scores.nc")
    assert summary(xr.load_dataset(tmp_path / "scores.nc")) == summary(first)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    names = ("<script>alert(1)</script>", r"$\温度$ {{ 7 * 7 }} & co")
    model = Exact(names=names, steps=900)
    model.reference[names[0]].attrs["units"] = "<b>K</b>"
    scores = evaluate(model, model.record, starts=10)
    write_report(scores, tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "b", "link"}
    assert len(page.links) == 5
    assert all(link.startswith("data:image/png") for link in page.links)
    assert all(text in page.text for text in (*names, "<b>K</b>", scores.attrs["verdict"]))
