import numpy as np
import pytest
import torch
from scipy.stats import truncnorm

from dynflow.core.paths import PATHS
from dynflow.core.rows import per_row
from dynflow.core.solvers import ODESolver, SDESolver
from dynflow.guidance import guided
from dynflow.guidance.events import make_event

ODE, SDE = ODESolver("midpoint", 24), SDESolver("euler", 100)


def draw(gaussian, path, solver, horizon, event, n=1000):
    def standard_normal_field(x, t, cond):
        s = path.schedule(per_row(t, x))
        return (s.alpha * s.alpha_rate + s.sigma * s.sigma_rate) / s.spread**2 * x

    def run(noise, solve):
        blocks = [solve(standard_normal_field, block, None) for block in noise.split(horizon, 1)]
        return gaussian.run(torch.cat(blocks, 1))

    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(n, 12, 2, generator=generator)
    event = make_event(event, gaussian.layout)
    values = guided.sample(run, noise, event, path, solver, generator)
    return values["x"].numpy(), float(event(values)[0].float().mean())


@pytest.mark.parametrize(
    ("path", "solver", "horizon"),
    [(path, solver, 12) for path in PATHS for solver in (ODE, SDE)]
    + [("ot", ODE, 4), ("ot", ODE, 2), ("vp", SDE, 2)],
)
def test_guidance_comes_close_to_a_truncated_gaussian(gaussian, path, solver, horizon):
    x, inside = draw(gaussian, PATHS[path](), solver, horizon, "x[6] > 0.5")
    mean, variance = truncnorm.stats(0.5, np.inf)
    slope = gaussian.covariance[6]
    assert inside > 0.9
    np.testing.assert_allclose(x.mean(0), slope * mean, atol=0.12)
    np.testing.assert_allclose(x.var(0), 1 - slope**2 * (1 - variance), rtol=0.25)


@pytest.mark.parametrize("event", ["longest_run(x > 0.5) >= 5", "max(x) > 1.5 and y[3] < 0"])
def test_counts_and_joined_clauses_have_gradients(gaussian, event):
    assert draw(gaussian, PATHS["ot"](), ODE, 12, event, n=200)[1] > 0.7  # unguided: under 0.2
