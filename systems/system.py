"""A dynamical system, as the user writes it down."""

import keyword
import math
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from dynflow.core.errors import DynflowError, unknown, whole_number
from dynflow.core.files import readable
from dynflow.systems.functions import line_in, summary

RESERVED = ("sample", "time", "failed")


@dataclass(frozen=True, eq=False)
class System:
    """The ODE dx/dt = drift(t, x, p), or the SDE dx = drift dt + diffusion dW.

    Args:
        drift: A plain Python function `(t, state, p)` that returns one rate for each number in the
            state. `state` is a flat array, or has the field's shape if it is one field.
        variables: The names of the state's components. For fields, a mapping from each name to its
            shape, as `{"u": (16, 16), "heat": ()}`; a length may be the name of a parameter.
        parameters: Default values, numbers or arrays, which the functions read as `p.name`.
        diffusion: A function like the drift. It returns one number for all components or one for
            each (every component then has its own noise), or a matrix (components, sources).
        stratonovich: Read the noise in Stratonovich's sense instead of Ito's.
        dt: Default time between outputs.
        length: Default number of outputs.
        burn_in: Default number of steps of dt that are dropped first.
        initial: Default starts: see `simulate`.
        spread: Standard deviation of the Gaussian scatter around those starts.
        attrs: Attributes for variables, parameters and time, as `{"x": {"units": "m"}}`.
        description: What the system is, and its source.
    """

    drift: Callable[..., Any]
    variables: Sequence[str] | Mapping[str, Any]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    diffusion: Callable[..., Any] | None = None
    _: KW_ONLY
    stratonovich: bool = False
    dt: float | None = None
    length: int = 100
    burn_in: int = 0
    initial: Any = None
    spread: Any = 0.0
    attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    description: str = ""

    def __post_init__(self) -> None:
        if not callable(self.drift) or not (self.diffusion is None or callable(self.diffusion)):
            raise DynflowError("drift and diffusion must be functions of (t, state, p)")
        if isinstance(self.variables, str) or not isinstance(self.variables, Sequence | Mapping):
            raise DynflowError("variables must be a list of names, such as ['x', 'v']")
        if not self.variables:
            raise DynflowError("variables is empty: name the components of the state")
        if not isinstance(self.parameters, Mapping):
            raise DynflowError("parameters must map names to values, such as {'mu': 2.0}")
        names = [*self.variables, *self.parameters]
        for name in names:
            if name in RESERVED or names.count(name) > 1:
                raise DynflowError(f"the name {name!r} is taken: choose another")
        for name in self.variables:
            if not (isinstance(name, str) and is_netcdf_name(name)):
                raise DynflowError(f"{name!r} cannot name a variable: use letters and digits")
        for name in self.parameters:
            if not str(name).isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
                raise DynflowError(f"p.{name} cannot be a parameter in Python: rename it")
        for name in self.attrs.keys() - {*names, "time"}:
            raise unknown("name in attrs", name, [*names, "time"])
        for name, attrs in self.attrs.items():
            if not isinstance(attrs, Mapping) or any(
                np.asarray(value).dtype.kind not in "Uiuf" for value in attrs.values()
            ):
                raise DynflowError(f"the attrs of {name} must map names to text or numbers")

    def shapes(self, parameters: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        """The shape of each variable at one time."""
        if not isinstance(self.variables, Mapping):
            return dict.fromkeys(self.variables, ())
        return {
            name: tuple(
                whole_number(f"the length of {name}", parameters.get(length, length))
                for length in (shape if isinstance(shape, tuple | list) else [shape])
            )
            for name, shape in self.variables.items()
        }

    def split_parameters(self, changes: Any, n: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters that all trajectories share, and those with a value for each."""
        if not isinstance(changes, Mapping):
            raise DynflowError(f"parameters must map names to values, not be {changes!r}")
        for name in changes.keys() - self.parameters.keys():
            raise unknown("parameter", name, self.parameters)
        shared, varied = {}, {}
        for name, default in self.parameters.items():
            value, shape = numbers(name, changes.get(name, default)), numbers(name, default).shape
            if value.shape == shape:
                shared[name] = value if shape else value.item()
            elif shape == () and value.shape == (n,):
                varied[name] = value.astype(float)
            else:
                wanted = f"of shape {shape}" if shape else f"one number, or {n} (one a trajectory)"
                raise DynflowError(f"{name} must be {wanted}, not of shape {value.shape}")
        return shared, varied


def is_netcdf_name(name: str) -> bool:
    return name[:1].isidentifier() and name.isprintable() and "/" not in name and name[-1] != " "


def numbers(name: str, value: Any) -> np.ndarray:
    """Return the setting as an array of finite numbers, or refuse it."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise DynflowError(f"the rows of {name} must all have the same length") from None
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise DynflowError(f"{name} must hold only finite numbers")
    return array


def state_size(shapes: Mapping[str, tuple[int, ...]]) -> int:
    return sum(map(math.prod, shapes.values()))


def from_file(address: str) -> System:
    """Run "my_file.py:name", as Python would run a script, and return the System of that name."""
    file, _, name = (f"{address}:" if address.endswith(".py") else address).rpartition(":")
    path = readable(file).resolve()
    sys.path.insert(0, str(path.parent))
    try:
        defined = runpy.run_path(str(path))
    except Exception as error:
        raise DynflowError(f"{line_in(str(path), error)} fails: {summary(error)}") from None
    finally:
        sys.path.remove(str(path.parent))
    systems = {key: value for key, value in defined.items() if isinstance(value, System)}
    if not systems:
        raise DynflowError(f"{file} defines no system: add name = dynflow.System(drift, variables)")
    if not name:
        raise DynflowError(f"say which system of the file to run, as {file}:{next(iter(systems))}")
    if name not in systems:
        raise unknown("system", name, systems)
    return systems[name]
