"""Events: an exact test of membership, and a margin for the samplers to climb."""

import ast
import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynflow.core.errors import DynflowError, unknown
from dynflow.guidance import quantities
from dynflow.guidance.functions import FUNCTIONS, integer, regional_mean
from dynflow.guidance.quantities import Condition, Number, Value, as_condition, elementwise
from dynflow.guidance.syntax import EXAMPLE, Source

Values = Mapping[str, Tensor]  # each variable as (sample, time, *field), in the user's units
EventLike = str | Callable[[xr.Dataset], Any]

_OPERATORS: dict[type, Callable[..., Tensor]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Event(ABC):
    """A set of trajectories. It looks at the steps from `first_step` on.

    `layout` is a Dataset of such trajectories, which gives their names and coordinates.
    """

    text: str
    differentiable = False

    def __init__(self, layout: xr.Dataset, first_step: int) -> None:
        self.layout = layout.isel(time=slice(first_step, None))
        self.first_step = first_step

    def __call__(self, values: Values) -> tuple[Tensor, Tensor]:
        """Whether each trajectory is inside, and its margin. One that has diverged is outside."""
        values = {name: data[:, self.first_step :] for name, data in values.items()}
        inside, margin = self.test(values)
        valid = ~margin.isnan() & is_whole(values)
        return inside & valid, margin.masked_fill(~valid, -torch.inf)

    @abstractmethod
    def test(self, values: Values) -> tuple[Tensor, Tensor]:
        """Membership and margin, from the event's own steps."""

    @abstractmethod
    def calibrate(self, values: Values) -> None:
        """Fix the scale of each clause from typical trajectories."""

    @abstractmethod
    def shortfall(self, values: Values) -> str:
        """In words, the margin by which a single trajectory misses."""


def make_event(event: EventLike, layout: xr.Dataset, first_step: int = 0) -> Event:
    if first_step >= layout.sizes["time"]:
        raise DynflowError("no step is left for the event after the given ones: set lead=")
    if isinstance(event, str):
        return Expression(event, layout, first_step)
    if callable(event):
        return Predicate(event, layout, first_step)
    raise DynflowError(f"an event is a function or text such as {EXAMPLE!r}, not {event!r:.60}")


def concat(parts: Sequence[Values]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def is_whole(values: Values) -> Tensor:
    """Whether a trajectory has, at every step, a finite value of every variable in some cell."""
    wholes = [
        data.isfinite().flatten(2).any(2).all(1) if data.ndim > 2 else data.sum(1).isfinite()
        for data in values.values()
    ]
    return torch.stack(wholes).all(0)


def tensors(data: xr.Dataset) -> dict[str, Tensor]:
    return {
        str(name): torch.tensor(variable.transpose("sample", "time", ...).values)
        for name, variable in data.data_vars.items()
        if {"sample", "time"} <= set(variable.dims)
    }


class Predicate(Event):
    """A function from a Dataset to one boolean, or one margin that is positive inside, a sample."""

    def __init__(self, function: Callable[..., Any], layout: xr.Dataset, first_step: int) -> None:
        super().__init__(layout, first_step)
        self.function = function
        self.text = getattr(function, "__name__", type(function).__name__)

    def test(self, values: Values) -> tuple[Tensor, Tensor]:
        variables = {
            name: (self.layout[name].dims, data.numpy().copy(), self.layout[name].attrs)
            for name, data in values.items()
        }
        data = self.layout.drop_dims("sample").assign(variables)
        answer, n = np.asarray(self.function(data)), data.sizes["sample"]
        if answer.shape != (n,) or answer.dtype.kind not in "bfiu":
            raise DynflowError(
                f"the event's function gave {answer.dtype} of shape {answer.shape} for {n} samples:"
                " return one boolean or one margin a sample, as in data.x.max('time') - 2"
            )
        margin = torch.tensor(answer.astype(float))
        return margin > 0, margin

    def calibrate(self, values: Values) -> None:
        """A function has one margin, whose scale does not matter."""

    def shortfall(self, values: Values) -> str:
        margin = float(self(values)[1])
        advice = " (a function that returns a margin, not a boolean, reaches rarer events)"
        return f"{margin:.3g}" + advice * (margin == 0)


class Expression(Event):
    """An event in the event language. Mistakes in it are found when it is made."""

    differentiable = True

    def __init__(self, text: str, layout: xr.Dataset, first_step: int) -> None:
        super().__init__(layout, first_step)
        self.source = Source(text)
        self.text = self.source.text
        self._scales: dict[tuple[ast.expr, int], float] = {}
        self(tensors(layout.isel(sample=slice(1))))
        self._scales.clear()

    def test(self, values: Values) -> tuple[Tensor, Tensor]:
        result = _Evaluation(self, values, self._scales).result()
        return result.holds, result.margin

    def calibrate(self, values: Values) -> None:
        self._scales.clear()
        self(values)

    def shortfall(self, values: Values) -> str:
        values = {name: data[:, self.first_step :] for name, data in values.items()}
        evaluation = _Evaluation(self, values, self._scales)
        evaluation.result()
        missed = [
            f"{float(clause.margin):.3g} in {self.source.segment(node)!r:.80}"
            for node, clause in evaluation.clauses
            if not clause.holds
        ]
        return " and ".join(missed[:3]) or f"{float(evaluation.result().margin):.3g}"


class _Mistake(Exception):
    """Carries an error that already names its place out through the enclosing nodes."""


class _Evaluation:
    """One walk over an expression's tree. Scales that are not yet known are taken from `values`."""

    def __init__(
        self, event: Expression, values: Values, scales: dict[tuple[ast.expr, int], float]
    ) -> None:
        self.source, self.layout = event.source, event.layout
        self.values, self.scales = values, scales
        self.clauses: list[tuple[ast.expr, Condition]] = []
        self.uses_a_variable = False

    def result(self) -> Condition:
        tree = self.source.tree
        try:
            value = self.visit(tree)
        except _Mistake as mistake:
            raise DynflowError(str(mistake)) from None
        if not self.uses_a_variable:
            raise self.source.error(tree, f"it names no variable: use {', '.join(self.values)}")
        if isinstance(value, Number):
            raise self.source.error(tree, "this is a number: compare it, as in max(x) > 2")
        if value.axes:
            problem = f"this varies along {', '.join(value.axes)}: put it in any(...) or all(...)"
            raise self.source.error(tree, problem)
        return value

    def visit(self, node: ast.expr) -> Value:
        try:
            value = self._value(node)
        except (DynflowError, OverflowError) as problem:
            raise _Mistake(self.source.error(node, problem)) from None
        if isinstance(node, ast.Compare | ast.Call) and isinstance(value, Condition):
            self.clauses += [] if value.axes else [(node, value)]
        return value

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int() | float() as number):
                return quantities.constant(float(number))
            case ast.Name():
                return self._variable(self.source.name(node))
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                return as_condition(self.visit(node.operand)).negated()
            case ast.UnaryOp():
                return elementwise(_OPERATORS[type(node.op)], self.visit(node.operand))
            case ast.BoolOp():
                parts = [self.visit(part) for part in node.values]
                return self._join(node, parts, isinstance(node.op, ast.And))
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                parts = [self.visit(node.left), self.visit(node.right)]
                return self._join(node, parts, isinstance(node.op, ast.BitAnd))
            case ast.BinOp() if type(node.op) in _OPERATORS:
                sides = self.visit(node.left), self.visit(node.right)
                return elementwise(_OPERATORS[type(node.op)], *sides)
            case ast.Compare() if all(type(op) in _OPERATORS for op in node.ops):
                terms = [_real(self.visit(term)) for term in [node.left, *node.comparators]]
                links = zip(node.ops, terms, terms[1:], strict=False)
                tests = [quantities.compare(_OPERATORS[type(op)], a, b) for op, a, b in links]
                return tests[0] if len(tests) == 1 else self._join(node, tests, every=True)
            case ast.Subscript():
                keys = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                return quantities.index(self.visit(node.value), [self._key(key) for key in keys])
            case ast.Call(func=ast.Name() as function):
                return self._call(self.source.name(function), node)
        raise DynflowError(
            "this is not in the event language: use + - * / **, comparisons, and, or, not,"
            " x[i:j], functions such as max(x), and `backticks` around an awkward name"
        )

    def _variable(self, name: str) -> Number:
        if name not in self.values:
            raise unknown("variable", name, self.values)
        self.uses_a_variable = True
        data = self.values[name].double()
        dims = self.layout[name].transpose("sample", "time", ...).dims
        sizes = zip(dims[1:], data.shape[1:], strict=True)
        return Number(data, {str(dim): np.arange(size) for dim, size in sizes})

    def _join(self, node: ast.expr, parts: Sequence[Value], every: bool) -> Condition:
        """Clauses come in different units, so each margin is divided by its own spread."""
        scaled = []
        for place, part in enumerate(map(as_condition, parts)):
            if (node, place) not in self.scales:
                self.scales[node, place] = _upper_spread(part.margin)
            scaled.append(Condition(part.holds, part.margin / self.scales[node, place], part.axes))
        return quantities.join(scaled, every)

    def _key(self, node: ast.expr) -> int | slice:
        if isinstance(node, ast.Slice):
            ends = (node.lower, node.upper, node.step)
            return slice(*(None if end is None else integer(self.visit(end)) for end in ends))
        return integer(self.visit(node))

    def _call(self, name: str, node: ast.Call) -> Value:
        if name not in (names := [*FUNCTIONS, "regional_mean"]):
            raise unknown("function", name, names)
        arguments = [self.visit(argument) for argument in node.args]
        if name == "regional_mean":
            box = {str(keyword.arg): self._range(keyword.value) for keyword in node.keywords}
            if len(arguments) != 1:
                raise DynflowError("write it like regional_mean(SST, lat=(-5, 5), lon=(190, 240))")
            return regional_mean(_real(arguments[0]), self.layout, box)
        if node.keywords:
            raise DynflowError(
                f"{name} takes no keywords: slice its argument, or see regional_mean"
            )
        try:
            inspect.signature(FUNCTIONS[name]).bind(*arguments)
        except TypeError:
            example = "rolling_mean(x, 3)" if name == "rolling_mean" else f"{name}(...) with one"
            raise DynflowError(f"wrong number of arguments: write {example}") from None
        return FUNCTIONS[name](*(arguments if name == "abs" else map(_real, arguments)))

    def _range(self, node: ast.expr) -> tuple[float, float]:
        if isinstance(node, ast.Tuple | ast.List):
            match [self.visit(end) for end in node.elts]:
                case [Number(constant=True) as low, Number(constant=True) as high]:
                    return float(low.data), float(high.data)
        raise DynflowError("a region's side is a pair of numbers: write it like lat=(-5, 5)")


def _real(value: Value) -> Value:
    if isinstance(value, Number) and value.data.is_complex():
        raise DynflowError("rfft gives complex numbers: take abs(rfft(x)) first")
    return value


def _upper_spread(margin: Tensor) -> float:
    """From the median to the 99th percentile: in this unit, clauses get rarer at like rates."""
    finite = margin.detach()[margin.isfinite()].numpy()
    if not finite.size:
        return 1.0
    return float(np.ptp(np.quantile(finite, [0.5, 0.99])) or finite.std() or 1.0)
