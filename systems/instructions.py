"""The arithmetic of SIMD vectors, as LLVM instructions.

Every value is a vector of doubles, and a truth is 1.0 or 0.0. Vectors are explicit, so every lane
runs the same instructions and a trajectory's numbers cannot depend on the lane that it is given.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

Instruction = Callable[..., ir.Value]
LANES = 16  # Trajectories that advance together: enough to hide the latency of an operation.
DOUBLE, WORD = ir.DoubleType(), ir.IntType(64)
BITS_OF_ONE = 1023 << 52


def splat(value: float, like: ir.Value) -> ir.Constant:
    return ir.Constant(like.type, [value] * like.type.count)


def is_true(build: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return build.fcmp_unordered("!=", x, splat(0.0, x))


def as_number(build: ir.IRBuilder, truth: ir.Value, like: ir.Value) -> ir.Value:
    return build.select(truth, splat(1.0, like), splat(0.0, like))


def arithmetic(name: str) -> Instruction:
    # Fusing a product with a sum is the only liberty taken: NaN and infinity keep their meaning.
    return lambda build, x, y: getattr(build, name)(x, y, flags=["contract"])


def comparison(sign: str) -> Instruction:
    compare = ir.IRBuilder.fcmp_unordered if sign == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda build, x, y: as_number(build, compare(build, sign, x, y), x)


def logic(name: str) -> Instruction:
    return lambda build, x, y: as_number(
        build, getattr(build, name)(is_true(build, x), is_true(build, y)), x
    )


def extreme(sign: str) -> Instruction:
    """As Python's max(x, y) or min(x, y): x, unless y is beyond it."""
    return lambda build, x, y: build.select(build.fcmp_ordered(sign, y, x), y, x)


def builtin(name: str) -> Instruction:
    def emit(build: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        vector = values[0].type
        signature = ir.FunctionType(vector, [vector] * len(values))
        symbol = f"llvm.{name}.v{vector.count}f64"
        return build.call(get_or_insert_function(build.module, signature, symbol), values)

    return emit


def lane_by_lane(name: str) -> Instruction:
    """A function of the C library, which has no vector form."""

    def emit(build: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        signature = ir.FunctionType(DOUBLE, [DOUBLE] * len(values))
        function, result = get_or_insert_function(build.module, signature, name), values[0]
        for lane in map(WORD, range(result.type.count)):
            number = build.call(function, [build.extract_element(x, lane) for x in values])
            result = build.insert_element(result, number, lane)
        return result

    return emit


def on_bits(change: Callable[[Any, Any], Any]) -> Instruction:
    def emit(build: ir.IRBuilder, x: ir.Value) -> ir.Value:
        bits = build.bitcast(x, ir.VectorType(WORD, x.type.count))
        return build.bitcast(change(build, bits), x.type)

    return emit


def rough_inverse_root(halvings: int) -> Instruction:
    """x ** (-1 / 2**halvings) to within 7%, because a double's bits are nearly its logarithm."""
    offset = BITS_OF_ONE + (BITS_OF_ONE >> halvings)
    return on_bits(lambda build, x: build.sub(splat(offset, x), build.lshr(x, splat(halvings, x))))


C_FUNCTIONS = ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "cbrt", "erf", "erfc")
INSTRUCTIONS: dict[str, Instruction] = {
    "add": arithmetic("fadd"),
    "sub": arithmetic("fsub"),
    "mul": arithmetic("fmul"),
    "truediv": arithmetic("fdiv"),
    "neg": lambda build, x: build.fneg(x),
    "lt": comparison("<"),
    "le": comparison("<="),
    "gt": comparison(">"),
    "ge": comparison(">="),
    "eq": comparison("=="),
    "ne": comparison("!="),
    "and_": logic("and_"),
    "or_": logic("or_"),
    "max": extreme(">"),
    "min": extreme("<"),
    "where": lambda build, truth, x, y: build.select(is_true(build, truth), x, y),
    "abs": builtin("fabs"),
    **{name: builtin(name) for name in ("sqrt", "floor", "ceil", "rint", "fma", "copysign")},
    **{name: lane_by_lane(name) for name in (*C_FUNCTIONS, "fmod")},
    # Move the lowest bits into the exponent, and the exponent into the lowest bits of 2**52.
    "to_exponent": on_bits(lambda build, x: build.shl(x, splat(52, x))),
    "from_exponent": on_bits(
        lambda build, x: build.or_(build.lshr(x, splat(52, x)), splat(1075 << 52, x))
    ),
    **{f"inverse_root_{2**k}": rough_inverse_root(k) for k in (3, 4)},
}
