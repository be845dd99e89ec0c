import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import dynflow
from dynflow.core.seeding import stream
from dynflow.trajectories.atlas import Atlas
from dynflow.trajectories.linear import ridge
from dynflow.trajectories.memory import choose_context
from dynflow.trajectories.patches import Patches
from dynflow.trajectories.runs import Runs


def as_runs(states):
    states = torch.as_tensor(states, dtype=torch.float32)
    return Runs(states, states[..., :0])


def henon(n, length, seed=0):
    """A chaotic map, (n, length, 2), on its attractor."""
    x, y = np.random.default_rng(seed).uniform(0, 0.2, (2, n))
    steps = []
    for _ in range(length + 30):
        x, y = 1 - 1.4 * x * x + y, 0.3 * x
        steps.append([x, y])
    return np.transpose(steps[30:], (2, 0, 1))


def dataset(states):
    return xr.Dataset({name: (("sample", "time"), states[..., k]) for k, name in enumerate("xy")})


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.booleans(), min_size=1, max_size=14), st.integers(0, 3), st.integers(1, 3))
def test_examples_are_all_the_stretches_without_a_gap(present, known, horizon):
    runs = as_runs(np.where(present, 1.0, np.nan)[None, :, None])
    steps = range(known, len(present) - horizon + 1)
    expected = [first for first in steps if all(present[first - known : first + horizon])]
    assert runs.places(known, horizon).first.tolist() == expected


def test_ridge_finds_the_line_and_honest_errors():
    x = torch.randn(60, 20, generator=stream(0))
    noise = torch.randn(60, 40, generator=stream(1))
    exact = ridge(x, 3 + 2 * x[:, :1])
    torch.testing.assert_close(exact.coefficients[[0, 1, -1], 0].float(), torch.tensor([2.0, 0, 3]))
    assert ridge(x, noise).errors.std() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(("columns", "expected"), [([0, 1], 1), ([0], 2)])
def test_the_context_is_what_a_nonlinear_system_needs(columns, expected):
    training, validation = (as_runs(henon(100, 40, seed)[..., columns]) for seed in (0, 1))
    assert choose_context(training, validation, stream(0)) == expected


def test_the_context_of_an_autoregression_is_its_order():
    x = np.random.default_rng(0).standard_normal((60, 100, 1))
    for step in range(3, 100):
        x[:, step] += 0.3 * x[:, step - 1] - 0.5 * x[:, step - 3]
    assert choose_context(as_runs(x[:50]), as_runs(x[50:]), stream(0)) == 3


def test_patches_remove_a_smooth_error_and_do_not_extrapolate():
    def error(x):
        return (3 * x).sin().prod(1, keepdim=True)

    x, held = (torch.rand(n, 2, generator=stream(n)) for n in (20_000, 500))
    patches = Patches(2, 1, levels=4)
    patches.fit(x, error(x), stream(0))
    correction, size = patches(held)
    left = (correction - error(held)).abs().mean()
    assert left < 1e-3
    assert float(size.mean() / left) == pytest.approx(1, abs=0.3)
    assert patches(100 * held)[0].abs().max() <= 1


def test_a_deterministic_system_is_learned_to_high_precision():
    model, test = dynflow.fit(dataset(henon(1500, 20)), steps=600), dataset(henon(50, 20, seed=1))
    samples = model.sample(500)
    x, y = samples.x.values, samples.y.values
    assert np.median(np.abs(x[:, 1:] - (1 - 1.4 * x * x + y)[:, :-1])) < 1e-5
    assert np.isfinite(x).all()
    assert len(np.unique(x[:, 0])) > 490
    real, backwards = (model.log_prob(d) for d in (test, test.isel(time=slice(None, None, -1))))
    assert real.min() > 0 > backwards.max() > -np.inf


def test_the_flow_learns_noise_that_is_not_gaussian():
    random = np.random.default_rng(0)
    jumps = random.choice([-1.0, 1.0], (1000, 8)) + 0.15 * random.standard_normal((1000, 8))
    model = dynflow.fit(xr.Dataset({"x": (("sample", "time"), jumps)}), steps=600)
    x = model.sample(1000).x.values
    assert (np.abs(x) < 0.4).mean() < 0.03  # a Gaussian has 0.31
    assert (x > 0).mean() == pytest.approx(0.5, abs=0.04)
    truth = -np.log(2 * 0.15 * (2 * np.pi * np.e) ** 0.5)
    held = xr.Dataset({"x": (("sample", "time"), jumps[:100, ::-1])})
    assert model.log_prob(held).mean() / 8 == pytest.approx(truth, abs=0.1)


def test_a_short_record_is_not_memorised():
    noise = xr.Dataset({"x": ("time", np.random.default_rng(0).standard_normal(150))})
    model = dynflow.fit(noise, steps=600)
    forecast = model.sample(4000, given=noise.isel(time=slice(40)), lead=1).x[:, -1]
    assert forecast.std() == pytest.approx(1, abs=0.15)


def test_an_atlas_keeps_a_surface_thin_and_its_density_right():
    def height(points):
        return points[:, 0].sin() * points[:, 1].cos()

    plane, atlas = torch.randn(20_000, 2, generator=stream(0)), Atlas()
    atlas.fit(torch.cat([plane, height(plane)[:, None]], 1), stream(1))
    restored = Atlas()
    restored.load_state_dict(atlas.state_dict())
    drawn = restored(torch.randn(20_000, 3, generator=stream(2)))
    assert (drawn[:, 2] - height(drawn)).abs().median() < 1e-4
    torch.testing.assert_close(drawn[:, :2].T.cov(), torch.eye(2), atol=0.05, rtol=0)
    assert torch.cdist(drawn[:500, :2], plane).amin(1).median() > 0.005  # new points


def test_settling_rescues_a_poor_opening(tmp_path):
    data = dataset(henon(3000, 80))
    model = dynflow.fit(data, steps=1000, window=20, loss="fm")
    model.save(tmp_path / "henon.model")
    samples = dynflow.load(tmp_path / "henon.model").sample(2000)
    assert model.forecasters[0].settling > 0
    # On the attractor, y / 0.3 is the previous x, and undoing the map stays within its bounds.
    x, previous = samples.x.values[:, 0], samples.y.values[:, 0] / 0.3
    assert (np.abs(x - 1 + 1.4 * previous**2) < 0.39).mean() > 0.995
    assert x.std() == pytest.approx(float(data.x.std()), rel=0.05)
    guided = model.sample(60, length=2, event="x[0] > 1", method="guidance")
    assert guided.event_fraction > 2 * (x > 1).mean()


@pytest.mark.parametrize(("runs", "length"), [(20, 30), (130, 300)])
def test_a_transient_opens_where_its_runs_do(runs, length):
    noise = np.random.default_rng(0).standard_normal((runs, length, 2))
    model = dynflow.fit(dataset(10 * 0.8 ** np.arange(length)[:, None] + 0.1 * noise), steps=4)
    assert model.window == length
    assert model.sample(50).x[:, 0].mean() == pytest.approx(10, abs=0.2)


def test_growth_in_the_data_does_not_explode():
    noise = np.random.default_rng(0).standard_normal((200, 30, 2))
    model = dynflow.fit(dataset(1.05 ** np.arange(30)[:, None] * noise.cumsum(1)), steps=4)
    assert abs(model.sample(20, length=1000).x).max() < 2000  # 1.05^1000 is 1e21


def test_runs_that_blew_up_are_left_out():
    def drift(t, x, p):
        return x * x - x

    system = dynflow.System(drift, ["x"], diffusion=lambda t, x, p: 0.35)
    with pytest.warns(RuntimeWarning):
        data = dynflow.simulate(system, n=300, dt=0.2, length=60, initial=[0.0])
    lasting = data.x.where(~data.failed)
    assert dynflow.fit(data, steps=4).sample(300).x.std() == pytest.approx(
        float(lasting.std()), 0.2
    )


def test_a_run_that_leaves_the_data_comes_back():
    model = dynflow.fit(dataset(henon(200, 20)), steps=300)
    far = xr.Dataset({"x": ("time", [30.0]), "y": ("time", [-9.0])})
    assert abs(model.sample(50, given=far, lead=100).x[:, -20:]).max() < 2.5
    step = model.forecasters[0].step
    features = torch.full((1, 2), float(step.reach))
    assert not step.mean_and_log_scale(features)[0].any()
    assert step.mean_and_log_scale(features / 2)[0].any()
