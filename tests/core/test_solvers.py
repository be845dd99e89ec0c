import math

import numpy as np
import pytest
import torch

from dynflow import DynflowError, OTPath
from dynflow.core import rows
from dynflow.core.likelihood import log_prob
from dynflow.core.seeding import stream
from dynflow.core.solvers import ODESolver, SDESolver, transport


def normal(*shape):
    return torch.randn(shape, generator=stream(0), dtype=torch.float64)


def exact_map(exact, noise):
    """In one dimension the flow between Gaussians only scales."""
    variances = exact.marginal(torch.tensor([0.0, 1.0])).variance.flatten()
    return exact.path.prior(noise) * (variances[1] / variances[0]).sqrt()


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_order_of_the_ode_solvers(method, order):
    def rate(progress, y):
        return y * progress.cos()

    errors = [
        abs(
            ODESolver(method, steps).integrate(rate, normal(1, 1) * 0 + 1, 0, 1)
            - math.e ** math.sin(1)
        )
        for steps in (64, 128)
    ]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("srk", 3)])
def test_order_of_the_sde_solvers_in_the_mean_of_a_linear_equation(method, order):
    def mean_error(steps):
        start = torch.tensor([[1e6]], dtype=torch.float64)  # so that the noise is negligible
        end = SDESolver(method, steps).integrate(
            lambda p, y: -y, lambda p, y: p * 0 + 1e-3, start, 0
        )
        return abs(end / start - math.exp(-1))

    assert math.log2(mean_error(16) / mean_error(32)) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("solver", [ODESolver("rk4", 64), ODESolver(tolerance=1e-7)], ids=str)
def test_the_ode_follows_the_exact_flow(mixture, path, solver):
    exact, noise, times = mixture(path, 1), normal(5, 1), []

    def field(x, t, cond):
        times.append(float(t[0]))
        return exact(x, t)

    found = transport(field, path, noise, solver=solver)
    torch.testing.assert_close(found, exact_map(exact, noise), atol=1e-4, rtol=1e-4)
    assert 0 <= min(times) <= max(times) <= 1


@pytest.mark.parametrize("solver", [SDESolver(), SDESolver("srk", 20, tolerance=1e-2)], ids=str)
def test_the_sde_draws_the_data(mixture, path, solver):
    exact = mixture(path, 2)
    found = transport(exact, path, normal(3000, 2), solver=solver)
    torch.testing.assert_close(found.T.cov(), exact.covariances[0], atol=0.01, rtol=0.1)
    assert found.mean(0).abs().max() < 0.06


def test_the_sde_depends_on_its_seed_alone(mixture):
    exact, state = mixture(OTPath(), 2), (torch.get_rng_state(), np.random.get_state()[1].copy())
    first, again, other = (
        transport(exact, exact.path, normal(4, 2), solver=SDESolver(steps=20), seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.equal(again)
    assert not first.equal(other)
    assert state[0].equal(torch.get_rng_state())
    assert (state[1] == np.random.get_state()[1]).all()


def test_pieces_bound_the_batch_and_change_nothing(monkeypatch):
    sizes, noise, solver = [], normal(10, 2), ODESolver("midpoint", 2)

    def field(x, t, cond):
        sizes.append(len(x))
        return cond[0] - x

    whole = transport(field, OTPath(), noise, (noise.flip(0),), solver)
    sizes.clear()
    monkeypatch.setattr(rows, "ROWS_AT_ONCE", 3)
    assert transport(field, OTPath(), noise, (noise.flip(0),), solver).equal(whole)
    assert max(sizes) == 3


def test_likelihood_of_a_mixture_and_its_gradient(mixture, path):
    exact = mixture(path, 2, components=3)
    x = exact.draw(8, stream(0)).requires_grad_()
    found, expected = log_prob(exact, path, x, solver=ODESolver("rk4", 40)), exact.log_prob(x)
    torch.testing.assert_close(found.value, expected, atol=2e-3, rtol=0)
    assert not found.standard_error.any()
    ours, true = (torch.autograd.grad(value.sum(), x)[0] for value in (found.value, expected))
    torch.testing.assert_close(ours, true, atol=2e-2, rtol=1e-2)


@torch.no_grad()
def test_the_standard_error_of_an_estimated_trace(mixture):
    exact = mixture(OTPath(), 20)
    x = exact.draw(200, stream(0))
    found = log_prob(exact, exact.path, x, solver=ODESolver("rk4", 12), generator=stream(1))
    errors = found.value - exact.log_prob(x)
    assert errors.std() / found.standard_error.square().mean().sqrt() == pytest.approx(1, abs=0.2)
    assert errors.mean().abs() < 3 * errors.std() / 200**0.5


def test_an_unknown_method_is_named():
    with pytest.raises(DynflowError, match="did you mean 'rk4'"):
        ODESolver("rk45")
