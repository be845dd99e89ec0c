"""Between data in the user's units and the standardised tensors that the model sees."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynflow.core.errors import DynflowError
from dynflow.trajectories import cycles, reading
from dynflow.trajectories.clock import COUNTER, OFFSET, TOLERANCE, Clock, plain
from dynflow.trajectories.coder import Coder, Origin
from dynflow.trajectories.drivers import Drivers

LARGE_ENSEMBLE = 100


@dataclass
class Encoding:
    """States (n, time, d) and conditions (n, time, c), both of order one, and the way back.

    A frame is a Dataset without variables: one case's time axis, forcing and parameters.
    """

    clock: Clock
    coders: dict[str, Coder]
    drivers: Drivers
    grid: dict[str, dict[str, Any]]  # the coordinates of fields, as plain lists
    read_with: str

    def __post_init__(self) -> None:
        self._last_frame: tuple[xr.Dataset, np.ndarray] | None = None

    @classmethod
    def fit(
        cls, training: xr.Dataset, *, forcing: Sequence[str] = (), parameters: Sequence[str] = ()
    ) -> "Encoding":
        clock = Clock.of(training.time)
        drivers = Drivers.fit(training, forcing, parameters)
        positions = _positions(clock, training)
        origin = _origin(training, clock)
        trend = not forcing and _may_have_trend(clock, positions, training.sizes["sample"])
        terms = (
            cycles.Terms.possible(clock, positions, trend) if origin == "record" else cycles.Terms()
        )
        coders = {
            str(name): Coder.fit(array, positions, terms, origin)
            for name, array in training.data_vars.items()
            if name not in drivers.names
        }
        if not any(coder.size for coder in coders.values()):
            raise DynflowError("every variable is constant: there is nothing to learn")
        grid = _grid(training.drop_vars([OFFSET, *drivers.names], errors="ignore"))
        return cls(clock, coders, drivers, grid, training.attrs.get("read_with", "{}"))

    @property
    def variables(self) -> list[str]:
        return list(self.coders)

    @property
    def size(self) -> int:
        """d, the length of the state."""
        return sum(coder.size for coder in self.coders.values())

    @property
    def phases(self) -> int:
        """How many of the first conditions are cosines and sines of the cycles."""
        return 2 * len(self._periods())

    @property
    def cells(self) -> int:
        """The values in one decoded step, which exceeds d where EOFs reduce a field."""
        return sum(int(np.prod(coder.shape)) for coder in self.coders.values())

    def describe(self) -> str:
        """A line for each treatment beyond plain scaling; empty if there is none."""
        treated: dict[str, list[str]] = {}
        for name, coder in self.coders.items():
            for treatment in coder.treatments():
                treated.setdefault(treatment, []).append(name)
        return "\n".join(f"{what}: {', '.join(names)}" for what, names in treated.items())

    def read(self, source: Any) -> xr.Dataset:
        """Read `given` or test data as the training data were read. Variables may be absent."""
        data = reading.read_like(source, self.read_with, self.variables, self.drivers.names)
        for name, array in data.data_vars.items():
            data[name] = self.coders[str(name)].on_grid(array)
        for name, axis in self.grid.items():
            if name in data.indexes and data[name].dtype.kind == np.array(axis["data"]).dtype.kind:
                data = _in_order(data, name, np.array(axis["data"]))
        return data

    def encode(self, data: xr.Dataset) -> Tensor:
        """float32 (n, time, d), NaN where a value or a whole variable is missing."""
        positions, shape = self._positions(data), (data.sizes["sample"], data.sizes["time"])
        states = np.full((*shape, self.size), np.nan, "float32")
        for number, (name, coder, columns) in enumerate(self._layout()):
            if name in data:
                states[..., columns] = coder.encode(data[name], positions, seed=number)
        return torch.from_numpy(states)

    def log_jacobian(self, data: xr.Dataset) -> Tensor:
        """log |d state / d value| of each step's observed values, (n, time)."""
        positions = self._positions(data)
        total = np.zeros((data.sizes["sample"], data.sizes["time"]))
        for number, (name, coder, _) in enumerate(self._layout()):
            if name in data:
                total += coder.log_jacobian(data[name], positions, seed=number)
        return torch.from_numpy(total).float()

    def conditions(self, data: xr.Dataset) -> Tensor:
        """float32 (n, time, c): cycle phases, forcing, parameters. NaN where forcing has a gap.

        A frame gives n = 1.
        """
        shape = (data.sizes.get("sample", 1), data.sizes["time"])
        columns = []
        for period in self._periods():
            phase = 2 * np.pi * self._positions(data) / period
            columns += [np.cos(phase), np.sin(phase)]
        columns += self.drivers.columns(data)
        conditions = np.empty((*shape, len(columns)), "float32")
        for number, column in enumerate(columns):
            conditions[..., number] = column
        return torch.from_numpy(conditions)

    def regressors(self, data: xr.Dataset) -> np.ndarray:
        """A constant and every seasonal, daily and trend term in the means, (1 or n, time, k)."""
        used = [coder.mean_terms for coder in self.coders.values()]
        waves = sorted({(name, frequency) for terms in used for name, frequency in terms.waves})
        ramp = next((terms.ramp for terms in used if terms.ramp), None)
        return cycles.Terms(waves, ramp).at(self._positions(data))

    def frame(
        self,
        length: int,
        *,
        given: xr.Dataset | None = None,
        start: Any = None,
        forcing: Any = None,
        parameters: Mapping[str, float] | None = None,
    ) -> xr.Dataset:
        """One case's `length` steps, with their forcing and parameters.

        They begin where `given` does, or else at `start`, or else where `forcing` does, or else
        where the training data did. Forcing and parameters that `given` holds need not be repeated.
        """
        if given is not None and "sample" in given.dims:
            given = given.isel(sample=0)
        forcing = self.drivers.read(forcing, self.read_with)
        timed = given is not None and self._is_timed(given)
        if given is not None and timed:
            first = float(self._positions(given)[0, 0])
            if start is not None and abs(self.clock.parse(start) - first) > TOLERANCE:
                raise DynflowError(f"given does not begin at start={start}: leave start out")
        elif start is not None:
            first = self.clock.parse(start)
        elif given is not None:
            first = float(self._positions(given)[0, 0])
        else:
            first = 0.0 if forcing is None else float(self._positions(forcing)[0, 0])
        times = self.clock.times(first + np.arange(length))
        if given is not None and timed and OFFSET not in given.coords:
            own = given.time.values[:length]
            if own.dtype.kind == times.dtype.kind and own.dtype.kind != "O":
                times[: len(own)] = own
        frame = xr.Dataset(coords={"time": ("time", times, self.clock.attrs)})
        lag = 0.0
        if forcing is not None and self._is_timed(forcing):
            lag = float(self._positions(forcing)[0, 0]) - first
        return self.drivers.attach(frame, given, forcing, lag, parameters or {})

    def decode(self, states: Tensor, frame: xr.Dataset) -> dict[str, Tensor]:
        """Each variable in the user's units, (n, time, *field), differentiable in the states."""
        if self._last_frame is None or self._last_frame[0] is not frame:
            self._last_frame = (frame, self._positions(frame))
        positions = self._last_frame[1][:, : states.shape[1]]
        return {
            name: coder.decode(states[..., columns], positions)
            for name, coder, columns in self._layout()
        }

    def to_dataset(self, values: Mapping[str, Any], frame: xr.Dataset) -> xr.Dataset:
        """Decoded values with the names, units and coordinates of the user's data."""
        variables = {
            name: (
                ("sample", "time", *coder.dims),
                torch.as_tensor(values[name]).detach().cpu().numpy(),
                coder.attrs,
            )
            for name, coder in self.coders.items()
        }
        grid = {name: (c["dims"], np.array(c["data"]), c["attrs"]) for name, c in self.grid.items()}
        return xr.Dataset(variables, coords=grid).assign_coords(frame.coords)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What a model file holds: settings for JSON, and tensors."""
        settings = asdict(self)
        tensors: dict[str, Tensor] = {}
        for number, coder in enumerate(settings["coders"].values()):
            for key in [key for key, value in coder.items() if isinstance(value, np.ndarray)]:
                tensors[f"{number}.{key}"] = torch.from_numpy(np.ascontiguousarray(coder.pop(key)))
        return settings | {"coders": list(settings["coders"].items())}, tensors

    @classmethod
    def from_state(cls, settings: dict[str, Any], tensors: Mapping[str, Tensor]) -> "Encoding":
        coders = {}
        for number, (name, coder) in enumerate(settings["coders"]):
            arrays = {
                key.partition(".")[2]: tensor.cpu().numpy()
                for key, tensor in tensors.items()
                if key.startswith(f"{number}.")
            }
            coders[name] = Coder.from_state(coder | arrays)
        clock, drivers = Clock(**settings["clock"]), Drivers(**settings["drivers"])
        return cls(clock, coders, drivers, settings["grid"], settings["read_with"])

    def _periods(self) -> list[float]:
        shown = {name for coder in self.coders.values() for name in coder.cycles}
        return [period for name, period in sorted(self.clock.periods.items()) if name in shown]

    def _layout(self) -> list[tuple[str, Coder, slice]]:
        layout, first = [], 0
        for name, coder in self.coders.items():
            layout.append((name, coder, slice(first, first + coder.size)))
            first += coder.size
        return layout

    def _is_timed(self, data: xr.Dataset) -> bool:
        return data.time.attrs != COUNTER or self.clock.attrs == COUNTER

    def _positions(self, data: xr.Dataset) -> np.ndarray:
        if self._is_timed(data):
            return _positions(self.clock, data)
        if any(coder.cycles for coder in self.coders.values()):
            raise DynflowError(
                "the model has a cycle or a trend, but these data have no times: add a time column"
            )
        return np.arange(data.sizes["time"], dtype=float)[None]


def _positions(clock: Clock, data: xr.Dataset) -> np.ndarray:
    """Steps since the clock's origin, (1 or n, time)."""
    positions = clock.positions(data.time.values)
    if (np.abs(np.diff(positions) - 1) > 2 * TOLERANCE).any():
        raise DynflowError(
            f"these data step by {Clock.of(data.time).spacing()}, but the model by "
            f"{clock.spacing()}: give every step, with NaN where nothing was observed"
        )
    offsets = data[OFFSET].values if OFFSET in data.coords else 0.0
    return np.reshape(offsets, (-1, 1)) + positions[0] + np.arange(len(positions))


def _grid(data: xr.Dataset) -> dict[str, dict[str, Any]]:
    """The coordinates that all runs and steps share, and that so hold for new samples."""
    drawn = data.attrs.get("source") == "dynflow sample"  # its scalars describe that draw
    return {
        str(name): {"dims": list(c.dims), "data": c.values.tolist(), "attrs": plain(c.attrs)}
        for name, c in data.coords.items()
        if not {"sample", "time"} & set(c.dims) and (c.dims or not drawn)
        if c.dtype.kind in "iufU" or all(isinstance(value, str) for value in c.values.flat)
    }


def _origin(data: xr.Dataset, clock: Clock) -> Origin:
    if str(data.attrs.get("source", "")).startswith("dynflow simulate"):
        return "simulate"
    return "ensemble" if data.sizes["sample"] >= LARGE_ENSEMBLE and not clock.dated else "record"


def _may_have_trend(clock: Clock, positions: np.ndarray, runs: int) -> bool:
    """Whether a trend would mean something. Runs of an experiment only drift as they settle."""
    years = np.ptp(positions) / clock.periods.get("seasonal", np.inf)
    return clock.attrs != COUNTER and bool(clock.dated or runs == 1 or years >= 2)


def _in_order(data: xr.Dataset, axis: str, labels: np.ndarray) -> xr.Dataset:
    """Order a field's axis as in training: latitudes run either way."""
    ordered = data.sortby(axis).isel({axis: np.argsort(np.argsort(labels))})
    found = ordered[axis].values
    if not (np.allclose(found, labels) if labels.dtype.kind == "f" else (found == labels).all()):
        raise DynflowError(f"{axis} differs from the training data's: put the data on that grid")
    return ordered
