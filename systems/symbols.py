"""Numbers that record the arithmetic done to them, alone or in NumPy arrays."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dynflow.systems.instructions import C_FUNCTIONS


class Untraceable(Exception):
    """The function cannot be recorded as one formula."""


class Graph:
    """Operations in the order they were met, each a name and its operands. None is held twice."""

    def __init__(self, limit: float = math.inf) -> None:
        self.limit = limit
        self.known: dict[tuple[Any, ...], Symbol] = {}
        self.decisions: dict[int, bool] = {}  # the branch to take at each condition
        self.undecided: list[Symbol] = []  # conditions met that have no decision

    def record(self, name: str, *operands: Any) -> "Symbol":
        key = (name, *(x.index if isinstance(x, Symbol) else repr(x) for x in operands))
        if key not in self.known:
            if len(self.known) > self.limit:
                raise Untraceable
            self.known[key] = Symbol(self, len(self.known), name, operands)
        return self.known[key]

    def inputs(self, name: str, count: int) -> "Symbols":
        return symbols([self.record(name, row) for row in range(count)])


class Symbol:
    """The result of one operation. Its operators are added below."""

    def __init__(self, graph: Graph, index: int, name: str, operands: tuple[Any, ...]) -> None:
        self.graph, self.index, self.name, self.operands = graph, index, name, operands

    def __bool__(self) -> bool:
        if self.index not in self.graph.decisions:
            if len(self.graph.decisions) >= 32:  # probably a loop that runs until convergence
                raise Untraceable
            self.graph.decisions[self.index] = True
            self.graph.undecided.append(self)
        return self.graph.decisions[self.index]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc.__name__ in FUNCTIONS:
            # None as the identity lets a reduction run over several axes.
            ufunc = np.frompyfunc(FUNCTIONS[ufunc.__name__], ufunc.nin, 1, identity=None)
        if "out" in options:
            options["out"] = tuple(np.asarray(x) for x in options["out"])
        arrays = (np.asarray(x, dtype=object) for x in inputs)
        return keep_symbolic(getattr(ufunc, method)(*arrays, **options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where:
            return keep_symbolic(np.frompyfunc(where, 3, 1)(*(np.asarray(x) for x in args)))
        if function is np.interp:
            each = np.frompyfunc(lambda x: interpolate(x, *args[1:], **options), 1, 1)
            return keep_symbolic(each(np.asarray(args[0])))
        return keep_symbolic(function.__wrapped__(*args, **options))


class Symbols(np.ndarray):
    """An array of symbols and numbers."""

    __array_ufunc__ = Symbol.__array_ufunc__  # type: ignore[assignment]
    __array_function__ = Symbol.__array_function__  # type: ignore[assignment]


def symbols(values: Any) -> Symbols:
    return np.array(values, dtype=object).view(Symbols)


def keep_symbolic(value: Any) -> Any:
    is_symbolic = isinstance(value, np.ndarray) and value.dtype == object
    return value.view(Symbols) if is_symbolic else value


def apply(name: str, *operands: Any) -> Any:
    """Record an operation, or just do it if its operands are plain numbers."""
    for x in operands:
        if isinstance(x, Symbol):
            return x.graph.record(name, *map(operand, operands))
    plain = {"max": max, "min": min}.get(name) or getattr(np, name, None) or getattr(math, name)
    return plain(*operands)


def operand(value: Any) -> Symbol | float:
    if isinstance(value, np.ndarray):
        value = value.item()
    if isinstance(value, complex):
        raise Untraceable
    return value if isinstance(value, Symbol) else float(value)


def where(truth: Any, x: Any, y: Any) -> Any:
    if not isinstance(truth, Symbol):
        return x if truth else y
    return x if x is y else apply("where", truth, x, y)


def multiply(x: Any, y: Any) -> Any:
    for factor, other in (x, y), (y, x):
        if not isinstance(factor, Symbol) and factor in (0, 1):  # keeps sparse matrices cheap
            return other if factor else 0.0
    return apply("mul", x, y)


def add(x: Any, y: Any) -> Any:
    for term, other in (x, y), (y, x):
        if not isinstance(term, Symbol) and term == 0:
            return other
    return apply("add", x, y)


def power(x: Any, y: Any) -> Any:
    if isinstance(y, Symbol) or not isinstance(x, Symbol) or abs(y) > 64 or 2 * y % 1:
        return apply("pow", x, y)
    if y < 0:
        return 1 / power(x, -y)
    if y < 2:
        return multiply(x if y >= 1 else 1.0, apply("sqrt", x) if y % 1 else 1.0)
    half = power(x, y // 2)
    return half * half * power(x, y % 2)


def interpolate(x: Symbol, xp: Any, fp: Any) -> Any:
    """np.interp, by a binary search without branches."""
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    tables = xp.tobytes(), fp.tobytes(), np.append(np.diff(fp) / np.diff(xp), 0.0).tobytes()
    x = FUNCTIONS["clip"](x, xp[0], xp[-1])
    lookup, index, count = partial(x.graph.record, "lookup"), 0.0, len(xp)
    while count > 1:
        middle, count = index + count // 2, count - count // 2
        index = where(lookup(tables[0], middle) <= x, middle, index)
    knot, value, slope = (lookup(table, index) for table in tables)
    return value + slope * (x - knot)


def log1p(x: Any) -> Any:
    rounded = 1 + x
    return where(rounded == 1, x, apply("log", rounded) * (x / (rounded - 1)))


def sign(x: Any) -> Any:
    return where(x > 0, 1.0, where(x < 0, -1.0, x))


DIRECT = ("sqrt", "floor", "ceil", "rint", "copysign", "fmod", "sin", "cos", "exp", "expm1", "tanh")
# By their names in NumPy and in math.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in (*DIRECT, *C_FUNCTIONS)},
    **{f"arc{name[1:]}": partial(apply, name) for name in C_FUNCTIONS if name[0] == "a"},
    "log": lambda x, base=None: apply("log", x) / apply("log", base) if base else apply("log", x),
    "log2": lambda x: apply("log", x) / math.log(2),
    "log10": lambda x: apply("log", x) / math.log(10),
    "log1p": log1p,
    "exp2": lambda x: power(2.0, x),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "sinh": lambda x: (apply("expm1", x) - apply("expm1", -x)) / 2,
    "cosh": lambda x: (apply("exp", x) + apply("exp", -x)) / 2,
    "expit": lambda x: 1 / (1 + apply("exp", -x)),
    "hypot": lambda *sides: apply("sqrt", sum(x * x for x in sides)),
    "pow": power,
    "fabs": abs,
    "sign": sign,
    "heaviside": lambda x, middle: where(x == 0, middle, x > 0),
    "maximum": partial(apply, "max"),
    "minimum": partial(apply, "min"),
    "clip": lambda x, low, high: apply("min", apply("max", x, low), high),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "logical_not": lambda x: x == 0,
}


def add_operator(name: str, function: Callable[[Any, Any], Any], reflected: bool = True) -> None:
    def forward(x: Symbol, y: Any) -> Any:
        return NotImplemented if isinstance(y, np.ndarray) else function(x, y)

    setattr(Symbol, f"__{name}__", forward)
    if reflected:
        setattr(Symbol, f"__r{name}__", lambda x, y: function(y, x))


for name in "lt", "le", "gt", "ge", "eq", "ne":
    add_operator(name, partial(apply, name), reflected=False)
for name in "sub", "truediv", "mod", "and_", "or_":
    add_operator(name.rstrip("_"), partial(apply, name))
add_operator("add", add)
add_operator("mul", multiply)
add_operator("pow", power)
add_operator("floordiv", lambda x, y: apply("rint", (x - x % y) / y))
METHODS = {
    "__neg__": lambda x: apply("neg", x),
    "__pos__": lambda x: x,
    "__abs__": lambda x: apply("abs", x),
    "__invert__": lambda x: x == 0,
    "__hash__": None,
    "conjugate": lambda x: x,
    # On a plain array of objects, NumPy calls the method that has the function's name.
    **{name: lambda *x, function=function: function(*x) for name, function in FUNCTIONS.items()},
}
for name, method in METHODS.items():
    setattr(Symbol, name, method)
