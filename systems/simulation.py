"""Simulate ensembles with fixed Runge-Kutta steps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr

from dynflow.core.errors import unknown, whole_number
from dynflow.core.files import FilePath, provenance, write_netcdf


@dataclass
class System:
    drift: Callable[..., Any]
    variables: list[str]
    parameters: dict[str, float] = field(default_factory=dict)


def lorenz(t: Any, state: Any, p: Any) -> Any:
    x, y, z = state
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def fitzhugh_nagumo(t: Any, state: Any, p: Any) -> Any:
    x1, x2, y1, y2 = state
    return (
        x1 * (-0.025794 - x1) * (x1 - 1) - y1 + 0.128 * (x2 - x1),
        x2 * (-0.025794 - x2) * (x2 - 1) - y2 + 0.128 * (x1 - x2),
        0.0065 * x1 - 0.02 * y1,
        0.0135 * x2 - 0.02 * y2,
    )


CATALOGUE = {
    "lorenz": (System(lorenz, ["x", "y", "z"]), 0.1, 30, 20.0, 20),
    "fitzhugh_nagumo": (System(fitzhugh_nagumo, ["x1", "x2", "y1", "y2"]), 6.0, 250, 0.04, 8),
}


def describe_catalogue() -> str:
    return "\n".join(CATALOGUE)


def simulate(
    system: str,
    n: int = 1000,
    *,
    length: int = 60,
    seed: int = 0,
    out: FilePath | None = None,
) -> xr.Dataset:
    """Simulate an ensemble of trajectories.

    Args:
        system: A name from the catalogue.
        n: Number of trajectories.
        length: Number of steps kept.
        seed: Seed of the starts.
        out: A netCDF file to write.
    """
    if system not in CATALOGUE:
        raise unknown("system", system, CATALOGUE)
    model, dt, burn_in, spread, substeps = CATALOGUE[system]
    shape = whole_number("n", n), len(model.variables)
    starts = spread * np.random.default_rng(seed).standard_normal(shape)
    kept, h = np.empty((shape[1], n, length)), dt / substeps

    def slope(y: np.ndarray) -> np.ndarray:
        return np.array(model.drift(0.0, y, SimpleNamespace(**model.parameters)))

    for first in range(0, n, 4096):
        y = starts[first : first + 4096].T.copy()
        for step in range(-burn_in, length):
            if step >= 0:
                kept[:, first : first + 4096, step] = y
            for _ in range(substeps):
                a = slope(y)
                b = slope(y + h / 2 * a)
                c = slope(y + h / 2 * b)
                y += h / 6 * (a + 2 * (b + c) + slope(y + h * c))
    data = xr.Dataset(
        {name: (("sample", "time"), x) for name, x in zip(model.variables, kept, strict=True)},
        coords={"time": dt * np.arange(length)},
        attrs=provenance("simulate", seed, system=system, n=n, length=length),
    )
    if out is not None:
        write_netcdf(data, out)
    return data
