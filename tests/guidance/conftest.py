import numpy as np
import pytest
import torch
import xarray as xr

from dynflow.guidance.events import make_event
from dynflow.guidance.observations import Observations
from dynflow.guidance.problem import Budget, Problem


class Gaussian:
    """x is an AR(1) series of unit variance, y is white noise of deviation 1000, w is x + noise."""

    steps = 12
    covariance = 0.8 ** abs(np.arange(steps)[:, None] - np.arange(steps))
    root = torch.tensor(np.linalg.cholesky(covariance), dtype=torch.float32)
    layout = xr.Dataset(dict.fromkeys("xyw", (("sample", "time"), np.zeros((1, steps)))))

    def run(self, noise):
        x = noise[..., 0] @ self.root.T
        return {"x": x, "y": 1000 * noise[..., 1], "w": x + 0.5 * noise[..., 1]}

    def problem(self, event=None, seed=0, observed=None, errors=None, **budget):
        problem = Problem(
            self.run, (self.steps, 2), torch.Generator().manual_seed(seed), Budget(**budget)
        )
        if event is not None:
            problem.event = make_event(event, self.layout)
        if observed is not None:
            observed = {name: torch.tensor(series) for name, series in observed.items()}
            problem.observe = Observations(observed, errors or {}, self.run(problem.normal(256)))
        return problem


@pytest.fixture
def gaussian():
    return Gaussian()
