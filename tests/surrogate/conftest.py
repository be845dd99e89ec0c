import numpy as np
import pytest
import xarray as xr

import dynflow


class RedNoise:
    """x' = mean + memory (x - mean) + noise N(0, 1), in kelvin, from its stationary state."""

    mean, memory, noise = 280.0, 0.8, 3.0
    deviation = noise / (1 - memory**2) ** 0.5

    def draw(self, n, length, seed):
        kicks = np.random.default_rng(seed).standard_normal((length, n))
        steps = [self.deviation * kicks[0]]
        for kick in kicks[1:]:
            steps.append(self.memory * steps[-1] + self.noise * kick)
        values = ("sample", "time"), self.mean + np.transpose(steps), {"units": "K"}
        return xr.Dataset({"x": values}, coords={"time": np.arange(length)})


@pytest.fixture(scope="session")
def red_noise():
    return RedNoise()


@pytest.fixture(scope="session")
def red_model(red_noise):
    return dynflow.fit(red_noise.draw(3000, 12, 0), steps=200)
