"""Two types that let a Numba function treat LANES trajectories as if they were one.

`Lanes` holds one number for each trajectory, and has the arithmetic of a float. `Rows` is an array
of them: `rows[i]` is a `Lanes`, `rows[i, lane]` a float, and `rows + i` the rows from i on.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import (
    NativeValue,
    lower_builtin,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)

from dynflow.systems.instructions import DOUBLE, INSTRUCTIONS, LANES, WORD, is_true

Lanes = Any
intrinsic: Any = extending.intrinsic  # Its own annotation counts the typing context as an argument.
VECTOR = ir.VectorType(DOUBLE, LANES)
POINTER = VECTOR.as_pointer()
ALIGNMENT = 64


class Rows:
    """Zeroed memory for `count` rows, which Python sees as `array` of shape (count, LANES)."""

    # These operators exist only in compiled code.
    __getitem__: Callable[..., Lanes]
    __setitem__: Callable[..., None]
    __add__: Callable[..., "Rows"]

    def __init__(self, count: int) -> None:
        memory = np.zeros(count * LANES + ALIGNMENT // 8)
        skipped = -memory.ctypes.data % ALIGNMENT // 8
        self.array = memory[skipped : skipped + count * LANES].reshape(count, LANES)
        self.address = memory.ctypes.data + 8 * skipped


class LanesType(types.Type):
    pass


class RowsType(types.Type):
    pass


lanes, rows = LanesType("Lanes"), RowsType("Rows")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))
register_model(RowsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, POINTER))
typeof_impl.register(Rows)(lambda value, context: rows)


@unbox(RowsType)
def unbox_rows(kind: RowsType, value: ir.Value, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(value, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), POINTER)
    c.pyapi.decref(address)
    return NativeValue(pointer)


def broadcast(context: Any, build: ir.IRBuilder, value: ir.Value, kind: types.Type) -> ir.Value:
    if kind == lanes:
        return value
    number = context.cast(build, value, kind, types.float64)
    first = build.insert_element(VECTOR(ir.Undefined), number, WORD(0))
    return build.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def define(name: str, arity: int, *spellings: Any) -> Any:
    """Give an instruction to Numba under these spellings, or else as a new function."""

    def lower(context: Any, build: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        pairs = zip(values, signature.args, strict=True)
        return INSTRUCTIONS[name](build, *(broadcast(context, build, *pair) for pair in pairs))

    def result_type(x: Any, y: Any = None, z: Any = None) -> LanesType | None:
        return lanes if lanes in (x, y, z) else None

    for function in spellings or (lambda *values: NotImplemented,):
        type_callable(function)(lambda context: result_type)
        for position in range(arity):
            kinds = [types.Number] * position + [LanesType] + [types.Any] * (arity - position - 1)
            lower_builtin(function, *kinds)(lower)
    return function


for name in "add", "sub", "mul", "truediv":
    define(name, 2, getattr(operator, name), getattr(operator, f"i{name}"))
for name in "lt", "le", "gt", "ge", "eq", "and_", "or_":
    define(name, 2, getattr(operator, name))
define("abs", 1, abs)
where, larger, smaller = define("where", 3), define("max", 2), define("min", 2)
sqrt, ceil, copysign = define("sqrt", 1), define("ceil", 1), define("copysign", 2)
inverse_root_8, inverse_root_16 = define("inverse_root_8", 1), define("inverse_root_16", 1)


def locate(context: Any, build: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    """The address of `rows[i]` or of `rows[i, lane]`."""
    start, index, kind = values[0], values[1], signature.args[1]
    if isinstance(kind, types.Integer):
        return build.gep(start, [context.cast(build, index, kind, types.int64)])
    row = build.bitcast(build.gep(start, [build.extract_value(index, 0)]), DOUBLE.as_pointer())
    return build.gep(row, [build.extract_value(index, 1)])


@type_callable(operator.getitem)
def type_of_item(context: Any) -> Any:
    def result_type(array: Any, index: Any) -> Any:
        if array == rows:
            return lanes if isinstance(index, types.Integer) else types.float64

    return result_type


@lower_builtin(operator.getitem, RowsType, types.Any)
def load(context: Any, build: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    return build.load(locate(context, build, signature, values), align=8)


type_callable(operator.setitem)(lambda _: lambda a, i, x: types.none if a == rows else None)


@lower_builtin(operator.setitem, RowsType, types.Any, types.Any)
def store(context: Any, build: ir.IRBuilder, signature: Any, values: Any) -> None:
    _, index, kind = signature.args
    if isinstance(index, types.Integer):
        value = broadcast(context, build, values[2], kind)
    else:
        value = context.cast(build, values[2], kind, types.float64)
    build.store(value, locate(context, build, signature, values), align=8)


type_callable(operator.add)(lambda _: lambda array, offset: rows if array == rows else None)
lower_builtin(operator.add, RowsType, types.Integer)(locate)


@intrinsic
def everywhere(typing: Any, number: Any) -> Any:
    """The same number in every lane."""
    return lanes(number), lambda context, build, _, values: broadcast(
        context, build, values[0], number
    )


@intrinsic
def bitmask(typing: Any, truth: Any) -> Any:
    """An integer whose k-th bit is the truth in lane k."""

    def lower(context: Any, build: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return build.zext(build.bitcast(is_true(build, values[0]), ir.IntType(LANES)), WORD)

    return types.int64(lanes), lower


@intrinsic
def first_bit(typing: Any, mask: Any) -> Any:
    """The position of an integer's lowest set bit."""
    return mask(mask), lambda context, build, _, values: build.cttz(values[0], ir.IntType(1)(1))


@intrinsic
def call(typing: Any, kernel: Any, time: Any, state: Any, parameters: Any, result: Any) -> Any:
    """Run the kernel at an address: see `kernels`. The other arguments are Rows."""

    def lower(context: Any, build: ir.IRBuilder, signature: Any, values: Any) -> None:
        build.function.attributes.add("optsize")  # Unrolling the caller only slows its compilation.
        pointer = ir.FunctionType(ir.VoidType(), [POINTER] * 4).as_pointer()
        build.call(build.inttoptr(values[0], pointer), values[1:])

    return types.none(types.int64, rows, rows, rows, rows), lower
