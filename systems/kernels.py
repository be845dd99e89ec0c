"""Compiling a user's drift or diffusion to a kernel, and checking it against plain Python.

A kernel is a C function of four arrays of shape (rows, LANES): it reads the time, the state and the
parameters that differ between trajectories, and writes the result. It is traced to SIMD code where
that is possible. Otherwise Numba compiles the function itself, to run on one lane at a time.
"""

import ctypes
import math
import re
import warnings
from collections import namedtuple
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeGuard

import numba
import numpy as np
from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import overload

from dynflow.core.errors import DynflowError
from dynflow.systems.assembly import assemble
from dynflow.systems.functions import is_users, place, rebind, summary
from dynflow.systems.instructions import LANES
from dynflow.systems.lanes import Rows
from dynflow.systems.tracing import Formula, flatten, trace

QUICK_TO_COMPILE, SLOW_TO_COMPILE = 60_000, 500_000  # operations in a formula
OPTIONS: Any = {"error_model": "numpy", "boundscheck": True}


@dataclass(frozen=True)
class Arguments:
    """What a function is called with: a state of some shape, and parameters."""

    shape: tuple[int, ...]
    shared: dict[str, Any]
    varied: tuple[str, ...] = ()

    def binder(self) -> Callable[[Any], Any]:
        """A function from the values of the varied parameters to `p`."""
        parameters: Any = namedtuple("Parameters", [*self.varied, *self.shared])  # type: ignore[misc]
        return lambda values: parameters(*values, *self.shared.values())


@dataclass(frozen=True)
class Kernel:
    address: int
    owner: Any  # keeps the code in memory
    size: int
    formula: Formula | None = None  # None if it was not traced

    def __call__(self, t: float, state: np.ndarray, varied: np.ndarray) -> np.ndarray:
        """Evaluate at one point."""
        rows = [Rows(count) for count in (1, len(state), len(varied), self.size)]
        for target, values in zip(rows, (np.array(t), state, varied), strict=False):
            target.array.T[:] = values
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(self.address)(*(x.address for x in rows))
        return rows[-1].array[:, 0]


@dataclass(frozen=True)
class Example:
    """What a function returned in plain Python, at t = 0 and one of the starts."""

    state: np.ndarray
    varied: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...]

    def confirms(self, kernel: Kernel | None) -> TypeGuard[Kernel]:
        if kernel is None:
            return False
        values = kernel(0.0, self.state, self.varied)
        slack = 1e-9 * max(1.0, np.abs(self.values[np.isfinite(self.values)]).max(initial=0))
        return np.allclose(values, self.values, rtol=1e-9, atol=slack, equal_nan=True)


def try_out(
    role: str, function: Any, arguments: Arguments, starts: np.ndarray, varied: np.ndarray
) -> Example:
    """Call the function as plain Python, where a mistake gives the clearest message."""
    bind = arguments.binder()
    for state, values in zip(starts, varied, strict=True):
        try:
            with np.errstate(all="ignore"):
                result, again = (
                    function(np.float64(0), state.reshape(arguments.shape).copy(), bind(values))
                    for _ in range(2)
                )
            break
        except Exception as error:  # perhaps only this start is outside the function's domain
            failure = error
    else:
        raise DynflowError(
            f"the {role} fails at {place(function, failure)}: {summary(failure)}. It is called as "
            f"{role}(t, state, p), with {starts.shape[1]} numbers in the state and the parameters "
            f"{[*arguments.varied, *arguments.shared]}"
        ) from None
    numbers = np.array(flatten(result))
    if numbers.dtype.kind not in "biuf":
        raise DynflowError(
            f"the {role} at {place(function)} must return real numbers, not {type(result).__name__}"
            f" ({numbers.dtype})"
        )
    if not np.array_equal(numbers, flatten(again), equal_nan=True):
        raise DynflowError(
            f"the {role} at {place(function)} gives different results for the same arguments: "
            "draw no random numbers in it, and give the strength of the noise as diffusion="
        )
    shape = numbers.shape
    with suppress(ValueError):  # parts of unequal length count as one flat list
        shape = np.shape(result)
    return Example(state, values, numbers.astype(float), shape)


def compile_kernel(role: str, function: Any, arguments: Arguments, example: Example) -> Kernel:
    size = example.values.size
    if example.confirms(kernel := vectorised(function, arguments, size, QUICK_TO_COMPILE)):
        return kernel
    try:
        kernel = lane_by_lane(function, arguments, size)
    except Exception as error:
        if example.confirms(kernel := vectorised(function, arguments, size, SLOW_TO_COMPILE)):
            return kernel
        raise DynflowError(
            f"the {role} cannot be compiled at {blamed_line(function, error)}. Use only numbers, "
            "NumPy arrays, math and the NumPy functions that Numba supports"
        ) from None
    if not example.confirms(kernel):
        raise DynflowError(
            f"the {role} at {place(function)} gives other numbers once compiled: "
            "make it depend on nothing but its arguments and constants"
        )
    return kernel


def vectorised(function: Any, arguments: Arguments, size: int, limit: int) -> Kernel | None:
    shape, varied = arguments.shape, len(arguments.varied)
    try:
        with np.errstate(all="ignore"):
            formula = trace(function, shape, arguments.binder(), varied, limit)
    except Exception:  # Whatever symbols cannot do, Numba may.
        return None
    return Kernel(*assemble(formula), size, formula) if len(formula) == size else None


def blamed_line(function: Any, error: Exception) -> str:
    """The innermost line of the user's that Numba's long report quotes."""
    report = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    for file, line, rest in re.findall(r'File "(.+)", line (\d+):\n((?:.+\n?)*)', report):
        if not re.search(r"(numba[/\\].*|kernels)\.py$", file):
            quoted = re.search(r"(.*)\n\s*\^", rest)
            return f"{file}, line {line}" + (f": {quoted[1].strip()}" if quoted else "")
    return place(function)


def scatter(value: Any, column: np.ndarray, row: int) -> int:
    """Write a result's numbers to a column from a row on, and return the next row."""
    raise NotImplementedError("only for compiled code")


@overload(scatter, jit_options=OPTIONS, strict=False)
def compile_scatter(value: Any, column: Any, row: Any) -> Any:
    def number(value: Any, column: Any, row: int) -> int:
        column[row] = value
        return row + 1

    def sequence(value: Any, column: Any, row: int) -> int:
        for part in value:
            row = scatter(part, column, row)
        return row

    def mixed_tuple(value: Any, column: Any, row: int) -> int:
        return scatter(value[1:], column, scatter(value[0], column, row))

    if isinstance(value, types.Array) and value.ndim == 0:
        return lambda value, column, row: scatter(value.item(), column, row)
    if isinstance(value, types.Number | types.Boolean):
        return number
    return mixed_tuple if isinstance(value, types.Tuple) else sequence


def lane_by_lane(function: Any, arguments: Arguments, size: int) -> Kernel:
    """Compile the function itself. Numba's disk cache would miss changes to what it names."""
    jit = numba.njit(**OPTIONS)
    compiled = rebind(function, lambda value: jit(value) if is_users(value) else value)
    shape, states, varied = arguments.shape, math.prod(arguments.shape), len(arguments.varied)
    example = arguments.binder()(np.zeros(varied))
    parameters, shared, blank = type(example), example[varied:], example[:varied]
    set_item: Any = tuple_setitem

    @jit
    def bind(values: np.ndarray) -> Any:
        if varied == 0:
            return parameters(*shared)
        filled = blank
        for k in range(varied):
            filled = set_item(filled, k, values[k])
        return parameters(*(filled + shared))

    def kernel(time: Any, state: Any, values: Any, result: Any) -> None:
        y, p = numba.carray(state, (states, LANES)), numba.carray(values, (varied, LANES))
        out, point = numba.carray(result, (size, LANES)), np.empty(states)
        for lane in range(LANES):
            written = 0
            if not math.isnan(time[lane]):  # or else the lane is idle
                for v in range(states):
                    point[v] = y[v, lane]
                try:
                    value = compiled(time[lane], point.reshape(shape), bind(p[:, lane]))
                    written = scatter(value, out[:, lane], 0)
                except Exception:
                    written = 0
            if written != size:
                out[:, lane] = np.nan

    with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
        owner: Any = numba.cfunc(types.void(*[types.CPointer(types.float64)] * 4))(kernel)
    return Kernel(owner.address, owner, size)
