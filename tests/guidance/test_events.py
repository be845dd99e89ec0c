from itertools import groupby

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from dynflow.core.errors import DynflowError
from dynflow.guidance.events import make_event, tensors

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 400, 12))
SST = RANDOM.normal(size=(400, 12, 3, 4))
SST[:, :, 0, 0] = np.nan
LAT, LON = np.array([60.0, 30, 0]), np.array([0.0, 90, 180, 270])
DATA = xr.Dataset(
    {
        "x": (("sample", "time"), X, {"units": "K"}),
        "Niño 3.4": (("sample", "time"), Y),
        "SST": (("sample", "time", "lat", "lon"), SST),
    },
    {"time": np.arange(12) / 10, "lat": LAT, "lon": LON},
)
VALUES = tensors(DATA)
AREA = np.cos(np.deg2rad(DATA.lat))


def longest(rows):
    return np.array([max((len(list(g)) for k, g in groupby(r) if k), default=0) for r in rows])


def regional(field):
    return field.weighted(AREA).mean(["lat", "lon"]).values


CASES = {
    "max(x) > 1.5": X.max(1) > 1.5,
    "1 < max(x) <= 2": (X.max(1) > 1) & (X.max(1) <= 2),
    "max(x) > 1 and x[-1] < 0 or not min(x) < -1": (X.max(1) > 1) & (X[:, -1] < 0)
    | (X.min(1) >= -1),
    "mean(abs(rfft(x / 20))[1:]) < 0.15": abs(np.fft.rfft(X / 20))[:, 1:].mean(1) < 0.15,
    "max((x + `Niño 3.4`) / 2) > 1": ((X + Y) / 2).max(1) > 1,
    "std(x[2:9:2]) > 1": X[:, 2:9:2].std(1) > 1,
    "x[::-1][0] ** 2 > sum(x)": X[:, -1] ** 2 > X.sum(1),
    "max(x - mean(x)) > 1.5": X.max(1) - X.mean(1) > 1.5,
    "min(max(x, `Niño 3.4`, -9)) > -0.5": np.maximum(X, Y).min(1) > -0.5,
    "min(diff(x)) < -2": np.diff(X).min(1) < -2,
    "any((x > 1) & (`Niño 3.4` > 1))": ((X > 1) & (Y > 1)).any(1),
    "all(x[:3] > -1)": (X[:, :3] > -1).all(1),
    "sum(x > 1) >= 3": (X > 1).sum(1) >= 3,
    "count(x > 1) == 2": (X > 1).sum(1) == 2,
    "2 != sum(x > 1)": (X > 1).sum(1) != 2,
    "mean(x > 0) > 0.5": (X > 0).mean(1) > 0.5,
    "0.25 < longest_run(x > 0) * 0.1 < 0.45": np.isin(longest(X > 0), [3, 4]),
    "longest_run(rolling_mean(x, 3) > 0.2) >= 3": longest(
        (X[:, 2:] + X[:, 1:-1] + X[:, :-2]) / 3 > 0.2
    )
    >= 3,
    "max(SST) > 2.6": np.nanmax(SST, (1, 2, 3)) > 2.6,
    "all(SST > -2.6)": np.nanmin(SST, (1, 2, 3)) > -2.6,
    "mean(SST > 0) > 0.51": (SST > 0).sum((1, 2, 3)) / 132 > 0.51,
    "mean(SST[-1, :2, 1:3] - x[-1]) > 0": SST[:, -1, :2, 1:3].mean((1, 2)) > X[:, -1],
    "max(regional_mean(SST)) > 0.5": regional(DATA.SST).max(1) > 0.5,
    "regional_mean(SST, lat=(20, 70), lon=(-100, 10))[3] > 0": regional(
        DATA.SST.isel(lat=[0, 1], lon=[0, 3])
    )[:, 3]
    > 0,
    "regional_mean(SST[0, 1:], lon=(80, 200)) > 0": regional(DATA.SST[:, 0, 1:, 1:3]) > 0,
}


@pytest.mark.parametrize("text", CASES)
def test_membership_matches_numpy_and_the_margin_has_its_sign_and_no_plateau(text):
    inside, margin = make_event(text, DATA)(VALUES)
    assert 0 < CASES[text].sum() < len(X)
    np.testing.assert_array_equal(inside, CASES[text])
    np.testing.assert_array_equal(margin > 0, CASES[text])
    assert len(margin.unique()) > 0.9 * len(X)


def test_counts_that_meet_other_counts_are_exact_and_still_have_no_plateau():
    inside, margin = make_event("sum(x > 1) + sum(`Niño 3.4` > 1) >= 4", DATA)(VALUES)
    np.testing.assert_array_equal(inside, (X > 1).sum(1) + (Y > 1).sum(1) >= 4)
    assert len(margin.unique()) == len(X)


def test_clauses_are_scaled_so_that_units_do_not_matter():
    margins = []
    for text in ["x[0] > 2 and x[1] > 1", "1000 * x[0] > 2000 and x[1] > 1"]:
        event = make_event(text, DATA)
        event.calibrate(VALUES)
        margins.append(event({name: data[:7] for name, data in VALUES.items()})[1])
    torch.testing.assert_close(*margins)


def test_steps_are_counted_from_the_first_free_one():
    inside, _ = make_event("x[0] > 0 and max(x) < 1.5", DATA, first_step=4)(VALUES)
    np.testing.assert_array_equal(inside, (X[:, 4] > 0) & (X[:, 4:].max(1) < 1.5))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("event", ["max(x) > -9", "not max(x) < -9", lambda d: d.x[:, 0] > -9])
def test_a_trajectory_that_diverged_is_outside(event, bad):
    values = tensors(DATA)
    values["x"][3, 8:] = bad
    assert (~make_event(event, DATA)(values)[0]).nonzero().tolist() == [[3]]


def test_a_function_sees_a_labelled_dataset_and_returns_booleans_or_margins():
    def warm(data):
        assert data.x.attrs == {"units": "K"}
        return data.x.sel(time=0.5) - 1

    for function in (warm, lambda data: warm(data) > 0):
        np.testing.assert_array_equal(make_event(function, DATA, 2)(VALUES)[0], X[:, 5] > 1)
    with pytest.raises(DynflowError, match="one boolean or one margin"):
        make_event(lambda data: data.x > 1, DATA)(VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max(`Niño 3.4`) > max(sst)", "column 23, 'sst'.*did you mean 'SST'"),
        ("maks(x) > 1", "unknown function 'maks'.*max"),
        ("max(x) >", "invalid syntax"),
        ("max(x > 1", "column 4.*never closed"),
        ("", "write it like"),
        ("max(x)", "compare it"),
        ("x > 1", r"any\(...\) or all"),
        ("1 > 0", "names no variable"),
        ("x[12] > 0", "0 to 11"),
        ("max(x[5:20]) > 0", "0 to 11"),
        ("max(x[5:5]) > 0", "0 to 11"),
        ("x[1.5] > 0", "whole number"),
        ("x[0, 0] > 0", "too many indices"),
        ("max(x - diff(x)) > 0", "12 and 11"),
        ("max(rfft(x)) > 0", r"abs\(rfft"),
        ("max(rolling_mean(x, 13)) > 0", "at least 13 steps"),
        ("max(rolling_mean(x)) > 0", r"rolling_mean\(x, 3\)"),
        ("longest_run(x) > 2", "needs a condition"),
        ("max(x) > 1 & x[0] < 2", "needs a condition"),
        ("max(regional_mean(SST, lat=(-9, -5))) > 0", "lat 0 to 60"),
        ("max(regional_mean(SST, latt=(0, 5))) > 0", "did you mean 'lat'"),
        ("max(regional_mean(x)) > 0", "needs a field"),
        ("x.max() > 1", "not in the event language"),
        ("max(x) > 1" + "0" * 400, "too large"),
        ("-" * 5000 + "x[0] > 0", "nests over"),
        ("x[0]" + " + 1" * 300 + " > 0", "nests over"),
        ("x[0] > 0" + " " * 10_000, "10,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_give_one_line(text, message):
    with pytest.raises(DynflowError, match=message) as error:
        make_event(text, DATA)
    assert "\n" not in str(error.value)


def test_an_event_never_runs_code(tmp_path):
    with pytest.raises(DynflowError):
        make_event(f"open({str(tmp_path / 'made')!r}, 'w') > 0", DATA)
    assert not list(tmp_path.iterdir())


FORMS = [
    f"{name}(@)"
    for name in [
        "abs",
        "max",
        "min",
        "mean",
        "sum",
        "std",
        "rfft",
        "diff",
        "any",
        "all",
        "count",
        "log",
    ]
]
FORMS += ["longest_run(@)", "regional_mean(@)", "(not @)", "-@", "@[0]", "@[1:]", "@[:, 0]"]
PAIRS = [f"(@ {sign} #)" for sign in ["+", "/", "**", ">", "<=", "==", "and", "or"]]
PAIRS += ["rolling_mean(@, #)", "max(@, #)", "@[#]", "@[#:]", "regional_mean(@, lat=(#, 9))"]
EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "SST", "x[0]", "(x > 0)", "0", "2", "1e999"]),
    lambda inner: st.builds(
        lambda form, a, b: form.replace("@", a).replace("#", b),
        st.sampled_from(FORMS + PAIRS),
        inner,
        inner,
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(EXPRESSIONS.map("max({}) > 0".format) | EXPRESSIONS | st.text(max_size=12))
def test_any_text_is_an_event_or_a_one_line_error(text):
    try:
        inside, margin = make_event(text, DATA)({k: v[:5] for k, v in VALUES.items()})
    except DynflowError as error:
        assert "\n" not in str(error)
    else:
        assert inside.shape == margin.shape == (5,)
        assert not margin.isnan().any()
