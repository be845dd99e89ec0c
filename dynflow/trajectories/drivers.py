"""Known forcing series and per-run parameters, on which a model is conditioned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError, unknown
from dynflow.trajectories import reading
from dynflow.trajectories.clock import TOLERANCE, label, plain
from dynflow.trajectories.reading.request import names


@dataclass
class Drivers:
    forcing: list[str]
    parameters: list[str]
    scaling: dict[str, list[float]]  # mean and deviation
    attrs: dict[str, dict[str, Any]]

    @classmethod
    def fit(cls, data: xr.Dataset, forcing: Sequence[str], parameters: Sequence[str]) -> "Drivers":
        forcing, parameters = names(forcing) or [], names(parameters) or []
        scaling = {}
        for name in [*forcing, *parameters]:
            if name not in data.variables:
                raise unknown("forcing or parameter", name, map(str, data.variables))
            values = _by_run_and_step(data, name)
            if np.isnan(values).all():
                raise DynflowError(f"{name!r} has no values: leave it out")
            if name in forcing and "time" not in data[name].dims:
                raise DynflowError(f"{name!r} does not run along time: list it in parameters=")
            if name in parameters and (np.fmax.reduce(values, 1) > np.fmin.reduce(values, 1)).any():
                raise DynflowError(f"{name!r} changes within a run: list it in forcing=")
            varies = np.nanmax(values) > np.nanmin(values)
            scaling[name] = [float(np.nanmean(values)), float(np.nanstd(values)) if varies else 1.0]
        attrs = {name: plain(data[name].attrs) for name in scaling}
        return cls(list(forcing), list(parameters), scaling, attrs)

    @property
    def names(self) -> list[str]:
        return self.forcing + self.parameters

    def columns(self, data: xr.Dataset) -> list[np.ndarray]:
        """Each driver standardised, (1 or n, 1 or time)."""
        for name in self.names:
            if name not in data.variables:
                raise DynflowError(f"the model is conditioned on {name!r}: add it to the data")
        return [
            (_by_run_and_step(data, name) - self.scaling[name][0]) / self.scaling[name][1]
            for name in self.names
        ]

    def read(self, source: Any, read_with: str) -> xr.Dataset | None:
        """One scenario's forcing."""
        if source is None:
            return None
        if not self.forcing:
            raise DynflowError("this model has no forcing: fit it with forcing=[names]")
        data = reading.read_like(source, read_with, self.forcing)
        if not data.equals(data.isel(sample=[0] * data.sizes["sample"]).assign_coords(data.coords)):
            raise DynflowError("forcing holds several different runs: select one")
        return data.isel(sample=0)

    def attach(
        self,
        frame: xr.Dataset,
        given: xr.Dataset | None,
        forcing: xr.Dataset | None,
        lag: float,
        parameters: Mapping[str, float],
    ) -> xr.Dataset:
        """Add every driver to a frame. `forcing` begins `lag` steps after the frame does."""
        if abs(lag - round(lag)) > TOLERANCE:
            raise DynflowError("the forcing's times fall between the steps: resample it to them")
        for name in self.forcing:
            series = np.full(frame.sizes["time"], np.nan)
            for source, first in ((given, 0), (forcing, round(lag))):
                if source is not None and name in source.variables:
                    values = _by_run_and_step(source, name)[0]
                    steps = first + np.arange(len(values))
                    known = (steps >= 0) & (steps < len(series)) & np.isfinite(values)
                    series[steps[known]] = values[known]
            if (absent := np.isnan(series)).any():
                raise DynflowError(
                    f"the forcing {name!r} is missing at {absent.sum()} steps, first at "
                    f"{label(frame.time.values[absent][0])}: give it for every step with forcing="
                )
            frame = frame.assign_coords({name: ("time", series, self.attrs[name])})
        for name in parameters:
            if not self.parameters:
                raise DynflowError("this model has no parameters: fit it with parameters=[names]")
            if name not in self.parameters:
                raise unknown("parameter", name, self.parameters)
        for name in self.parameters:
            value = parameters.get(name)
            if value is None and given is not None and name in given.variables:
                value = np.fmax.reduce(given[name].values, axis=None)
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise DynflowError(f"the model needs a number for {name!r}: give it in parameters=")
            frame = frame.assign_coords({name: ((), float(value), self.attrs[name])})
        return frame


def _by_run_and_step(data: xr.Dataset, name: str) -> np.ndarray:
    variable = data[name].variable
    if set(variable.dims) - {"sample", "time"}:
        raise DynflowError(f"{name!r} is a field: reduce it to one number a step")
    sizes = {dim: variable.sizes.get(dim, 1) for dim in ("sample", "time")}
    return np.asarray(variable.set_dims(sizes).values, float)
