"""SDEs against closed forms and torchsde. Sampling error is allowed four standard errors."""

import numba
import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm, solve_continuous_lyapunov

from dynflow import System, simulate
from dynflow.systems.gaussian import compile_box_muller, draw
from dynflow.systems.lanes import LANES, Rows


def assert_mean(values, expected, bias=0.003):
    values = np.asarray(values)
    allowed = 4 * values.std(axis=0) / np.sqrt(len(values)) + bias * np.abs(expected)
    assert np.all(np.abs(values.mean(axis=0) - expected) < allowed)


def last(system, n, **settings):
    data = simulate(system, n, burn_in=1, length=1, **settings)
    return data.to_dataarray().values[..., 0].squeeze().T


@pytest.mark.parametrize(
    ("theta", "mu", "noise", "start"),
    [(1, 0, 1, 2), (40, 0, 1, 1000), (10, 300, 0.01, 300), (1, 0, 1e-9, 0)],
)
def test_ornstein_uhlenbeck(theta, mu, noise, start):
    parameters = {"theta": theta, "mu": mu, "noise": noise}
    x = last("ornstein_uhlenbeck", 40_000, dt=1, initial=start, parameters=parameters)
    deviation = noise * np.sqrt(-np.expm1(-2 * theta) / (2 * theta))
    z = (x - mu - (start - mu) * np.exp(-theta)) / deviation
    assert_mean(z, 0.0)
    assert_mean(z**2, 1.0)


def test_noise_is_gaussian_and_independent():
    walk = System(lambda t, x, p: 0 * x, {"w": 3}, diffusion=lambda t, x, p: 1)
    steps = np.diff(simulate(walk, 20_000, dt=1, length=4, initial=0).w, axis=1).reshape(-1, 9)
    assert stats.kstest(steps.ravel(), "norm").pvalue > 0.001
    np.testing.assert_allclose(np.cov(np.c_[steps[1:], steps[:-1]].T), np.eye(18), atol=0.04)


def test_normals_are_box_muller_of_numpys_sfc64():
    generator, normals = np.random.SFC64(1), Rows(20_000)
    streams = np.repeat(generator.state["state"]["state"], LANES)
    numba.njit(lambda k, s, z: draw(k, s, z, 20_000))(compile_box_muller()[0], streams, normals)
    low, high = generator.random_raw(10_000).view(np.int32).reshape(-1, 2).T / 2**32
    pairs = np.sqrt(-2 * np.log(high + 0.5)) * np.exp(2j * np.pi * low)
    np.testing.assert_allclose(normals.array[:, -1], pairs.view(float), atol=1e-5)


def geometric(stratonovich=False):
    return System(
        lambda t, x, p: p.rate * x,
        ["x"],
        {"rate": 0.5, "noise": 0.8},
        lambda t, x, p: p.noise * x,
        stratonovich=stratonovich,
    )


@pytest.mark.parametrize(("stratonovich", "log_mean"), [(False, 0.5 - 0.32), (True, 0.5)])
def test_geometric_brownian_motion(stratonovich, log_mean):
    x = last(geometric(stratonovich), 100_000, dt=1, initial=1)
    assert_mean(x, np.exp(log_mean + 0.32))
    assert_mean(np.log(x), log_mean)
    assert_mean((np.log(x) - log_mean) ** 2, 0.64)


def test_weak_order_is_two():
    """With faint noise, and dt limiting the step, the mean's error shows without scatter."""

    def error(dt):
        settings = {"initial": 1, "dt": dt, "burn_in": 10, "length": 2, "tolerance": 0.1}
        x = simulate(geometric(), 1, parameters={"noise": 1e-12}, **settings).x[0].values
        return np.log(x[1] / x[0]) / dt - 0.5

    assert np.log2(error(0.4) / error(0.2)) == pytest.approx(2, abs=0.1)


def test_weak_order_of_the_variance_is_two():
    """The step goes as the root of the tolerance, so order 2 makes the error follow it."""

    def error(tolerance):
        settings = {"initial": 0, "dt": 50, "burn_in": 1, "length": 10, "tolerance": tolerance}
        return 1 - 2 * float((simulate("ornstein_uhlenbeck", 60_000, **settings).x ** 2).mean())

    assert np.log2(error(0.04) / error(0.01)) == pytest.approx(2, abs=0.6)


def test_a_steep_wall():
    system = System(
        lambda t, x, p: -1e3 * (x - np.clip(x, -1, 1)), ["x"], diffusion=lambda t, x, p: 1
    )
    x, grid = last(system, 20_000, dt=4, initial=0), np.linspace(-2, 2, 4001)
    density = np.exp(-1e3 * (grid - grid.clip(-1, 1)) ** 2)
    assert np.abs(x).max() < 1.15
    assert_mean(x**2, np.average(grid**2, weights=density))


def test_error_follows_the_tolerance():
    def error(tolerance):
        x = last(geometric(), 1, dt=4, initial=1, parameters={"noise": 0}, tolerance=tolerance)
        return abs(x / np.exp(2) - 1)

    assert error(1e-3) < 2e-3
    assert error(1e-5) < 2e-5


def test_matrix_noise_in_an_oscillator():
    a, b = np.array([[0, 1], [-4, -0.5]]), np.array([[0.1, 0, 0.2], [1, 0.5, 0]])
    system = System(lambda t, x, p: a @ x, ["x", "v"], diffusion=lambda t, x, p: b)
    x = last(system, 50_000, dt=2, initial=0)
    settled, flow = solve_continuous_lyapunov(a, -b @ b.T), expm(2 * a)
    assert_mean(x[:, :, None] * x[:, None], settled - flow @ settled @ flow.T)


@pytest.mark.parametrize("stratonovich", [False, True])
def test_noise_that_does_not_commute(stratonovich):
    b = np.array([[[0, 0.7], [0.2, 0]], [[0.5, 0], [0.3, -0.4]]])
    system = System(
        lambda t, x, p: -0.2 * x,
        ["x", "y"],
        diffusion=lambda t, x, p: np.stack([b[0] @ x, b[1] @ x], axis=1),
        stratonovich=stratonovich,
    )
    x, one = last(system, 100_000, dt=1, initial=[1, 0.5]), np.eye(2)
    a = -0.2 * one + stratonovich * (b[0] @ b[0] + b[1] @ b[1]) / 2
    moments = np.kron(a, one) + np.kron(one, a) + np.kron(b[0], b[0]) + np.kron(b[1], b[1])
    assert_mean(x, expm(a) @ [1, 0.5])
    assert_mean((x[:, :, None] * x[:, None]).reshape(-1, 4), expm(moments) @ [1, 0.5, 0.5, 0.25])


def test_integrals_of_brownian_motion():
    system = System(
        lambda t, s, p: (0, s[0], np.cos(3 * s[0]), 0),
        ["w", "area", "cosine", "late"],
        diffusion=lambda t, s, p: (1, 0, 0, t),
    )
    _, area, cosine, late = last(system, 40_000, dt=1, initial=0).T
    assert_mean(area**2, 1 / 3)
    assert_mean(cosine, -np.expm1(-4.5) / 4.5)
    assert_mean(late**2, 1 / 3)


@pytest.mark.parametrize(
    ("diffusion", "variance"),
    [(lambda t, x, p: np.sqrt(x), 0.5), (lambda t, x, p: np.sqrt(3 * max(x[0], 0)), 1.5)],
)
def test_square_root_noise(diffusion, variance):
    system = System(lambda t, x, p: 1 - x, ["x"], diffusion=diffusion)
    x = last(system, 40_000, dt=8, initial=1)
    assert_mean(x, 1.0)
    assert_mean((x - 1) ** 2, variance)


def test_double_well_reaches_boltzmanns_distribution():
    x = last("double_well", 20_000, dt=15, parameters={"noise": 1.0})
    grid = np.linspace(-4, 4, 2001)
    density = np.exp(grid**2 - grid**4 / 2)
    assert_mean(x**2, np.average(grid**2, weights=density))


def test_against_torchsde():
    import torch
    import torchsde

    def drift(t, s, p):
        return s[1], (1 - s[0] ** 2) * s[1] - s[0]

    def diffusion(t, s, p):
        return 0.1 + 0 * s[0], 0.4 * s[1]

    peer = torch.nn.Module()
    peer.noise_type, peer.sde_type = "diagonal", "ito"
    peer.f = lambda t, y: torch.stack(drift(t, y.T, None), 1)
    peer.g = lambda t, y: torch.stack(diffusion(t, y.T, None), 1)
    n = 20_000
    noise = torchsde.BrownianInterval(
        0.0, 2.0, (n, 2), entropy=0, levy_area_approximation="space-time"
    )
    path = torchsde.sdeint(peer, torch.ones(n, 2), [0.0, 2.0], noise, "srk", dt=0.025)
    found = last(System(drift, ["x", "v"], diffusion=diffusion), n, dt=2, initial=1)
    for ours, theirs in zip(found.T, path[-1].numpy().T, strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > 0.001


def test_an_explosion_is_marked():
    system = System(lambda t, x, p: x**3 - x, ["x"], diffusion=lambda t, x, p: 0.4)
    with pytest.warns(RuntimeWarning, match="blew up"):
        data = simulate(system, 500, dt=1, length=10, initial=0)
    assert 0 < data.failed_count < 500
    np.testing.assert_array_equal(data.failed, data.x[:, -1].isnull())


def test_noise_spreads_along_a_chain_at_rest():
    a = np.eye(20, k=-1) - np.eye(20)
    system = System(lambda t, x, p: a @ x, {"x": 20}, diffusion=lambda t, x, p: np.eye(20)[0])
    x = simulate(system, 4000, dt=3, length=2, initial=0).x.values[:, 1]
    settled, flow = solve_continuous_lyapunov(a, -np.diag(np.eye(20)[0])), expm(3 * a)
    assert_mean(x[:, :8] ** 2, np.diag(settled - flow @ settled @ flow.T)[:8])
