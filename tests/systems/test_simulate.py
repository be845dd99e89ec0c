"""Seeds, files, settings and the catalogue."""

import json
import tracemalloc

import numpy as np
import pytest
import xarray as xr

from dynflow import DynflowError, System, simulate
from dynflow.systems import describe_catalogue, simulation
from dynflow.systems.catalogue import CATALOGUE

SHORT = {"burn_in": 2, "length": 5}


def decay(t, x, p):
    return -p.rate * x


@pytest.mark.parametrize("name", CATALOGUE)
def test_catalogue_runs_with_its_defaults(name):
    data = simulate(name, 20)
    assert list(data) == list(CATALOGUE[name].variables)
    assert data.failed_count == 0
    assert all((x.std("sample") > 0).all() for x in data.values())
    assert f"{name}: " in describe_catalogue()


@pytest.mark.parametrize("name", ["lorenz", "noisy_lorenz", "recharge_oscillator"])
def test_numbers_depend_on_the_seed_alone(name, tmp_path, monkeypatch):
    whole = simulate(name, 1100, seed=3, threads=1, **SHORT)
    xr.testing.assert_equal(whole, simulate(name, 1100, seed=3, threads=3, **SHORT))
    xr.testing.assert_equal(whole.isel(sample=slice(7)), simulate(name, 7, seed=3, **SHORT))
    monkeypatch.setattr(simulation, "CHUNK_BYTES", 40_000)
    streamed = simulate(name, 1100, seed=3, out=tmp_path / "a.nc", **SHORT)
    xr.testing.assert_identical(whole, streamed)
    assert not whole.equals(simulate(name, 1100, seed=4, **SHORT))


@pytest.mark.parametrize("dt", [0.05, 20])
def test_a_trajectory_does_not_depend_on_its_neighbours(dt):
    rng = np.random.default_rng(0)
    starts, mu, order = rng.normal(size=(70, 2)), 10 ** rng.uniform(-1, 3, 70), rng.permutation(70)

    def run(rows):
        return simulate("van_der_pol", initial=starts[rows], parameters={"mu": mu[rows]}, dt=dt)

    xr.testing.assert_equal(run(slice(None)).isel(sample=order), run(order))


def test_a_sampler_gives_the_same_first_trajectories():
    def sampler(rng, n):
        return np.stack([rng.uniform(size=n), rng.normal(size=n)], axis=1)

    few, many = (simulate("duffing", n, initial=sampler, burn_in=0, length=2) for n in (5, 2100))
    xr.testing.assert_equal(few, many.isel(sample=slice(5)))
    assert len(np.unique(many.x[:, 0])) == 2100


def test_parameters_that_differ_become_coordinates(tmp_path):
    attrs = {"x": {"units": "kg"}, "rate": {"units": "1/s"}}
    system = System(decay, ["x"], {"rate": 1.0}, attrs=attrs)
    data = simulate(system, initial=1, parameters={"rate": [1, 2]}, dt=0.1, out=tmp_path / "a.nc")
    np.testing.assert_allclose(data.x, np.exp(-data.rate * data.time), rtol=1e-5)
    assert "rate" in data.coords
    assert (data.x.units, data.rate.units) == ("kg", "1/s")


def test_fields():
    assert simulate("lorenz96", 2, parameters={"size": 400}, **SHORT).x.shape == (2, 5, 400)
    start = np.arange(7.0)
    mixed = System(decay, {"u": (2, 3), "heat": ()}, {"rate": 1.0})
    data = simulate(mixed, 3, initial=start, dt=1, length=2).isel(sample=2, time=1)
    np.testing.assert_allclose(np.append(data.u, data.heat), start / np.e, rtol=1e-6)
    grid = System(lambda t, u, p: u.T - u, {"u": (2, 2)})
    data = simulate(grid, 1, initial=[[0, 2], [0, 0]], dt=20, length=2)
    np.testing.assert_allclose(data.u[0, 1], [[0, 1], [1, 0]], atol=1e-6)


def test_attributes_make_the_file_again(tmp_path):
    settings = {"initial": [1, 2, 3], "spread": 0.1, "parameters": {"rho": [20, 30]}}
    simulate("noisy_lorenz", seed=5, out=tmp_path / "a.nc", tolerance=0.01, **settings)
    data = xr.load_dataset(tmp_path / "a.nc")
    xr.testing.assert_identical(data, simulate(**json.loads(data.settings), seed=data.seed))


def test_attributes_hold_a_users_equations_and_many_starts(tmp_path):
    starts = np.random.default_rng(0).normal(size=(20_000, 1))
    system = System(decay, ["x"], {"rate": 2.0})
    data = simulate(system, initial=starts, dt=1, out=tmp_path / "a.nc", **SHORT)
    assert "return -p.rate * x" in data.equations
    np.testing.assert_array_equal(data.setting_initial, starts.ravel())


def test_memory_does_not_grow_with_a_files_length(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "CHUNK_BYTES", 2**20)

    def peak(n):
        tracemalloc.start()
        simulate("lorenz", n, out=tmp_path / "a.nc")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    simulate("lorenz", 1, out=tmp_path / "a.nc")
    assert peak(20_000) < 1.2 * peak(4_000)


def test_a_failure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.nc").write_text("old")
    with pytest.raises(DynflowError, match="no trajectory reached"):
        simulate(System(lambda t, x, p: x * x, ["x"]), 3, initial=9, dt=1, out=path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_system_in_a_file(tmp_path):
    path = tmp_path / "my model.py"
    text = "import math, dynflow\nfall = dynflow.System(lambda t, x, p: {}, ['x'], initial=0)"
    for rate in "-1", "math.cos(0 * t)":
        path.write_text(text.format(rate))
        data = simulate(f"{path}:fall", 1, dt=1, length=2)
        assert data.x[0, 1] == pytest.approx(-1 if rate == "-1" else 1)
    with pytest.raises(DynflowError, match=r"did you mean .*fall"):
        simulate(f"{path}:fal")
    path.write_text("\n1 / 0")
    with pytest.raises(DynflowError, match="line 2 fails: ZeroDivisionError"):
        simulate(f"{path}:fall")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"system": "lorentz"}, "did you mean 'lorenz'"),
        ({"system": decay}, "dynflow.System"),
        ({"system": "absent.py:a"}, "does not exist"),
        ({"system": System(decay, ["x"])}, "give dt="),
        ({"system": System(decay, ["x"], dt=1)}, "give initial="),
        ({"system": System(lambda t, x, p: x, ["x"], {}, lambda t, x, p: (1, 2), dt=1, initial=0)},
         "diffusion .* returns shape"),
        ({"n": 0}, "n must be"),
        ({"n": 10**13}, "out="),
        ({"dt": -1}, "dt must be"),
        ({"seed": 2**70}, "seed must be"),
        ({"tolerance": 1e-20}, "tolerance"),
        ({"initial": [1, 2]}, r"initial must have shape \(3,\)"),
        ({"initial": [1, 2, np.nan]}, "finite"),
        ({"initial": [[1, 2, 3], [1]]}, "same length"),
        ({"initial": lambda rng: 0}, r"initial\(rng, n\)"),
        ({"spread": -1}, "negative"),
        ({"parameters": {"rh": 1}}, "did you mean 'rho'"),
        ({"parameters": {"rho": [1, 2]}, "n": 3}, "one number, or 3"),
        ({"parameters": {"rho": "high"}}, "numbers"),
        ({"parameters": 3}, "map names"),
        ({"system": "lorenz96", "parameters": {"size": [4, 5]}}, "length of x"),
        ({"out": "absent/a.nc"}, "does not exist"),
    ],
)  # fmt: skip
def test_bad_settings(settings, words):
    with pytest.raises(DynflowError, match=words):
        simulate(**{"system": "lorenz"} | settings)


@pytest.mark.parametrize(
    "arguments",
    [("xy",), ([],), (["x", "x"],), (["time"],), (["a/b"],), (["x"], {"lambda": 1}), (["x"], [1])],
)
def test_bad_systems(arguments):
    with pytest.raises(DynflowError):
        System(decay, *arguments)


def test_the_benchmarks_events_have_their_known_probabilities():
    x = simulate("lorenz", 32_000).x.values
    quiet = np.abs(np.fft.rfft(x / 20))[:, 1:].mean(axis=1) < 0.6
    assert quiet.mean() == pytest.approx(0.1922, abs=0.007)
    data = simulate("fitzhugh_nagumo", 32_000)
    spikes = ((data.x1 + data.x2) / 2).max("time") > 0.5
    assert spikes.mean() == pytest.approx(0.0328, abs=0.003)
