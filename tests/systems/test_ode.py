"""ODEs against closed forms and SciPy."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from dynflow import DynflowError, System, simulate
from dynflow.systems import ensemble, ode, stiff
from dynflow.systems.catalogue import CATALOGUE


def states(data):
    """(sample, time, component)."""
    return np.concatenate([x.values.reshape(*x.shape[:2], -1) for x in data.values()], axis=2)


def reference(system, start, times, method="DOP853", rtol=1e-13, atol=1e-14, **parameters):
    p = SimpleNamespace(**{**system.parameters, **parameters})
    span, options = (0, times[-1]), {"t_eval": times, "rtol": rtol, "atol": atol}
    return solve_ivp(lambda t, y: system.drift(t, y, p), span, start, method, **options).y.T


@pytest.mark.parametrize("name", [name for name, s in CATALOGUE.items() if s.diffusion is None])
@pytest.mark.parametrize(("tolerance", "allowed"), [(None, 2e-5), (1e-12, 1e-9)])
def test_catalogue_against_scipy(name, tolerance, allowed):
    data = simulate(name, 3, burn_in=0, length=11, tolerance=tolerance)
    for found in states(data):
        true = reference(CATALOGUE[name], found[0], data.time.values)
        assert np.abs(found - true).max() < allowed * np.abs(true).max()


def test_outputs_between_steps_and_after_burn_in():
    data = simulate("duffing", 1, initial=[1.0, 0.5], dt=0.01, burn_in=200, length=300)
    assert data.time[0] == 2.0
    true = reference(CATALOGUE["duffing"], [1.0, 0.5], data.time.values)
    np.testing.assert_allclose(states(data)[0], true, atol=2e-6)


def one_step_error(method, h):
    """Take exactly one step along the solution 1 / (1 + (t + 0.5)**2)."""
    system = System(lambda t, y, p: -2 * (t + 0.5) * y * y, ["y"])
    start = np.array([[0.8]])
    arguments = ensemble.Arguments((1,), {})
    solver = ensemble.Solver(system, arguments, (start, start[:, :0]), np.array([h]), 64 * h, 1e9)
    values, one = np.empty(1), np.ones(1, int)
    rest = np.zeros((1, 0), np.uint64), np.zeros(1, np.int8), values, 0 * one, one, 1
    batch = ensemble.Batch(0 * one, start, np.empty((1, 0)), *rest)
    block, work = ensemble.Block.empty(1, 0, 3), ode.Work.empty(1, implicit=True)
    ensemble.integrator(*method)(solver.problem, batch, block, work)
    return abs(values[0] - 1 / (1 + (h + 0.5) ** 2))


@pytest.mark.parametrize(
    ("method", "order", "h"),
    [((ode.dormand_prince, ode.interpolant), 8, 0.2), ((stiff.rodas,), 4, 0.04)],
)
def test_order_of_convergence(method, order, h):
    local_order = math.log2(one_step_error(method, h) / one_step_error(method, h / 2))
    assert local_order == pytest.approx(order + 1, abs=0.6)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_accuracy_does_not_depend_on_units(unit):
    spring = System(lambda t, s, p: (s[1], -s[0]), ["x", "v"])
    data = simulate(spring, 1, initial=[unit, 0], dt=5, length=5)
    np.testing.assert_allclose(data.x[0] / unit, np.cos(data.time), atol=2e-6)


def test_a_long_decay_stays_accurate():
    data = simulate(System(lambda t, x, p: -x, ["x"]), 1, initial=1.0, dt=10, length=10)
    np.testing.assert_allclose(data.x[0], np.exp(-data.time), rtol=1e-4)


def test_a_pulse_shorter_than_dt_is_not_missed():
    def drift(t, x, p):
        return 1000.0 if 5.3 < t < 5.301 else 0.0

    data = simulate(System(drift, ["x"]), 1, initial=0.0, dt=1, length=10)
    np.testing.assert_allclose(data.x[0], data.time > 5.3, atol=1e-6)


def test_a_smooth_pulse_during_burn_in_is_not_missed():
    pulse = System(lambda t, x, p: np.exp(-((t - 70) ** 2)), ["x"])
    data = simulate(pulse, 1, initial=1.0, dt=1, burn_in=200, length=1)
    assert data.x.item() == pytest.approx(1 + math.sqrt(math.pi), rel=1e-6)


def test_a_jump_that_depends_on_the_state():
    ball = System(lambda t, s, p: (s[1], -np.sign(s[0])), ["x", "v"])
    data = simulate(ball, initial=np.c_[np.linspace(1, 2, 50), np.zeros(50)], dt=0.7, length=30)
    energy = abs(data.x) + data.v**2 / 2
    assert abs(energy / energy.isel(time=0) - 1).max() < 1e-4


def test_stiff_van_der_pol_among_easy_ones():
    data = simulate(
        "van_der_pol", initial=[2, 0], parameters={"mu": [1000, 1]}, dt=100, burn_in=0, length=12
    )
    for found, mu in zip(states(data), data.mu.values, strict=True):
        true = reference(CATALOGUE["van_der_pol"], [2, 0], data.time.values, "LSODA", 1e-11, mu=mu)
        np.testing.assert_allclose(found, true, atol=2e-4)


@pytest.mark.parametrize("dt", [0.4, 4e8])
def test_robertson(dt):
    def drift(t, y, p):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return -slow, slow - fast, fast

    system = System(drift, ["a", "b", "c"])
    data = simulate(system, 1, initial=[1, 0, 0], dt=dt, length=100)
    true = reference(system, [1, 0, 0], data.time.values, "LSODA", 1e-11, 1e-24)
    np.testing.assert_allclose(states(data)[0], true, rtol=2e-5)


@pytest.mark.parametrize("rate", [30, 100, 1e4, 1e8])
def test_stiff_forcing(rate):
    system = System(lambda t, y, p: rate * (np.sin(t) - y) + np.cos(t), ["y"])
    data = simulate(system, 1, initial=0.0, dt=0.01, length=1000)
    np.testing.assert_allclose(data.y[0], np.sin(data.time), atol=5e-6)


def test_stiff_field():
    heat = System(lambda t, u, p: 1e4 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)), {"u": 64})
    wave = np.cos(2 * np.pi * np.arange(64) / 64)
    data = simulate(heat, 1, initial=1 + wave, dt=0.5, length=4)
    decay = np.exp(-2e4 * (1 - wave[1]) * data.time.values)
    np.testing.assert_allclose(data.u[0], 1 + decay[:, None] * wave, atol=1e-6)


def test_a_blow_up_is_marked_and_spoils_nothing():
    system, starts = System(lambda t, x, p: x * x, ["x"]), np.linspace(-1, 0.9, 40)
    with pytest.warns(RuntimeWarning, match="of 40 trajectories, 9 blew up"):
        data = simulate(system, 40, initial=starts, dt=0.5, length=5)
    room = 1 - starts[:, None] * data.time.values
    np.testing.assert_allclose(data.x, np.where(room > 0, starts[:, None] / room, np.nan), 1e-4)
    assert data.failed_count == 9
    np.testing.assert_array_equal(data.failed, starts > 0.5)


def test_leaving_the_domain_is_marked():
    system = System(lambda t, x, p: -1 + 0.001 * math.log(x[0]), ["x"])
    with pytest.warns(RuntimeWarning, match="2 blew up or left the domain"):
        data = simulate(system, 3, initial=[-1, 1, 9], dt=1, length=3)
    assert data.failed.values.tolist() == [True, True, False]


def test_endless_chatter_is_reported():
    friction = System(lambda t, v, p: -np.sign(v), ["v"])
    with pytest.raises(DynflowError, match="too many steps"):
        simulate(friction, 2, initial=0.3, dt=1)
