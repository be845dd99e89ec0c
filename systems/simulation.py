"""Simulating an ensemble, to memory or to a file."""

import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numba
import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError, positive_number, unknown, whole_number
from dynflow.core.files import FilePath, provenance, writable
from dynflow.core.progress import progress_bar
from dynflow.systems.catalogue import CATALOGUE
from dynflow.systems.ensemble import Solver
from dynflow.systems.functions import source_of
from dynflow.systems.instructions import LANES
from dynflow.systems.kernels import Arguments
from dynflow.systems.starts import Starts
from dynflow.systems.stepping import BLEW_UP, SOLVED, STALLED, Batch
from dynflow.systems.storage import Layout, check_room, write_chunks
from dynflow.systems.system import System, from_file, numbers, state_size

ODE_TOLERANCE, SDE_TOLERANCE = 1e-7, 1e-3
CHUNK_BYTES = 2**25  # of trajectories held at once while a file is written
CORES = vars(numba.config)["NUMBA_NUM_THREADS"]  # those that this process may use
MOST_IN_SETTINGS = 10_000  # numbers of one setting that are recorded as text
FAILURES = {
    BLEW_UP: "blew up or left the domain of the equations (check the starts and the parameters)",
    STALLED: "needed too many steps (shorten dt, loosen tolerance or smooth a jump in the drift)",
}


def simulate(
    system: str | System,
    n: int | None = None,
    *,
    dt: float | None = None,
    length: int | None = None,
    burn_in: int | None = None,
    initial: Any = None,
    spread: Any = None,
    parameters: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    out: FilePath | None = None,
) -> xr.Dataset:
    """Simulate an ensemble of trajectories of an ODE or SDE.

    Settings that are left out take the system's defaults.

    Args:
        system: A name from the catalogue, "my_file.py:name" or a System.
        n: Number of trajectories: by default one for each row of initial, or else 1000.
        dt: Time between outputs. The solver chooses its own steps.
        length: Number of outputs in each trajectory.
        burn_in: Number of steps of dt that are dropped before the first output.
        initial: The state at t = 0: one for all, one row for each trajectory, or a function
            (rng, n) that draws n rows.
        spread: Standard deviation of Gaussian scatter around initial, for all components or for
            each. It is zero by default when initial is given.
        parameters: Values that replace the system's own. A list gives one to each trajectory.
        tolerance: Relative error allowed: in each step of an ODE (default 1e-7), or roughly in the
            statistics of an SDE (default 1e-3).
        seed: Seed of the starts and the noise.
        threads: Number of threads, by default one for each core. It does not change the result.
        out: A netCDF file to stream the trajectories to.

    Returns:
        A Dataset with dimensions (sample, time), read lazily if it was written to a file. A
        trajectory that could not be finished is NaN from there on, and true in `failed`.
    """
    model = find(system)
    if dt is None and model.dt is None:
        raise DynflowError("this system has no default time between outputs: give dt=")
    dt = positive_number("dt", model.dt if dt is None else dt)
    length = whole_number("length", model.length if length is None else length)
    burn_in = whole_number("burn_in", model.burn_in if burn_in is None else burn_in, least=0)
    seed = whole_number("seed", seed, least=0)
    if seed >= 2**63:
        raise DynflowError("seed must be below 2**63, so that a file can record it")
    threads = CORES if threads is None else whole_number("threads", threads)
    tolerance = checked_tolerance(tolerance, model)
    if spread is None:
        spread = model.spread if initial is None else 0.0
    n = whole_number("n", implied_count(model, initial, parameters) if n is None else n)
    shared, varied = model.split_parameters({} if parameters is None else parameters, n)
    shapes = model.shapes(shared)
    size, first_shape = state_size(shapes), next(iter(shapes.values()))
    shape = first_shape if len(shapes) == 1 and first_shape else (size,)
    check_room(8 * n * length * size, None if out is None else writable(out))
    starts = Starts(model.initial if initial is None else initial, spread, n, shape, seed)

    times = dt * np.arange(burn_in, burn_in + length)
    table = np.stack(list(varied.values()), axis=1) if varied else np.empty((n, 0))
    examples = starts.take(0, min(n, LANES), noisy=False)[0], table[:LANES]
    solver = Solver(model, Arguments(shape, shared, tuple(varied)), examples, times, dt, tolerance)
    layout = Layout(shapes, times, varied, model.attrs)
    attrs = describe(model, starts.initial)

    def recorded(name: str, value: Any) -> Any:
        if callable(value):
            return "see the attribute equations"
        if np.size(value) <= MOST_IN_SETTINGS:
            return np.asarray(value).tolist()
        attrs[f"setting_{name}"] = np.array(value, float).ravel()
        return f"see the attribute setting_{name}"

    settings = {
        "system": "see the attribute equations" if system is model else system,
        "n": n,
        "dt": dt,
        "length": length,
        "burn_in": burn_in,
        "initial": recorded("initial", model.initial if initial is None else initial),
        "spread": recorded("spread", spread),
        "parameters": {name: recorded(name, value) for name, value in (shared | varied).items()},
        "tolerance": tolerance,
    }
    attrs |= provenance("simulate", seed, **settings)

    def chunks(count: int) -> Iterator[xr.Dataset]:
        tally, moved = np.zeros(4, int), length == 1 and burn_in == 0
        with progress_bar("simulating", n, "trajectories") as bar:
            for first in range(0, n, count):
                last = min(first + count, n)
                y, seeds = starts.take(first, last, noisy=model.diffusion is not None)
                outcomes, memory = np.zeros(last - first, np.int8), layout.allocate(last - first)
                members = np.arange(last - first)
                batch = Batch(members, y, table[first:last], seeds, outcomes, *memory, length)
                solver.solve(batch, threads, bar.update)
                tally += np.bincount(outcomes, minlength=len(tally))
                chunk = layout.dataset(batch.values, outcomes != SOLVED, first)
                if not moved:  # Has any trajectory reached an output beyond its start?
                    reached = chunk[next(iter(shapes))].values[:, int(burn_in == 0)]
                    moved = bool(np.isfinite(reached).any())
                yield chunk.assign_attrs(attrs, failed_count=n_failed(tally))
        report_failures(tally, moved)

    if out is None:
        (data,) = chunks(n)
        return data
    write_chunks(chunks(max(CHUNK_BYTES // (8 * length * size), min(threads, 8) * LANES)), n, out)
    data = xr.open_dataset(writable(out), engine="netcdf4", decode_times=False)
    data.close()  # It opens again when it is read, and until then the file can be replaced.
    return data


def find(system: Any) -> System:
    if isinstance(system, System):
        return system
    if not isinstance(system, str | os.PathLike):
        raise DynflowError(
            "system must be a name, 'my_file.py:name' or dynflow.System(drift, variables), "
            f"not {type(system).__name__}"
        )
    if ".py" in (name := os.fspath(system)):
        return from_file(name)
    if name not in CATALOGUE:
        raise unknown("system", name, CATALOGUE)
    return CATALOGUE[name]


def checked_tolerance(tolerance: Any, system: System) -> float:
    if tolerance is None:
        return SDE_TOLERANCE if system.diffusion else ODE_TOLERANCE
    kind, least = ("SDE", 1e-8) if system.diffusion else ("ODE", 1e-14)
    if not least <= positive_number("tolerance", tolerance) <= 0.1:
        raise DynflowError(f"the tolerance of an {kind} must be from {least:g} to 0.1")
    return float(tolerance)


def implied_count(system: System, initial: Any, parameters: Any) -> int:
    """The number of trajectories for which values were given, or 1000."""
    changes = parameters if isinstance(parameters, Mapping) else {}
    for name, value in changes.items():
        if numbers(name, value).ndim == 1 and np.ndim(system.parameters.get(name, 0)) == 0:
            return len(value)
    initial = system.initial if initial is None else initial
    if initial is None or callable(initial):
        return 1000
    size = state_size(system.shapes({**system.parameters, **changes}))
    array = numbers("initial", initial)
    return len(array) if array.ndim and array[:1].size == size and array.ndim + size > 2 else 1000


def describe(system: System, initial: Any) -> dict[str, Any]:
    """Attributes from which a reader can write the system down again. They are never run."""
    functions = {"drift": system.drift, "diffusion": system.diffusion, "initial": initial}
    names = [f"{key}={getattr(f, '__name__', f)}" for key, f in functions.items() if callable(f)]
    call = [*names, f"variables={system.variables!r}", f"stratonovich={system.stratonovich}"]
    equations = f"{source_of(*functions.values())}\n\n# System({', '.join(call)})"
    return {"equations": equations} | ({"title": system.description} if system.description else {})


def n_failed(tally: np.ndarray) -> int:
    return int(tally.sum() - tally[SOLVED])


def report_failures(tally: np.ndarray, moved: bool) -> None:
    causes = " and ".join(f"{tally[kind]} {text}" for kind, text in FAILURES.items() if tally[kind])
    if not moved:
        raise DynflowError(f"no trajectory reached its first output: {causes}")
    if causes:
        message = f"of {tally.sum()} trajectories, {causes}; they end in NaN, marked by `failed`"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
