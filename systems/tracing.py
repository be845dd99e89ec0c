"""Turning a plain Python function into one formula, by running it on symbols.

Loops unroll and helpers vanish. A function with `if` is run once for each way through it, and the
results are merged with `where`. Globals are read anew at every call, so nothing can be stale.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np

from dynflow.systems.functions import rebind
from dynflow.systems.symbols import (
    FUNCTIONS,
    Graph,
    Symbol,
    Untraceable,
    apply,
    keep_symbolic,
    operand,
    symbols,
    where,
)

MOST_PATHS = 256
Formula = list[Symbol | float]


def real(value: Any) -> Any:
    return value if isinstance(value, Symbol) else float(value)


def extreme(name: str, *values: Any) -> Any:
    return reduce(partial(apply, name), values if len(values) > 1 else values[0])


def blank(make: Callable[..., np.ndarray], *args: Any, **options: Any) -> np.ndarray:
    """An array such as np.zeros makes, which can hold symbols unless it is one of integers."""
    args = tuple(float if x is real else x for x in args)
    made = make(*args, **{key: float if x is real else x for key, x in options.items()})
    return symbols(made) if made.dtype.kind in "fO" else made


def array(make: Callable[..., np.ndarray], values: Any, dtype: Any = None) -> np.ndarray:
    made = make(values)
    if made.dtype == object:
        return keep_symbolic(made)
    return made.astype(float if dtype is real else dtype or made.dtype, copy=False)


def on_lists(ufunc: np.ufunc, values: Any, **options: Any) -> Any:
    return ufunc(array(np.asarray, values), **options)


UNARY = [f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nin == 1]
STAND_INS: dict[int, Any] = {
    **{id(f): partial(on_lists, f) for f in UNARY},
    id(float): real,
    id(max): partial(extreme, "max"),
    id(min): partial(extreme, "min"),
    id(np.empty): partial(blank, np.zeros),
    **{id(f): partial(blank, f) for f in (np.zeros, np.ones, np.full, np.eye)},
    **{id(f): partial(array, f) for f in (np.array, np.asarray)},
    **{id(getattr(math, name)): f for name, f in FUNCTIONS.items() if hasattr(math, name)},
}


def flatten(value: Any) -> list[Any]:
    """The numbers in a result, which may be nested tuples, lists and arrays."""
    if isinstance(value, tuple | list):
        return [x for part in value for x in flatten(part)]
    return list(value.flat) if isinstance(value, np.ndarray) else [value]


def trace(
    function: Any, shape: tuple[int, ...], bind: Callable[[Any], Any], varied: int, limit: int
) -> Formula:
    """Record `function(t, state, bind(the varied parameters))`, in at most `limit` operations."""
    graph, paths = Graph(limit), count(1)
    traceable = rebind(function, lambda value: STAND_INS.get(id(value), value))

    def explore(decisions: dict[int, bool]) -> Formula:
        if next(paths) > MOST_PATHS:
            raise Untraceable
        graph.decisions, graph.undecided = dict(decisions), []
        state = graph.inputs("state", math.prod(shape)).reshape(shape)
        p = bind(graph.inputs("parameter", varied))
        result = [operand(x) for x in flatten(traceable(graph.record("time", 0), state, p))]
        # That was the way on which every new condition holds. Now let each in turn be the first
        # that does not.
        conditions = list(graph.undecided)
        while conditions:
            last = conditions.pop()
            other = explore(decisions | {c.index: True for c in conditions} | {last.index: False})
            result = [where(last, x, y) for x, y in zip(result, other, strict=True)]
        return result

    return explore({})


def operations(formula: Formula) -> list[Symbol]:
    """The symbols that a formula needs, each after its operands and close to its first use."""
    ordered: dict[int, Symbol] = {}
    stack = [x for x in reversed(formula) if isinstance(x, Symbol)]
    while stack:
        needed = [x for x in stack[-1].operands if isinstance(x, Symbol) and x.index not in ordered]
        if needed:
            stack += reversed(needed)
        else:
            done = stack.pop()
            ordered[done.index] = done
    return list(ordered.values())


def reads(formula: Formula, name: str) -> set[int]:
    """The rows of the input "time" or "state" on which a formula depends."""
    return {x.operands[0] for x in operations(formula) if x.name == name}


def switching_times(formula: Formula) -> list[float]:
    """The numbers with which a formula compares the time, as in `if 5 < t < 5.01`."""
    return [
        number
        for x in operations(formula)
        if x.name in ("lt", "le", "gt", "ge")
        for time, number in (x.operands, x.operands[::-1])
        if isinstance(time, Symbol) and time.name == "time" and isinstance(number, float)
    ]


def may_pulse(formula: Formula) -> bool:
    """Whether the time passes through anything but sums, products, sines and cosines."""
    timed: set[int] = set()
    for x in operations(formula):
        moving = [isinstance(y, Symbol) and y.index in timed for y in x.operands]
        if x.name == "time" or any(moving):
            timed.add(x.index)
            is_product = x.name == "mul" or (x.name == "truediv" and not moving[1])
            if not is_product and x.name not in ("time", "add", "sub", "neg", "sin", "cos"):
                return True
    return False
