"""The values that an event's expression computes with: numbers, counts and conditions.

Every tensor is (sample, *axes), and axes are matched by name. NaN marks a missing cell of a field.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from dynflow.core.errors import DynflowError

Axes = dict[str, np.ndarray]  # for each axis, the positions along it that indexing has left
Comparison = Callable[[Tensor, Tensor], Tensor]


@dataclass
class Number:
    """`guide` stands in for `data` in margins. It differs where a count would make a plateau."""

    data: Tensor
    axes: Axes = field(default_factory=dict)
    guide: Tensor | None = None
    constant: bool = False

    @property
    def smooth(self) -> Tensor:
        return self.data if self.guide is None else self.guide


@dataclass(kw_only=True)
class Count(Number):
    """A function of a count: `table[k]` is its value at k, `reach(k)` the margin of count >= k."""

    table: Tensor
    reach: Callable[[int], Tensor]


@dataclass
class Condition:
    """`holds` is the exact test. `margin` grows towards it, and is about zero on its edge."""

    holds: Tensor
    margin: Tensor
    axes: Axes

    def negated(self) -> "Condition":
        return Condition(~self.holds & ~self.margin.isnan(), -self.margin, self.axes)


Value = Number | Condition


def constant(value: float) -> Number:
    return Number(torch.tensor([value], dtype=torch.float64), constant=True)


def as_number(value: Value) -> Number:
    """A condition counts as 1 where it holds and 0 elsewhere."""
    if isinstance(value, Number):
        return value
    return Number(value.holds.double().masked_fill(value.margin.isnan(), torch.nan), value.axes)


def as_condition(value: Value) -> Condition:
    if isinstance(value, Number):
        raise DynflowError("this needs a condition, not a number: compare it, as in (x > 1)")
    return value


def joint_axes(values: Sequence[Value]) -> Axes:
    axes: Axes = {}
    for value in sorted(values, key=lambda value: -len(value.axes)):
        for name, positions in value.axes.items():
            if len(axes.setdefault(name, positions)) != len(positions):
                lengths = f"{len(axes[name])} and {len(positions)}"
                raise DynflowError(f"the lengths along {name} differ, {lengths}: slice one side")
    return axes


def spread(data: Tensor, own: Axes, axes: Axes) -> Tensor:
    """Lay `data` out along `axes`, with length one where it has no such axis."""
    order = [1 + list(own).index(name) for name in axes if name in own]
    shape = [len(axes[name]) if name in own else 1 for name in axes]
    return data.permute(0, *order).reshape(len(data), *shape)


def elementwise(function: Callable[..., Tensor], *values: Value) -> Number:
    numbers = [as_number(value) for value in values]
    axes = joint_axes(numbers)
    data = function(*(spread(number.data, number.axes, axes) for number in numbers))
    guide = None
    if any(number.guide is not None for number in numbers):
        guide = function(*(spread(number.smooth, number.axes, axes) for number in numbers))
    varying = [number for number in numbers if not number.constant]
    if len(varying) == 1 and isinstance(count := varying[0], Count):
        table = function(*(count.table if number is count else number.data for number in numbers))
        return Count(data, axes, guide, table=table, reach=count.reach)
    return Number(data, axes, guide, constant=not varying)


def compare(test: Comparison, left: Value, right: Value) -> Condition:
    outcome = elementwise(test, left, right)
    if isinstance(outcome, Count):
        margin = _count_margin(outcome)
    else:
        margin = elementwise(operator.sub, left, right).smooth
        if test in (operator.eq, operator.ne):
            margin = margin.abs()
        if test in (operator.eq, operator.lt, operator.le):
            margin = -margin
    return Condition(outcome.data & ~margin.isnan(), margin, outcome.axes)


def _count_margin(allowed: Count) -> Tensor:
    """A margin without plateaus: how far the counted quantity is from giving an allowed count."""
    endless = torch.full(allowed.data.shape, torch.inf, dtype=torch.float64)
    margin, start = -endless, 0
    for is_allowed, run in groupby(allowed.table.tolist()):
        stop = start + len(list(run))
        if is_allowed:
            enough = allowed.reach(start) if start else endless
            not_too_many = -allowed.reach(stop) if stop < len(allowed.table) else endless
            margin = margin.maximum(enough.minimum(not_too_many))
        start = stop
    return margin


def join(conditions: Sequence[Condition], every: bool) -> Condition:
    """`and` if every condition must hold, otherwise `or`."""
    axes = joint_axes(conditions)
    holds = [spread(part.holds, part.axes, axes) for part in conditions]
    margins = [spread(part.margin, part.axes, axes) for part in conditions]
    logic, extreme = (operator.and_, torch.minimum) if every else (operator.or_, torch.fmax)
    return Condition(reduce(logic, holds), reduce(extreme, margins), axes)


def index(value: Value, keys: Sequence[int | slice]) -> Value:
    """Index as Python does, except that a slice past the end is refused and not cut short."""
    if len(keys) > len(value.axes):
        raise DynflowError(f"too many indices for the axes ({', '.join(value.axes)}): drop some")
    axes, picks = dict(value.axes), []
    for (name, positions), key in zip(value.axes.items(), keys, strict=False):
        size = len(positions)
        if isinstance(key, slice):
            fits = all(end is None or abs(end) <= size for end in (key.start, key.stop))
        else:
            fits = -size <= key < size
        if not fits or (isinstance(key, slice) and (key.step == 0 or not range(size)[key])):
            raise DynflowError(f"{name} has {size} entries here: pick some of 0 to {size - 1}")
        picks.append(torch.tensor(range(size)[key]))
        if isinstance(key, slice):
            axes[name] = positions[key]
        else:
            del axes[name]

    def take(data: Tensor) -> Tensor:
        for dim, pick in reversed(list(enumerate(picks, start=1))):
            data = data.index_select(dim, pick) if pick.ndim else data.select(dim, int(pick))
        return data

    if isinstance(value, Condition):
        return Condition(take(value.holds), take(value.margin), axes)
    return Number(take(value.data), axes, None if value.guide is None else take(value.guide))
